import assert from "node:assert";
import vm from "node:vm";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { MAX_DEPTH, MIB } from "../../src/core/limits.ts";
import { copyRuns } from "../../src/index.ts";
import { aRun, cases } from "../support/kit.js";
import { ON_WINDOWS } from "../support/platform.js";
import { collect, failureOf } from "../support/stores.js";
import { typedFields, typedValue } from "../support/values.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const nest = (levels) => Array.from({ length: levels }).reduce((inner) => [inner], 0);

const same = assert.deepStrictEqual;
const contentOf = ({ value, phases }) => ({ value, phases });
const eventsOf = async (store, id) => (await collect(store.readEvents(id))).map(({ event }) => event);

/** Each way for a value to enter the run "job". */
const WRITES = {
  saveRun: (store, fields) => store.saveRun(aRun("job", fields)),
  async updateRun(store, fields) {
    await store.saveRun(aRun("job"));
    await store.updateRun("job", (run) => ({ ...run, ...fields }));
  },
  claimRun: (store, fields) => store.claimRun("job", { create: { flowName: "flow", ...fields } }),
  enqueue: (store, fields) => store.enqueue({ runId: "job", flowName: "flow", ...fields }),
  checkpoint: async (store, fields) => (await WRITES.claimRun(store, {})).checkpoint(fields),
  finish: async (store, fields) => (await WRITES.claimRun(store, {})).finish("failed", fields),
};

