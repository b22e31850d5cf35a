// A busy checkpoint log is synced through its tail.
import { describe, expect, test } from "vitest";
import { LEASE_MS } from "../../src/core/limits.ts";
import { encodePatch } from "../../src/core/runs/patch.ts";
import { sys } from "../../src/file/sys/op.ts";
import { atEveryStep, ENDINGS } from "../sim/every-step.js";
import { simulate } from "../sim/index.js";
import { claimRun, loadRun, recoverRuns, updateRun } from "../sim/operations.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { client, expectListingToMatchLoading, ROOT } from "./store-kit.js";

const LIVE = `${ROOT}/.runstore/live`;
const TAIL = `${LIVE}/job.tail`;
const RUN = `${ROOT}/f/job.json`;
const BEFORE_TAIL = 16;
/** Two of these fill a tail. */
const LARGE = 25_000;

function ownerOf(world, { kind, durable = true, checkpoints = BEFORE_TAIL } = {}) {
  world.disk.folder("/data");
  const { process, store } = client(world, kind, { durable });
  const session = process.run(claimRun(store, "job", { create: { flowName: "f" } }));
  const owner = { process, session, tried: 0, acknowledged: 0 };
  owner.checkpoint = function* (count = 1, bytes = 1) {
    for (let left = count; left > 0; left--) {
      const number = ++owner.tried;
      const patch = { last: number, phases: { [number]: { text: "x".repeat(bytes) } } };
      yield* session.checkpoint([encodePatch(patch, session.claimed.fixed)]);
      owner.acknowledged = number;
    }
  };
  process.run(owner.checkpoint(checkpoints));
  return owner;
}

/** How many checkpoints a new process sees. None may be missing among them, or come twice. */
function countSeen(world) {
  const { process, store } = client(world, "spared");
  const { last, phases } = process.run(loadRun(store, "job"));
  expect(Object.keys(phases).map(Number)).toEqual(Array.from({ length: last }, (_, slot) => slot + 1));
  return last;
}

function expectKept(world, owner) {
  const seen = countSeen(world);
  expect(seen).toBeGreaterThanOrEqual(owner.acknowledged);
  expect(world.openDescriptors().length, "the claim, the log and its tail").toBeLessThanOrEqual(
    owner.session.claimed.ended ? 0 : 3,
  );
  owner.process.kill();
  const rescuer = client(world, "spared", { durable: true });
  expectListingToMatchLoading(rescuer, ["job"]);
  rescuer.process.run(recoverRuns(rescuer.store));
  expect(JSON.parse(world.disk.text(RUN)).last).toBe(seen);
  expect(world.disk.tree(LIVE)).toEqual([]);
}

describe.each(Object.entries(ENDINGS))("%s at any step", (_, ending) => {
  function everyStepOf(checkpoints, work) {
    let owner;
    atEveryStep({}, ending, {
      begin(world) {
        owner = ownerOf(world, { checkpoints });
        return owner.process.start(work(owner));
      },
      check: (world) => expectKept(world, owner),
    });
  }

  test("of making a tail, filling it and starting it again loses no checkpoint", () => {
    everyStepOf(BEFORE_TAIL - 1, (owner) => owner.checkpoint(8, LARGE));
  });

  test("of finishing a run that has a tail loses no checkpoint, and leaves no file", () => {
    everyStepOf(BEFORE_TAIL + 3, (owner) => owner.session.finish([]));
  });
});

test("most checkpoints of a long run sync a file that has not grown, and only where syncs are wanted", () => {
  for (const durable of [true, false]) {
    simulate({}, (world) => {
      const owner = ownerOf(world, { durable });
      const synced = [];
      world.watch(({ call }) => call.name === "fsync" && synced.push(call.args[0].path));
      owner.process.run(owner.checkpoint(100, 1000));
      expect(synced.length).toBe(durable ? 100 : 0);
      expect(synced.filter((path) => path === TAIL).length).toBe(durable ? 98 : 0);
      expect(world.disk.text(TAIL)?.length).toBe(durable ? 65_536 : undefined);
      owner.process.run(owner.session.release());
      expect(world.openDescriptors()).toEqual([]);
    });
  }
});

test("a checkpoint that is larger than the tail survives a power cut, and so do those around it", () => {
  simulate({}, (world) => {
    const owner = ownerOf(world, { checkpoints: BEFORE_TAIL + 3 });
    for (const bytes of [4 * LARGE, 1]) owner.process.run(owner.checkpoint(1, bytes));
    world.powerCut(0);
    expect(countSeen(world)).toBe(owner.acknowledged);
  });
});

