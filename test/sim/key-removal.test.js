// A run's key goes with the run, whatever interrupts the deletion.

import { expect, test } from "vitest";
import { client, ROOT } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { simulate } from "./index.js";
import { deleteRun, enqueue, loadRun, prune } from "./operations.js";

const keysIn = (world) => world.disk.tree(`${ROOT}/.runstore/keys`).filter((path) => /\/[0-9a-f]{32}$/.test(path));
const enqueueKeyed = (store, runId) => enqueue(store, { runId, flowName: "f" }, { key: "order" });

function begin(world) {
  const { process, store } = client(world, "async", { durable: false });
  process.run(enqueueKeyed(store, "a"));
  return process.start(deleteRun(store, "a"));
}

test("after a kill at any step of a deletion, the next prune leaves no key without its run", () => {
  function check(world) {
    const { process, store } = client(world);
    process.run(prune(store));
    expect(keysIn(world)).toHaveLength(process.run(loadRun(store, "a")) ? 1 : 0);
  }
  atEveryStep({}, ENDINGS["a kill"], { begin, check });
});

test("a deletion leaves a key that a new run has taken meanwhile", () =>
  simulate({}, (world) => {
    const deleting = begin(world);
    deleting.runUntil(() => !world.disk.find(`${ROOT}/f/a.json`));
    world.disk.put(keysIn(world)[0], "b\n");
    expect(deleting.finish().value).toEqual({ removed: true });
    expect(keysIn(world)).toHaveLength(1);
  }));
