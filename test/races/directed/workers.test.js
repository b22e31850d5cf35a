// Handing out runs and rescuing those of dead processes, with one story for each safeguard.
import { describe, expect, test } from "vitest";
import { PROBE_MS } from "../../../src/core/limits.ts";
import {
  calling,
  due,
  edit,
  failing,
  far,
  filesIn,
  forge,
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
  state,
  states,
  storing,
  story,
  touching,
  warm,
  world,
} from "./kit.js";

const codes = ({ warnings }) => warnings.map(({ code }) => code);

/** Has a process claim these runs and die. */
function abandon(...ids) {
  const owner = open();
  for (const id of ids) owner.claimRun(id);
  owner.kill();
}

describe("a worker", () => {
  test.each([
    ["claimed", (store) => store.claimRun("a")],
    ["cancelled", (store) => store.cancelRun("a")],
    ["put off", (store) => store.claimRun("a").requeue({ runAt: world.now() + HOUR })],
    ["deleted", (store) => store.deleteRun("a", { force: true })],
    ["damaged", () => world.disk.put(`${ROOT}/f/a.json`, "{")],
    ["moved to a flow that it does not serve", (store) => store.saveRun({ ...store.loadRun("a"), flowName: "g" })],
  ])(
    "goes on to the next run if the first is %s before it has the lock",
    story((_, act) => {
      const store = queued(["a", { group: "x" }], "b");
      const taking = pause(() => store.claimNext({ flows: "f" }), locking("a"));
      act(open());
      expect(taking.finish().run.runId).toBe("b");
    }),
  );

  test.each([
    ["past its deadline", { deadline: Date.UTC(2030, 0, 1, 1) }, () => pass(HOUR), "expired"],
    [
      "left by its parent",
      { cancelWithParent: "failed" },
      () => edit("top", (run) => Object.assign(run, { status: "failed" })),
      "cancelled",
    ],
  ])(
    "ends a run that is %s by the time it has the lock",
    story((_, options, act, end) => {
      const store = queued(["top", { runAt: world.now() + 9 * HOUR }], ["a", options, { parentRunId: "top" }]);
      const taking = pause(() => store.claimNext(), locking("a"));
      act();
      expect([taking.finish(), state("a"), filesIn("live")]).toEqual([undefined, end, []]);
    }),
  );

  test(
    "passes over a locked run without waiting, and takes it once its holder is dead",
    story(() => {
      const store = queued("a", "b", "c");
      const holder = pause(() => store.updateRun("a", (run) => run), storing("a"));
      const began = world.monotonic;
      expect([next(), world.monotonic - began < 500]).toEqual(["b", true]);
      holder.kill();
      expect(next()).toBe("a");
    }),
  );

  test(
    "waits a little for a locked run before it says that there is none",
    story(() => {
      const store = queued("a");
      const holder = pause(() => store.updateRun("a", (run) => run), storing("a"));
      expect(next()).toBeUndefined();
      const worker = open();
      const taking = pause(() => worker.claimNext(), locking("a"));
      holder.finish();
      expect(taking.finish().run.runId).toBe("a");
    }),
  );

  test(
    "gives two calls in flight a run each, and the second the run that the first fails to take",
    story(() => {
      const store = queued("a", "b");
      pause(() => store.claimNext(), locking("a"));
      expect(next(store)).toBe("b");
    }),
  );

  test(
    "finds a run whose caller died before confirming it",
    story(() => {
      const [worker, store] = [warm(queued("old")), open()];
      next(worker);
      pauseAfter(() => store.enqueue(job("a")), storing("a")).kill();
      expect(next(worker)).toBe("a");
    }),
  );

  test(
    "mends an index that calls a run due, and looks again soon",
    story(() => {
      const store = warm(queued(["a", { runAt: world.now() + HOUR }]));
      forge("a", due());
      expect([next(store), store.idleMs() / HOUR]).toEqual([undefined, expect.closeTo(1)]);
    }),
  );

  test(
    "comes back soon for a run that it could not take",
    story(() => {
      const store = warm(queued(["a", { exclusive: "k" }], ["b", { exclusive: "k" }]));
      next();
      forge("a", { status: "completed" });
      expect(store.idleMs()).toBe(PROBE_MS);
    }),
  );

  test(
    "stops when its signal aborts, and takes nothing from a store that is read-only",
    story(() => {
      const store = queued("a");
      const stop = new AbortController();
      const taking = pause(() => store.claimNext({ flows: "none", signal: stop.signal }), touching(/trees$/));
      stop.abort();
      expect(taking.finish()).toBe("ABORTED");
      const reader = open({ readOnly: true });
      expect([outcomeOf(() => warm(reader)), outcomeOf(() => reader.recoverRuns())]).toEqual([
        "READ_ONLY",
        "READ_ONLY",
      ]);
    }),
  );

  test(
    "reports a disk that fails, and does not take it for an empty queue",
    story(() => {
      const store = queued("a");
      store.setLimits("f", { concurrency: 1 });
      failing(storing("a"));
      expect(outcomeOf(next)).toBe("IO_ERROR");
    }),
  );
});

