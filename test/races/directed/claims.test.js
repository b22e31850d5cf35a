// What a power cut may do to a claim whose name, or whose removal, has not been synced.
import { expect, test } from "vitest";
import { loadAwaitedRun } from "../../../src/file/queries/list.ts";
import {
  atEachStep,
  calling,
  failing,
  filesIn,
  job,
  locking,
  next,
  open,
  outcomeOf,
  pass,
  pauseAfter,
  queued,
  ROOT,
  reboot,
  state,
  storing,
  story,
  world,
} from "./kit.js";

test(
  "a run that was saved after its claim had ended is not taken for abandoned after a power cut",
  story(() => {
    const store = open();
    store.claimRun("a", { create: { flowName: "f" } }).finish("failed");
    store.updateRun("a", (run) => ({ ...run, status: "running" }));
    expect([reboot().recoverRuns().recovered, state("a")]).toEqual([[], "running"]);
  }),
);

test.each(["running", "blocked"])(
  "a %s run of the queue whose claim is lost to a power cut goes on, and keeps its exclusive key",
  story((status) => {
    const options = { exclusive: "k", maxAttempts: 3 };
    const store = queued(["a", options]);
    store.claimNext().checkpoint({ status });
    store.enqueue(job("b"), { ...options, priority: 9 });
    const worker = reboot();
    // The simulated disk keeps a rename once either folder is synced, which a real one need not.
    for (const path of filesIn("live")) world.disk.remove(path);
    expect([next(worker), next(worker)]).toEqual(["a", undefined]);
  }),
);

test(
  "a claim outside the queue takes no place in any group",
  story(() => {
    const store = queued("a");
    store.setLimits("f", { concurrency: 1 });
    store.claimRun("other", { create: { flowName: "f" } });
    expect(next()).toBe("a");
  }),
);

test(
  "a repair clears the claim of an owner that died after its last write",
  story(() => {
    const live = queued("a").claimNext();
    pauseAfter(() => live.finish("completed"), storing("a")).kill();
    open().verify({ repair: true });
    expect([filesIn("live"), state("a")]).toEqual([[], "completed"]);
  }),
);

test(
  "enqueueing a completed root again does not call off the cancellation of its tree",
  story(() => {
    const store = queued("root", ["child", {}, { parentRunId: "root" }]);
    store.claimRun("root").finish("completed");
    const child = store.claimNext();
    open().cancelRun("root", { tree: true });
    open().enqueue(job("root"));
    child.enqueue(job("grandchild"));
    expect([next(), state("grandchild")]).toEqual([undefined, "cancelled"]);
  }),
);

test.each([false, true])(
  "a dead owner's run keeps its place in its group while its lock is busy (damaged at first: %s)",
  story((wasDamaged) => {
    const owner = queued("a", "b");
    owner.setLimits("f", { concurrency: 1 });
    owner.claimNext();
    owner.kill();
    const [worker, path] = [open(), `${ROOT}/f/a.json`];
    if (wasDamaged) {
      const text = world.disk.text(path);
      world.disk.put(path, "{");
      worker.claimNext({ flows: "none" });
      world.disk.put(path, text);
    }
    pauseAfter(() => open().requestCancel("a"), locking("a"));
    pass(10_000);
    expect(next(worker)).toBeUndefined();
  }),
);

test.each(["completed", "failed"])(
  "a run that a waiter has seen %s stays so through a power cut, and any other goes on",
  atEachStep((stopIn, status) => {
    const owner = queued("a");
    const live = owner.claimNext();
    live.checkpoint({ phases: { first: 1 } });
    stopIn(() => live.finish(status));
    owner.kill();
    const seen = open().run(loadAwaitedRun, "a").status;
    expect([next(reboot()), state("a")]).toEqual(seen === status ? [undefined, status] : ["a", "running"]);
  }),
);

test.each([
  ["EROFS", "completed"],
  ["EACCES", "completed"],
  ["EIO", "EIO"],
])(
  "a waiter whose sync fails with %s gets %s",
  story((code, outcome) => {
    queued("a").claimNext().finish("completed");
    failing(calling("syncFolder", /\/f$/), code);
    expect(outcomeOf(() => open().run(loadAwaitedRun, "a").status)).toBe(outcome);
  }),
);
