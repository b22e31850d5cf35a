// Retention and compaction go on in slices beside the saves.
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { tryCompact } from "../../src/file/index/compact.ts";
import { RunIndex } from "../../src/file/index/run-index.ts";
import { takeLock } from "../../src/file/lock/take.ts";
import { FAULTS, KILLS, POWER_CUTS, SUSPENSIONS, simulate } from "../sim/index.js";
import { closeStore, countRuns, listRuns, loadRun, saveRun, setRetention, updateRun } from "../sim/operations.js";
import { cases } from "../support/kit.js";
import { expectRepairable } from "./retention-kit.js";
import { client, compact, ROOT } from "./store-kit.js";
import { nothingIsLost } from "./store-stories.js";

vi.mock("../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));

const [STORED, KEPT] = [100, 5];
const BUSY = { runId: "busy", flowName: "f", status: "running" };
const INDEX = `${ROOT}/index.json`;

function backlog(world, stored = STORED) {
  for (let n = 1; n <= stored; n++) {
    const run = { runId: `r${n}`, flowName: "f", status: "completed", createdAt: n, updatedAt: n };
    world.disk.put(`${ROOT}/f/r${n}.json`, run);
  }
  const { process, store } = client(world, "spared", { durable: false });
  process.run(saveRun(store, BUSY));
  process.run(compact(store));
  process.run(setRetention(store, { maxKeep: KEPT }));
}

const left = (world) => world.disk.tree(`${ROOT}/f`).filter((path) => /\/r\d+\.json$/.test(path)).length;

function elsewhere(world, operation, ...args) {
  const { process, store } = client(world, "spared", { durable: false });
  return process.run(operation(store, ...args));
}

/** `work` gets a client whose first save has begun a pass. */
const story = (kind, work) => () =>
  simulate({ maxSteps: 2_000_000 }, (world) => {
    world.startFrom(backlog);
    const warnings = [];
    const warn = ({ code }) => code !== "RUN_REMOVED" && warnings.push(code);
    const by = client(world, kind, { durable: false, warn });
    const save = () => {
      const began = world.monotonic;
      by.process.run(saveRun(by.store, BUSY));
      return world.monotonic - began;
    };
    work(world, { ...by, save, firstMs: save() });
    expect(warnings).toEqual([]);
    expect(world.openDescriptors()).toEqual([]);
  });

/** Stops between two slices, with some runs deleted and most still due. */
function untilUnderWay(world, { save }) {
  while (left(world) === STORED) save();
  expect(left(world)).toBeGreaterThan(STORED / 2);
}

describe.each(["async", "blocking"])("retention in a large store, %s", (kind) => {
  test(
    "no save waits for more than a slice, and saves that never pause drain the backlog",
    story(kind, (world, { save, firstMs, store }) => {
      const [began, times] = [world.monotonic, []];
      while (!store.maintenance.scheduler.isIdle) times.push(save());
      expect(left(world)).toBe(KEPT);
      expect(firstMs).toBeLessThan(20);
      expect(Math.max(...times)).toBeLessThan(10);
      expect(world.monotonic - began).toBeGreaterThan(50);
    }),
  );

  test(
    "the backlog drains after one save, and no timer is left",
    story(kind, (world) => {
      world.pass(1000);
      expect([left(world), world.timers.length]).toEqual([KEPT, 0]);
    }),
  );

  test(
    "closing the store finishes the pass",
    story(kind, (world, { process, store }) => {
      process.run(closeStore(store));
      expect([left(world), world.timers.length]).toEqual([KEPT, 0]);
    }),
  );
});

test(
  "slices give way to a write that is under way, though not for ever",
  story("async", (world, { process, store }) => {
    while (left(world) === STORED) world.pass(2);
    world.spawn().run(takeLock(`${ROOT}/f/busy.json.lock`, { timeoutMs: 0, leaseMs: 30_000 }));
    const waiting = process.start(saveRun(store, BUSY, { timeoutMs: 20_000 }));
    world.pass(10);
    const before = left(world);
    world.pass(50);
    expect([left(world), before > KEPT]).toEqual([before, true]);
    world.pass(10_000);
    expect([left(world), waiting.state]).toEqual([KEPT, "running"]);
    for (const each of world.living()) each.kill();
  }),
);

test.each([{ maxKeep: 599 }, { maxBytes: 10 ** 6 }])("no call of a pass under %o looks at every run", (policy) => {
  simulate({ maxSteps: 2_000_000 }, (world) => {
    backlog(world, 600);
    elsewhere(world, setRetention, policy);
    const sizes = [];
    world.watch(({ call }) => call.name === "lstatAll" && sizes.push(call.args[0].length));
    elsewhere(world, saveRun, BUSY);
    world.pass(1000);
    expect(sizes.reduce((sum, size) => sum + size)).toBeGreaterThan(600);
    expect(Math.max(...sizes)).toBeLessThan(300);
  });
});

describe("between two slices", () => {
  const between = (work) =>
    story("blocking", (world, by) => {
      untilUnderWay(world, by);
      work(world, by);
    });

  test(
    "no lock is held",
    between((world, { save, store }) => {
      for (; !store.maintenance.scheduler.isIdle; save()) {
        expect(world.disk.tree(ROOT).filter((path) => path.endsWith(".lock"))).toEqual([]);
      }
    }),
  );

  test(
    "a run that is resumed is spared",
    between((world) => {
      elsewhere(world, updateRun, "r90", (run) => ({ ...run, status: "running" }), { keepUpdatedAt: true });
      world.pass(1000);
      expect(elsewhere(world, loadRun, "r90").status).toBe("running");
      expect(left(world)).toBe(KEPT + 1);
    }),
  );

  test(
    "a policy that is withdrawn takes no further run",
    between((world) => {
      const before = left(world);
      elsewhere(world, setRetention, {});
      world.pass(1000);
      expect([left(world), world.timers.length]).toEqual([before, 0]);
    }),
  );

  test(
    "a store that is removed is not brought back",
    between((world) => {
      world.disk.remove(ROOT);
      world.pass(1000);
      expect([world.disk.find(ROOT), world.timers.length]).toEqual([undefined, 0]);
    }),
  );

  test(
    "a kill leaves the rest to a later process",
    between((world, { process }) => {
      process.kill();
      world.pass(61_000);
      elsewhere(world, saveRun, BUSY);
      world.pass(1000);
      expect(left(world)).toBe(KEPT);
      expectRepairable(world);
    }),
  );
});

describe("a compaction that holds the lock only at its ends", () => {
  const stampOfIndex = (world) => world.disk.statOf(world.disk.find(INDEX));

  /** Starts one, and stops it while it writes its draft. */
  function drafting(world) {
    const { process, store } = client(world, "async", { durable: false });
    const task = process.start(tryCompact(store, new RunIndex(store)));
    expect(task.runUntil(({ name, args }) => name === "write" && /index\.json\.\d+\./.test(args[0].path))).toBe(true);
    return task;
  }

  const staged = (work) => () =>
    simulate({}, (world) => {
      world.startFrom(backlog);
      elsewhere(world, setRetention, {});
      work(world, drafting(world));
      const reads = [];
      world.watch(({ call }) => call.name === "open" && /\/r\d+\.json$/.test(call.args[0]) && reads.push(call));
      expect(elsewhere(world, countRuns)).toBe(STORED + 1);
      expect(reads).toEqual([]);
      expectRepairable(world);
    });

  test(
    "keeps what is saved meanwhile",
    staged((world, task) => {
      elsewhere(world, saveRun, { ...BUSY, status: "failed" });
      expect(task.finish().value).toBe(true);
      expect(elsewhere(world, listRuns, { status: "failed" }).runs).toHaveLength(1);
    }),
  );

  test(
    "gives up if another has replaced the index",
    staged((world, task) => {
      elsewhere(world, compact);
      const theirs = stampOfIndex(world);
      expect([task.finish().value, stampOfIndex(world)]).toEqual([false, theirs]);
    }),
  );

  test(
    "is left to its compactor for a while, and then taken over",
    staged((world, task) => {
      const another = () => elsewhere(world, (store) => tryCompact(store, new RunIndex(store)));
      expect(another()).toBe(false);
      world.monotonic += 11_000;
      expect([another(), task.finish().value]).toEqual([true, false]);
    }),
  );

  test("is begun by the save that fills the journal, which does only its first slice", () => {
    simulate({ maxSteps: 2_000_000 }, (world) => {
      backlog(world);
      elsewhere(world, setRetention, {});
      const { process, store } = client(world, "async", { durable: false });
      const before = stampOfIndex(world);
      world.watch(({ call }) => {
        if (call.name === "read") world.monotonic += 1;
      });
      while (!world.disk.find(`${ROOT}/.runstore/journal.closing`) && stampOfIndex(world).ino === before.ino)
        process.run(saveRun(store, { ...BUSY, labels: { pad: "x".repeat(8000) } }));
      expect(store.maintenance.scheduler.isIdle).toBe(false);
      world.pass(1000);
      expect(stampOfIndex(world)).not.toEqual(before);
    });
  });

  /** The calls of one compaction of an index of 4 MB. */
  function callsOfCompaction() {
    const calls = [];
    simulate({ maxSteps: 2_000_000 }, (world) => {
      const labels = { pad: "x".repeat(8000) };
      for (let n = 0; n < 500; n++)
        world.disk.put(`${ROOT}/f/r${n}.json`, { ...BUSY, runId: `r${n}`, createdAt: n, updatedAt: n, labels });
      elsewhere(world, compact);
      const { process, store } = client(world, "async", { durable: false });
      world.watch(({ call }) => calls.push(call));
      expect(process.run(tryCompact(store, new RunIndex(store)))).toBe(true);
      expect(world.openDescriptors()).toEqual([]);
    });
    return calls;
  }

  test("sends its draft to the disk piece by piece", () => {
    const pieces = [0];
    for (const { name, args } of callsOfCompaction()) {
      if (name === "fsync") pieces.push(0);
      if (name === "write") pieces[pieces.length - 1] += args[1].length;
    }
    expect(pieces).toHaveLength(4);
    expect(Math.max(...pieces)).toBeLessThan(1.5 * 2 ** 20);
  });

  test("has the old index open as it replaces it, and leaves the last close to another thread", () => {
    const onIndex = callsOfCompaction().filter(
      ({ name, args }) => /^(open|close|rename)/.test(name) && args.some((arg) => (arg?.path ?? arg) === INDEX),
    );
    expect(onIndex.slice(-3).map(({ name }) => name)).toEqual(["open", "rename", "closeLater"]);
  });

  test("replaces the index on Windows, where it may not have the old one open", () => {
    simulate({ platform: "win32" }, (world) => {
      backlog(world, 10);
      const before = stampOfIndex(world);
      expect(elsewhere(world, (store) => tryCompact(store, new RunIndex(store)))).toBe(true);
      expect(stampOfIndex(world)).not.toEqual(before);
    });
  });

  const steps = ["save", "save", "move", "list", "compact", "compact unlocked", "compact unlocked"];
  test.each([
    ["kills and failing calls", { events: [KILLS, KILLS, FAULTS] }],
    ["power cuts", { events: [KILLS, POWER_CUTS], durable: true }],
    ["leases that run out", { events: [SUSPENSIONS, KILLS], kinds: ["other host", "other host"] }],
  ])("leaves listing in agreement with loading under %s", (_, how) => {
    fc.assert(nothingIsLost({ large: true, steps, ...how }), cases(30));
  });
});

test("one repair clears a dead owner's lock that still has its temp name, under a dead stealer's claim", () =>
  simulate({}, (world) => {
    // The repairer gets this pid, and so not that of either of the dead.
    world.spawn();
    for (const [slot, { process, store }] of [client(world), client(world)].entries()) {
      const saving = process.start(saveRun(store, BUSY));
      saving.runUntil(({ name, args }) => name === "link" && (slot === 0 || args[1].includes("steal")));
      saving.runUntil(({ name }) => name === "unlink");
      process.kill();
    }
    expect(world.disk.tree(ROOT).filter((path) => /\.lock(\.steal\.\w{16})?$/.test(path))).toHaveLength(2);
    expectRepairable(world);
  }));
