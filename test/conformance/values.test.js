import vm from "node:vm";
import { describe, expect, test } from "vitest";
import { MAX_DEPTH, MIB } from "../../src/core/limits.ts";
import { aRun } from "../support/kit.js";
import { ON_WINDOWS } from "../support/platform.js";
import { collect } from "../support/stores.js";
import { BACKENDS, codeOf } from "./backends.js";

const nest = (levels) => Array.from({ length: levels }).reduce((inner) => [inner], 0);

/** Each way for a value to enter the run "job". */
const WRITES = {
  saveRun: (store, fields) => store.saveRun(aRun("job", fields)),
  async updateRun(store, fields) {
    await store.saveRun(aRun("job"));
    await store.updateRun("job", (run) => ({ ...run, ...fields }));
  },
  claimRun: (store, fields) => store.claimRun("job", { create: { flowName: "flow", ...fields } }),
  checkpoint: async (store, fields) => (await WRITES.claimRun(store, {})).checkpoint(fields),
  finish: async (store, fields) => (await WRITES.claimRun(store, {})).finish("failed", fields),
};

describe.each(BACKENDS)("$name", ({ open }) => {
  const error = vm.runInNewContext(`new Error("upload failed", { cause: new RangeError("quota") })`);
  const data = { name: "Error", message: "upload failed", cause: { name: "RangeError", message: "quota" } };
  const warningAbout = (path) => ({ code: "LOSSY_VALUE", runId: "job", message: expect.stringContaining(path) });

  test.each(Object.keys(WRITES))("%s keeps errors, and warns once of what JSON empties", async (name) => {
    const store = await open();
    await WRITES[name](store, { error, phases: { up: { error, seen: new Set([1]) } } });
    const run = await store.loadRun("job");
    expect(run.error).toBe("upload failed; caused by RangeError: quota");
    expect(run.phases).toEqual({ up: { error: data, seen: {} } });
    await store.close();
    expect(store.warnings).toEqual([warningAbout("phases.up.seen is a Set")]);
  });

  test("so does appendEvents, and an error may be a whole event or a whole patch", async () => {
    const store = await open();
    await WRITES.finish(store, error);
    await store.appendEvents("job", [{ error, cost: NaN }, error]);
    const events = (await collect(store.readEvents("job"))).map(({ event }) => event);
    expect(events).toEqual([{ error: data, cost: null }, data]);
    expect((await store.loadRun("job")).error).toMatch(/^upload failed/);
    expect(store.warnings).toEqual([warningAbout("cost is NaN")]);
  });

  test("a checkpoint past a limit is refused whatever its shape, and the run goes on", async () => {
    const store = await open();
    const live = await WRITES.claimRun(store, {});
    // Under 200 KB of text, and 240 MB once indented. On Windows, Node's stack ends before the limit.
    const wide = ON_WINDOWS ? Array(80).fill(nest(MAX_DEPTH / 2 - 25)) : Array(20).fill(nest(MAX_DEPTH - 50));
    await live.checkpoint({ phases: { first: wide } });
    for (const second of [
      wide.slice(0, wide.length * 0.15),
      nest(MAX_DEPTH),
      nest(4000),
      Array(300).fill("x".repeat(MIB)),
    ]) {
      expect(await codeOf(() => live.checkpoint({ phases: { second } }))).toBe("LIMIT_EXCEEDED");
    }
    await live.finish("completed", { phases: { first: undefined, last: 1 } });
    expect(await store.loadRun("job")).toEqual({ ...live.run, status: "completed", phases: { last: 1 } });
  });
});
