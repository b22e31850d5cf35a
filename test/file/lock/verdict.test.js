import { describe, expect, test } from "vitest";
import { takeLock } from "../../../src/file/lock/take.ts";
import { decideVerdict } from "../../../src/file/lock/verdict.ts";
import { LOCK, WAIT } from "../../races/lock-stories.js";
import { failure, World } from "../../sim/index.js";

const NOW = 1_000_000_000;
const [RECENT, OLD, FUTURE] = [NOW - 29_000, NOW - 31_000, NOW + 31_000];
const self = { pid: 10, host: "here", boot: "b", pidNamespace: "n", start: "1", thread: 10 };
const ours = (fields, ts = OLD) => ({ pid: 20, ts, token: "t", identity: { ...self, pid: 20, start: "2", ...fields } });
const taskflows = (ts) => ({ pid: 20, ts, token: "t" });
const [alive, dead, unknown] = [{ state: "alive", start: "2" }, { state: "dead" }, { state: "unknown" }];
const usual = { self, now: NOW, mtimeMs: NOW, watchedMs: 0, probe: undefined, heldHere: false, leaseMs: 30_000 };
const far = ours({ host: "far", boot: "c" });
const withoutProc = ours({ start: undefined, startedAt: OLD - 1000, thread: 0 });
const mac = { pid: 10, host: "here", bootedAt: 5_000_000, startedAt: 1, thread: 0 };
const onMac = (fields) => ({
  pid: 20,
  ts: OLD,
  token: "t",
  identity: { ...mac, pid: 20, startedAt: OLD - 1000, ...fields },
});
const startedAt = (time) => ({ self: mac, mtimeMs: OLD, probe: { state: "alive", startedAt: time } });

describe("the lock is stolen from", () => {
  test.each([
    ["an owner that is gone, at once", ours({}, NOW), { probe: dead }],
    ["an owner whose pid has another start time", ours({}, NOW), { probe: { state: "alive", start: "3" } }],
    ["an owner from an earlier boot", ours({ boot: "a" }, NOW), {}],
    ["this thread, if it no longer holds the token", ours({ pid: 10 }), { probe: alive }],
    ["an owner on another host whose lease has run out", far, { mtimeMs: OLD }],
    ["an owner in another pid namespace whose lease has run out", ours({ pidNamespace: "m" }), { mtimeMs: OLD }],
    ["an owner on another host after a shorter lease", far, { mtimeMs: NOW - 2000, leaseMs: 1000 }],
    ["an owner whose clock is ahead, once watched for a lease", far, { mtimeMs: FUTURE, watchedMs: 31_000 }],
    ["a dead taskflow after 30 s", taskflows(OLD), { probe: dead }],
    ["a dead taskflow dated in the future", taskflows(FUTURE), { probe: dead }],
    ["a taskflow whose pid's process started over 30 s later", taskflows(OLD), { probe: { ...alive, startedAt: NOW } }],
    ["an owner without a start time whose pid is far younger", withoutProc, { probe: { ...alive, startedAt: NOW } }],
    ["a silent owner that cannot be inspected", ours({}), { mtimeMs: OLD, probe: unknown }],
    ["a silent owner whose pid's start time cannot be asked for", onMac(), startedAt(undefined)],
    ["a silent owner whose pid was given out a moment after it took the lock", onMac(), startedAt(OLD + 5)],
    [
      "a silent owner whose pid's process seems far older, after the clock was set back",
      onMac(),
      startedAt(OLD - 60_000),
    ],
    ["a silent worker thread without /proc", onMac({ thread: 1 }), startedAt(OLD - 1500)],
    ["a dead owner on this boot under another host name, at once", ours({ host: "before" }, NOW), { probe: dead }],
    [
      "a dead owner on this Mac under another host name, at once",
      onMac({ host: "before" }),
      { self: mac, probe: dead },
    ],
    ["a malformed record untouched for 30 s", undefined, { mtimeMs: OLD }],
    ["a malformed record dated in the future", undefined, { mtimeMs: FUTURE }],
  ])("%s", (_, owner, seen) => {
    expect(decideVerdict(owner, { ...usual, ...seen }).ownerIsGone).toBe(true);
  });
});

