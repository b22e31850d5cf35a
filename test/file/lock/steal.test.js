// Exact stories in the simulator, each a window too narrow to leave to chance.
import { expect, test } from "vitest";
import { LEASE_MS } from "../../../src/core/limits.ts";
import { tempPath } from "../../../src/file/fs/temp.ts";
import { readLock, stealLockPath } from "../../../src/file/lock/record.ts";
import { takeLock } from "../../../src/file/lock/take.ts";
import { sys } from "../../../src/file/sys/op.ts";
import { LOCK, WAIT } from "../../races/lock-stories.js";
import { failure, World } from "../../sim/index.js";

const take = (timeoutMs = WAIT.timeoutMs) => takeLock(LOCK, { ...WAIT, timeoutMs });
const unlinksLock = ({ name, args }) => name === "unlink" && args[0] === LOCK;
const writesLock = ({ name, args }) => name === "write" && args[0].path === LOCK;
const claimOn = (world) => stealLockPath(LOCK, world.run(readLock(LOCK)));

/** Lets a newcomer try before the stealer finishes, and checks that just one of the two has the lock. */
function expectNewcomerSafeFrom(world, stealer) {
  const newcomer = world.spawn().start(take(0)).finish();
  stealer.finish();
  expect([newcomer.state, stealer.state].sort()).toEqual(["done", "failed"]);
}

test.each([
  ["at once", 0],
  ["after renewing its lease", 6000],
])("a holder that overslept and releases %s does not cross with its stealer", (_, awakeMs) => {
  const world = new World();
  const holder = world.spawn({ host: "far" });
  const lock = holder.run(take());
  world.monotonic += LEASE_MS + 1000;
  const stealer = world.spawn().start(take(0));
  stealer.runUntil(unlinksLock);
  holder.run(sys.sleep(awakeMs));
  holder.run(lock.release());
  expectNewcomerSafeFrom(world, stealer);
});

test("a stealer that outslept its claim removes nothing", () => {
  const world = new World();
  world.disk.put(LOCK, { pid: 7, ts: 0 });
  const stealer = world.spawn({ host: "far" }).start(take(0));
  stealer.runUntil(({ name }) => name === "probe");
  stealer.step();
  stealer.runUntil(({ name }) => name === "probe");
  world.monotonic += LEASE_MS + 1000;
  expectNewcomerSafeFrom(world, stealer);
});

test("without links, an owner suspended before it wrote its name does not hold a lock that is being stolen", () => {
  const world = new World({ noLinks: true });
  const owner = world.spawn().start(take(0));
  owner.runUntil(writesLock);
  world.monotonic += LEASE_MS + 1000;
  const stealer = world.spawn().start(take(0));
  stealer.runUntil(unlinksLock);
  expect(owner.finish().error?.code).toBe("LOCK_TIMEOUT");
  owner.process.kill();
  expectNewcomerSafeFrom(world, stealer);
});

test("without links, a lock that cannot be read back is not left held", () => {
  const world = new World({ noLinks: true });
  let failures = 1;
  world.intercept((call, _, perform) => {
    if (call.name === "read" && failures-- > 0) throw failure("EIO", call);
    return perform();
  });
  expect(() => world.spawn().run(take())).toThrow("EIO");
  expect(world.run(take(0)).path).toBe(LOCK);
});

test("a claim that looks just like its lock is cleared", () => {
  const world = new World({ zeroInodes: true, maxSteps: 2000 });
  world.disk.put(LOCK, "");
  world.disk.put(claimOn(world), "");
  world.monotonic += LEASE_MS + 1000;
  world.run(take(0));
  expect(world.disk.tree("/data")).toEqual([LOCK]);
});

test("a release that failed is made up for in the background, without crossing the thread's own takeover", () => {
  const world = new World();
  const holder = world.spawn();
  const lock = holder.run(take());
  const mend = world.intercept((call, _, perform) => {
    if (unlinksLock(call)) throw failure("EIO", call);
    return perform();
  });
  holder.run(lock.release());
  mend();
  world.runWhile(() => !world.tasks.some((task) => task.call && unlinksLock(task.call)));
  const [retry] = world.tasks;
  function* useOnce() {
    yield* (yield* take(0)).release();
  }
  const again = holder.start(useOnce(), { blocking: true });
  again.step();
  again.finish();
  const newcomer = world.spawn().start(take(0)).finish();
  retry.finish();
  expect(world.disk.find(LOCK) !== undefined).toBe(newcomer.state === "done");
});

test("on macOS a living owner keeps its lock although the clock was set back after it started", () => {
  const world = new World({ platform: "darwin" });
  const holder = world.spawn();
  world.wallOffset -= 3_600_000;
  holder.run(take());
  expect(() => world.run(take(0))).toThrow("which is alive");
});

