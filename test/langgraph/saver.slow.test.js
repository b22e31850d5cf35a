import fs from "node:fs";
import { INTERRUPT } from "@langchain/langgraph-checkpoint";
import { assert, describe, expect, test } from "vitest";
import { copyRuns } from "../../src/index.js";
import { RunStoreSaver } from "../../src/langgraph/index.js";
import { ASYNCHRONOUS, codeOf } from "../conformance/backends.js";
import { aRun } from "../support/kit.js";
import { asyncStore, collect, failureOf, syncStore } from "../support/stores.js";
import { bytesIn, noise, on, putChain, putValues, valuesAt, watched } from "./kit.js";

const LINES = Array.from({ length: 200 }, (_, n) => noise(n, 1000));
const growing = (n) => ({ list: LINES.slice(0, n + 1) });
const stepsIn = async (store) =>
  (await collect(new RunStoreSaver(store).list(on("t")))).map(({ checkpoint }) => checkpoint.channel_values);

describe.each(ASYNCHRONOUS)("$name", ({ open, place }) => {
  test("any thread id and namespace is its own", async () => {
    const store = await open();
    const saver = new RunStoreSaver(store);
    const names = [
      "a",
      "A",
      "",
      "../x",
      "__proto__",
      "a\0b",
      "\ud800",
      "\ud801",
      "日本語",
      "x".repeat(5000),
      `${"x".repeat(5000)}y`,
    ];
    for (const name of names)
      await putValues(saver, on(name, { checkpoint_ns: name }), Object.fromEntries([[name, name]]));
    const listed = await collect(new RunStoreSaver(store).list({}));
    const found = listed.map(({ config, checkpoint }) => [
      config.configurable.thread_id,
      config.configurable.checkpoint_ns,
      ...Object.entries(checkpoint.channel_values).flat(),
    ]);
    expect(found.sort()).toEqual(names.map((name) => [name, name, name, name]).sort());
    expect((await putValues(saver, on(7), { n: 7 })).configurable.thread_id).toBe(7);
    expect(await valuesAt(store, on("7"))).toEqual({ n: 7 });
  });

  test("bytes come back exactly, whatever the caller does to its arrays", async () => {
    const store = await open();
    const saver = new RunStoreSaver(store);
    for (const length of [0, 300, 2_500_000]) {
      const original = new Uint8Array(length).map((_, at) => (at * 7 + length) % 256);
      const bytes = original.slice();
      const putting = putValues(saver, on("t"), { bytes, text: "\ufeff€".repeat(length / 5) });
      bytes.fill(1);
      (await saver.getTuple(await putting)).checkpoint.channel_values.bytes.fill(2);
      for (const values of [
        (await saver.getTuple(on("t"))).checkpoint.channel_values,
        await valuesAt(store, on("t")),
      ]) {
        expect([Buffer.compare(values.bytes, original), values.text === "\ufeff€".repeat(length / 5)]).toEqual([
          0,
          true,
        ]);
      }
    }
  });

  test("concurrent writers and pruners fork the history, and corrupt nothing", async () => {
    const openAgain = place();
    const savers = [];
    for (let n = 0; n < 4; n++) savers.push(new RunStoreSaver(await openAgain()));
    const [root] = (await putChain(savers[0], on("t"), 4, growing)).slice(-1);
    const fork = (saver, name) => putChain(saver, root, 8, (n) => ({ ...growing(n + 4), name, n }));
    const prune = async (saver) => {
      for (let n = 0; n < 3; n++) await saver.pruneHistory("t", { keep: 3 });
    };
    await Promise.all([fork(savers[0], "a"), fork(savers[1], "b"), prune(savers[2]), prune(savers[3])]);
    const steps = await stepsIn(await openAgain());
    expect(steps[0].n).toBe(7);
    expect(steps.length).toBeGreaterThanOrEqual(3);
    for (const { list, n = list.length - 5 } of steps) expect(list).toEqual(growing(n + 4).list);
  });

  test("a copy of a pruned thread loads, can be repeated after more steps, and goes on", async () => {
    const [source, target] = [await asyncStore(), await open()];
    const saver = new RunStoreSaver(source);
    let config = (await putChain(saver, on("t"), 3, growing)).at(-1);
    await saver.pruneHistory("t", { keep: 2 });
    for (const round of [1, 2]) {
      // A torn line is not copied, so the cursors of the two stores differ.
      fs.appendFileSync(source.at("langgraph", "thread-t.trace.jsonl"), '{"crc":');
      config = (await putChain(saver, config, 3, (n) => growing(round * 3 + n))).at(-1);
      expect((await copyRuns(source, target)).failed).toEqual([]);
      expect(await stepsIn(target)).toEqual(await stepsIn(source));
    }
    expect(await copyRuns(source, target)).toMatchObject({ copied: 0, unchanged: 1 });
    await putValues(new RunStoreSaver(target), config, growing(20));
    expect(await valuesAt(target, on("t"))).toEqual(growing(20));
  });

  test("a copy can be repeated after the source was pruned", async () => {
    const [source, target] = [await asyncStore(), await open()];
    const saver = new RunStoreSaver(source);
    let config = on("t");
    for (const [round, keep] of [undefined, 2, undefined, 1].entries()) {
      config = (await putChain(saver, config, 3, (n) => growing(round * 3 + n))).at(-1);
      if (keep) await saver.pruneHistory("t", { keep });
      expect((await copyRuns(source, target)).failed).toEqual([]);
      expect(await stepsIn(target)).toEqual(await stepsIn(source));
    }
  });

  test("a policy expires threads by their last use, and one at an interrupt only if asked to", async () => {
    const store = await open();
    const saver = new RunStoreSaver(store);
    const tick = () => new Promise((resolve) => setTimeout(resolve, 3));
    await saver.putWrites(await putValues(saver, on("asks"), {}), [[INTERRUPT, { value: "may I?" }]], "task");
    for (const name of ["first", "second", "first"]) await tick().then(() => putValues(saver, on(name), { name }));
    await store.setRetention({ maxKeep: 1 });
    expect((await store.prune()).removed).toEqual(["thread-second"]);
    expect(await saver.getTuple(on("second"))).toBeUndefined();
    expect((await store.prune({ policy: { maxKeep: 1, statuses: ["completed", "blocked"] } })).removed).toEqual([
      "thread-asks",
    ]);
  });

  test("a thread that another process has deleted and begun again is not mixed with what was cached", async () => {
    const store = await open();
    const [saver, other] = [new RunStoreSaver(store), new RunStoreSaver(store)];
    const config = await putValues(saver, on("t"), growing(3));
    await other.deleteThread("t");
    await putValues(other, on("t"), { list: LINES.slice(10, 14) });
    expect(await codeOf(() => putValues(saver, config, growing(4)))).toBe("RUN_NOT_FOUND");
    await putValues(saver, on("t"), growing(4));
    expect(await stepsIn(store)).toEqual([growing(4), { list: LINES.slice(10, 14) }]);
  });

  test("a pinned thread is not deleted, even by its holder", async () => {
    const store = await open();
    const saver = new RunStoreSaver(store);
    await putValues(saver, on("t"), { n: 1 });
    await store.updateRun("thread-t", (run) => ({ ...run, pinned: true }));
    await expect(saver.deleteThread("t")).rejects.toThrow("pinned");
    await expect(saver.withThread("t", () => saver.deleteThread("t"))).rejects.toThrow("pinned");
    expect(await valuesAt(store, on("t"))).toEqual({ n: 1 });
  });

  test("withThread takes turns, gives up when asked to, and passes on what the work throws", async () => {
    const openAgain = place();
    const [store, other] = [await openAgain(), new RunStoreSaver(await openAgain())];
    const saver = new RunStoreSaver(store);
    const increment = (each) =>
      each.withThread("t", async () => {
        const tuple = await each.getTuple(on("t"));
        await putValues(each, tuple?.config ?? on("t"), { n: (tuple?.checkpoint.channel_values.n ?? 0) + 1 });
      });
    await Promise.all([saver, other, saver, other, saver].map(increment));
    expect(await valuesAt(store, on("t"))).toEqual({ n: 5 });

    const mine = new Error("mine");
    const failing = saver.withThread("t", async () => {
      for (const waiter of [saver, other]) {
        expect(await codeOf(() => waiter.withThread("t", () => 0, { timeoutMs: 5 }))).toBe("TIMEOUT");
        expect(await codeOf(() => waiter.withThread("t", () => 0, { signal: AbortSignal.timeout(5) }))).toBe("ABORTED");
      }
      expect(await codeOf(() => other.deleteThread("t"))).toBe("RUN_CLAIMED");
      await other.putWrites((await other.getTuple(on("t"))).config, [[INTERRUPT, "wait"]], "task");
      throw mine;
    });
    await expect(failing).rejects.toBe(mine);
    expect(await store.loadRun("thread-t")).toMatchObject({ status: "blocked", interrupts: ["wait"] });
  });

  test("a holder can delete its thread, and begin it again", async () => {
    const store = await open();
    const saver = new RunStoreSaver(store);
    await putChain(saver, on("t"), 3, growing);
    await saver.withThread("t", async () => {
      await saver.deleteThread("t");
      expect(await valuesAt(store, on("t"))).toBeUndefined();
      await putValues(saver, on("t"), { n: 1 });
    });
    expect(await stepsIn(store)).toEqual([{ n: 1 }]);
  });
});

