// Enqueueing, and the keys that make it happen once, with one story for each safeguard.
import { describe, expect, test } from "vitest";
import { hashOfText } from "../../../src/core/data/hash.ts";
import { clearKey } from "../../../src/file/state/keys.ts";
import {
  atEachStep,
  calling,
  divert,
  failing,
  far,
  filesIn,
  job,
  lapse,
  locking,
  META,
  next,
  open,
  outcomeOf,
  pause,
  pauseAfter,
  queued,
  ROOT,
  reboot,
  state,
  states,
  storing,
  story,
  world,
} from "./kit.js";

const KEY = { key: "k" };
const HASH = hashOfText("f", "k");
const POINTER = `${META}/keys/${HASH}`;
/** With the folder of keys made. */
const keyed = (...runs) => queued(["first", { key: "first" }], ...runs);
/** The run that a new caller gets for the key. */
const holder = (store = open(), key = "k") => store.enqueue(job("new"), { key }).run.runId;

describe("a power cut", () => {
  test(
    "leaves no run without its key, and takes none that was acknowledged",
    atEachStep((begin) => {
      const store = keyed(["second", { key: "second" }]);
      const hasEnded = begin(() => store.enqueue(job("a"), KEY));
      const after = reboot();
      if (hasEnded) expect(world.disk.text(POINTER)).toMatch(/ a$/);
      expect(holder(after)).toBe(hasEnded || state("a") ? "a" : "new");
    }),
  );

  test.each([
    ["key", job("b", { flowName: "g" }), KEY],
    ["id", job("a", { flowName: "g" }), {}],
  ])(
    "takes no run that a second caller found by its %s after the first had died",
    story((_, run, options) => {
      const store = keyed();
      pauseAfter(() => store.enqueue(job("a", { flowName: "g" }), KEY), storing("a")).kill();
      expect(open().enqueue(run, options).created).toBe(false);
      expect(next(reboot(), { flows: "g" })).toBe("a");
    }),
  );

  test(
    "takes no run of a batch that has returned",
    story(() => {
      keyed().enqueueMany([{ run: job("a") }, { run: job("b", { flowName: "g" }) }]);
      reboot();
      expect(states("a", "b")).toEqual(["queued", "queued"]);
    }),
  );

  test(
    "in a batch does not take the replacement of a run that it has cancelled",
    atEachStep((begin) => {
      const store = queued(["old", { exclusive: "x" }], "done");
      // A store's first cancelled trees sync `.runstore`, which would save the replacement too.
      for (const _ of [1, 2]) store.cancelRun("done", { tree: true });
      begin(() =>
        store.enqueueMany([{ run: job("a", { flowName: "g" }), options: { exclusive: "x", replace: true } }]),
      );
      expect(next(reboot())).toBeDefined();
    }),
  );

  test(
    "in a batch does not bring back a run whose key it has freed",
    atEachStep((begin) => {
      const store = keyed(["a", KEY]);
      store.cancelRun("a");
      begin(() => store.enqueueMany(["a", "b"].map((id) => ({ run: job(id), options: { key: id } }))));
      const after = reboot();
      expect(holder(after)).toBe(state("a") === "cancelled" ? "a" : "new");
    }),
  );
});

describe("a caller that outsleeps its lease", () => {
  test.each([
    ["before it locks its run", (action) => pauseAfter(action, calling("rename", new RegExp(HASH)))],
    ["just before its commit", (action) => pause(action, storing("a"))],
  ])(
    "%s makes no second run with its key",
    story((_, stall) => {
      keyed();
      const late = far();
      const enqueueing = stall(() => late.enqueue(job("a"), KEY));
      lapse();
      expect([holder(), enqueueing.finish(), state("a"), holder()]).toEqual(["new", "LOCK_LOST", undefined, "new"]);
    }),
  );

  test(
    "stores no run whose key a repair has removed",
    story(() => {
      keyed();
      const late = far();
      const enqueueing = pause(() => late.enqueue(job("a"), KEY), storing("a"));
      lapse();
      open().run(clearKey, HASH, {});
      expect([enqueueing.finish(), state("a")]).toEqual(["LOCK_LOST", undefined]);
    }),
  );

  test.each([
    ["has an id", job("child", { flowName: "g" }), locking("child")],
    ["has none", { flowName: "g" }, calling("rename", /\/g\/[^/]*\.json$/)],
  ])(
    "adds no child that %s once it has lost the parent",
    story((_, child, isWanted) => {
      queued("a");
      const live = far().claimNext();
      const enqueueing = pause(() => live.enqueue(child), isWanted);
      lapse();
      expect([next(), enqueueing.finish(), open().countRuns()]).toEqual(["a", "LOCK_LOST", 1]);
      expect(outcomeOf(() => live.enqueue(child))).toBe("CLAIM_LOST");
    }),
  );

  test(
    "does not queue a child again that has completed meanwhile",
    story(() => {
      const store = queued("a");
      const live = far().claimNext();
      const enqueueing = pause(() => live.enqueue(job("child")), storing("child"));
      lapse();
      store.claimRun("child", { create: { flowName: "f" } }).finish("completed");
      expect([enqueueing.finish(), state("child")]).toEqual(["LOCK_LOST", "completed"]);
    }),
  );
});