describe("the lock is left to", () => {
  const forAges = { mtimeMs: 0, watchedMs: NOW };
  test.each([
    ["a living owner, however long", ours({}, 0), { ...forAges, probe: { ...alive, startedAt: NOW } }],
    ["an owner that cannot be inspected, within its lease", ours({}, 0), { mtimeMs: RECENT, probe: unknown }],
    ["an owner that cannot be inspected, with leases off", ours({}, 0), { ...forAges, probe: unknown, leaseMs: 0 }],
    ["a main thread whose pid's start time fits, however long", onMac(), { ...startedAt(OLD - 1500), ...forAges }],
    [
      "a worker thread without /proc, within its lease",
      onMac({ thread: 1 }),
      { ...startedAt(OLD - 1500), mtimeMs: RECENT },
    ],
    ["a living owner on this boot under another host name", ours({ host: "before" }), { ...forAges, probe: alive }],
    [
      "a living owner on this Mac under another host name",
      onMac({ host: "before", bootedAt: 5_002_000 }),
      startedAt(OLD - 1500),
    ],
    [
      "an owner on another Mac, whatever its pid is here",
      onMac({ host: "far", bootedAt: 1 }),
      { self: mac, probe: dead },
    ],
    ["another thread of this process", ours({ pid: 10, thread: 11 }), { ...forAges, probe: alive }],
    ["an owner on another host within its lease", far, { mtimeMs: RECENT }],
    ["an owner in another pid namespace, whatever its pid is here", ours({ pidNamespace: "m" }), { probe: dead }],
    ["an owner of this name whose boot is not known", ours({ boot: undefined }), {}],
    ["an owner whose clock is ahead", far, { mtimeMs: FUTURE }],
    ["an owner on another host for ever, with leases off", far, { ...forAges, leaseMs: 0 }],
    ["a dead taskflow for 30 s", taskflows(RECENT), { probe: dead }],
    ["a living taskflow", taskflows(OLD), { ...forAges, probe: { ...alive, startedAt: OLD + 29_000 } }],
    ["a taskflow that cannot be inspected", taskflows(0), { ...forAges, probe: unknown }],
    ["a malformed record for 30 s", undefined, { mtimeMs: RECENT }],
  ])("%s", (_, owner, seen) => {
    expect(decideVerdict(owner, { ...usual, ...seen })).toEqual({ ownerIsGone: false, because: expect.any(String) });
  });
});

test("a lock that this thread holds is told apart, so that a blocking call can fail at once", () => {
  const verdict = decideVerdict(ours({ pid: 10 }), { ...usual, probe: alive, heldHere: true });
  expect(verdict).toMatchObject({ ownerIsGone: false, ownThread: true });
});

test.each(["EACCES", "EMFILE", "EIO"])("a dead owner's lock that answers %s is never stolen", (code) => {
  const world = new World();
  world.disk.put(LOCK, { pid: 7, ts: 0 });
  world.intercept((call, _, perform) => {
    if (call.name === "open" && call.args[0] === LOCK) throw failure(code, call);
    return perform();
  });
  expect(() => world.run(takeLock(LOCK, WAIT))).toThrow(`cannot be read (${code})`);
  expect(world.disk.tree("/data")).toEqual([LOCK]);
});

test.each([0, -1, 2 ** 31, "20", 1.5])("a record with pid %j counts as malformed, and is never probed", (pid) => {
  const world = new World();
  world.disk.put(LOCK, { pid, ts: world.now() });
  world.run(takeLock(LOCK, WAIT));
  expect(world.monotonic).toBeGreaterThan(30_000);
  expect(world.trace.filter((event) => event.call?.name === "probe")).toEqual([]);
});

test("an asynchronous holder on another host keeps its lock for as long as it renews the lease", () => {
  const world = new World();
  world.spawn({ host: "far" }).run(takeLock(LOCK, WAIT));
  const waiter = world.spawn().start(takeLock(LOCK, { ...WAIT, timeoutMs: 300_000 }));
  world.play();
  expect(waiter.error.code).toBe("LOCK_TIMEOUT");
});

describe.each(["darwin", "win32"])("without /proc, on %s", (platform) => {
  function heldBy(pick = (process) => process) {
    const world = new World({ platform });
    const holder = pick(world.spawn({ blocking: true }));
    holder.run(takeLock(LOCK, WAIT));
    const asked = { queries: 0 };
    world.intercept((call, _, perform) => {
      if (call.name === "identify") asked.queries++;
      return perform();
    });
    const wait = (timeoutMs, options) => world.spawn(options).run(takeLock(LOCK, { ...WAIT, timeoutMs }));
    return { world, holder, asked, wait };
  }

  test("a waiter starts no program while the heartbeat is fresh, and then one for each lease", () => {
    const { asked, wait } = heldBy();
    expect(() => wait(9000)).toThrow("which is alive");
    expect(asked.queries).toBe(0);
    expect(() => wait(90_000)).toThrow("which is alive");
    expect(asked.queries).toBe(3);
  });

  test("a dead owner delays nobody, and is seen without a program", () => {
    const { holder, asked, wait } = heldBy();
    holder.kill();
    expect([wait(0).path, asked.queries]).toEqual([LOCK, 0]);
  });

  test.each([
    ["a stranger has the owner's pid", undefined, "replaced", {}],
    ["a stranger has the owner's pid, and no program may be run", undefined, "replaced", { sandboxed: true }],
    ["the owner's thread was terminated", (process) => process.worker(), "gone", {}],
  ])("the lock is free after one lease, and no sooner, if %s", (_, pick, how, options) => {
    const { holder, wait } = heldBy(pick);
    holder.kill(how);
    expect(() => wait(28_000, options)).toThrow("Lock timeout");
    expect(wait(4000, options).path).toBe(LOCK);
  });

  test("an answer about a pid is not applied to the next owner that has it", () => {
    const { world, holder } = heldBy();
    const waiter = world.spawn({ blocking: true });
    const tryOnce = () => waiter.run(takeLock(LOCK, { timeoutMs: 0, leaseMs: 1000 }));
    world.monotonic += 60_000;
    expect(tryOnce).toThrow("which is alive");
    holder.kill();
    world.spawn({ blocking: true, pid: holder.pid }).run(takeLock(LOCK, WAIT));
    world.monotonic += 2000;
    expect(tryOnce).toThrow("which is alive");
  });
});
