// A parent that is resumed while a pass is removing its descendants.
import { expect, test } from "vitest";
import { atEveryStep } from "../sim/every-step.js";
import { claimRun, loadRun, prune, saveRun } from "../sim/operations.js";
import { client, ROOT } from "./store-kit.js";

const PARENTS = { c1: "parent", grandchild: "c2", c2: "parent" };

test("a descendant stays if its ancestor was claimed before the pass took its lock", () => {
  let [untouched, spared] = [[], 0];
  function begin(world) {
    const { process, store } = client(world, "async", { durable: false });
    process.run(saveRun(store, { runId: "parent", flowName: "f", status: "paused" }));
    for (const [age, [runId, parentRunId]] of Object.entries(PARENTS).entries()) {
      const run = { runId, parentRunId, flowName: "f", status: "completed", updatedAt: age };
      process.run(saveRun(store, run, { keepUpdatedAt: true }));
    }
    return process.start(prune(store, { policy: { maxAgeDays: 1, minKeep: 0 } }));
  }
  function strike(world) {
    const has = (path) => world.disk.find(`${ROOT}/f/${path}`);
    untouched = Object.keys(PARENTS).filter((id) => has(`${id}.json`) && !has(`${id}.json.lock`));
    const { process, store } = client(world, "spared", { durable: false });
    process.run(claimRun(store, "parent"));
  }
  function check(world) {
    for (const id of untouched) expect(world.run(loadRun(client(world).store, id))).toBeDefined();
    spared += untouched.length;
  }
  atEveryStep({}, { at: ({ name }) => name === "link" || name === "rename", strike }, { begin, check });
  expect(spared).toBeGreaterThan(6);
});
