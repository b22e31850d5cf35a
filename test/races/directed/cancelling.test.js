// Cancel requests and cancelled trees, with one story for each safeguard.
import { describe, expect, test } from "vitest";
import {
  atEachStep,
  calling,
  divert,
  edit,
  failing,
  far,
  filesIn,
  HOUR,
  job,
  lapse,
  locking,
  META,
  next,
  open,
  outcomeOf,
  pass,
  pause,
  pauseAfter,
  queued,
  ROOT,
  reboot,
  state,
  states,
  storing,
  story,
  touching,
  warm,
  world,
} from "./kit.js";

const REQUEST = `${META}/cancel/a.cancel`;
const TREE = { tree: true };
const requesting = calling("rename", /cancel\/a\.cancel$/);
const recording = calling("rename", /trees\/a\.cancel$/);
const removing = calling("unlink", /cancel\/a\.cancel$/);
/** A child that no worker would look at by itself, in a folder of its own. */
const childOf = (parentRunId, id) => [id, { runAt: world.now() + 9 * HOUR }, { parentRunId, flowName: id }];

/** Claims `a`, and has its owner hear of a plain request. */
function askedOwner(store, fields) {
  const live = store.claimRun("a");
  if (fields) live.checkpoint(fields);
  open().requestCancel("a");
  expect(live.signal.aborted).toBe(true);
  return live;
}

describe("a plain request", () => {
  test.each(["running", "blocked"])(
    "is served only by a stop that is stored, wherever an owner dies that shows its run as %s",
    atEachStep((begin, status) => {
      const store = queued("a");
      const live = askedOwner(store, { status });
      const hasEnded = begin(() => live.requeue());
      store.kill();
      const isStored = state("a") === "queued";
      const { aborted } = open().claimNext().signal;
      if (!isStored) expect(aborted).toBe(true);
      else if (hasEnded || status === "running") expect(aborted).toBe(false);
    }),
  );

  test(
    "is left to the next owner by one that never saw it",
    story(() => {
      const live = queued("a").claimNext();
      open().requestCancel("a", "why");
      live.requeue();
      expect(open().claimNext().signal.reason.message).toContain("why");
    }),
  );

  test(
    "that was served does not come back with a power cut",
    story(() => {
      const store = queued("a");
      askedOwner(store).requeue();
      store.claimNext();
      expect(reboot().claimNext().signal.aborted).toBe(false);
    }),
  );

  test(
    "that was served does not come back with a later edit",
    story(() => {
      const store = queued("a");
      const live = askedOwner(store);
      const mend = failing(removing);
      live.finish("paused");
      mend();
      store.updateRun("a", (run) => ({ ...run, status: "blocked" }));
      expect([store.getCancelRequest("a"), filesIn("cancel")]).toEqual([undefined, []]);
    }),
  );

  test(
    "ends with its run's completion, even if it cannot be removed at once",
    story(() => {
      const store = queued("a", "b");
      const lives = [store.claimNext(), store.claimNext()];
      for (const id of ["a", "b"]) store.requestCancel(id);
      failing(removing);
      for (const live of lives) live.finish("completed");
      expect([store.getCancelRequest("a"), filesIn("cancel")]).toEqual([undefined, [REQUEST]]);
    }),
  );

  test(
    "that cannot be marked as served does not fail the stop",
    story(() => {
      const live = askedOwner(queued("a"));
      failing(requesting);
      live.requeue();
      expect([state("a"), filesIn("cancel")]).toEqual(["queued", []]);
    }),
  );

  test(
    "is not lost to a dead owner's mark that cannot be cleared",
    story(() => {
      const store = queued("a");
      const live = askedOwner(store);
      pause(() => live.requeue(), storing("a")).kill();
      const mend = failing(requesting);
      expect(outcomeOf(() => open().recoverRuns())).toBe("IO_ERROR");
      mend();
      expect(open().claimNext().signal.aborted).toBe(true);
    }),
  );

  test(
    "outlives the failure and retry of a run whose owner never saw it",
    story(() => {
      const store = queued("a");
      const live = store.claimNext();
      store.requestCancel("a");
      live.finish("failed");
      store.enqueue(job("a"));
      expect(store.claimNext().signal.aborted).toBe(true);
    }),
  );

  test(
    "does not take back a final one, and gives way to one",
    story(() => {
      const store = queued("a");
      askedOwner(store);
      expect(store.getCancelRequest("a")).toEqual({ final: false, requestedAt: expect.any(Number) });
      store.cancelRun("a");
      store.requestCancel("a");
      expect(store.getCancelRequest("a").final).toBe(true);
    }),
  );

  test(
    "reaches taskflow's worker, and goes from there once it is served",
    story(() => {
      const store = queued(["a", {}, { cwd: "/project" }]);
      const records = () => world.disk.tree("/home").filter((path) => path.endsWith("a.cancel.json"));
      const live = askedOwner(store);
      const [theirs] = records();
      live.requeue();
      expect(records()).toEqual([]);

      // Taskflow writes only its own record.
      world.disk.put(theirs, {});
      const again = store.claimNext();
      expect(again.signal.aborted).toBe(true);
      again.requeue();
      expect(records()).toEqual([]);

      world.disk.put(theirs, {});
      store.updateRun("a", (run) => ({ ...run, status: "completed" }));
      expect(records()).toEqual([theirs]);
    }),
  );
});

