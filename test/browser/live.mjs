// The dashboard beside a worker in another process.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { eventually, newStore, openDashboard, openTab, save, stateOf } from "./kit.mjs";

async function withWorker(t) {
  const store = await newStore(t);
  const script = fileURLToPath(new URL("worker-process.mjs", import.meta.url));
  const worker = spawn(process.execPath, [script, store.dir], { stdio: "inherit" });
  const exit = once(worker, "exit");
  const kill = () => {
    worker.kill("SIGKILL");
    return exit;
  };
  t.after(kill);
  return { store, kill, ...(await openDashboard(t, store)) };
}

test("a flow is followed through a failed attempt, a child, an approval, a failure and a retry", async (t) => {
  const { store, page, button, region, go, sees } = await withWorker(t);
  await go("runs/v1");
  await store.enqueue({ runId: "v1", flowName: "release" });
  await sees("It waits for the message “approval”", region("Why"));
  await button(/plan ×2/).click();
  await sees("the model is overloaded", region("Steps"));
  await sees("then that", region("Steps"));
  assert.deepEqual(
    await button(/plan ×2/)
      .locator("i")
      .evaluateAll((bars) => bars.map((bar) => bar.className)),
    ["bad", "good"],
  );
  await sees("build it", region("Family"));

  await button("Send a message…").click();
  await page.getByLabel("Payload").fill("{by: ops}");
  await button("Send").click();
  await sees("The payload is not JSON", page.getByRole("alert"));
  await page.getByLabel("Payload").fill('{"by": "ops"}');
  await button("Send").click();
  await sees("It failed in “publish”", region("Why"));
  await sees("there is no registry", region("Why"));

  await save(store, "registry", "completed");
  await button("Retry").click();
  await sees("published for ops", region("Result"));

  await store.enqueue({ runId: "later", flowName: "patient" });
  await go("runs/later");
  await sees("It tries “call” again in", region("Why"));
  await sees("too many requests", region("Why"));
  await button(/hint timed out/).waitFor();
});

test("a full group names its holder, whose log follows, and a killed worker's run shows as stuck", async (t) => {
  const { store, kill, page, link, button, region, go, sees } = await withWorker(t);
  await store.setLimits("endless", { concurrency: 1 });
  for (const runId of ["first", "second"]) await store.enqueue({ runId, flowName: "endless" });
  await go("queues");
  await page.getByRole("row", { name: /^endless 1 at once 1 1 – 1 \S+ first/ }).waitFor();
  await go("runs/second");
  await sees("its group is full", region("Why"));
  await region("Why").getByRole("link", { name: "first" }).click();
  await page.getByRole("heading", { name: "first" }).waitFor();
  await link(/^Outputs/).click();
  const lines = (await page.locator(".terminal").innerText()).split("\n").length;
  await sees(`line ${lines + 3}`);

  await button("Cancel…").click();
  await button("Cancel 1 run").click();
  await sees("It was cancelled", region("Why"));
  await eventually(() => stateOf(store, "second"), "running");
  await kill();
  await go("runs/second");
  await sees("Its owner is gone", region("Why"));
});

test("a paused group holds back a schedule's run until it is resumed", async (t) => {
  const { store, page, link, button, go, sees } = await withWorker(t);
  await go("queues");
  await sees("The queue is empty");
  await store.setLimits("build", { rate: { max: 60, perMs: 60_000 } });
  await sees("60 per min");
  await button("Pause").click();
  await button("Resume").waitFor();

  await link("Schedules").click();
  await sees("No schedules");
  await store.setSchedule("leap day", { cron: "30 2 29 2 *", timeZone: "Europe/Berlin", run: { flowName: "build" } });
  await page.getByRole("row", { name: /^leap day build 30 2 29 2 \* Europe\/Berlin in \w+ not yet/ }).waitFor();
  await button("Pause").click();
  await eventually(async () => (await store.listSchedules())[0].paused, true);
  await button("Run now").click();
  await link("queued").click();
  await sees("It cannot start: its group is paused");

  await link("See the group “build”").click();
  await button("Resume").click();
  await link("Schedules").click();
  await link("completed").waitFor();
  await button("Resume").click();
  await eventually(async () => (await store.listSchedules())[0].paused, false);
});

test("the demo's dashboard has a release to approve", async (t) => {
  const demo = spawn(process.execPath, ["examples/demo.mjs", "--ui"], { stdio: ["ignore", "pipe", "inherit"] });
  const exit = once(demo, "exit");
  t.after(async () => {
    demo.kill();
    assert.deepEqual(await exit, [0, null]);
  });
  const url = await new Promise((resolve, reject) => {
    createInterface(demo.stdout)
      .on("line", (line) => line.startsWith("http") && resolve(line))
      .on("close", reject);
  });
  const { page, link, button, region, sees } = await openTab(t, url);
  await link(/^Waiting 1 /).click();
  await page
    .getByRole("row", { name: /approval/ })
    .locator("[data-row]")
    .click();
  await button("Send a message…").click();
  await button("Send").click();
  await sees("published", region("Result"));
});
