// Concurrency limits and rates, with one story for each safeguard.
import { describe, expect, test } from "vitest";
import { hashOfText } from "../../../src/core/data/hash.ts";
import { clearHandOuts } from "../../../src/file/queue/groups.ts";
import {
  calling,
  due,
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
  queued,
  ROOT,
  reboot,
  states,
  storing,
  story,
  touching,
  warm,
  world,
} from "./kit.js";

const HASH = hashOfText("f");
const claiming = (id) => calling("rename", new RegExp(`/${id}\\.claim$`));

/** Runs of the group `f`. `b` is of a flow of its own, so that a worker can ask for it alone. */
function limited(limits, ...more) {
  const store = queued("a", ["b", { group: "f" }, { flowName: "g" }], ...more);
  store.setLimits("f", limits);
  return store;
}

describe("a group's last place", () => {
  const single = (...more) => limited({ concurrency: 1 }, ...more);

  test(
    "goes to one of two workers, and the other is held up only briefly and only there",
    story(() => {
      const store = single("c", "d", "e", ["other", {}, { flowName: "h" }]);
      const first = pause(() => store.claimNext(), claiming("a"));
      const began = world.monotonic;
      expect([next(), world.monotonic - began < 3000]).toEqual(["other", true]);
      expect([first.finish().run.runId, next()]).toEqual(["a", undefined]);
    }),
  );

  test(
    "is not taken by a worker that was overtaken before it locked the group",
    story(() => {
      const store = single();
      const first = pause(() => store.claimNext(), locking("group"));
      expect([next(open(), { flows: "g" }), first.finish()]).toEqual(["b", undefined]);
    }),
  );

  test(
    "is neither taken nor kept by a worker that outsleeps the group's lock",
    story(() => {
      single();
      const late = far();
      const first = pause(() => late.claimNext(), claiming("a"));
      lapse();
      const live = open().claimNext({ flows: "g" });
      first.finish();
      expect(states("a", "b")).toEqual(["queued", "running"]);
      live.finish("completed");
      expect([next(), late.process.descriptors.size]).toEqual(["a", 0]);
    }),
  );

  test.each([
    ["hides its owner", { status: "completed" }],
    ["puts its owner in another group", { status: "running", group: "other", place: due({ claimed: true }).place }],
  ])(
    "is not given away by an index that %s",
    story((_, entry) => {
      const worker = warm(single());
      next();
      forge("a", entry);
      expect(next(worker)).toBeUndefined();
      pass(6000);
      expect(next(worker)).toBeUndefined();
    }),
  );

  test(
    "is counted for a run that has come over from another group",
    story(() => {
      const store = single(["c", { group: "other", priority: 1 }]);
      const live = store.claimNext();
      const worker = warm();
      pass(3000);
      warm(worker);
      const taking = pause(() => worker.claimNext({ flows: "g" }), locking("group"));
      live.finish("failed");
      store.enqueue(job("c"), { group: "f" });
      store.claimRun("c");
      expect(taking.finish()).toBeUndefined();
    }),
  );

  test(
    "is not used up by the runs of other groups",
    story(() => {
      const store = single(["c", { group: "other", priority: 1 }]);
      expect([next(store), next(store)]).toEqual(["c", "a"]);
    }),
  );

  test(
    "goes to a run that was given back while a later one was being tried",
    story(() => {
      const store = single();
      const owner = open();
      const taking = pause(() => store.claimNext(), locking("a"));
      owner.claimRun("a");
      owner.setLimits("f", { concurrency: 2 });
      expect(taking.finish()).toBeUndefined();
      const live = owner.claimRun("b");
      owner.enqueue(job("c"));
      owner.setLimits("f", { concurrency: 3 });
      const again = pause(() => store.claimNext(), locking("c"));
      live.release();
      expect(again.finish().run.runId).toBe("b");
    }),
  );

  test(
    "is freed by a worker that died between its claim and its commit",
    story(() => {
      const [dead, worker] = [single(), warm()];
      pause(() => dead.claimNext(), storing("a")).kill();
      expect(next(worker, { flows: "g" })).toBe("b");
    }),
  );

  test(
    "is not kept by a dead owner's damaged run, but is by that run's next owner",
    story(() => {
      const dead = single("c");
      dead.claimNext();
      dead.kill();
      const sound = world.disk.text(`${ROOT}/f/a.json`);
      world.disk.put(`${ROOT}/f/a.json`, "{");
      const worker = open();
      worker.claimNext().finish("completed");
      const taking = pause(() => worker.claimNext(), locking("group"));
      world.disk.put(`${ROOT}/f/a.json`, sound);
      open().claimRun("a");
      expect([taking.finish(), worker.warnings.map(({ code }) => code)]).toEqual([
        undefined,
        expect.arrayContaining(["NOT_RECOVERED"]),
      ]);
    }),
  );

  test(
    "is not kept by a dead owner whose run's file is away, which keeps its checkpoints",
    story(() => {
      const dead = single();
      dead.claimNext().checkpoint({ step: 1 });
      dead.kill();
      const away = world.disk.text(`${ROOT}/f/a.json`);
      world.disk.remove(`${ROOT}/f/a.json`);
      expect(next()).toBe("b");
      world.disk.put(`${ROOT}/f/a.json`, away);
      expect(open().loadRun("a").step).toBe(1);
    }),
  );
});

test.each([
  ["paused", { paused: true }],
  ["full", { concurrency: 0 }],
])(
  "an index that gives a run another group does not get it out of one that is %s",
  story((_, limits) => {
    const store = warm(limited(limits));
    forge("a", due({}, { group: "free" }));
    expect(next(store)).toBeUndefined();
  }),
);