describe("a final request", () => {
  test(
    "ends the run, wherever an owner dies that shows it as blocked",
    atEachStep((begin) => {
      const store = queued("a");
      const live = store.claimNext();
      live.checkpoint({ status: "blocked" });
      open().cancelRun("a");
      begin(() => live.requeue());
      store.kill();
      expect([next(), state("a"), open().getCancelRequest("a")]).toEqual([undefined, "cancelled", undefined]);
    }),
  );

  test(
    "keeps a run from being handed out that was queued meanwhile",
    story(() => {
      queued("a");
      world.disk.put(REQUEST, { final: true, reason: "why" });
      expect([next(), open().loadRun("a").error]).toEqual([undefined, "cancelled: why"]);
    }),
  );

  test(
    "survives a power cut, and a claim by id",
    story(() => {
      queued("a").claimNext();
      open().cancelRun("a");
      expect(reboot().claimRun("a").signal.aborted).toBe(true);
    }),
  );

  test.each([
    ["enqueued", (store) => store.enqueue(job("a")) && store.claimNext()],
    ["claimed", (store) => store.claimRun("a")],
  ])(
    "does not stop a failed run that is %s again",
    story((_, restart) => {
      const owner = queued("a");
      owner.claimNext().checkpoint({ status: "failed" });
      open().cancelRun("a");
      owner.kill();
      open().recoverRuns();
      expect(restart(open()).signal.aborted).toBe(false);
    }),
  );

  test.each([
    ["a time that is no number", { requestedAt: "now" }],
    ["a reason that is no text", { reason: 1 }],
    ["a flag that is no boolean", { final: 1 }],
    ["an unknown field", { finam: true }],
    ["too many bytes", " ".repeat(70_000)],
  ])(
    "is what a request with %s counts as",
    story((_, content) => {
      queued("a");
      world.disk.put(REQUEST, content);
      expect([next(), state("a")]).toEqual([undefined, "cancelled"]);
    }),
  );
});

test(
  "a request that may not be read still asks the owner to stop",
  story(() => {
    const store = queued("a");
    store.requestCancel("a");
    failing(calling("open", /a\.cancel$/), "EACCES");
    expect(store.claimNext().signal.aborted).toBe(true);
  }),
);

test(
  "a request that goes while it is being read is none",
  story(() => {
    const store = queued("a");
    store.requestCancel("a");
    const reading = pause(() => store.getCancelRequest("a"), calling("open", /a\.cancel$/));
    world.disk.remove(REQUEST);
    expect(reading.finish()).toBeUndefined();
  }),
);

test.each(["cancel", "trees"])(
  "no run is cancelled through a link in place of the folder %s",
  story((folder) => {
    queued("a");
    world.disk.put(`${META}/${folder}/a.cancel`, { final: true });
    divert(folder);
    open().recoverRuns();
    expect([open().getCancelRequest("a"), state("a")]).toEqual([undefined, "queued"]);
  }),
);