describe("a dead owner's run", () => {
  test(
    "is handed out in its old place by a worker that knew the owner alive",
    story(() => {
      const owner = queued("a", "b");
      owner.claimNext();
      const worker = warm();
      expect(worker.hasOwnerDied()).toBe(false);
      owner.kill();
      expect(worker.hasOwnerDied()).toBe(true);
      pass(50);
      expect([next(worker), worker.hasOwnerDied()]).toEqual(["a", false]);
    }),
  );

  test(
    "is found by an idle worker at once, although it was claimed since the last round",
    story(() => {
      const worker = warm(queued("a"));
      abandon("a");
      expect(next(worker)).toBe("a");
    }),
  );

  test(
    "is left alone while its owner on another host renews its lease",
    story(() => {
      queued("a");
      const [owner, worker] = [far(), open()];
      const live = owner.claimNext();
      for (const _ of [1, 2, 3]) {
        expect([next(worker), worker.hasOwnerDied(), live.signal.aborted]).toEqual([undefined, false, false]);
        pass(20_000);
      }
      lapse();
      expect(next(worker)).toBe("a");
    }),
  );

  test.each([
    ["its claim is lost", () => world.disk.remove(`${META}/live`)],
    ["the index calls it completed", (owner) => [owner.kill(), forge("a", { status: "completed" })]],
    ["its claim is emptied", () => world.disk.put(`${META}/live/a.claim`, "")],
  ])(
    "is found in time when %s",
    story((_, spoil) => {
      const owner = queued("a");
      owner.claimNext();
      const worker = warm();
      spoil(owner);
      pass(6000);
      expect(next(worker)).toBe("a");
    }),
  );

  test(
    "is not taken from an owner that has claimed it since it was judged",
    story(() => {
      const store = queued("a");
      abandon("a");
      const recovering = pause(() => store.recoverRuns(), locking("a"));
      const live = open().claimRun("a");
      expect([recovering.finish(), live.finish("completed").status]).toEqual([{ recovered: [] }, "completed"]);
    }),
  );

  test(
    "is not taken from a program that has saved it since it was judged",
    story(() => {
      const store = open();
      store.saveRun(job("a", { status: "paused" }));
      abandon("a");
      const recovering = pause(() => store.recoverRuns(), locking("a"));
      open().saveRun(job("a", { status: "running" }));
      expect([recovering.finish(), state("a")]).toEqual([{ recovered: [] }, "running"]);
    }),
  );

  test(
    "keeps a checkpoint that was acknowledged just before the fence",
    story(() => {
      const store = queued("a");
      const live = far().claimNext();
      const writing = pause(() => live.checkpoint({ step: 1 }), calling("write", /\.log$/));
      lapse();
      const cancelling = pause(() => store.cancelRun("a"), calling("write", /\.log$/));
      // Its heartbeat stands still, so that its claim stays as it was judged.
      world.timers = [];
      expect(writing.finish()).toBeUndefined();
      cancelling.finish();
      expect([state("a"), store.loadRun("a").step]).toEqual(["cancelled", 1]);
    }),
  );

  test(
    "is recovered as soon as its lock is free",
    story(() => {
      const worker = warm(queued("a"));
      abandon("a");
      const other = open();
      const holder = pause(() => other.sendMessage("a", "note"), calling("rename", /\.inbox$/));
      expect(next(worker)).toBeUndefined();
      holder.finish();
      expect([next(worker), codes(worker)]).toEqual(["a", []]);
    }),
  );

  test(
    "that is outside the queue is left to recoverRuns, and by a dry run",
    story(() => {
      const store = open();
      store.saveRun(job("a", { status: "paused" }));
      abandon("a");
      expect([next(store), store.recoverRuns({ dryRun: true }), state("a")]).toEqual([
        undefined,
        { recovered: ["a"] },
        "running",
      ]);
      expect([store.recoverRuns(), state("a")]).toEqual([{ recovered: ["a"] }, "crashed"]);
    }),
  );

  test(
    "that is damaged is reported once, and keeps no other from being recovered",
    story(() => {
      const store = warm(queued("a", "b", "c"));
      abandon("a", "b");
      world.disk.put(`${ROOT}/f/a.json`, "{");
      expect(open().recoverRuns()).toEqual({ recovered: ["b"] });
      next(store);
      pass(6000);
      next(store);
      expect(codes(store).filter((code) => code === "NOT_RECOVERED")).toHaveLength(1);
    }),
  );

  test(
    "that cannot be written is an error",
    story(() => {
      queued("a");
      abandon("a");
      failing(storing("a"));
      expect([outcomeOf(() => open().recoverRuns()), outcomeOf(next)]).toEqual(["IO_ERROR", "IO_ERROR"]);
    }),
  );

  test.each([
    ["a worker", warm],
    ["recoverRuns", (store) => store.recoverRuns()],
  ])(
    "is spared its last attempt by %s only if another run may be to blame",
    story((_, recover) => {
      const store = queued(...["a", "b", "alone"].map((id) => [id, { maxAttempts: 2 }]));
      for (const id of ["a", "b", "alone"]) store.claimRun(id).requeue({ error: "no" });
      abandon("a", "b");
      abandon("alone");
      recover(open());
      expect(states("a", "b", "alone")).toEqual(["queued", "queued", "crashed"]);
    }),
  );
});

