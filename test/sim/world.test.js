import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { readFile } from "../../src/file/fs/read.ts";
import { replaceFile } from "../../src/file/fs/write.ts";
import { underLock } from "../../src/file/lock/take.ts";
import { all, sys } from "../../src/file/sys/op.ts";
import { cases } from "../support/kit.js";
import { FAULTS, KILLS, POWER_CUTS, schedules, simulate, World, worlds } from "./index.js";

const WAIT = { timeoutMs: 45_000, leaseMs: 30_000 };
const replace = (text, durable) => replaceFile("/data/note", Buffer.from(text), { durable });

test("the same schedule gives the same calls, whether they are yielded or answered in place", () => {
  const traceOf = (options, schedule) => {
    const world = new World(options);
    for (const text of "abc") world.spawn().start(underLock("/data/lock", WAIT, () => replace(text)));
    world.play(schedule);
    return [world.describeTrace(), world.trace.length, world.monotonic];
  };
  fc.assert(
    fc.property(worlds(), schedules({ events: [KILLS, FAULTS] }), (options, schedule) => {
      expect(traceOf({ ...options, inPlace: true }, schedule)).toEqual(
        traceOf({ ...options, inPlace: false }, schedule),
      );
    }),
    cases(30),
  );
});

test("a blocking task that runs alone never yields, as under the synchronous driver", () => {
  const op = underLock("/data/lock", WAIT, () => all([sys.sleep(5), replace("new")]));
  const resume = vi.spyOn(op, "next");
  const world = new World();
  world.run(op);
  expect([world.disk.text("/data/note"), resume.mock.calls.length]).toEqual(["new", 1]);
});

test("worlds that start from one set-up share nothing", () => {
  const setUp = vi.fn((world) => world.run(underLock("/data/lock", WAIT, () => replace("old"))));
  const [one, other] = [new World(), new World()];
  for (const world of [one, other]) world.startFrom(setUp);
  one.run(replace("new"));
  expect([one, other].map(({ disk }) => disk.text("/data/note"))).toEqual(["new", "old"]);
  expect(setUp).toHaveBeenCalledOnce();
});

test("a durable replacement leaves the old content or the new, and the new once it has returned", () => {
  fc.assert(
    fc.property(worlds(), schedules({ events: [KILLS, FAULTS, POWER_CUTS], reach: 2 }), (options, schedule) =>
      simulate(options, (world) => {
        world.disk.put("/data/note", "old");
        const writer = world.spawn().start(replace("new", true));
        world.play(schedule);
        expect(world.openDescriptors()).toEqual([]);
        world.powerCut(schedule.seed);
        const text = world.run(readFile("/data/note", 9)).bytes.toString();
        expect(writer.state === "done" ? ["new"] : ["old", "new"]).toContain(text);
      }),
    ),
    cases(200),
  );
});

test("a power cut takes a file's data and its name separately", () => {
  const outcomes = new Set();
  for (let seed = 0; seed < 100; seed++) {
    const world = new World();
    world.disk.put("/data/note", "old");
    world.run(replace("new", false));
    world.powerCut(seed);
    outcomes.add(world.disk.text("/data/note"));
  }
  expect([...outcomes]).toEqual(expect.arrayContaining(["old", "new", "", "\0\0\0"]));
});

test("a kill runs no finally block, and closes the descriptors", () => {
  const world = new World();
  const process = world.spawn();
  const task = process.start(underLock("/data/lock", WAIT, () => replace("new")));
  task.runUntil((call) => call.name === "write" && call.args[0].path.includes("note"));
  process.kill();
  world.play();
  expect([task.state, world.disk.find("/data/lock").kind, world.openDescriptors()]).toEqual(["killed", "file", []]);
});

test.each([
  [false, 1],
  [true, 3],
])("with blocking %s, three sleeps of a second in `all` take %d s", (blocking, seconds) => {
  const world = new World();
  world.spawn({ blocking }).run(all([sys.sleep(1000), sys.sleep(1000), sys.sleep(1000)]));
  expect(Math.round(world.monotonic / 1000)).toBe(seconds);
});

test("a timer does not fire while its thread blocks", () => {
  const world = new World();
  const process = world.spawn();
  let ticks = 0;
  process.run(sys.every(100, () => sys.sleep(0 * ticks++)));
  world.pass(350);
  expect(ticks).toBe(3);
  process.run(sys.sleep(1000), { blocking: true });
  expect(ticks).toBeLessThanOrEqual(4);
});

test("Windows refuses to replace a file while it is open", () => {
  const world = new World({ platform: "win32" });
  world.disk.put("/data/note", "old");
  const reader = world.spawn();
  const file = reader.run(sys.open("/data/note", "read"));
  expect(() => world.run(replace("new"))).toThrow("EPERM");
  reader.run(sys.close(file));
  world.run(replace("new"));
  expect(world.disk.text("/data/note")).toBe("new");
});

test("nothing is renamed across a mount, and a bind mount differs only in its mount id", () => {
  const world = new World();
  world.disk.put("/data/note", "old");
  world.disk.mount("/data/bound", { bind: true });
  expect(() => world.run(sys.rename("/data/note", "/data/bound/note"))).toThrow("EXDEV");
  expect(() => world.run(sys.rmdir("/data/bound"))).toThrow("EBUSY");
  const [outer, inner] = ["/data", "/data/bound"].map((path) => world.run(sys.openFolder(path)));
  expect([outer.dev === inner.dev, outer.mount === inner.mount]).toEqual([true, false]);
});
