// The upgrade of a store's format, interrupted at each of its steps.

import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { prepareToWrite } from "../../src/file/context.ts";
import { client, ROOT } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";

const FORMAT = `${ROOT}/.runstore/format`;

function filesOf(version) {
  const dir = path.resolve(import.meta.dirname, `../fixtures/format-${version}`);
  const names = fs.readdirSync(dir, { recursive: true }).filter((name) => fs.statSync(path.join(dir, name)).isFile());
  return names.map((name) => [
    `${ROOT}/${name.replaceAll(path.sep, "/")}`,
    fs.readFileSync(path.join(dir, name), "utf8"),
  ]);
}

describe.each([1, 2])("an upgrade from format %i", (version) => {
  const files = filesOf(version);

  test.for(Object.entries(ENDINGS))("changes only the format file, in one step, despite %s", ([, ending]) => {
    function begin(world) {
      for (const [name, text] of files) world.disk.put(name, text);
      // The leases of the fixture's owners run out.
      world.monotonic += 61_000;
      const { process, store } = client(world, "victim", { durable: false });
      return process.start(prepareToWrite(store));
    }
    function check(world, task) {
      const stored = () => JSON.parse(world.disk.text(FORMAT)).version;
      expect(task.state === "done" ? [3] : [version, 3]).toContain(stored());
      const { process, store } = client(world);
      process.run(prepareToWrite(store));
      expect(stored()).toBe(3);
      for (const [name, text] of files) if (name !== FORMAT) expect(world.disk.text(name), name).toBe(text);
    }
    atEveryStep({}, ending, { begin, check });
  });
});
