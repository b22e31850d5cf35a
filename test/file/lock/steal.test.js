// Exact stories in the simulator, each a window too narrow to leave to chance.
import { expect, test } from "vitest";
import { LEASE_MS } from "../../../src/core/limits.ts";
import { readLock, stealClaimPath } from "../../../src/file/lock/record.ts";
import { takeLock } from "../../../src/file/lock/take.ts";
import { sys } from "../../../src/file/sys/op.ts";
import { LOCK, WAIT } from "../../races/lock-stories.js";
import { failure, World } from "../../sim/index.js";

const take = (timeoutMs = WAIT.timeoutMs) => takeLock(LOCK, { ...WAIT, timeoutMs });
const unlinksLock = ({ name, args }) => name === "unlink" && args[0] === LOCK;
const writesLock = ({ name, args }) => name === "write" && args[0].path === LOCK;
const claimOn = (world) => stealClaimPath(LOCK, world.run(readLock(LOCK)));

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
