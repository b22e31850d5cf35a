// Handing out runs and rescuing those of dead processes, with one story for each safeguard.
import { describe, expect, test } from "vitest";
import { PROBE_MS } from "../../../src/core/limits.ts";
import { AS_COPY } from "../../../src/core/runs/run.ts";
import { encodeRecord } from "../../../src/file/fs/records.ts";
import { trackProcess } from "../../sim/operations.js";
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
  reboot,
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
    "reports a disk that fails, and does not take it for an empty queue",
    story(() => {
      const store = queued("a");
      store.setLimits("f", { concurrency: 1 });
      failing(calling("rename", /a\.claim$/));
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

  test.each([
    ["of the queue", (store) => store.enqueue(job("a"))],
    ["outside the queue", (store) => store.saveRun(job("a", { status: "paused" }))],
  ])(
    "%s keeps a checkpoint that was acknowledged just before the fence",
    story((_, make) => {
      const store = open();
      make(store);
      const live = far().claimRun("a");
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
      const other = open();
      expect([other.recoverRuns(), codes(other)]).toEqual([
        { recovered: ["b"] },
        expect.arrayContaining(["NOT_RECOVERED"]),
      ]);
      next(store);
      for (const _ of [1, 2]) {
        pass(6000);
        next(store);
      }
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
      const store = waiting({ runIds: ["a", "b"] }, child("a"), child("b"), child("c"), child("d"));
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

describe("before it says that there is no run, a worker", () => {
  test.each([
    ["it looks", () => true],
    ["it tries the lock", locking("a")],
  ])(
    "waits a little for one that is locked just before %s",
    story((_, isWanted) => {
      const [store, worker] = [queued("a"), open()];
      const taking = pause(() => worker.claimNext(), isWanted);
      pause(() => store.updateRun("a", (run) => run), storing("a")).resumeIn(200);
      world.play();
      expect(taking.finish()?.run.runId).toBe("a");
    }),
  );

  test(
    "waits for one that another of its calls is trying in vain",
    story(() => {
      const store = warm(queued("a"));
      const first = pause(() => store.claimNext(), locking("a"));
      const second = pause(
        () => store.claimNext(),
        () => true,
      );
      world.runWhile(
        () => second.task.state === "running" && !(second.task.wait?.until > world.monotonic),
        (task) => task.root === second.task,
      );
      first.task.fault = { code: "EIO", times: 1 };
      world.play();
      expect([first.finish(), second.finish()?.run.runId]).toEqual(["IO_ERROR", "a"]);
    }),
  );

  test(
    "tries again a run of which the index was wrong",
    story(() => {
      const store = warm(queued("a"));
      forge("a", due({}, { group: "other" }));
      expect(next(store)).toBe("a");
    }),
  );

  test(
    "frees the place of a dead worker that the index does not show",
    story(() => {
      const [dead, worker, caller] = [queued(["a", { group: "f" }, { flowName: "g" }]), open(), open()];
      dead.setLimits("f", { concurrency: 1 });
      warm(worker);
      pause(() => dead.claimNext(), storing("a")).kill();
      pauseAfter(() => caller.enqueue(job("b")), storing("b")).kill();
      expect(next(worker, { flows: "f" })).toBe("b");
    }),
  );
});

test(
  "a worker passes over a queued run whose owner has not let go yet",
  story(() => {
    const store = queued("a", "b");
    const live = store.claimNext();
    const stopping = pauseAfter(() => live.requeue({ keepPlace: true }), storing("a"));
    const mend = failing(calling("syncFolder", /\/f$/));
    expect(stopping.finish()).toBe("IO_ERROR");
    mend();
    expect([state("a"), next(), next()]).toEqual(["queued", "b", undefined]);
  }),
);

test.each([
  ["a worker", (store, signal) => store.claimNext({ flows: "none", signal }), /trees$/],
  ["recovery", (store, signal) => store.recoverRuns({ signal, dryRun: true }), /live$/],
])(
  "%s stops when its signal aborts",
  story((_, call, path) => {
    const [store, stop] = [queued("a"), new AbortController()];
    next();
    const { task } = pause(() => call(store, stop.signal), touching(path));
    stop.abort();
    expect(task.finish().error?.code).toBe("ABORTED");
  }),
);

test(
  "a read-only store and a dry run change nothing",
  story(() => {
    const store = queued(["a", { key: "k" }], ["late", { deadline: world.now() + 1000 }]);
    const run = store.loadRun("a");
    store.deleteRun("a", { force: true });
    pass(1000);
    const [before, reader] = [world.disk.tree(ROOT), open({ readOnly: true })];
    const schedule = { cron: "0 * * * *", run: { flowName: "f" } };
    for (const write of [
      () => warm(reader),
      () => reader.recoverRuns(),
      () => reader.saveRun(run),
      () => reader.enqueue(job("b"), { key: "b" }),
      () => reader.setSchedule("s", schedule),
    ])
      expect(outcomeOf(write)).toBe("READ_ONLY");
    expect(world.disk.tree(ROOT)).toEqual(before);
    for (const each of [reader, store]) expect(each.recoverRuns({ dryRun: true })).toEqual({ recovered: [] });
    expect(state("late")).toBe("queued");
  }),
);

describe("recovery", () => {
  test(
    "names only the runs whose attempts it has ended, and removes the claims that are left over",
    story(() => {
      const owner = queued("a", "done");
      owner.claimRun("a").checkpoint({ status: "paused" });
      for (const id of ["back", "asked"]) {
        const other = queued(id);
        const given = other.claimRun(id);
        pauseAfter(() => given.requeue(), storing(id)).kill();
      }
      world.disk.put(`${META}/cancel/asked.cancel`, { final: true });
      const live = owner.claimRun("done");
      pauseAfter(() => live.finish("completed"), storing("done")).kill();
      const maker = open();
      pause(() => maker.claimRun("never", { create: { flowName: "f" } }), storing("never")).kill();
      expect(open().recoverRuns({ dryRun: true })).toEqual({ recovered: ["a"] });
      expect(open().recoverRuns()).toEqual({ recovered: ["a", "asked"] });
      expect(filesIn("live")).toEqual([]);
    }),
  );

  test(
    "by a repair removes a claim that is left over, and ends no attempt",
    story(() => {
      const owner = queued("a", "b");
      const other = open().claimRun("b");
      pauseAfter(() => other.finish("completed"), storing("b")).kill();
      const live = owner.claimNext();
      pauseAfter(() => live.requeue(), storing("a")).kill();
      const store = open();
      const repairing = pause(() => store.verify({ repair: true }), locking("a"));
      abandon("a");
      repairing.finish();
      expect([state("a"), filesIn("live").filter((path) => /b\.\w+$/.test(path))]).toEqual(["running", []]);
      expect(store.getOwner("a").alive).toBe(false);
    }),
  );

  test(
    "leaves a run to a detached worker until that has ended, and one without an owner until it is old",
    story(() => {
      const [store, worker] = [queued("a"), world.spawn()];
      const detached = { status: "running", detached: true, pid: worker.pid };
      store.updateRun("a", (run) => ({ ...run, ...detached }));
      store.saveRun(job("outside", detached));
      store.saveRun(job("unowned", { status: "running" }));
      lapse();
      const recovered = (options) => store.recoverRuns(options).recovered;
      expect([recovered({ dryRun: true }), outcomeOf(() => store.claimRun("a"))]).toEqual([[], "RUN_CLAIMED"]);
      expect(["a", "unowned", "none"].map((id) => store.getOwner(id))).toEqual([
        { pid: worker.pid, alive: true },
        undefined,
        undefined,
      ]);
      worker.kill();
      expect([recovered(), recovered({ unowned: true, olderThanMs: 1000 })]).toEqual([["a", "outside"], ["unowned"]]);
    }),
  );

  test(
    "leaves a run to a program that has written it since its owner died",
    story(() => {
      const writer = world.spawn();
      const store = open();
      for (const id of ["a", "b"]) store.saveRun(job(id, { status: "paused", pid: writer.pid }));
      abandon("a", "b");
      edit("a", (run) => Object.assign(run, { step: 1 }));
      expect(store.recoverRuns()).toEqual({ recovered: ["b"] });
    }),
  );

  test(
    "does not hide an edited file from the listing that follows",
    story(() => {
      const store = queued("a");
      store.recoverRuns();
      const file = world.disk.find(`${ROOT}/f/a.json`);
      file.data = Buffer.from(JSON.stringify(job("a", { status: "completed", createdAt: 1, updatedAt: 1 })));
      expect(store.listRuns().runs).toMatchObject([{ status: "completed" }]);
    }),
  );
});

describe("a dead owner's process", () => {
  function orphan(survives, store = queued("a")) {
    const tool = world.spawn({ survives });
    store.claimRun("a");
    store.run(trackProcess, "a", tool.pid);
    store.kill();
    return tool;
  }

  test(
    "is stopped before its run of the queue is handed on",
    story(() => {
      const tool = orphan([]);
      expect([next(), tool.state]).toEqual(["a", "gone"]);
    }),
  );

  test(
    "is left alone if its run is outside the queue, or was given back",
    story(() => {
      const store = open();
      store.saveRun(job("a", { status: "paused" }));
      const [outside, owner, given] = [orphan([], store), queued("b"), world.spawn()];
      const live = owner.claimNext({ flows: "f" });
      owner.run(trackProcess, "b", given.pid);
      pauseAfter(() => live.requeue(), storing("b")).kill();
      open().recoverRuns();
      expect([outside.state, given.state]).toEqual(["alive", "alive"]);
    }),
  );

  test(
    "that cannot be stopped keeps its run waiting, with a warning, until it ends",
    story(() => {
      const tool = orphan(["SIGTERM", "SIGKILL"]);
      const store = open();
      expect([store.recoverRuns(), codes(store)]).toEqual([{ recovered: [] }, ["NOT_RECOVERED"]]);
      expect([next(), outcomeOf(() => store.claimRun("a")), filesIn("live").length > 0]).toEqual([
        undefined,
        "RUN_CLAIMED",
        true,
      ]);
      tool.kill();
      expect(next()).toBe("a");
    }),
  );

  test(
    "that cannot be stopped does not keep its run from being cancelled",
    story(() => {
      orphan(["SIGTERM", "SIGKILL"]);
      expect(open().cancelRun("a").cancelled).toEqual(["a"]);
    }),
  );
});

describe("a change", () => {
  test(
    "sees the checkpoints of a living owner",
    story(() => {
      queued("a").claimNext().checkpoint({ step: 1 });
      expect(open().cancelRun("a", { if: ({ step }) => step === 1 }).requested).toEqual(["a"]);
    }),
  );

  test(
    "calls an editor's function once, even for a dead owner's run that lies outside its flow's folder",
    story(() => {
      const store = queued("a");
      abandon("a");
      world.disk.put(`${ROOT}/b.json`, job("b", { status: "paused", createdAt: 1, updatedAt: 1 }));
      const seen = [];
      for (const id of ["a", "b"]) store.updateRun(id, (run) => seen.push(id) && run);
      expect(seen).toEqual(["a", "b"]);
    }),
  );

  test(
    "moves a run into its flow's folder",
    story(() => {
      world.disk.put(`${ROOT}/a.json`, job("a", { status: "paused", createdAt: 1, updatedAt: 1 }));
      open().cancelRun("a");
      expect(world.disk.tree(ROOT).filter((path) => path.endsWith("/a.json"))).toEqual([`${ROOT}/f/a.json`]);
    }),
  );

  test(
    "that has outslept its lease does not take a run that has moved for missing",
    story(() => {
      const [store, late] = [queued("a"), far()];
      const cancelling = pauseAfter(() => late.cancelRun("a"), locking("a")).until(calling("open", /\/a\.json$/));
      lapse();
      store.saveRun({ ...store.loadRun("a"), flowName: "g" });
      expect(cancelling.finish()).toBe("LOCK_LOST");
    }),
  );

  test(
    "that is a copy sets nothing off",
    story(() => {
      const store = queued("top", ["a", { cancelWithParent: "failed" }, { parentRunId: "top" }]);
      store.saveRun({ ...store.loadRun("top"), status: "failed" }, { [AS_COPY]: true });
      expect(state("a")).toBe("queued");
    }),
  );
});

test.each(["gone", "../f/top"])(
  "a child whose parent %s is no stored run goes on",
  story((parentRunId) => {
    const store = queued("top", ["a", { cancelWithParent: "failed" }]);
    store.cancelRun("top");
    edit("a", (run) => Object.assign(run, { parentRunId }));
    expect(next()).toBe("a");
  }),
);

test(
  "a parent is not woken by a child's end that a power cut undoes",
  story(() => {
    const store = queued("top", ["a", {}, { parentRunId: "top", flowName: "g" }]);
    store.claimNext().suspend({ children: true });
    pauseAfter(() => store.cancelRun("a"), storing("a")).kill();
    expect(next()).toBe("top");
    reboot();
    expect(state("a")).toBe("cancelled");
  }),
);

describe("with no worker about", () => {
  test(
    "an edit that ends a child wakes its parent",
    story(() => {
      const store = queued("top", ["a", {}, { parentRunId: "top" }]);
      store.claimNext().suspend({ children: true });
      store.updateRun("a", (run) => ({ ...run, status: "completed" }));
      expect(state("top")).toBe("queued");
    }),
  );

  test(
    "one recovery ends the children of a run that is past its deadline, and names no run of a living owner",
    story(() => {
      const store = queued(["top", { deadline: world.now() + 1000 }], ["a", {}, { parentRunId: "top" }]);
      store.claimNext();
      pass(1000);
      for (const dryRun of [true, false]) expect(open().recoverRuns({ dryRun })).toEqual({ recovered: [] });
      expect(states("top", "a")).toEqual(["running", "cancelled"]);
    }),
  );

  test(
    "a deletion that finds the parent past its deadline ends that parent's tree",
    story(() => {
      const store = queued(
        ["top", { deadline: world.now() + 1000 }],
        ...["a", "b"].map((id) => [id, {}, { parentRunId: "top" }]),
      );
      store.claimNext().suspend({ children: { runIds: ["a"] } });
      pass(1000);
      store.deleteRun("a", { force: true });
      expect(states("top", "b")).toEqual(["expired", "cancelled"]);
    }),
  );

  test.each([
    ["keys", { key: "k" }],
    ["exclusive", { exclusive: "k" }],
  ])(
    "a pointer in %s does not lead out of the store",
    story((folder, options) => {
      const store = queued(["a", options]);
      store.claimNext();
      const pointer = filesIn(folder).find((path) => !path.endsWith("complete"));
      world.disk.put(pointer, encodeRecord("../../outside"));
      failing(touching(/outside/));
      expect(open().enqueue(job("b"), options).created).toBe(folder === "exclusive");
    }),
  );
});

test(
  "a worker waits a little for a run that only a second look finds, and that is locked just then",
  story(() => {
    const [worker, caller, editor] = [warm(queued("old")), open(), open()];
    next(worker);
    pauseAfter(() => caller.enqueue(job("a")), storing("a")).kill();
    const taking = pause(() => worker.claimNext(), locking("a"));
    pause(() => editor.updateRun("a", (run) => run), storing("a")).resumeIn(200);
    world.play();
    expect(taking.finish()?.run.runId).toBe("a");
  }),
);

test(
  "a store's writes keep its index short with no call to prune",
  story(() => {
    const store = open();
    const labels = Object.fromEntries([1, 2, 3].map((name) => [name, "x".repeat(4000)]));
    for (let count = 0; count < 16; count++) store.saveRun(job("a", { status: "paused", labels }));
    world.pass(1000);
    expect(world.disk.text(`${META}/journal`).length).toBeLessThan(128 * 1024);
  }),
);

test(
  "a worker gives up on a run whose lock stays held",
  story(() => {
    const store = queued("a");
    pause(() => store.updateRun("a", (run) => run), storing("a"));
    const began = world.monotonic;
    expect([next(), world.monotonic - began < 3000]).toEqual([undefined, true]);
  }),
);

test(
  "a retry records the error that it was asked for",
  story(() => {
    const store = queued("a");
    store.claimNext().requeue({ error: "no" });
    expect(store.loadRun("a").$runstore.errors).toMatchObject([{ attempt: 1, message: "no" }]);
  }),
);
