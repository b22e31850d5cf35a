// Exclusive keys and replacing, with one story for each safeguard.
import { describe, expect, test } from "vitest";
import { hashOfText } from "../../../src/core/data/hash.ts";
import { clearExclusive } from "../../../src/file/state/exclusive.ts";
import {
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

const KEY = { exclusive: "k" };
const HASH = hashOfText("k");
const POINTER = `${META}/exclusive/${HASH}`;
const push = (order) => ({ ...KEY, replace: { order } });
const line = () => queued(["a", KEY], ["b", KEY, { flowName: "g" }]);
const claimById = (id, store = open()) => outcomeOf(() => store.claimRun(id).run.runId);

/** `a` holds the key and waits for a message, with `b` behind it. */
function held() {
  const store = line();
  store.claimNext().suspend({ message: "go" });
  return warm(store);
}

describe("a holder keeps its key", () => {
  test.each([
    ["the index calls it completed", () => forge("a", { status: "completed" })],
    [
      "the index gives the next run no key",
      () => forge("b", due({}, { flowName: "g", group: "g", relPath: "g/b.json" })),
    ],
    [
      "a run joins the line and the index then calls it completed",
      () => [open().enqueue(job("c"), KEY), forge("a", { status: "completed" })],
    ],
    ["its pointer is lost", () => world.disk.remove(POINTER)],
    ["its pointer is damaged", () => world.disk.put(POINTER, "b")],
  ])(
    "when %s",
    story((_, spoil) => {
      const store = held();
      spoil();
      expect([next(store), claimById("b", store)]).toEqual([undefined, "RUN_CLAIMED"]);
    }),
  );

  test(
    "and goes on under it, and frees it at its end",
    story(() => {
      const store = held();
      expect(store.explainRun("b")).toMatchObject({ reason: "exclusive", heldBy: ["a"] });
      store.sendMessage("a", "go");
      store.claimNext().finish("completed");
      expect([filesIn("exclusive"), next()]).toEqual([[], "b"]);
    }),
  );

  test(
    "when the last holder comes late to remove the pointer",
    story(() => {
      const store = held();
      store.run(clearExclusive, HASH, {});
      forge("a", { status: "completed" });
      expect(next(store)).toBeUndefined();
    }),
  );

  test(
    "while its file is away, for as long as its owner lives",
    story(() => {
      const store = line();
      store.claimNext();
      world.disk.remove(`${ROOT}/f/a.json`);
      expect(claimById("b")).toBe("RUN_CLAIMED");
      store.kill();
      expect(claimById("b")).toBe("b");
    }),
  );

  test(
    "when its file cannot be read just now",
    story(() => {
      const store = held();
      forge("a", { status: "completed" });
      const claiming = pause(() => store.claimRun("b"), locking("exclusive"));
      failing(touching(/\/a\.json$/));
      expect(claiming.finish()).toBe("IO_ERROR");
    }),
  );
});

describe("a pointer means nothing", () => {
  test.each([
    ["another program has ended its run", (run) => Object.assign(run, { status: "completed" })],
    ["its run has another key", (_, queue) => Object.assign(queue, { exclusive: "other" })],
  ])(
    "once %s",
    story((_, change) => {
      held();
      edit("a", change);
      expect(claimById("b")).toBe("b");
    }),
  );

  test(
    "if its worker died before the commit",
    story(() => {
      const store = line();
      pause(() => store.claimNext(), storing("a")).kill();
      expect(claimById("b")).toBe("b");
    }),
  );
});

test(
  "a key is not handed on by an end that a power cut undoes",
  story(() => {
    const store = held();
    pauseAfter(() => store.cancelRun("a"), storing("a")).kill();
    expect(claimById("b")).toBe("b");
    reboot();
    expect(state("a")).toBe("cancelled");
  }),
);

test(
  "a run that the index lets through still waits for those ahead of it",
  story(() => {
    const store = warm(queued(["a", { ...KEY, runAt: world.now() + HOUR }], ["b", KEY]));
    forge("b", due());
    expect(next(store)).toBeUndefined();
  }),
);

describe("a worker that has lost the key's lock just before its commit", () => {
  function stalled(store) {
    line();
    const claiming = pause(() => store.claimNext(), storing("a"));
    world.disk.remove(`${META}/exclusive.${HASH}.lock`);
    return claiming;
  }

  test(
    "keeps the key while it has its run's lock",
    story(() => {
      const first = stalled(open());
      expect([claimById("b"), first.finish().run.runId]).toEqual(["RUN_CLAIMED", "a"]);
    }),
  );

  test(
    "keeps it if it commits between a rival's two looks",
    story(() => {
      const [first, rival] = [stalled(open()), open()];
      warm(rival);
      const second = pause(() => rival.claimRun("b"), locking("a"));
      first.finish();
      forge("a", { status: "completed" });
      expect(second.finish()).toBe("RUN_CLAIMED");
    }),
  );

  test(
    "is fenced off by a rival once its lease has run out",
    story(() => {
      const first = stalled(far());
      lapse();
      expect(claimById("b")).toBe("b");
      first.finish();
      expect(state("a")).toBe("queued");
    }),
  );

  test(
    "is not fenced off by someone who only asks why a run waits",
    story(() => {
      const first = stalled(far());
      lapse();
      expect(open({ readOnly: true }).explainRun("b").reason).toBe("exclusive");
      expect(first.finish().run.runId).toBe("a");
    }),
  );
});

describe("a replacement", () => {
  test(
    "cancels those ahead of it at once, whatever its clock says",
    story(() => {
      const store = held();
      edit("b", (_, queue) => Object.assign(queue, { ticket: 9e15 }));
      open().enqueue(job("c"), { ...KEY, replace: true });
      store.enqueue(job("d"), KEY);
      expect(states("a", "b", "c", "d")).toEqual(["cancelled", "cancelled", "queued", "queued"]);
    }),
  );

  test(
    "whose caller dies is carried out by a worker",
    story(() => {
      const [worker, store] = [held(), open()];
      pauseAfter(() => store.enqueue(job("c"), { ...KEY, replace: true }), storing("c")).kill();
      expect([next(worker), ...states("a", "b")]).toEqual(["c", "cancelled", "cancelled"]);
    }),
  );

  test(
    "that outsleeps its lease does not cancel a newer one",
    story(() => {
      queued(["one", push(1)]);
      const late = warm(far());
      const enqueueing = pause(() => late.enqueue(job("two"), push(2)), locking("exclusive")).until(
        touching(/one\.json$/),
      );
      lapse();
      open().enqueue(job("three"), push(3));
      enqueueing.finish();
      expect(next()).toBe("three");
    }),
  );

  test(
    "loses to a higher order, even of a run that has ended, but not to its own",
    story(() => {
      const store = queued(["two", push(2)], ["three", push(3)]);
      store.cancelRun("three");
      store.enqueue(job("three"), push(1));
      expect(state("three")).toBe("cancelled");
      store.cancelRun("two");
      store.enqueue(job("two"), push(1));
      expect(state("two")).toBe("queued");
    }),
  );

  test.each([
    ["replaces nothing", () => undefined],
    ["has another key", (_, queue) => Object.assign(queue, { replaces: true, exclusive: "other" })],
    [
      "has ended",
      (run, queue) => [Object.assign(run, { status: "completed" }), Object.assign(queue, { replaces: true })],
    ],
  ])(
    "is not taken on the index's word for a run that %s",
    story((_, change) => {
      const store = held();
      store.enqueue(job("c"), KEY);
      edit("c", change);
      forge("c", due({ ...KEY, ticket: 9e15, replaces: true }));
      warm(store);
      expect(state("a")).toBe("waiting");
    }),
  );

  test(
    "does not lose to an order that only the index has",
    story(() => {
      const store = warm(queued(["one", push(1)]));
      forge("one", due({ ...KEY, order: 9 }));
      store.enqueue(job("two"), push(2));
      expect(state("two")).toBe("queued");
    }),
  );
});

describe("a replaced run's child that has yet to stop", () => {
  function stopping(claimChild) {
    const store = queued(["a", KEY], ["child", {}, { parentRunId: "a" }]);
    const child = claimChild(store);
    store.enqueue(job("b"), { ...KEY, replace: true });
    return child;
  }

  test(
    "holds up the replacement, and no run of another key",
    story(() => {
      const child = stopping((store) => store.claimRun("child"));
      open().enqueue(job("other"), { exclusive: "other" });
      expect([next(), next(), claimById("b")]).toEqual(["other", undefined, "RUN_CLAIMED"]);
      child.finish("completed");
      expect(next()).toBe("b");
    }),
  );

  test(
    "holds up nobody if it is outside the queue",
    story(() => {
      stopping((store) => store.claimRun("outside", { create: { flowName: "f", parentRunId: "a" } }));
      expect(next()).toBe("b");
    }),
  );

  test(
    "does not keep its own parent from being claimed by id",
    story(() => {
      stopping((store) => store.claimRun("child"));
      expect(claimById("a")).toBe("a");
    }),
  );

  test(
    "can be claimed by id once its owner is dead, although it has the same key",
    story(() => {
      const store = queued(["a", KEY], ["child", KEY, { parentRunId: "a" }]);
      store.claimRun("child");
      store.cancelRun("a", { tree: true });
      store.kill();
      expect(claimById("child")).toBe("child");
    }),
  );
});

test(
  "a lower order that arrives later is cancelled",
  story(() => {
    queued(["three", push(3)], ["two", push(2)]);
    expect(states("three", "two")).toEqual(["queued", "cancelled"]);
  }),
);

test(
  "a higher order that outsleeps its lease is told so, and does not lose to a lower one in silence",
  story(() => {
    queued(["one", push(1)]);
    const late = warm(far());
    const enqueueing = pause(() => late.enqueue(job("three"), push(3)), locking("exclusive")).until(
      touching(/one\.json$/),
    );
    lapse();
    open().enqueue(job("two"), push(2));
    expect([enqueueing.finish(), state("three")]).toEqual(["LOCK_LOST", undefined]);
  }),
);

test(
  "a pointer that a dead worker left to a run does not let it start beside a child that has yet to stop",
  story(() => {
    const store = queued(["a", KEY], ["child", {}, { parentRunId: "a" }], ["b", KEY]);
    pause(() => store.claimRun("b"), storing("b")).kill();
    open().claimRun("child");
    open().cancelRun("a", { tree: true });
    expect(claimById("b")).toBe("RUN_CLAIMED");
  }),
);