test.each([[{}], [[{ concurrency: 1 }]], [[null]]])(
  "limits that read %j stop the workers, and are not taken for none",
  story((content) => {
    limited({ concurrency: 1 });
    world.disk.put(
      filesIn("").find((path) => /limits/.test(path)),
      content,
    );
    expect(outcomeOf(next)).toBe("CONFIG_INVALID");
  }),
);

describe("a rate", () => {
  const RECORD = `${META}/rates/${HASH}`;
  const rated = (max = 1, ...more) => limited({ rate: { max, perMs: HOUR } }, ...more);

  test(
    "lets its runs through, and has a worker sleep until the window has passed or the limit is lifted",
    story(() => {
      const store = rated(2, "c", "d");
      expect([next(store), next(store)]).toEqual(["a", "b"]);
      for (const _ of [1, 2]) expect(store.idleMs() / HOUR).toBeCloseTo(1);
      pass(HOUR + 1000);
      expect([next(store), store.idleMs()]).toEqual(["c", expect.anything()]);
      store.enqueue(job("e"));
      expect(next(store)).toBeUndefined();
      store.setLimits("f", { rate: null });
      expect(next(store)).toBe("e");
    }),
  );

  test(
    "counts a hand-out through a power cut",
    story(() => {
      // The first hand-outs also sync `.runstore`, which would save their records too.
      const store = rated(3, "c", "d");
      for (const _ of [1, 2, 3]) store.claimNext().finish("completed");
      expect(next(reboot())).toBeUndefined();
    }),
  );

  test(
    "begins its window when the worker has its run, however long the write took",
    story(() => {
      const store = rated();
      const slow = pause(() => store.claimNext(), storing("a"));
      pass(5000);
      slow.finish();
      pass(HOUR - 2500);
      expect(next()).toBeUndefined();
    }),
  );

  test(
    "is not drawn out by a file server whose clock is ahead",
    story(() => {
      const store = rated();
      world.disk.now = () => world.now() + 24 * HOUR;
      pause(() => store.claimNext(), storing("a")).kill();
      pass(HOUR + 1000);
      expect(next()).toBe("a");
    }),
  );

  test.each([
    ["empty", () => ""],
    ["no list", () => "{}"],
    ["a list of other things", () => '["x", "y"]'],
    ["from before the clock was set back", () => [world.now() + 24 * HOUR, world.now() + 24 * HOUR]],
  ])(
    "whose record is %s lets nothing through for one window",
    story((_, content) => {
      rated(2);
      world.disk.put(RECORD, content());
      expect(next()).toBeUndefined();
      pass(HOUR + 1000);
      expect([next(), next()]).toEqual(["a", "b"]);
    }),
  );

  test(
    "keeps a hand-out that is made while a sweep waits for the lock",
    story(() => {
      const store = rated(1, "c");
      next(store);
      pass(2 * HOUR);
      const sweeping = pause(() => store.run(clearHandOuts, HASH, {}), locking("group"));
      next();
      sweeping.finish();
      expect(next()).toBeUndefined();
      pass(2 * HOUR);
      store.run(clearHandOuts, HASH, {});
      expect([filesIn("rates"), next()]).toEqual([[], "c"]);
    }),
  );
});

test.each([
  ["is locked", (store) => pause(() => store.updateRun("a", (run) => run), storing("a"))],
  [
    "was given back and may not be written",
    (store) => [store.claimRun("a").release(), failing(touching(/a\.json\.lock/), "EACCES")],
  ],
])(
  "a limited group is not held up by a first run that %s",
  story((_, block) => {
    block(limited({ concurrency: 1 }));
    expect(next()).toBe("b");
  }),
);

test(
  "a dead owner's run keeps its group's place while its lock is busy, although the index hides it",
  story(() => {
    const dead = limited({ concurrency: 1 });
    const [worker, sender] = [warm(), open()];
    dead.claimNext();
    dead.kill();
    pause(() => sender.sendMessage("a", "note"), calling("rename", /\.inbox$/));
    forge("a", { status: "completed" });
    pass(6000);
    expect(next(worker)).toBeUndefined();
  }),
);

describe("a rate's window", () => {
  const rated = (max) => limited({ rate: { max, perMs: HOUR } });

  test(
    "is not drawn out by the workers that it refuses",
    story(() => {
      next(rated(1));
      pass(HOUR / 2);
      expect(next()).toBeUndefined();
      pass(HOUR / 2 + 1000);
      expect(next()).toBe("b");
    }),
  );

  test(
    "is not used up by a power cut",
    story(() => {
      rated(2).claimNext().finish("completed");
      expect(next(reboot())).toBe("b");
    }),
  );

  test(
    "has a worker look once more when it has passed, and then sleep",
    story(() => {
      const store = rated(1);
      store.claimNext().finish("completed");
      next(store);
      store.cancelRun("b");
      pass(2 * HOUR);
      expect([store.idleMs(), store.idleMs()]).toEqual([0, Infinity]);
    }),
  );

  test(
    "must have passed before a sweep removes its record",
    story(() => {
      const store = rated(1);
      next(store);
      const recordsAfter = (ms) => {
        pass(ms);
        store.run(clearHandOuts, HASH, {});
        return filesIn("rates").length;
      };
      expect([recordsAfter(HOUR / 2), recordsAfter(HOUR)]).toEqual([1, 0]);
    }),
  );
});
