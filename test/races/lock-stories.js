// Properties of one lock. Each takes `prepare(world)`, through which weakened.slow.test.js breaks a protocol.
import fc from "fast-check";
import { expect } from "vitest";
import { LEASE_MS, LOCK_TIMEOUT_MS } from "../../src/core/limits.ts";
import { readFile } from "../../src/file/fs/read.ts";
import { commit } from "../../src/file/lock/fence.ts";
import { takeLock, underLock } from "../../src/file/lock/take.ts";
import { sys } from "../../src/file/sys/op.ts";
import { CLOCK_JUMPS, FAULTS, KILLS, POWER_CUTS, SUSPENSIONS, schedules, simulate, worlds } from "../sim/index.js";
import { metLeaseHazard, watchLeaseHazard } from "./hazards.js";
import { underTaskflowLock } from "./taskflow-lock.js";

export const LOCK = "/data/thing.lock";
export const WAIT = { timeoutMs: LOCK_TIMEOUT_MS, leaseMs: LEASE_MS };

const crowdOf = (...kinds) =>
  fc.noBias(fc.array(fc.constantFrom(...kinds), { minLength: 2, maxLength: 4, size: "max" }));
const LOCAL = ["async", "blocking", "same thread", "blocking on the same thread", "worker"];
const FAR = ["async", "other host", "blocking on another host", "other container", "same thread"];
/** On this machine, and on a lease all the same: the first everywhere, and the others where there is no /proc. */
const UNPROVEN = ["hidden", "worker", "sandboxed"];

/** Starts one task for each kind of contender. */
function gather(world, crowd, opFor) {
  let last = world.spawn();
  return crowd.map((kind, index) => {
    const blocking = kind.startsWith("blocking") || kind === "taskflow";
    if (kind === "worker") last = last.worker();
    else if (kind.includes("other host")) last = world.spawn({ host: `far${index}` });
    else if (kind === "other container") last = world.spawn({ pidNamespace: `pid:[${index + 2}]`, host: "box" });
    else if (!kind.includes("same thread"))
      last = world.spawn({ hidden: kind === "hidden", sandboxed: kind === "sandboxed" });
    return last.start(opFor(last, kind), { blocking });
  });
}

/** What the contenders find at the lock's name. */
const REMAINS = {
  nothing() {},
  "a dead owner's lock"(world) {
    const owner = world.spawn({ blocking: true, pid: 8 });
    owner.run(takeLock(LOCK, WAIT));
    owner.kill();
  },
  "a dead owner's lock and a dead stealer's claim"(world) {
    REMAINS["a dead owner's lock"](world);
    const stealer = world.spawn();
    stealer.start(takeLock(LOCK, WAIT)).runUntil(({ name, args }) => name === "unlink" && args[0] === LOCK);
    stealer.kill();
  },
  "the lock of a far owner whose lease has run out": (world) =>
    world.spawn({ host: "gone" }).run(takeLock(LOCK, WAIT), { blocking: true }),
  "a dead taskflow's lock": (world) => world.disk.put(LOCK, { pid: 7, ts: world.now(), token: "ab" }),
  "an empty lock": (world) => world.disk.put(LOCK, ""),
};
const remains = fc.noBias(fc.constantFrom(...Object.keys(REMAINS)));

function leave(world, what) {
  world.disk.folder("/data");
  REMAINS[what](world);
  world.monotonic += 2 * LEASE_MS;
}

/** The same, as set-ups for `world.startFrom`. */
export const LOCK_STATES = Object.fromEntries(
  Object.keys(REMAINS).map((what) => [what, (world) => leave(world, what)]),
);

/** A body that fails if another is inside, unless `mayOverlap` excuses the two locks. */
export function criticalSection(mayOverlap = () => false) {
  const inside = new Map();
  return function* (process, lock) {
    for (const [otherLock, other] of inside) {
      const clash = other.state === "alive" && !mayOverlap(lock, otherLock);
      if (clash) throw new Error(`two holders: ${process.name} and ${other.name}`);
    }
    inside.set(lock, process);
    try {
      yield* sys.sleep(1);
      yield* sys.probe(1000);
    } finally {
      inside.delete(lock);
    }
  };
}

function contest(crowdsIn, events, fixed, prepare, makeSection) {
  const settings = worlds(fixed).chain((options) => fc.tuple(fc.constant(options), crowdsIn(options)));
  return fc.property(settings, remains, schedules({ events }), ([options, crowd], found, schedule) =>
    simulate(options, (world) => {
      leave(world, found);
      prepare?.(world);
      const section = makeSection(world);
      gather(world, crowd, (process, kind) => {
        const body = (lock) => section(process, lock);
        return kind === "taskflow" ? underTaskflowLock(LOCK, body) : underLock(LOCK, WAIT, body);
      });
      world.play(schedule);
      if (!crowd.includes("taskflow")) expect(world.openDescriptors()).toEqual([]);
    }),
  );
}