describe("cancelRun", () => {
  test(
    "goes by the run as it is under its lock",
    story(() => {
      const store = queued("a", "b", "c");
      const cancelling = ["a", "b", "c"].map((id) => pause(() => store.cancelRun(id), locking(id)));
      const worker = open();
      worker.claimNext().finish("completed");
      worker.claimNext();
      worker.deleteRun("c", { force: true });
      const nothing = { cancelled: [], requested: [] };
      expect(cancelling.map((call) => call.finish())).toEqual([
        nothing,
        { ...nothing, requested: ["b"] },
        "RUN_NOT_FOUND",
      ]);
      expect(states("a", "b")).toEqual(["completed", "running"]);
    }),
  );

  test(
    "that finds its work done makes that survive a power cut",
    story(() => {
      const first = queued("a");
      pauseAfter(() => first.cancelRun("a"), storing("a")).kill();
      open().cancelRun("a");
      expect(next(reboot())).toBeUndefined();
    }),
  );

  test(
    "leaves the descendants alone, and wakes the parent",
    story(() => {
      const store = queued("top", childOf("top", "a"), childOf("a", "b"), childOf("a", "old"));
      store.claimNext().suspend({ children: true });
      store.cancelRun("old");
      expect(store.cancelRun("a")).toEqual({ cancelled: ["a"], requested: [] });
      expect(states("top", "a", "b")).toEqual(["queued", "cancelled", "queued"]);
    }),
  );

  test(
    "without the tree carries on with a tree that waited for the run",
    story(() => {
      const owner = queued("a");
      owner.claimNext();
      open().cancelRun("a", TREE);
      owner.kill();
      open().cancelRun("a");
      expect(filesIn("trees")).toEqual([]);
    }),
  );
});

