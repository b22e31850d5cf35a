import { expect, test } from "vitest";
import { LEASE_MS } from "../../../src/core/limits.ts";
import { readFile } from "../../../src/file/fs/read.ts";
import { removeUnder } from "../../../src/file/lock/bin.ts";
import { commit } from "../../../src/file/lock/fence.ts";
import { takeLock, underLock } from "../../../src/file/lock/take.ts";
import { faultOf } from "../../../src/file/sys/failure.ts";
import { bound, explore, FAULT, KILL, OVERSLEEP } from "../../sim/index.js";
import { metLeaseHazard, watchLeaseHazard } from "../hazards.js";
import { criticalSection, LOCK, LOCK_STATES, WAIT } from "../lock-stories.js";

const THING = "/data/thing";
const TAKES = /^link \S+ \S+\.lock ok/;
const CLAIMS = /^link \S+ \S+\.steal\.\w+ ok/;
const FREES = /^unlink \S+\.lock ok/;
const READS = /^read \S+\.lock ok/;

/** Each of `kinds` takes the lock once. Afterwards it must be free, with no descriptor left open. */
const contest = (found, kinds) => (world, schedule) => {
  world.startFrom(LOCK_STATES[found]);
  const section = criticalSection();
  const tasks = kinds.map((kind) => {
    const process = world.spawn({ blocking: kind === "blocking" });
    const wait = { ...WAIT, brief: kind === "blocking" };
    return process.start(underLock(LOCK, wait, (lock) => section(process, lock)));
  });
  world.play(schedule);
  if (world.events.length === 0) expect(tasks.flatMap(({ error }) => error ?? [])).toEqual([]);
  expect(world.openDescriptors()).toEqual([]);
  const next = world.spawn().start(takeLock(LOCK, WAIT));
  world.play();
  expect(next.error).toBeUndefined();
};

test.each(Object.keys(LOCK_STATES))("two contenders that find %s hold the lock one after the other", (found) => {
  const windows = { "both see the same lock": ["one", "other"].map((role) => [role, READS]) };
  explore(contest(found, ["async", "blocking"]), { windows });
});

test("a stealer that is killed or fails at any point leaves the lock to the other", () => {
  const story = contest("a dead owner's lock and a dead stealer's claim", ["async", "blocking"]);
  explore(story, { events: [KILL, FAULT], preemptions: bound(1) });
});

test("without hard links a lock has one holder too", () => {
  explore(contest("a dead owner's lock", ["async", "blocking"]), { world: { noLinks: true, zeroInodes: true } });
});

test("a stealer that comes late does not remove a lock that it never claimed", () => {
  function story(world, schedule) {
    world.startFrom(LOCK_STATES["a dead owner's lock"]);
    const section = criticalSection();
    const contend = (process) => process.start(underLock(LOCK, WAIT, (lock) => section(process, lock)));
    contend(world.spawn()).runUntil(({ name, args }) => name === "link" && args[1].includes(".steal."));
    const second = world.spawn();
    second.run(takeLock(LOCK, WAIT));
    second.kill();
    contend(world.spawn());
    world.play(schedule);
  }
  const windows = {
    "the lock changes hands under the late stealer's claim": [
      ["late", CLAIMS],
      ["other", TAKES],
      ["late", /^unlink \S+\.steal\.\w+ ok/],
    ],
  };
  explore(story, { windows });
});

/** Each changes the file according to what it has read of it. */
const CHANGES = {
  commit: (lock, { bytes }, name) => commit(lock, THING, Buffer.from((bytes ?? "") + name)),
  remove: (lock, { stat }) => removeUnder(lock, THING, stat),
};

test.each([
  ["commit", true],
  ["commit", false],
  ["remove", true],
])("a holder whose lease has run out cannot %s over its successor's write (brief: %s)", (change, brief) => {
  const codes = new Set();
  function story(world, schedule) {
    world.disk.put(THING, "old");
    const holder = world.spawn({ host: "far", blocking: true });
    const lock = holder.run(takeLock(LOCK, { ...WAIT, brief }));
    const seen = holder.run(readFile(THING, 99));
    world.monotonic += LEASE_MS + 1000;
    const late = holder.start(CHANGES[change](lock, seen, " late"));
    function* append(own) {
      yield* CHANGES.commit(own, yield* readFile(THING, 99), " next");
    }
    const next = world.spawn().start(underLock(LOCK, WAIT, append));
    world.play(schedule);

    const hasChanged = late.state === "done" && late.value !== false;
    const before = hasChanged ? { commit: "old late", remove: "" }[change] : "old";
    expect([next.state, world.disk.text(THING)]).toEqual(["done", `${before} next`]);
    if (late.error) codes.add(late.error.code);
  }
  const windows = {
    "the holder starts while the lock is being stolen": [
      ["stealer", CLAIMS],
      ["holder", /^(open|mkdir) \S+\.tmp ok/],
      ["stealer", FREES],
    ],
    "the holder has checked its lock, and finds its stage gone": [["holder", /^rename .* ENOENT/]],
  };
  explore(story, { windows });
  expect([...codes]).toEqual(["LOCK_LOST"]);
});

test("a holder that oversleeps, before or while it releases, does not free its successor's lock", () => {
  function story(world, schedule) {
    world.disk.folder("/data");
    watchLeaseHazard(world);
    const holder = world.spawn({ host: "far", blocking: true });
    const lock = holder.run(takeLock(LOCK, { ...WAIT, brief: true }));
    holder.start(lock.release());
    const next = world.spawn({ spared: true }).start(takeLock(LOCK, WAIT));
    world.play(schedule);
    if (next.state === "done") expect(world.run(faultOf(takeLock(LOCK, { ...WAIT, timeoutMs: 0 })))).toBeDefined();
  }
  const windows = {
    "the holder releases while the lock is being stolen": [
      ["stealer", CLAIMS],
      ["holder", /^link \S+ \S+\.steal\.\w+ EEXIST/],
    ],
  };
  explore(story, { events: [OVERSLEEP], isExcused: metLeaseHazard, windows });
});

test.each([
  ["replaces", (world, { mtimeMs }) => Object.assign(world.disk.put(THING, "new"), { mtimeMs })],
  ["rewrites", (_, node) => Object.assign(node, { data: Buffer.from("new"), mtimeMs: node.mtimeMs + 1 })],
  ["extends", (_, node) => Object.assign(node, { data: Buffer.from("old and new") })],
])("a removal spares a file that a program without the lock %s at any point", (_, change) => {
  function act(world) {
    const node = world.disk.find(THING);
    if (node) change(world, node);
    else world.disk.put(THING, "new");
  }
  function story(world, schedule) {
    world.disk.put(THING, "old");
    const holder = world.spawn();
    const lock = holder.run(takeLock(LOCK, WAIT));
    holder.start(CHANGES.remove(lock, holder.run(readFile(THING, 99))));
    world.play(schedule);
    const isChanged = world.events.length > 0;
    expect(world.disk.tree("/data")).toEqual(isChanged ? [THING, LOCK] : [LOCK]);
    if (isChanged) expect(world.disk.text(THING)).toContain("new");
  }
  explore(story, { events: [{ act }] });
});
