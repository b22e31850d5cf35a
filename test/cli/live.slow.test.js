import { expect, test } from "vitest";
import { sleeper, until } from "../support/children.js";
import { aRun } from "../support/kit.js";
import { needs } from "../support/platform.js";
import { aProject, ESCAPE } from "./kit.js";

const create = { flowName: "flow" };

test("the exit code of wait is the run's outcome", async () => {
  const codes = { failed: 1, paused: 3, blocked: 4, running: 124 };
  const { run } = await aProject(...Object.keys(codes).map((status) => aRun(status, { status })));
  for (const [id, code] of Object.entries(codes)) {
    expect((await run(id === "running" ? "wait running --timeout 0.1" : `wait ${id}`)).code).toBe(code);
  }
});

test("show names the owner, cancel reaches it with the reason, and wait sees the end", async () => {
  const { store, begin, run } = await aProject();
  const live = await store.claimRun("job", { create });
  const waiting = begin("wait job");
  expect((await run("show job")).stdout).toMatch(new RegExp(`Owner +pid ${process.pid} on .*, alive`));
  expect(await run("pin job")).toMatchObject({ code: 1, stdout: expect.stringContaining("is claimed by") });
  expect((await run("cancel job --reason wrong-branch")).code).toBe(0);
  await until(() => live.signal.aborted);
  expect(live.signal.reason.message).toContain("wrong-branch");
  await live.finish("completed");
  expect(await waiting.result).toMatchObject({ code: 0, stdout: "job completed\n" });
});

test("recover fails the run of a dead worker, and a dry run does not", async () => {
  const worker = await sleeper();
  await worker.end();
  const { store, json } = await aProject(
    aRun("job", { status: "running", detached: true, pid: worker.pid, updatedAt: 1 }),
  );
  expect(await json("recover --dry-run")).toEqual({ recovered: ["job"], dryRun: true });
  expect(await json("recover")).toEqual({ recovered: ["job"], dryRun: false });
  expect((await store.loadRun("job")).status).toBe("failed");
});

test("events --follow prints each new event as a line of JSON, until Ctrl-C", async () => {
  needs("signals");
  const { store, begin } = await aProject("job");
  await store.appendEvents("job", [{ n: 1 }, { n: 2 }]);
  const { child, result, shows } = begin("events job --tail 1 --follow --json");
  await shows('{"n":2}');
  await store.appendEvents("job", [{ n: 3 }]);
  await shows('{"n":3}');
  child.kill("SIGINT");
  expect(await result).toMatchObject({ code: 130, stdout: '{"n":2}\n{"n":3}\n', stderr: "" });
});

test("ls --watch shows a store that comes to exist, and gives the terminal back", async () => {
  needs("signals");
  const { store, begin } = await aProject();
  const [screen, pipe] = [begin("ls --watch", { terminal: true }), begin("ls --watch --json")];
  await screen.shows("No runs yet");
  await store.saveRun(aRun("first"));
  for (const { child, shows } of [screen, pipe]) {
    await shows("first");
    child.kill("SIGTERM");
  }
  expect((await screen.result).stdout.endsWith(`${ESCAPE}[?1049l`)).toBe(true);
  expect(JSON.parse((await pipe.result).stdout)).toMatchObject({ type: "saved", run: { runId: "first" } });
});