describe("a cancelled tree", () => {
  test.each([
    ["queued", () => undefined],
    ["running", (store) => store.claimNext()],
  ])(
    "whose root is %s ends whole or not at all, wherever the power is cut",
    atEachStep((begin, _, prepare) => {
      const store = queued("a", childOf("a", "b"));
      prepare(store);
      const hasEnded = begin(() => store.cancelRun("a", TREE));
      warm(reboot());
      expect([states("a", "b"), filesIn("trees")]).toEqual([Array(2).fill(hasEnded ? "cancelled" : state("a")), []]);
    }),
  );

  test(
    "names what it has ended and whom it has asked, whoever did the work",
    story(() => {
      const store = queued("a", ...["old", "idle", "asked", "plain", "done", "quick"].map((id) => childOf("a", id)));
      store.cancelRun("old");
      store.claimRun("done").finish("completed");
      for (const id of ["asked", "plain"]) store.claimRun(id);
      const quick = store.claimRun("quick");
      store.cancelRun("asked");
      store.requestCancel("plain");
      const caller = open();
      const cancelling = pause(() => caller.cancelRun("a", TREE), locking("idle"));
      open().cancelRun("idle");
      const { cancelled, requested } = cancelling.finish();
      expect([cancelled.sort(), requested.sort()]).toEqual([
        ["a", "idle"],
        ["asked", "plain", "quick"],
      ]);
      expect([store.getCancelRequest("plain").final, quick.signal.aborted]).toEqual([true, true]);
    }),
  );

  test(
    "takes in the children that an owner adds until it stops",
    story(() => {
      const store = queued("a", childOf("a", "b"));
      const live = store.claimRun("b");
      store.cancelRun("a", { ...TREE, reason: "why" });
      live.enqueue(job("c"));
      expect(store.loadRun("c").error).toBe("cancelled: why");
      live.finish("completed");
      expect(filesIn("trees")).toEqual([]);
    }),
  );

  test(
    "hands out no child whose maker died, and ends the runs of dead owners outside the queue",
    story(() => {
      const owner = queued("a");
      const live = owner.claimRun("b", { create: { flowName: "f", parentRunId: "a" } });
      const worker = warm();
      open().cancelRun("a", TREE);
      warm(worker);
      pauseAfter(() => live.enqueue(job("c")), storing("c")).kill();
      expect([next(worker), state("c")]).toEqual([undefined, "cancelled"]);
      pass(6000);
      expect([next(worker), state("b"), filesIn("trees")]).toEqual([undefined, "cancelled", []]);
    }),
  );

  test(
    "takes in a grandchild that is stored after the index was read",
    story(() => {
      const owner = queued("a", childOf("a", "b"));
      const [live, caller] = [owner.claimRun("b"), open()];
      const cancelling = pause(() => caller.cancelRun("a", TREE), locking("b"));
      pauseAfter(() => live.enqueue(job("c")), storing("c")).kill();
      expect(cancelling.finish().cancelled).toEqual(["a", "b", "c"]);
    }),
  );

  test(
    "spares a run that has left it, with its children, and does not miss one that was deleted",
    story(() => {
      const store = queued("a", childOf("a", "b"), childOf("a", "c"), childOf("b", "d"));
      const cancelling = pause(() => store.cancelRun("a", TREE), locking("(b|c)"));
      edit("b", (run) => delete run.parentRunId);
      world.disk.remove(`${ROOT}/c/c.json`);
      expect([cancelling.finish().cancelled, ...states("b", "d")]).toEqual([["a"], "queued", "queued"]);
    }),
  );

  test(
    "fails its caller for a run that cannot be written, ends the others, and is finished later",
    story(() => {
      const store = queued("a", childOf("a", "b"), childOf("a", "c"));
      const mend = failing(storing("b"));
      expect([outcomeOf(() => store.cancelRun("a", TREE)), state("c")]).toEqual(["IO_ERROR", "cancelled"]);
      mend();
      open().recoverRuns();
      expect(state("b")).toBe("cancelled");
    }),
  );

  test(
    "ends although its runs are each other's parents",
    story(() => {
      const store = queued(childOf("b", "a"), childOf("a", "b"), childOf("c", "d"), childOf("d", "c"));
      store.claimRun("a");
      expect(store.cancelRun("a", TREE)).toEqual({ cancelled: ["b"], requested: ["a"] });
      expect(store.cancelRun("c").cancelled).toEqual(["c"]);
    }),
  );

  test(
    "that a deadline began has only its root expire, even if the first worker dies",
    story(() => {
      const store = queued(["a", { deadline: world.now() + 1000 }], childOf("a", "b"));
      pass(1000);
      pauseAfter(() => store.claimNext(), recording).kill();
      warm();
      expect(states("a", "b")).toEqual(["expired", "cancelled"]);
    }),
  );

  test(
    "ends its root as cancelled if the caller dies just after the commit",
    story(() => {
      const store = queued("a");
      pauseAfter(() => store.cancelRun("a", TREE), recording).kill();
      expect([next(), state("a")]).toEqual([undefined, "cancelled"]);
    }),
  );

  test(
    "stays in force when a root that has not ended is claimed by id",
    story(() => {
      const store = queued("a", childOf("a", "b"));
      pauseAfter(() => store.cancelRun("a", TREE), recording).kill();
      open().claimRun("a");
      warm();
      expect(state("b")).toBe("cancelled");
    }),
  );

  test.each([
    ["before the index was read", touching(/trees\/a\.cancel$/), false],
    ["after the index was read", locking("b"), false],
    ["while another run has an owner", touching(/trees\/a\.cancel$/), true],
  ])(
    "does not lose to a power cut what a dead process ended %s",
    story((_, isWanted, hasOwner) => {
      const store = queued("a", childOf("a", "b"), childOf("a", "c"));
      if (hasOwner) store.claimRun("c");
      const cancelling = pauseAfter(() => store.cancelRun("a", TREE), storing("a")).until(isWanted);
      const other = open();
      pauseAfter(() => other.cancelRun("b"), storing("b")).kill();
      cancelling.finish();
      reboot();
      expect(state("b")).toBe("cancelled");
    }),
  );
});