describe("runs that may have killed their worker", () => {
  /** A worker that has recovered runs with these numbers of attempts, and an innocent run behind them. */
  function suspects(attempts) {
    queued(...Object.entries(attempts).map(([id, maxAttempts]) => [id, { maxAttempts }]), "innocent");
    abandon(...Object.keys(attempts));
    return warm();
  }

  test.each([
    [2, 9],
    [9, 2],
  ])(
    "with %d and %d attempts do not run in one process together",
    story((a, b) => {
      const worker = suspects({ a, b });
      const live = worker.claimNext();
      expect([next(worker), next(worker)]).toEqual(["innocent", undefined]);
      live.finish("completed");
      expect(next(worker)).toBe("b");
    }),
  );

  test(
    "run together while each has attempts to spare, or once one has made progress",
    story(() => {
      const worker = suspects({ a: 9, b: 9, c: 2 });
      for (const live of [worker.claimNext(), worker.claimNext()]) live.checkpoint({}, { resetAttempts: true });
      expect(next(worker)).toBe("c");
    }),
  );

  test(
    "are kept apart between two calls in flight",
    story(() => {
      const worker = suspects({ a: 2, b: 2 });
      pause(() => worker.claimNext(), locking("a"));
      expect(next(worker)).toBe("innocent");
    }),
  );

  test(
    "are kept apart although the index calls one innocent",
    story(() => {
      const worker = suspects({ a: 2, b: 2 });
      next(worker);
      forge("b", due());
      expect(next(worker)).toBe("innocent");
    }),
  );
});

describe("a parent", () => {
  const child = (id, options) => [id, { runAt: world.now() + HOUR, ...options }, { parentRunId: "top" }];

  function waiting(children, ...runs) {
    const store = queued("top", ...runs);
    store.claimNext().suspend({ children });
    return store;
  }

  test(
    "is woken by its last child's end, in a process that has not read the index, and not before",
    story(() => {
      waiting(true, child("a"), child("b"));
      open().cancelRun("a");
      expect(state("top")).toBe("waiting");
      open().cancelRun("b");
      expect(state("top")).toBe("queued");
    }),
  );

  test(
    "is woken by the first of the children that it names, and by no other",
    story(() => {
      const store = waiting({ runIds: ["a", "b"] }, child("a"), child("b"), child("c"));
      store.cancelRun("c");
      expect(state("top")).toBe("waiting");
      store.deleteRun("a", { force: true });
      expect(state("top")).toBe("queued");
    }),
  );

  test(
    "whose children have ended already does not wait",
    story(() => {
      waiting(true);
      expect(state("top")).toBe("queued");
    }),
  );

  test(
    "is woken by a worker if its child's owner dies first, even if the first try fails",
    story(() => {
      const store = waiting(true, child("a"));
      const worker = warm();
      pauseAfter(() => store.cancelRun("a"), storing("a")).kill();
      const mend = failing(storing("top"));
      expect(next(worker)).toBeUndefined();
      mend();
      expect(next(worker)).toBe("top");
    }),
  );

  test(
    "that is woken by a worker has its own parent's wait reviewed in turn",
    story(() => {
      const store = waiting(true, child("a", { deadline: world.now() + 1000 }));
      expect(store.idleMs()).toBeLessThanOrEqual(1000);
      pass(1000);
      open().recoverRuns();
      expect(states("a", "top")).toEqual(["expired", "queued"]);
    }),
  );

  test(
    "takes with it the children that asked for that, once its owner has let go",
    story(() => {
      const store = queued(
        "top",
        child("a", { cancelWithParent: "failed" }),
        child("b", { cancelWithParent: "cancelled" }),
      );
      const live = store.claimNext();
      live.checkpoint({ status: "failed" });
      warm();
      expect(state("a")).toBe("queued");
      live.finish("failed");
      expect(states("a", "b")).toEqual(["cancelled", "queued"]);
      store.enqueue(job("top"));
      store.cancelRun("top");
      expect(state("b")).toBe("cancelled");
    }),
  );
});
