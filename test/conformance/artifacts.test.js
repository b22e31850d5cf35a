import { PassThrough, Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { describe, expect, test, vi } from "vitest";
import { aRun } from "../support/kit.js";
import { collect, failureOf } from "../support/stores.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const MIB = 1024 * 1024;
const numberedLines = (count) => Array.from({ length: count }, (_, n) => `line ${n + 1} é😀\n`).join("");

async function withJob(open, options) {
  const store = await open(options);
  await store.saveRun(aRun("job"));
  return store;
}

describe.each(BACKENDS)("$name", ({ open }) => {
  test("a large output is read back by pages, by line and from its end", async () => {
    const store = await withJob(open);
    const text = numberedLines(80_000);
    await store.writeOutput("job", "log", text.slice(0, 300_000));
    await store.appendOutput("job", "log", text.slice(300_000));
    let read = "";
    for (let offset = 0; offset !== undefined; ) {
      const page = await store.readOutput("job", "log", { offset, maxBytes: 300_001 });
      [read, offset] = [read + page.text, page.nextOffset];
    }
    expect(read === text).toBe(true);
    expect((await store.readOutput("job", "log", { line: 70_000, maxBytes: 10 })).text).toBe("line 70000");
    expect((await store.readOutput("job", "log", { tail: 1 })).text).toBe("line 80000 é😀\n");
  });

  test("outputs and events need their run, and a new run with its id inherits none", async () => {
    const store = await withJob(open);
    await store.writeOutput("job", "log", "x");
    await store.appendEvents("job", [{ n: 1 }]);
    await store.deleteRun("job");
    const calls = [
      () => store.appendOutput("job", "log", "x"),
      () => store.readOutput("job", "log"),
      () => store.listOutputs("job"),
      () => store.appendEvents("job", []),
      () => collect(store.readEvents("job")),
    ];
    for (const call of calls) expect(await codeOf(call), String(call)).toBe("RUN_NOT_FOUND");
    await store.saveRun(aRun("job"));
    expect([await store.listOutputs("job"), await collect(store.readEvents("job"))]).toEqual([[], []]);
  });

  test("a deleted output is gone and frees its quota, and the others stay", async () => {
    const store = await withJob(open, { outputs: { maxCount: 2 } });
    expect(await store.deleteOutput("job", "a")).toMatchObject({ removed: false, reason: "missing" });
    for (const name of ["a", "b"]) await store.writeOutput("job", name, name);
    expect(await store.deleteOutput("job", "a")).toEqual({ removed: true });
    expect(await codeOf(() => store.readOutput("job", "a"))).toBe("OUTPUT_NOT_FOUND");
    await store.writeOutput("job", "c", "c");
    expect((await store.listOutputs("job")).map(({ name }) => name)).toEqual(["b", "c"]);
    expect(await codeOf(() => store.deleteOutput("other", "a"))).toBe("RUN_NOT_FOUND");
  });

  test("writeOutput stores the whole value, or refuses it and keeps the earlier one", async () => {
    const store = await withJob(open, { outputs: { maxOutputBytes: 100, maxRunBytes: 1000 } });
    const report = JSON.stringify([...Array(200).keys()]);
    expect(await store.writeOutput("job", "report", report)).toEqual({ bytes: report.length, truncated: false });
    expect(await codeOf(() => store.writeOutput("job", "report", report + report))).toBe("QUOTA_EXCEEDED");
    expect((await store.readOutput("job", "report")).text).toBe(report);
  });

  test("quotas are exact for a run with many outputs", async () => {
    const store = await withJob(open, { outputs: { maxCount: 140, maxRunBytes: 200 } });
    for (let n = 0; n < 140; n++) await store.appendOutput("job", `item-${n}`, "x");
    expect(await codeOf(() => store.writeOutput("job", "extra", ""))).toBe("QUOTA_EXCEEDED");
    await store.appendOutput("job", "item-0", "x".repeat(60));
    expect(await codeOf(() => store.appendOutput("job", "item-1", "x"))).toBe("QUOTA_EXCEEDED");
    await store.deleteOutput("job", "item-0");
    await store.writeOutput("job", "extra", "x".repeat(61));
    expect([(await store.listOutputs("job")).length, (await store.verify()).problems]).toEqual([140, []]);
  });

  test("events of any size resume after a cursor, and a foreign cursor is refused", async () => {
    const store = await withJob(open);
    const events = [{ text: "\0\ud800\n" }, { big: "x".repeat(600_000) }, { n: 3 }];
    for (const event of events) await store.appendEvents("job", [event]);
    const records = await collect(store.readEvents("job"));
    expect(records.map((record) => record.event)).toEqual(events);
    expect(await collect(store.readEvents("job", { after: records[1].cursor }))).toEqual(records.slice(2));
    expect(await collect(store.readEvents("job", { tail: 2 }))).toEqual(records.slice(1));
    expect(await codeOf(() => collect(store.readEvents("job", { after: "0-5-00000000" })))).toBe("INVALID_ARGUMENT");
  });
});

describe.each(ASYNCHRONOUS)("$name", ({ open, place }) => {
  test("a written stream is stored whole, and one that never ends is refused at the quota", async () => {
    const store = await withJob(open, { outputs: { maxOutputBytes: MIB, maxRunBytes: 3 * MIB } });
    const bytes = Buffer.alloc(2.5 * MIB, Buffer.from([...Array(251).keys()]));
    const pieces = Array.from({ length: 40 }, (_, n) => bytes.subarray(n * 65_536, (n + 1) * 65_536));
    const result = await store.writeOutput("job", "raw", Readable.from(pieces));
    expect(result).toEqual({ bytes: bytes.length, truncated: false });
    async function* endless() {
      for (;;) yield pieces[0];
    }
    expect(await codeOf(() => store.writeOutput("job", "raw", endless()))).toBe("QUOTA_EXCEEDED");
    expect((await buffer(await store.openOutput("job", "raw"))).equals(bytes)).toBe(true);
  });

  test.each(["writeOutput", "appendOutput"])("%s keeps a character that lies across two strings", async (method) => {
    const store = await withJob(open);
    await store[method]("job", "text", Readable.from("a😀😀b\ud83d".split("")));
    expect((await store.readOutput("job", "text")).text).toBe("a😀😀b\ufffd");
  });

  test("an opened output keeps its bytes when it is replaced", async () => {
    const store = await withJob(open);
    await store.writeOutput("job", "log", "old");
    const stream = await store.openOutput("job", "log");
    await store.writeOutput("job", "log", "new");
    expect(String(await buffer(stream))).toBe("old");
  });

  test("a stream counts against the quota while it arrives, and one that fails leaves the earlier output", async () => {
    const store = await withJob(open, { outputs: { maxRunBytes: MIB + 100 } });
    await store.writeOutput("job", "log", "earlier");
    const broken = new Error("the tool died");
    async function* failing() {
      yield Buffer.alloc(MIB);
      expect(await codeOf(() => store.writeOutput("job", "other", Buffer.alloc(200)))).toBe("QUOTA_EXCEEDED");
      throw broken;
    }
    expect(await failureOf(() => store.writeOutput("job", "log", failing()))).toBe(broken);
    expect((await store.readOutput("job", "log")).text).toBe("earlier");
    expect(await store.writeOutput("job", "other", Buffer.alloc(200))).toEqual({ bytes: 200, truncated: false });
  });

  test("an appended stream can be read while it arrives", async () => {
    const store = await withJob(open);
    const stream = new PassThrough();
    const appending = store.appendOutput("job", "log", stream);
    stream.write("first ");
    await vi.waitFor(async () => expect((await store.readOutput("job", "log")).text).toBe("first "), 30_000);
    stream.end("last");
    expect(await appending).toEqual({ bytes: 10, truncated: false });
  });

  test("every small piece of a generator is stored, even if it reuses its buffer or fails", async () => {
    const store = await withJob(open);
    const broken = new Error("the tool died");
    async function* pieces() {
      const piece = Buffer.alloc(1);
      for (let n = 0; n < 20_000; n++) yield piece.fill(97 + (n % 2));
      throw broken;
    }
    expect(await failureOf(() => store.appendOutput("job", "log", pieces()))).toBe(broken);
    expect((await store.readOutput("job", "log")).text === "ab".repeat(10_000)).toBe(true);
  });

  test("a failed write ends the wait for a generator that has stalled", async () => {
    const store = await withJob(open, { outputs: { maxRunBytes: 3 } });
    async function* stalling() {
      yield "too long";
      await new Promise(() => undefined);
    }
    expect(await codeOf(() => store.appendOutput("job", "log", stalling()))).toBe("QUOTA_EXCEEDED");
  });

  test("a follower gets new events, and ends when the run is deleted", async () => {
    const openAgain = place();
    const [store, writer] = [await withJob(openAgain), await openAgain()];
    const events = store.readEvents("job", { follow: true })[Symbol.asyncIterator]();
    for (const n of [1, 2]) {
      const [{ value }] = await Promise.all([events.next(), writer.appendEvents("job", [{ n }])]);
      expect(value.event).toEqual({ n });
    }
    expect((await Promise.all([events.next(), writer.deleteRun("job")]))[0].done).toBe(true);
  });
});
