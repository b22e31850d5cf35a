// A write shows before it is synced. Whoever builds on one must sync it, or a power cut keeps the effect without its cause.
import { expect, test } from "vitest";
import {
  calling,
  HOUR,
  job,
  lapse,
  locking,
  next,
  open,
  outcomeOf,
  pass,
  pause,
  pauseAfter,
  queued,
  reboot,
  state,
  states,
  storing,
  story,
  warm,
  world,
} from "./kit.js";

/** Folders are synced one by one, so the run that is affected lies in another than the cause. */
const inG = (id, options, fields) => [id, options, { flowName: "g", ...fields }];

/** Kills a call between its rename and the sync that follows. */
function dieAfter(action, isCommit) {
  pauseAfter(action, isCommit).kill();
  lapse();
}

test(
  "a run that has failed a caller's condition is still there after a power cut",
  story(() => {
    queued("other");
    dieAfter(() => open().enqueue(job("a")), storing("a"));
    expect(outcomeOf(() => open().enqueue(job("a"), { if: (run) => !run }))).toBe("CONDITION_FAILED");
    expect(reboot().loadRun("a")).toBeDefined();
  }),
);

test(
  "a parent whose failure has cancelled a child stays failed",
  story(() => {
    const store = queued("top", inG("a", { cancelWithParent: "failed" }, { parentRunId: "top" }));
    dieAfter(() => store.cancelRun("top"), storing("top"));
    next(open(), { flows: "g" });
    reboot();
    expect(states("top", "a")).toEqual(["cancelled", "cancelled"]);
  }),
);

const enqueueAndDie = (flowName, replace) =>
  dieAfter(() => open().enqueue({ flowName }, { exclusive: "k", replace }), storing(`${flowName}-.*`));

test(
  "a run that replaces another is not lost once that one is cancelled",
  story(() => {
    queued("other", inG("a", { exclusive: "k" }));
    enqueueAndDie("f", true);
    next(open(), { flows: "g" });
    expect([reboot().countRuns({ flowName: "f" }), state("a")]).toEqual([2, "cancelled"]);
  }),
);

test(
  "a run of a higher order is synced before a lower one is cancelled for it, even if a third replaces both",
  story(() => {
    queued("other");
    enqueueAndDie("f", { order: 2 });
    enqueueAndDie("h", true);
    const store = open();
    const lower = () => store.enqueue(job("a", { flowName: "g" }), { exclusive: "k", replace: { order: 1 } });
    const enqueueing = pauseAfter(lower, calling("syncFolder", /\/f$/));
    expect([state("a"), enqueueing.finish().created, state("a")]).toEqual([undefined, true, "cancelled"]);
  }),
);

test.each([
  ["the rescuer", false],
  ["a worker that was about to take it", true],
])(
  "a tree stays cancelled once %s has cancelled one of its runs",
  story((_, isEarly) => {
    const store = queued("top", inG("a", {}, { parentRunId: "top" }), "earlier");
    store.cancelRun("earlier", { tree: true });
    world.disk.unsynced.syncAll();
    const worker = warm();
    const taking = isEarly && pause(() => worker.claimNext({ flows: "g" }), locking("a"));
    pauseAfter(() => store.cancelRun("top", { tree: true }), calling("rename", /trees\/top\.cancel$/));
    if (taking) taking.past(calling("syncFolder", /\/g$/));
    else pauseAfter(() => open().recoverRuns(), calling("syncFolder", /\/g$/));
    expect([next(reboot()), state("top"), state("a")]).toEqual([undefined, "cancelled", "cancelled"]);
  }),
);

test(
  "a parent whose end has let a policy delete its child does not go on without that child",
  story(() => {
    const store = queued("top", inG("a", {}, { parentRunId: "top" }));
    store.claimRun("a").finish("completed");
    pass(48 * HOUR);
    const live = store.claimRun("top");
    dieAfter(() => live.finish("completed"), storing("top"));
    open().prune({ policy: { maxAgeDays: 1, minKeep: 0 } });
    reboot();
    expect(states("top", "a")).toEqual(["completed", undefined]);
  }),
);