describe.each(BACKENDS)("$name", ({ open }) => {
  const error = vm.runInNewContext(`new Error("upload failed", { cause: new RangeError("quota") })`);
  const data = { name: "Error", message: "upload failed", cause: { name: "RangeError", message: "quota" } };

  test.each(Object.keys(WRITES))("%s keeps errors and typed values", async (name) => {
    const store = await open();
    await WRITES[name](store, { error, phases: { up: { error, seen: new Set([1]) } } });
    const run = await store.loadRun("job");
    expect(run.error).toBe("upload failed; caused by RangeError: quota");
    expect(run.phases).toEqual({ up: { error: data, seen: new Set([1]) } });
    expect(run.$runstore?.types).toBeUndefined();
  });

  test.each(Object.keys(WRITES))("%s refuses what would not come back, and stores none of it", async (name) => {
    const store = await open();
    const failure = await failureOf(() => WRITES[name](store, { phases: { up: { reply: Promise.resolve(1) } } }));
    expect(failure.code).toBe("INVALID_ARGUMENT");
    expect(failure.message).toContain("phases.up.reply is a Promise");
    expect((await store.loadRun("job"))?.phases?.up).toBeUndefined();
  });

  test("a patch, its phases, its labels and its additions are refused unless their content is their fields", async () => {
    const live = await WRITES.claimRun(await open(), {});
    for (const value of [Promise.resolve({ step: 1 }), new Set(["a"]), new Map([["a", "b"]]), Uint8Array.of(1)]) {
      for (const patch of [value, { phases: value }, { labels: value }]) {
        expect(await codeOf(() => live.checkpoint(patch))).toBe("INVALID_ARGUMENT");
      }
      expect(await codeOf(() => live.checkpoint({}, { add: value }))).toBe("INVALID_ARGUMENT");
    }
  });

  test("an error may be in an event, or be a whole event or a whole patch", async () => {
    const store = await open();
    await WRITES.finish(store, error);
    await store.appendEvents("job", [{ error, cost: NaN }, error]);
    const events = (await collect(store.readEvents("job"))).map(({ event }) => event);
    expect(events).toEqual([{ error: data, cost: NaN }, data]);
    expect((await store.loadRun("job")).error).toMatch(/^upload failed/);
  });

  test("generated values come back from runs, patches, messages and events", async () => {
    const store = await open();
    let count = 0;
    const property = fc.asyncProperty(typedValue, typedFields, typedFields, async (value, phases, later) => {
      const id = `job-${count++}`;
      await store.saveRun(aRun(id, { status: "paused", value, phases }));
      const live = await store.claimRun(id);
      same(contentOf(live.run), { value, phases });

      await live.checkpoint({ value: later, phases: later });
      const patched = { value: later, phases: { ...phases, ...later } };
      same(contentOf(live.run), patched);
      same(contentOf(await store.loadRun(id)), patched);

      await store.sendMessage(id, "note", value);
      same((await live.receive("note")).payload, value);
      await store.appendEvents(id, [phases, { value }]);
      same(await eventsOf(store, id), [phases, { value }]);

      await live.finish("completed");
      same(contentOf(await store.loadRun(id)), patched);
    });
    await fc.assert(property, cases(20));
  });

  test("a value that is replaced by its own JSON loses its type, and types that a caller gives are ignored", async () => {
    const store = await open();
    const at = new Date(0);
    const live = await WRITES.claimRun(store, { value: at, phases: { one: at } });
    const plain = { value: at.toISOString(), phases: { one: at.toISOString() } };
    await live.checkpoint(plain);
    expect(contentOf(await store.loadRun("job"))).toEqual(plain);
    await live.finish("completed");
    await store.saveRun(aRun("job", { ...plain, $runstore: { types: { value: "Date" } } }));
    expect(contentOf(await store.loadRun("job"))).toEqual(plain);
  });

  test("a checkpoint keeps a value as it was at the call", async () => {
    const live = await WRITES.claimRun(await open(), {});
    const value = { at: new Date(0), seen: new Set([1]), bytes: Buffer.of(1) };
    const written = live.checkpoint({ value });
    value.at.setTime(5);
    value.seen.add(2);
    value.bytes.fill(9);
    await written;
    expect(live.run.value).toEqual({ at: new Date(0), seen: new Set([1]), bytes: Buffer.of(1) });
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

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test.each(ASYNCHRONOUS)("generated values come through a copy to $name, once", async (target) => {
    const [from, to] = [await open(), await target.open()];
    const samples = fc.sample(fc.record({ value: typedValue, phases: typedFields }), cases(10)).map(contentOf);
    for (const [slot, content] of samples.entries()) {
      await from.saveRun(aRun(`job-${slot}`, { ...content, status: "paused" }));
      await from.sendMessage(`job-${slot}`, "note", content);
      await from.appendEvents(`job-${slot}`, [content.phases, content]);
    }
    expect(await copyRuns(from, to)).toMatchObject({ copied: samples.length, failed: [] });
    expect(await copyRuns(from, to)).toMatchObject({ unchanged: samples.length, failed: [] });
    for (const [slot, content] of samples.entries()) {
      const live = await to.claimRun(`job-${slot}`);
      same(contentOf(live.run), content);
      same((await live.receive("note")).payload, content);
      same(await eventsOf(to, `job-${slot}`), [content.phases, content]);
    }
  });

  test("a copy sees a change that only a Map's content or a type shows", async () => {
    const [from, to] = [await open(), await open()];
    for (const value of [new Map([[1, 1]]), new Map([[1, 2]]), [[1, 2]]]) {
      await from.saveRun(aRun("job", { value, createdAt: 1e12, updatedAt: 1e12 }), { keepUpdatedAt: true });
      await copyRuns(from, to);
      same((await to.loadRun("job")).value, value);
    }
  });

  test("a search looks into typed values, and not at their types", async () => {
    const store = await open();
    const value = { seen: new Map([["key", new Set(["needle"])]]), at: new Date(0), big: 2n ** 70n, raw: Buffer.of(1) };
    const pathsOf = async (text) => (await collect(store.searchRuns(text))).map(({ path }) => path);
    async function check() {
      expect(await pathsOf("needle")).toEqual(["value.seen[0][1][0]"]);
      expect(await pathsOf("1970-01-01")).toEqual(["value.at"]);
      expect(await pathsOf(String(value.big))).toEqual(["value.big"]);
      for (const text of ["BigInt", "AQ=="]) expect(await pathsOf(text)).toEqual([]);
    }
    const live = await WRITES.claimRun(store, {});
    await live.checkpoint({ value });
    await check();
    await live.finish("completed");
    await store.listRuns();
    await check();
  });
});