describe("cost", () => {
  test.each([
    ["a list that grows", growing],
    ["a window that slides", (n) => ({ list: LINES.slice(n, n + 50) })],
    ["a large value that stays", (n) => ({ large: LINES.slice(0, 50), n })],
    ["an object with two changes", (n) => ({ state: { n, list: LINES.slice(0, 50), last: LINES[n] } })],
  ])("the disk grows with the changes of %s", async (_, values) => {
    const store = await asyncStore();
    await putChain(new RunStoreSaver(store), on("t"), 60, values);
    expect(await bytesIn(store)).toBeLessThan(250_000);
    expect(await valuesAt(store, on("t"))).toEqual(values(59));
  });

  test("a first read, also of a namespace that is new, looks at a few events of a long history", async () => {
    const store = watched(await asyncStore());
    await putChain(new RunStoreSaver(store), on("t"), 200, (n) => ({ stays: LINES[0], changes: LINES[n] }));
    store.eventsRead = 0;
    expect(await valuesAt(store, on("t"))).toEqual({ stays: LINES[0], changes: LINES[199] });
    expect(await valuesAt(store, on("t", { checkpoint_ns: "child:1" }))).toBeUndefined();
    expect(store.eventsRead).toBeLessThan(35);
  });

  test("writes that wait together share an append, and one that cannot be serialized fails alone", async () => {
    let appends = 0;
    const store = watched(await asyncStore(), (name) => name === "appendEventsAfter" && appends++);
    const saver = new RunStoreSaver(store);
    const config = await putValues(saver, on("t"), {});
    const bad = { toJSON: () => assert.fail("no text") };
    const write = (n) => saver.putWrites(config, [["n", n === 3 ? bad : n]], `task${n}`);
    saver.serde = { dumpsTyped: async (value) => ["json", JSON.stringify(value)] };
    const outcomes = await Promise.allSettled([0, 1, 2, 3, 4].map(write));
    expect([appends, outcomes.map(({ reason }) => reason?.message)]).toEqual([2, Array(5).with(3, "no text")]);
    const { pendingWrites } = await new RunStoreSaver(store).getTuple(config);
    expect(pendingWrites.map((each) => each[2])).toEqual([0, 1, 2, 4]);
  });

  test("the cache keeps the threads that were used last, and no more than fit", async () => {
    const store = watched(await asyncStore());
    const saver = new RunStoreSaver(store, { cacheBytes: 100_000 });
    for (let n = 0; n < 10; n++) await putChain(saver, on(`t${n}`), 3, () => growing(9));
    const eventsFor = async (id) => {
      store.eventsRead = 0;
      await saver.getTuple(on(id));
      return store.eventsRead;
    };
    expect(await eventsFor("t9")).toBe(1);
    expect(await eventsFor("t0")).toBeGreaterThan(2);
  });
});

