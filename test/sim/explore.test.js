import fc from "fast-check";
import { expect, test } from "vitest";
import { readFile } from "../../src/file/fs/read.ts";
import { createFile } from "../../src/file/fs/write.ts";
import { faultOf } from "../../src/file/sys/failure.ts";
import { sys } from "../../src/file/sys/op.ts";
import { cases } from "../support/kit.js";
import { explore, FAULT, KILL, OVERSLEEP } from "./index.js";

/** The different values that `story` returns. */
function outcomesOf(story, options) {
  const outcomes = new Set();
  explore((world, schedule) => outcomes.add(story(world, schedule)), options);
  return [...outcomes].sort();
}

function twoAppenders(world, schedule) {
  world.disk.put("/log", "");
  for (const letter of "ab") {
    const process = world.spawn();
    const file = process.run(sys.open("/log", "extend"));
    process.start([1, 2, 3].map(() => ({ name: "write", args: [file, Buffer.from(letter)] })).values());
  }
  world.play(schedule);
  return world.disk.text("/log");
}

test.each([0, 1, 2, 3])("the orders with up to %d preemptions are tried, and no others", (preemptions) => {
  const words = Array.from({ length: 64 }, (_, bits) => bits.toString(2).padStart(6, "0"));
  const orders = words.map((word) => word.replaceAll("0", "a").replaceAll("1", "b"));
  const allowed = (order) => order.split("a").length === 4 && order.match(/a+|b+/g).length <= preemptions + 2;
  expect(outcomesOf(twoAppenders, { preemptions })).toEqual(orders.filter(allowed));
});

test("tasks that share nothing are not preempted at all", () => {
  const story = (world, schedule) => {
    for (const path of ["/a", "/b"]) world.spawn().start(createFile(path, Buffer.from("x")));
    world.play(schedule);
  };
  expect(explore(story)).toBe(2);
});

const ACTIONS = {
  create: (path, _, text) => createFile(path, Buffer.from(text)),
  *read(path) {
    return (yield* readFile(path, 99)).bytes?.toString();
  },
  *links(path) {
    return (yield* sys.lstat(path))?.nlink;
  },
  *age(path) {
    const stat = yield* sys.lstat(path);
    return stat && (yield* sys.now()) - stat.mtimeMs > 1000;
  },
  rename: (from, to) => sys.rename(from, to),
  link: (from, to) => sys.link(from, to),
  unlink: (path) => sys.unlink(path),
  mkdir: (path) => sys.mkdir(path),
  rmdir: (path) => sys.rmdir(path),
  readdir: () => sys.readdir("/d"),
  subfolders: () => sys.subfolders("/"),
};

test("skipping the schedules whose steps commute loses no outcome", () => {
  const path = fc.constantFrom("/a", "/b", "/d", "/d/c");
  const script = fc.array(fc.tuple(fc.constantFrom(...Object.keys(ACTIONS)), path, path), {
    minLength: 2,
    maxLength: 2,
  });
  const events = fc.constantFrom([], [KILL], [OVERSLEEP], [FAULT]);
  const platform = fc.constantFrom("linux", "win32");
  const property = fc.property(fc.tuple(script, script), events, platform, (scripts, events, platform) => {
    function* perform(steps, text) {
      const results = [];
      for (const [name, one, other] of steps) {
        const keep = function* () {
          results.push(yield* ACTIONS[name](one, other, text));
        };
        results.push((yield* faultOf(keep()))?.code);
      }
      return results;
    }
    function story(world, schedule) {
      world.disk.put("/a", "old");
      world.disk.folder("/d");
      const tasks = scripts.map((steps, index) => world.spawn().start(perform(steps, `${index}`)));
      world.play(schedule);
      const files = ["/a", "/b", "/d", "/d/c", "/b/c"].map((each) => world.disk.text(each));
      return JSON.stringify([tasks.map(({ value }) => value), files]);
    }
    const options = { preemptions: 2, events, world: { platform } };
    expect(outcomesOf(story, options)).toEqual(outcomesOf(story, { ...options, reduces: false }));
  });
  fc.assert(property, cases(15));
});

test("a search fails if it never reaches one of its windows", () => {
  const windows = {
    "one inside the other": [
      ["one", /^write/],
      ["other", /^write \/log ok$/],
      ["one", /^write/],
    ],
    "three writers": ["one", "other", "third"].map((role) => [role, /^write/]),
    "said by the story": [],
    "never said": [],
  };
  const story = (world, schedule) => twoAppenders(world, schedule) === "bbbaaa" && world.reach("said by the story");
  expect(() => explore(story, { windows })).toThrow(/windows:\n {2}three writers\n {2}never said$/);
});