describe("a key", () => {
  test(
    "stays with a run whose enqueue failed after its commit",
    story(() => {
      const store = keyed();
      const enqueueing = pauseAfter(() => store.enqueue(job("a"), KEY), storing("a"));
      const mend = failing(calling("syncFolder", /\/f$/));
      expect(enqueueing.finish()).toBe("IO_ERROR");
      mend();
      expect(holder()).toBe("a");
    }),
  );

  test(
    "leaves no file if its run was not stored, or has got another key",
    story(() => {
      const store = keyed(["a", { key: "old" }]);
      store.enqueue(job("first"), KEY);
      store.cancelRun("a");
      store.enqueue(job("a"), { key: "other" });
      expect([filesIn("keys").length, store.verify().problems]).toEqual([3, []]);
    }),
  );

  test(
    "is not believed of a run that has another",
    story(() => {
      const store = keyed();
      pause(() => store.enqueue(job("a"), KEY), locking("a")).kill();
      open().enqueue(job("a"), { key: "other" });
      expect(holder()).toBe("new");
    }),
  );

  test(
    "is not removed from a run that gets it while a sweep waits for the lock",
    story(() => {
      const store = keyed();
      const clearing = pause(() => store.run(clearKey, HASH, {}), locking("key"));
      open().enqueue(job("a"), KEY);
      clearing.finish();
      expect(holder()).toBe("a");
    }),
  );

  test(
    "that is damaged is not swept away, since a run may have it",
    story(() => {
      const store = keyed(["a", KEY]);
      world.disk.put(POINTER, "");
      store.run(clearKey, HASH, {});
      expect(holder()).toBe("a");
    }),
  );

  test.each([
    ["lost with its folder", () => world.disk.remove(`${META}/keys`)],
    [
      "lost from a folder that is half made",
      () => [POINTER, `${META}/keys/complete`].map((path) => world.disk.remove(path)),
    ],
    ["too large", () => world.disk.put(POINTER, "x".repeat(2000))],
    ["of format 2 and wrong", () => world.disk.put(POINTER, "first")],
    ["of format 2 and right", () => world.disk.put(POINTER, "a")],
  ])(
    "that is %s still leads to its run, even one that has left the queue",
    story((_, spoil) => {
      const store = keyed(["a", KEY]);
      store.claimRun("a").finish("paused");
      store.updateRun("a", (run) => ({ ...run, status: "running" }));
      spoil();
      expect([holder(), holder(open(), "first")]).toEqual(["a", "first"]);
    }),
  );

  test.each(["", "first"])(
    "that is damaged to %j, and that no run has, is free",
    story((content) => {
      keyed();
      world.disk.put(POINTER, content);
      expect(holder()).toBe("new");
    }),
  );

  test(
    "is made again beside a run that cannot be read",
    story(() => {
      const store = keyed(["a", KEY]);
      world.disk.remove(`${META}/keys`);
      const enqueueing = pause(() => store.enqueue(job("new"), KEY), locking("key"));
      for (const id of ["a", "first"]) world.disk.put(`${ROOT}/f/${id}.json`, "{");
      expect(enqueueing.finish().created).toBe(true);
    }),
  );

  test(
    "is neither read nor removed through a link in place of its folder",
    story(() => {
      const store = keyed(["a", KEY]);
      divert("keys");
      expect(outcomeOf(() => holder())).not.toBe("a");
      world.disk.remove(`${ROOT}/f/a.json`);
      store.run(clearKey, HASH, {});
      expect(world.disk.find(`/elsewhere/keys/${HASH}`)).toBeDefined();
    }),
  );

  test(
    "comes with a saved run, but is not taken from the run that has it",
    story(() => {
      const store = keyed(["a", KEY]);
      const run = store.loadRun("a");
      store.saveRun({ ...run, runId: "fork" });
      expect(holder()).toBe("a");
      store.deleteRun("a", { force: true });
      store.saveRun({ ...run, runId: "restored" });
      expect(holder()).toBe("restored");
    }),
  );

  test(
    "comes with the first run that is saved into a new store",
    story(() => {
      const run = keyed(["a", KEY]).loadRun("a");
      world.disk.remove(ROOT);
      open().saveRun(run);
      expect([filesIn("keys"), holder()]).toEqual([[POINTER], "a"]);
    }),
  );
});
