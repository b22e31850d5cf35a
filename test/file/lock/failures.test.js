// What a holder leaves when one of its own calls fails, in the simulator.
import { expect, test } from "vitest";
import { LEASE_MS } from "../../../src/core/limits.ts";
import { readFile } from "../../../src/file/fs/read.ts";
import { removeUnder, renameUnder } from "../../../src/file/lock/bin.ts";
import { commit } from "../../../src/file/lock/fence.ts";
import { takeLock } from "../../../src/file/lock/take.ts";
import { LOCK, WAIT } from "../../races/lock-stories.js";
import { failure, World } from "../../sim/index.js";

const THING = "/data/thing";
const take = (options) => takeLock(LOCK, { ...WAIT, timeoutMs: 0, ...options });
const named =
  (wanted, path) =>
  ({ name, args: [first] }) =>
    name === wanted && (path === undefined || (first.path ?? first) === path);

/** The next `times` calls that match will fail. */
function failing(world, matches, times = 1, code = "EIO") {
  let left = times;
  return world.intercept((call, _, perform) => {
    if (matches(call) && left-- > 0) throw failure(code, call);
    return perform();
  });
}

test.each([
  ["its record cannot be written", {}, named("write")],
  ["its link fails", {}, named("link")],
  ["its record cannot be written, without links", { noLinks: true }, named("write", LOCK)],
])("a taker reports the cause and leaves nothing if %s", (_, options, matches) => {
  const world = new World(options);
  const taker = world.spawn();
  failing(world, matches);
  expect(() => taker.run(take())).toThrow("EIO");
  expect([world.disk.tree("/data"), [...taker.held]]).toEqual([[], []]);
  expect(taker.run(take()).path).toBe(LOCK);
});

test("without links, a taker that oversleeps and then fails does not remove its successor's lock", () => {
  const world = new World({ noLinks: true });
  const sleeper = world.spawn().start(take());
  sleeper.runUntil(named("write", LOCK));
  world.monotonic += LEASE_MS + 1000;
  const { owner } = world.run(take());
  failing(world, named("write", LOCK));
  expect(sleeper.finish().error.code).toBe("EIO");
  expect(world.disk.text(LOCK)).toContain(owner.token);
});

test.each([
  ["win32", "done"],
  ["linux", "failed"],
])("without links, EPERM on %s leaves the taker %s", (platform, state) => {
  const world = new World({ platform, noLinks: true });
  failing(world, named("open", LOCK), 1, "EPERM");
  expect(world.spawn().start(take()).finish().state).toBe(state);
});

/** Each gives the names that it leaves beside the lock. */
const CHANGES = {
  *commit(lock) {
    yield* commit(lock, THING, Buffer.from("new"));
    return [THING];
  },
  *removal(lock) {
    yield* removeUnder(lock, THING, (yield* readFile(THING, 99)).stat);
    return [];
  },
  *rename(lock) {
    yield* renameUnder(lock, THING, "/data/moved");
    return ["/data/moved"];
  },
};

test.each(Object.keys(CHANGES))("a %s works although the lock's record could not be taken off the stage", (change) => {
  const world = new World();
  world.disk.put(THING, "old");
  const holder = world.spawn();
  const mend = failing(world, named("unlink"), Infinity);
  const lock = holder.run(take());
  mend();
  const left = holder.run(CHANGES[change](lock));
  expect(world.disk.tree("/data")).toEqual([...left, LOCK]);
});

test.each(
  Object.keys(CHANGES).flatMap((change) => [
    [change, "start"],
    [change, "rename"],
  ]),
)("a %s whose lock is stolen before its %s says so, and changes nothing", (change, call) => {
  const world = new World();
  world.disk.put(THING, "old");
  const holder = world.spawn({ host: "far", blocking: true });
  const work = CHANGES[change](holder.run(take()));
  const task = holder.start(work);
  if (call === "rename") task.runUntil(named(call));
  world.monotonic += LEASE_MS + 1000;
  world.run(take());
  expect([task.finish().error?.code, world.disk.text(THING)]).toEqual(["LOCK_LOST", "old"]);
  expect(world.disk.tree("/data").filter((path) => !path.includes(".stolen."))).toEqual([THING, LOCK]);
});

test.each([
  ["once", 1, []],
  ["for a while", 8, ["LEFTOVER"]],
])("a release that fails %s frees the lock, and leaves no timer", (_, times, expected) => {
  const world = new World();
  const [holder, warnings] = [world.spawn(), []];
  const lock = holder.run(take({ warn: ({ code }) => warnings.push(code) }));
  failing(world, named("unlink", LOCK), times);
  holder.run(lock.release());
  expect([warnings, [...holder.held], world.disk.tree("/data").length]).toEqual([expected, [], expected.length]);
  world.pass(10_000);
  expect([world.disk.tree("/data"), world.timers]).toEqual([[], []]);
});

test("a holder in doubt of its lease has freed the lock when its release returns", () => {
  const world = new World();
  const holder = world.spawn({ blocking: true });
  const lock = holder.run(take());
  world.monotonic += LEASE_MS;
  holder.run(lock.release());
  expect(world.disk.tree("/data")).toEqual([]);
});

test("a lock that is held with its twin frees both, and never another's twin", () => {
  const world = new World();
  const [holder, options] = [world.spawn(), { twin: "/data/twin", withTwin: true }];
  const lock = holder.run(take(options));
  expect(world.disk.tree("/data")).toEqual([LOCK, "/data/twin"]);
  holder.run(lock.release());
  world.run(takeLock("/data/twin", WAIT));
  const alone = holder.run(take(options));
  expect(alone.twin).toBeUndefined();
  holder.run(alone.release());
  expect(world.disk.tree("/data")).toEqual(["/data/twin"]);
});

test("a taker that failed does not hold up the next in its thread", () => {
  const world = new World();
  const taker = world.spawn();
  failing(world, named("link"));
  expect(() => taker.run(take())).toThrow("EIO");
  taker.run(take({ timeoutMs: 5000 }));
  expect(world.monotonic).toBeLessThan(1000);
});

test("an asynchronous taker waits for a lock that its own thread holds synchronously", () => {
  const world = new World();
  const process = world.spawn();
  process.run(take(), { blocking: true });
  expect(process.start(take({ timeoutMs: 50 })).finish().error.code).toBe("LOCK_TIMEOUT");
});