/** The lock of an owner on another host that has died, and whose clock was `aheadMs` ahead. */
function deadFarOwner(world, aheadMs = 0) {
  const owner = world.spawn({ host: "far" });
  owner.run(take());
  owner.kill();
  const node = world.disk.find(LOCK);
  node.mtimeMs += aheadMs;
  return node;
}

test.each([
  ["a lease after it was last renewed", 0, 0],
  ["without the waiter's request renewing it", 0, LEASE_MS - 1000],
  ["after a lease of watching, if its clock is ahead", 3_600_000, 0],
])("a silent owner's lock is taken %s, with a warning", (_, aheadMs, silentMs) => {
  const world = new World();
  deadFarOwner(world, aheadMs);
  world.monotonic += silentMs;
  const warnings = [];
  world.run(takeLock(LOCK, { ...WAIT, timeoutMs: 3 * LEASE_MS, warn: ({ code }) => warnings.push(code) }));
  expect([Math.round(world.monotonic / 10_000) * 10_000, warnings]).toEqual([LEASE_MS, ["LOCK_STOLEN"]]);
});

test.each([0, 3_600_000])("an owner that renews just before the steal keeps its lock (clock ahead: %d)", (aheadMs) => {
  const world = new World();
  const node = deadFarOwner(world, aheadMs);
  const stealer = world.spawn().start(take(LEASE_MS + 5000));
  expect(stealer.runUntil(({ name, args }) => name === "link" && args[1].includes(".steal."))).toBe(true);
  node.mtimeMs = world.now() + aheadMs;
  expect(stealer.finish().error?.code).toBe("LOCK_TIMEOUT");
});

test("a displaced holder does not renew its successor's lease", () => {
  const world = new World();
  world.spawn({ host: "other" }).run(take());
  world.disk.remove(LOCK);
  deadFarOwner(world);
  const waiter = world.spawn().start(take(2 * LEASE_MS));
  world.play();
  expect(waiter.error).toBeUndefined();
});

test("a waiter leaves taskflow's lock as it is", () => {
  const world = new World();
  const record = JSON.stringify({ pid: world.spawn().pid, ts: world.now(), token: "ab" });
  world.disk.put(LOCK, record);
  expect(() => world.run(take(100))).toThrow("Lock timeout");
  expect(world.disk.text(LOCK)).toBe(record);
});

test("a lock under a long chain of dead stealers is cleared", () => {
  const world = new World();
  for (let [path, depth] = [LOCK, 0]; depth < 14; depth++) {
    world.disk.put(path, { pid: 7, ts: depth });
    path = stealLockPath(path, world.run(readLock(path)));
  }
  world.run(take());
  expect(world.disk.tree("/data")).toEqual([LOCK]);
});

test.each([
  ["an empty folder", (disk) => disk.folder(LOCK)],
  ["a link", (disk) => disk.symlink("/nowhere", LOCK)],
])("%s at the lock's name is cleared after a lease", (_, plant) => {
  const world = new World();
  plant(world.disk);
  world.monotonic += LEASE_MS + 1000;
  expect(world.run(take(0)).path).toBe(LOCK);
});

test("a stealer removes the dead owner's stage", () => {
  const world = new World();
  world.disk.put(LOCK, { pid: 7, ts: 0, token: "ab" });
  world.disk.put(tempPath(LOCK, 7, "ab"), "staged");
  world.run(take());
  expect(world.disk.tree("/data")).toEqual([LOCK]);
});

test("a stealer removes nothing that a path in the lock's token leads to", () => {
  const world = new World();
  world.disk.put(LOCK, { pid: 7, ts: 0, token: "x/../../outside/file" });
  world.disk.folder(`${LOCK}.7.x`);
  world.disk.put("/outside/file.tmp", "precious");
  world.run(take());
  expect(world.disk.text("/outside/file.tmp")).toBe("precious");
});

test("the time that a waiter was suspended does not count against a lock that it has only just seen", () => {
  // With a coarse clock, asking for a turn leaves the lock's time as it was.
  const world = new World({ tickMs: 1000 });
  const first = world.spawn({ host: "far" });
  const lock = first.run(take());
  const waiter = world.spawn().start(take(LEASE_MS + 5000));
  expect(waiter.runUntil(({ name, args }) => name === "open" && args[0] === LOCK)).toBe(true);
  first.run(lock.release());
  world.monotonic += LEASE_MS + 1000;
  const second = world.spawn({ host: "farther" }).run(take());
  expect(waiter.finish().error?.code).toBe("LOCK_TIMEOUT");
  expect(world.run(readLock(LOCK)).owner.token).toBe(second.owner.token);
});