describe("a root that is retried", () => {
  /** Leaves the tree's record in place, since a child's owner has yet to stop. */
  function cancelledWithOwner() {
    const store = queued("a", childOf("a", "b"));
    const live = store.claimRun("b");
    open().cancelRun("a", TREE);
    return live;
  }

  test(
    "is not cancelled again after a power cut",
    story(() => {
      cancelledWithOwner();
      open().enqueue(job("a"));
      expect(next(reboot(), { flows: "f" })).toBe("a");
    }),
  );

  test(
    "keeps the children that a slow caller has yet to reach",
    story(() => {
      const store = queued("a", childOf("a", "b"));
      const cancelling = pause(() => store.cancelRun("a", TREE), locking("b"));
      open().enqueue(job("a"));
      cancelling.finish();
      expect(states("a", "b")).toEqual(["queued", "queued"]);
    }),
  );

  test(
    "and cancelled again is not let off by the first caller's tidying",
    story(() => {
      const store = queued("a", childOf("a", "b"));
      const first = pauseAfter(() => store.cancelRun("a", TREE), storing("b")).until(locking("a"));
      const live = open().claimRun("a");
      open().cancelRun("a", TREE);
      first.finish();
      live.enqueue(job("c"));
      expect(state("c")).toBe("cancelled");
    }),
  );

  test(
    "by a process that outsleeps its lease does not undo a later cancellation",
    story(() => {
      cancelledWithOwner();
      const late = far();
      const retrying = pause(() => late.enqueue(job("a")), touching(/trees\/a\.cancel$/));
      lapse();
      open().cancelRun("a", TREE);
      expect([retrying.finish(), filesIn("trees").length]).toEqual(["LOCK_LOST", 1]);
    }),
  );

  test(
    "and cancelled again loses its new children, although a worker remembers the first time",
    story(() => {
      cancelledWithOwner();
      const [worker, store] = [warm(), queued("a", childOf("a", "c"))];
      pauseAfter(() => store.cancelRun("a", TREE), recording).kill();
      pass(6000);
      warm(worker);
      expect(state("c")).toBe("cancelled");
    }),
  );
});

test(
  "a plain request does not become final by one that was served",
  story(() => {
    const store = queued("a");
    const live = store.claimNext();
    store.cancelRun("a");
    failing(removing);
    live.requeue();
    store.requestCancel("a");
    expect(store.getCancelRequest("a").final).toBe(false);
  }),
);

test(
  "an owner past its deadline is asked to stop, and its tree keeps the reason through a power cut",
  story(() => {
    const store = queued(["a", { deadline: world.now() + 1000 }]);
    const live = store.claimNext();
    open().cancelRun("a");
    pass(1000);
    warm();
    pauseAfter(() => live.enqueue(job("b")), calling("syncFolder", /\/f$/)).kill();
    warm(reboot());
    expect([state("a"), open().loadRun("b").error]).toEqual(["expired", expect.stringContaining("deadline")]);
  }),
);

test(
  "a run that stops as soon as it is asked is named once",
  story(() => {
    const store = queued("a", childOf("a", "b"));
    const live = open().claimNext();
    const cancelling = pause(() => store.cancelRun("a", TREE), locking("b"));
    live.requeue();
    expect(cancelling.finish()).toEqual({ cancelled: ["b"], requested: ["a"] });
  }),
);

test(
  "a cancelled tree wakes its root's parent, and frees its runs' exclusive keys",
  story(() => {
    const store = queued("top", childOf("top", "a"), ["b", { exclusive: "k" }, { parentRunId: "a" }]);
    store.claimNext().suspend({ children: true });
    store.claimNext().suspend({ message: "go" });
    store.cancelRun("a", TREE);
    expect([state("top"), filesIn("exclusive")]).toEqual(["queued", []]);
  }),
);

test(
  "a worker that finishes a dead caller's tree makes that caller's work survive a power cut",
  story(() => {
    const store = queued("a", childOf("a", "b"));
    pauseAfter(() => store.cancelRun("a", TREE), storing("b")).kill();
    warm();
    reboot();
    expect(state("b")).toBe("cancelled");
  }),
);

test(
  "a worker cancels nothing for a tree whose root is retried just before it reads the record",
  story(() => {
    const store = queued("a", childOf("a", "b"));
    pauseAfter(() => store.cancelRun("a", TREE), storing("a")).kill();
    const worker = open();
    const taking = pause(() => worker.claimNext(), touching(/trees\/a\.cancel$/));
    open().enqueue(job("a"));
    expect([taking.finish().run.runId, state("b")]).toEqual(["a", "queued"]);
  }),
);

test(
  "cancelRun syncs what a dead process ended, although its own store's worker has been over the tree",
  story(() => {
    const store = queued("a", childOf("a", "b"), childOf("a", "c"));
    open().claimRun("c");
    const other = open();
    pauseAfter(() => other.cancelRun("b"), storing("b")).kill();
    const cancelling = pauseAfter(() => store.cancelRun("a", TREE), storing("a")).until(touching(/trees\/a\.cancel$/));
    warm(store);
    cancelling.finish();
    reboot();
    expect(state("b")).toBe("cancelled");
  }),
);
