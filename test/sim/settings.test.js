// Stored settings, changed by rivals and interrupted at each step.

import { expect, test } from "vitest";
import { invalid } from "../../src/core/errors.ts";
import { changeSetting, readSetting, settingPath } from "../../src/file/settings.ts";
import { sys } from "../../src/file/sys/index.ts";
import { expectRepairable } from "../races/retention-kit.js";
import { client } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { simulate } from "./index.js";

const COUNT = {
  name: "count",
  parse(json = 0) {
    if (typeof json !== "number") throw invalid("count", "a number", json);
    return json;
  },
};

const raise = (store) =>
  changeSetting(store, COUNT, {}, function* (count) {
    yield* sys.yieldToLoop();
    return count + 1;
  });
const read = ({ process, store }) => process.run(readSetting(store, COUNT));

test("a reader sees each change, and rivals lose none", () =>
  simulate({}, (world) => {
    const [reader, slow, quick] = [client(world), client(world), client(world)];
    expect([read(reader), world.disk.find(reader.store.root)]).toEqual([0, undefined]);
    for (let count = 1; count <= 3; count++) {
      quick.process.run(raise(quick.store));
      expect(read(reader)).toBe(count);
    }
    const first = slow.process.start(raise(slow.store));
    first.runUntil(({ name }) => name === "rename");
    const second = quick.process.start(raise(quick.store));
    second.runUntil(({ name }) => name === "probe" || name === "rename");
    expect([first.finish().value, second.finish().value, read(reader)]).toEqual([4, 5, 5]);
  }));

test.each(["", "{", '"text"'])("the content %j is an error, and is not overwritten", (text) =>
  simulate({}, (world) => {
    const { process, store } = client(world);
    world.disk.put(settingPath(store, COUNT), text);
    for (const op of [readSetting(store, COUNT), raise(store)])
      expect(process.start(op).finish().error.code).toBe("CONFIG_INVALID");
    expect(world.disk.text(settingPath(store, COUNT))).toBe(text);
  }),
);

test.for(Object.entries(ENDINGS))("a change is whole or absent after %s", ([, ending]) => {
  function begin(world) {
    const { process, store } = client(world);
    process.run(raise(store));
    return process.start(raise(store));
  }
  function check(world, task) {
    expect(task.value ? [2] : [1, 2]).toContain(read(client(world)));
    expectRepairable(world);
  }
  atEveryStep({}, ending, { begin, check });
});
