// How many system calls the common operations make, in a store of 8 flows. The benchmark `calls` counts the real ones.
import { expect, test } from "vitest";
import { client, ROOT } from "../races/store-kit.js";
import { simulate } from "./index.js";
import { appendEvents, claimRun, enqueue, loadRun, saveRun } from "./operations.js";

const aRun = (n) => ({ runId: `run${n}`, flowName: `flow${n}`, status: "paused", createdAt: 1 });
const append = (store) => appendEvents(store, "run0", [{ kind: "step" }]);

function* claimAndFinish(store) {
  yield* (yield* claimRun(store, "run0")).finish([]);
}

function weightOf({ name, args: [target] }) {
  if (name === "lstatAll") return target.length;
  if (name === "syncFolder") return 3;
  return Number(String(target?.path ?? target).startsWith(ROOT) && name !== "lockKey");
}

/** What the operation costs a process that has done it before, on a run that another process wrote. */
function costOf(operation, durable) {
  const cost = { calls: 0, syncs: 0 };
  simulate({}, (world) => {
    const [other, { process, store }] = [client(world), client(world, "async", { durable })];
    for (let n = 0; n < 8; n++) other.process.run(saveRun(other.store, aRun(n)));
    for (let round = 0; round < 4; round++) {
      process.run(operation(store));
      world.pass(3000);
    }
    world.watch(({ call }) => {
      cost.calls += weightOf(call);
      cost.syncs += Number(call.name === "fsync" || call.name === "syncFolder");
    });
    process.run(operation(store));
  });
  return cost;
}

test.each([
  ["a save", (store) => saveRun(store, aRun(0)), 30, 2],
  ["a load", (store) => loadRun(store, "run0"), 9, 0],
  ["a claim and its finish", claimAndFinish, 105, 6],
  ["an enqueue", (store) => enqueue(store, { flowName: "flow0" }), 32, 2],
  ["an append", append, 25, 1],
])("%s keeps within its calls and syncs", (_, operation, calls, syncs) => {
  const [quick, durable] = [costOf(operation, false), costOf(operation, true)];
  expect(quick.calls).toBeGreaterThan(calls / 2);
  expect(quick.calls).toBeLessThanOrEqual(calls);
  expect([quick.syncs, durable.syncs]).toEqual([0, syncs]);
});