test("a prune that stops at any call leaves the old history or the new, and the next frees the room", async () => {
  for (let calls = 0, finished = false; !finished; calls++) {
    const store = await asyncStore();
    const values = (n) => ({ stays: LINES[0], changes: noise(n, 20_000) });
    await putChain(new RunStoreSaver(store), on("t"), 6, values);
    let left = calls;
    const dying = watched(store, () => left-- <= 0 && Promise.reject(new Error("killed")));
    finished = await new RunStoreSaver(dying).pruneHistory("t", { keep: 2 }).catch(() => false);
    const all = [5, 4, 3, 2, 1, 0].map(values);
    expect([all, all.slice(0, 2)]).toContainEqual(await stepsIn(store));
    await new RunStoreSaver(store).pruneHistory("t", { keep: 2 });
    expect(await stepsIn(store)).toEqual(all.slice(0, 2));
    expect(await bytesIn(store)).toBeLessThan(70_000);
  }
});

test("a checkpoint that is put at any moment of a prune loads afterwards", async () => {
  for (let calls = 0, left = -1; left < 0; calls++) {
    const store = await asyncStore();
    const writer = new RunStoreSaver(store);
    const configs = await putChain(writer, on("t"), 5, growing);
    left = calls;
    const slow = watched(store, () => left-- === 0 && putValues(writer, configs[1], growing(9)));
    await new RunStoreSaver(slow).pruneHistory("t", { keep: 2 });
    if (left < 0) expect((await stepsIn(store)).slice(0, 2)).toEqual([growing(9), growing(4)]);
  }
});

