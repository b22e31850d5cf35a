// The trace file as taskflow and people leave it. What every back end shares is in test/conformance.
import fs from "node:fs";
import { describe, expect, test, vi } from "vitest";
import { aRun, backdate, MINUTE, put } from "../../support/kit.js";
import { asyncStore, BOTH, collect, newRunsDir, plantRun, syncStore } from "../../support/stores.js";

const SAMPLE = new URL("../../fixtures/taskflow-sample/dot-pi/taskflows/runs", import.meta.url);
const eventsOf = async (store, options, id = "r") =>
  (await collect(store.readEvents(id, options))).map((record) => record.event);

async function withTrace(open, text) {
  const store = await open();
  await store.saveRun(aRun("r"));
  return Object.assign(store, { trace: put(store.at("flow", "r.trace.jsonl"), text) });
}

describe.each(BOTH)("%s", (_, open) => {
  test("a trace that taskflow wrote is read, and extended in its format", async () => {
    const dir = newRunsDir();
    fs.cpSync(SAMPLE, dir, { recursive: true });
    const store = await open(dir);
    const id = "_-my34y1gp-688f2d";
    const before = fs.readFileSync(store.at("_", `${id}.trace.jsonl`), "utf8");
    const lines = before.trimEnd().split("\n");
    expect(await eventsOf(store, {}, id)).toEqual(lines.map((line) => JSON.parse(line)));
    await store.appendEvents(id, [{ kind: "note" }]);
    expect(fs.readFileSync(store.at("_", `${id}.trace.jsonl`), "utf8")).toBe(`${before}{"kind":"note"}\n`);
  });

  test.each([
    ["a byte-order mark", '\ufeff{"n":1}\n{"n":2}\n'],
    ["CRLF", '{"n":1}\r\n{"n":2}\r\n'],
    ["no last newline", '{"n":1}\n{"n":2}'],
    ["blank lines", '\n{"n":1}\n  \n\r\n{"n":2}\n\n'],
  ])("a trace with %s reads like a clean one", async (_, text) => {
    const store = await withTrace(open, text);
    expect(await eventsOf(store)).toEqual([{ n: 1 }, { n: 2 }]);
    const [{ cursor, event }] = await collect(store.readEvents("r", { tail: 1 }));
    expect(event).toEqual({ n: 2 });
    await store.appendEvents("r", [{ n: 3 }]);
    expect(await eventsOf(store, { after: cursor })).toEqual([{ n: 3 }]);
    expect(store.warnings).toEqual([]);
  });

  test("a torn line is skipped with a warning, spoils no later event and uses no place in the tail", async () => {
    const store = await withTrace(open, '{"n":1}\n[]\n{"n":');
    await store.appendEvents("r", [{ n: 2 }]);
    expect(await eventsOf(store)).toEqual([{ n: 1 }, { n: 2 }]);
    expect(store.warnings).toMatchObject([{ code: "TORN_EVENT", path: store.trace, runId: "r" }, {}]);
    expect(await eventsOf(store, { tail: 2 })).toEqual([{ n: 1 }, { n: 2 }]);
  });

  test("a line past the limit is skipped with a warning", async () => {
    const store = await withTrace(open, `{"n":1}\n{"text":"${"x".repeat(17 * 2 ** 20)}"}\n{"n":2}\n`);
    expect(await eventsOf(store, { tail: 2 })).toEqual([{ n: 1 }, { n: 2 }]);
    expect(store.warnings).toMatchObject([{ code: "TORN_EVENT", message: expect.stringContaining("16 MiB") }]);
  });

  test("a trace lock that was abandoned is taken over", async () => {
    const store = await withTrace(open, "");
    backdate(put(`${store.trace}.lock`, ""), 2 * MINUTE);
    await store.appendEvents("r", [{ n: 1 }]);
    expect(fs.existsSync(`${store.trace}.lock`)).toBe(false);
    expect(store.warnings).toMatchObject([{ code: "LOCK_STOLEN" }]);
  });

  test("events follow a run out of the flat layout, and a move that crashed", async () => {
    const store = await open();
    plantRun(store.dir, aRun("r", { updatedAt: 1 }), "");
    await store.appendEvents("r", [{ n: 1 }]);
    plantRun(store.dir, aRun("r", { updatedAt: 2 }));
    await store.appendEvents("r", [{ n: 2 }]);
    await store.saveRun(aRun("r"));
    expect(fs.readFileSync(store.at("flow", "r.trace.jsonl"), "utf8")).toBe('{"n":1}\n{"n":2}\n');
  });
});

test("an append waits for taskflow's trace lock, and like taskflow goes on without one that stays", async () => {
  const store = await withTrace(asyncStore, "");
  const lock = put(`${store.trace}.lock`, "");
  await expect(store.appendEvents("r", [{ n: 0 }], { timeoutMs: 20 })).rejects.toMatchObject({ code: "LOCK_TIMEOUT" });
  await store.appendEvents("r", [{ n: 1 }]);
  expect(await eventsOf(store)).toEqual([{ n: 1 }]);
  expect(fs.existsSync(lock)).toBe(true);
  expect(store.warnings).toMatchObject([{ code: "LEFTOVER", path: lock }]);
});

test("a follower waits for the rest of a line that is half written", async () => {
  const store = await withTrace(asyncStore, '{"n":1}\n{"n"');
  const follower = store.readEvents("r", { follow: true })[Symbol.asyncIterator]();
  expect((await follower.next()).value.event).toEqual({ n: 1 });
  const second = follower.next();
  setTimeout(() => fs.appendFileSync(store.trace, ":2}\n"), 50);
  expect((await second).value.event).toEqual({ n: 2 });
  expect(store.warnings).toEqual([]);
});

test("the tail of a long trace is found without reading the rest", async () => {
  const store = await withTrace(syncStore, `${`{"pad":"${"x".repeat(990)}"}\n`.repeat(8000)}{"n":1}\n`);
  const reads = vi.spyOn(fs, "readSync");
  const events = await eventsOf(store, { tail: 1 });
  const bytes = reads.mock.results.reduce((sum, { value }) => sum + value, 0);
  reads.mockRestore();
  expect(events).toEqual([{ n: 1 }]);
  expect(bytes).toBeLessThan(300_000);
});

test("appends in flight together share one write, and are stored before the store closes", async () => {
  const store = await withTrace(asyncStore, "");
  const writes = vi.spyOn(fs, "writeSync");
  const events = Array.from({ length: 100 }, (_, n) => ({ n }));
  await Promise.all([...events.map((event) => store.appendEvents("r", [event])), store.close()]);
  const count = writes.mock.calls.filter(([, data]) => Buffer.from(data).includes('{"n":')).length;
  writes.mockRestore();
  expect(count).toBeLessThanOrEqual(1);
  expect(await eventsOf(syncStore(store.dir))).toEqual(events);
});

test("an event that looks like the header of a shortened trace stays an event", async () => {
  const store = await withTrace(asyncStore, "");
  await store.appendEvents("r", [{ droppedBytes: 5 }]);
  expect(await eventsOf(store)).toEqual([{ droppedBytes: 5 }]);
});
