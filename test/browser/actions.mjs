import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, newStore, openDashboard, save, stateOf } from "./kit.mjs";

test("pinning protects a run, and deleting asks first and says why it is refused", async (t) => {
  const store = await newStore(t);
  await save(store, "job", "completed");
  const { page, button, go, sees } = await openDashboard(t, store);
  await go("runs/job");
  await button("Pin").click();
  await button("Unpin").waitFor();
  await button("Delete…").click();
  await button("Close").click();
  await button("Delete…").click();
  await button("Delete 1 run").click();
  await sees(/It was not deleted: .*pinned/);
  assert.equal((await store.loadRun("job")).pinned, true);
  await page.getByLabel(/Even if it is pinned/).check();
  await button("Delete 1 run").click();
  await sees("No runs yet");
  assert.equal(await store.loadRun("job"), undefined);
});

test("cancelling counts the tree first, and a delayed run can be run now", async (t) => {
  const store = await newStore(t);
  await store.enqueue({ runId: "top", flowName: "build" }, { runAt: Date.now() + 7_200_000 });
  for (const [runId, parentRunId] of [
    ["child", "top"],
    ["grandchild", "child"],
  ])
    await store.enqueue({ runId, flowName: "build", parentRunId });
  const { page, button, region, go, sees } = await openDashboard(t, store);
  await go("runs/top");
  await sees("It goes on in 1h", region("Why"));
  await button("Run now").click();
  await sees("It waits for a worker", region("Why"));
  await button("Cancel…").click();
  await page.getByLabel("Reason").fill("wrong branch");
  await button("Cancel 3 runs").click();
  await sees("wrong branch", region("Why"));
  assert.equal(await store.countRuns({ substatus: "cancelled" }), 3);
});

test("a run outside the queue is only asked to stop, unless the person ends it", async (t) => {
  const store = await newStore(t);
  await save(store, "job", "running");
  const { page, button, region, go, sees } = await openDashboard(t, store);
  await go("runs/job");
  await sees("No process has claimed it", region("Why"));
  await button("Cancel…").click();
  await button("Cancel 1 run").click();
  await sees("Asked 1 run to stop");
  assert.equal(await stateOf(store, "job"), "running");
  await button("Cancel…").click();
  await page.getByLabel(/End it now/).check();
  await button("Cancel 1 run").click();
  await sees("It was cancelled", region("Why"));
});

test("retrying and cancelling by filter change only the runs that the question counted", async (t) => {
  const store = await newStore(t);
  for (let n = 0; n < 55; n++) await save(store, `failed-${n}`, "failed");
  await save(store, "elsewhere", "failed", { flowName: "deploy" });
  await store.enqueue({ runId: "stopped", flowName: "build" });
  await store.cancelRun("stopped");
  const { button, go, sees, lists } = await openDashboard(t, store);
  await go("runs?status=failed&flow=build");
  await button("Retry all…").click();
  await sees("also selects 1 run");
  await save(store, "newcomer", "failed");
  await save(store, "failed-7", "completed");
  await button("Retry 55 runs").click();
  await sees("Queued 54 runs, left 1");
  await button("Close").click();
  await lists("newcomer", "stopped");

  await go("runs?status=queued");
  await button("Cancel all…").click();
  await button("Cancel 54 runs").click();
  await sees("Cancelled 54 runs");
  await eventually(() => store.countRuns({ substatus: "cancelled" }), 55);
  assert.equal(await stateOf(store, "elsewhere"), "failed");
});