test.each([{}, { zeroInodes: true }, { platform: "win32" }])(
  "an owner that loses its claim at any step of a checkpoint gets nothing past its successor (%j)",
  (options) => {
    for (const checkpoints of [BEFORE_TAIL - 1, BEFORE_TAIL + 2]) {
      for (let step = 0, isOver = false; !isOver; step++) {
        const story = (world) => {
          watchLeaseHazard(world);
          const owner = ownerOf(world, { kind: "other host", checkpoints });
          const task = owner.process.start(owner.checkpoint());
          const calls = new Set();
          task.runUntil(
            (call) => /^(write|lstatAll|fsync|link|rename)$/.test(call.name) && calls.add(call).size > step,
          );
          isOver = task.state !== "running";
          world.monotonic += 2 * LEASE_MS;

          // The successor has read the run, and has yet to write it.
          const { process, store } = client(world, "spared", { durable: true });
          let taken;
          const update = process.start(
            updateRun(store, "job", (run) => {
              taken = run.last;
              return run;
            }),
          );
          update.runUntil(() => taken !== undefined);
          if (!isOver) task.finish();
          // Windows lets nobody remove the stage that a holder has open, so the owner then keeps its claim.
          if (world.isWindows && update.error?.code === "EBUSY")
            return expect(countSeen(world)).toBe(owner.acknowledged);
          expect([countSeen(world), owner.acknowledged <= taken]).toEqual([taken, true]);
          update.finish();
          expect([update.error ?? update.state, countSeen(world)]).toEqual(["done", taken]);
          expect(world.disk.text(TAIL)).toBeUndefined();
        };
        simulate(options, story, metLeaseHazard);
      }
    }
  },
);

test("a reader skips no checkpoint if the tail is started again between its reading of the log and of the tail", () => {
  simulate({}, (world) => {
    const owner = ownerOf(world, { checkpoints: BEFORE_TAIL + 4 });
    const { process, store } = client(world, "spared");
    const load = process.start(loadRun(store, "job"));
    expect(load.runUntil((call) => call.args[0] === TAIL)).toBe(true);
    owner.process.run(owner.checkpoint(20));
    owner.process.run(owner.checkpoint(1, 4 * LARGE));
    owner.process.run(owner.checkpoint(1, 1000));
    const { last, phases } = load.finish().value;
    expect(Object.keys(phases).length).toBe(last);
  });
});

test("a tail is set aside with its log if another program changes the run after a power cut", () => {
  simulate({}, (world) => {
    ownerOf(world, { checkpoints: BEFORE_TAIL + 3 });
    world.powerCut(0);
    world.monotonic += 2 * LEASE_MS;
    world.disk.put(RUN, { ...JSON.parse(world.disk.text(RUN)), edited: true });
    world.run(recoverRuns(client(world).store));
    const kept = world.disk.tree(`${ROOT}/.runstore/damaged`).find((name) => name.includes(".tail"));
    expect(world.disk.text(kept)).toContain(`"last":${BEFORE_TAIL + 3}`);
  });
});

test("zeros in place of a checkpoint do not spoil the one before it, and end the log", () => {
  simulate({}, (world) => {
    ownerOf(world, { checkpoints: 5 }).process.kill();
    const log = world.disk.text(`${LIVE}/job.log`);
    world.disk.put(
      `${LIVE}/job.log`,
      log.replace(/\n.*"last":4.*/, (record) => "\0".repeat(record.length)),
    );
    expect(countSeen(world)).toBe(3);
  });
});

test.each([5, BEFORE_TAIL + 5])("zeros that end just after a newline hide no gap in a log of %i", (checkpoints) => {
  simulate({}, (world) => {
    ownerOf(world, { checkpoints }).process.kill();
    const lost = new RegExp(`\\n.*"last":${checkpoints - 1}\\b.*\\n`);
    const log = world.disk.text(`${LIVE}/job.log`).replace(lost, (record) => "\0".repeat(record.length));
    world.disk.put(`${LIVE}/job.log`, log);
    expect(countSeen(world)).toBe(checkpoints > BEFORE_TAIL ? checkpoints : checkpoints - 2);
  });
});

test("a checkpoint is not lost in a log that another file of the same size has replaced", () => {
  simulate({}, (world) => {
    const owner = ownerOf(world, { checkpoints: 2 });
    const task = owner.process.start(owner.checkpoint());
    task.runUntil(({ name }) => name === "lstatAll");
    const log = world.disk.text(`${LIVE}/job.log`);
    world.run(sys.unlink(`${LIVE}/job.log`));
    world.disk.put(`${LIVE}/job.log`, log.replace(/.$/, " "));
    task.finish();
    expect([owner.acknowledged, countSeen(world)]).toEqual([3, 3]);
  });
});