export function oneHolderOnOneMachine(prepare) {
  const provable = ({ platform }) => crowdOf(...LOCAL.filter((kind) => kind !== "worker" || platform === "linux"));
  return contest(provable, [KILLS, FAULTS, SUSPENSIONS, CLOCK_JUMPS], {}, prepare, (world) => {
    // A lock made without a link is on a lease until its record is written.
    if (world.options.noLinks) watchLeaseHazard(world);
    return criticalSection(() => metLeaseHazard(world));
  });
}

/** Taskflow's lock is empty for a moment, in which nothing tells a suspended owner from a dead one. So none is. */
export function oneHolderWithTaskflow(prepare) {
  const crowds = crowdOf("taskflow", "async", "blocking").map((crowd) => ["taskflow", ...crowd.slice(1), "async"]);
  return contest(
    () => crowds,
    [KILLS],
    { platform: "linux" },
    prepare,
    () => criticalSection(),
  );
}

export function oneHolderWithinLeases(prepare) {
  const crowds = crowdOf(...FAR, ...UNPROVEN);
  return contest(
    () => crowds,
    [KILLS, FAULTS, SUSPENSIONS],
    {},
    prepare,
    (world) => {
      watchLeaseHazard(world);
      const outslept = ({ owner }) => world.now() - owner.ts > LEASE_MS;
      return criticalSection((one, other) => outslept(one) || outslept(other) || metLeaseHazard(world));
    },
  );
}

/** Each holder adds its name to a list. A commit by a displaced holder would drop its successor's name. */
export function displacedHolderCannotCommit(prepare) {
  const plan = schedules({
    events: [SUSPENSIONS, SUSPENSIONS, KILLS],
    maxMoves: 6,
    reach: 3,
    focus: [/thing$/, /thing$/],
  });
  return fc.property(worlds(), crowdOf(...FAR.slice(1), "hidden"), plan, (options, crowd, schedule) =>
    simulate(options, (world) => {
      world.disk.put("/data/thing", "");
      prepare?.(world);
      watchLeaseHazard(world);
      let count = 0;
      const tasks = gather(world, crowd, () =>
        underLock(LOCK, WAIT, function* (lock) {
          const name = `<${count++}>`;
          const { bytes } = yield* readFile("/data/thing", 100);
          yield* commit(lock, "/data/thing", Buffer.from(bytes + name));
          return name;
        }),
      );
      world.play(schedule);
      if (metLeaseHazard(world)) return;
      for (const { state, value } of tasks)
        if (state === "done") expect(world.disk.text("/data/thing")).toContain(value);
    }),
  );
}

export function survivorGetsTheLock(prepare) {
  const plan = schedules({ events: [KILLS, KILLS, FAULTS, POWER_CUTS] });
  const crowds = crowdOf(...LOCAL, "hidden", "sandboxed", "other host");
  return fc.property(worlds(), remains, crowds, plan, (options, found, crowd, schedule) => {
    simulate(options, (world) => {
      leave(world, found);
      prepare?.(world);
      gather(world, crowd, () => underLock(LOCK, WAIT, () => sys.sleep(1)));
      world.play(schedule);
      // Those who live go on running, so a release that failed is made up for.
      const survivor = world.spawn().start(takeLock(LOCK, { ...WAIT, timeoutMs: 3 * LOCK_TIMEOUT_MS }));
      world.play();
      expect(survivor.error).toBeUndefined();
    });
  });
}

/** With links, on Linux, nothing that a kill leaves makes anyone wait. */
export function deadOwnerDelaysNobody(prepare) {
  const fixed = { platform: "linux", noLinks: false };
  const plan = schedules({ events: [KILLS, KILLS, KILLS] });
  return fc.property(
    worlds(fixed),
    remains,
    crowdOf("async", "blocking", "worker"),
    plan,
    (options, found, crowd, schedule) =>
      simulate(options, (world) => {
        leave(world, found);
        prepare?.(world);
        gather(world, crowd, () => underLock(LOCK, WAIT, () => sys.sleep(1)));
        world.play(schedule);
        expect(world.run(takeLock(LOCK, { ...WAIT, timeoutMs: 0 })).path).toBe(LOCK);
      }),
  );
}