describe("damage", () => {
  const DAMAGE = {
    "a torn line in the middle": (lines) => lines.with(2, lines[2].slice(0, 50)),
    "a missing line": (lines) => lines.toSpliced(2, 1),
    "a changed letter": (lines) => lines.with(2, lines[2].replace(LINES[2].slice(9, 19), "0123456789")),
    "two lines swapped": (lines) => lines.with(1, lines[2]).with(2, lines[1]),
    "a line twice": (lines) => lines.toSpliced(2, 0, lines[2]),
    "a lost start": (lines) => lines.slice(1),
    "a lost end": (lines) => lines.slice(0, -2),
    "an empty file": () => [],
    "another thread's file": (_, store) => [fs.readFileSync(store.at("langgraph", "thread-other.trace.jsonl"), "utf8")],
  };

  test.each(Object.entries(DAMAGE))("%s is an error that names the thread", async (_, spoil) => {
    const store = await asyncStore();
    for (const id of ["my thread", "other"]) await putChain(new RunStoreSaver(store), on(id), 5, growing);
    const saver = new RunStoreSaver(store);
    const runId = saver.runIdOf("my thread");
    const trace = store.at("langgraph", `${runId}.trace.jsonl`);
    fs.writeFileSync(trace, spoil(fs.readFileSync(trace, "utf8").split("\n"), store).join("\n"));
    for (const call of [() => saver.getTuple(on("my thread")), () => collect(saver.list(on("my thread")))]) {
      expect(await failureOf(call)).toMatchObject({
        code: "RUN_DAMAGED",
        runId,
        message: expect.stringContaining('"my thread"'),
      });
    }
    await saver.deleteThread("my thread");
    expect(await saver.getTuple(on("my thread"))).toBeUndefined();
  });

  test("the torn line of a crash, and an event of someone else's, are none", async () => {
    const store = await asyncStore();
    const config = await putValues(new RunStoreSaver(store), on("t"), growing(0));
    await store.appendEvents("thread-t", [{ note: "looked at", seq: 1 }]);
    fs.appendFileSync(store.at("langgraph", "thread-t.trace.jsonl"), '{"crc":1,"log"');
    await putValues(new RunStoreSaver(store), config, growing(1));
    expect(await stepsIn(store)).toEqual([growing(1), growing(0)]);
  });
});

test("a run shows nothing that the serializer has hidden", async () => {
  const store = await asyncStore();
  const serde = {
    dumpsTyped: async (value) => ["reversed", Buffer.from(JSON.stringify(value)).reverse()],
    loadsTyped: async (_, bytes) => JSON.parse(Buffer.from(bytes).reverse()),
  };
  const saver = new RunStoreSaver(store, { serde });
  expect((await saver.get(await putValues(saver, on("t"), { text: "secret" }))).channel_values).toEqual({
    text: "secret",
  });
  expect((await store.loadRun("thread-t")).values).toEqual({ text: "(8 bytes)" });
});

test("bad arguments are refused, and a run that is no thread is left alone", async () => {
  const store = await asyncStore();
  const saver = new RunStoreSaver(store);
  const calls = [
    () => new RunStoreSaver(Promise.resolve(store)),
    () => new RunStoreSaver(syncStore()),
    () => new RunStoreSaver(store, { cachebytes: 1 }),
    () => saver.pruneHistory("t"),
    () => saver.pruneHistory("t", { keep: 0 }),
    () => saver.withThread("t"),
    () => saver.deleteThread({}),
  ];
  for (const call of calls) expect(await codeOf(call)).toBe("INVALID_ARGUMENT");
  await store.saveRun(aRun("thread-t"));
  for (const call of [
    () => putValues(saver, on("t"), {}),
    () => saver.deleteThread("t"),
    () => saver.withThread("t", () => 0),
  ]) {
    expect(await codeOf(call)).toBe("NAME_CONFLICT");
  }
  expect(await store.countRuns({ flowName: "flow", status: "completed" })).toBe(1);
});
