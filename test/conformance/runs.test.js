import { describe, expect, test } from "vitest";
import { aRun } from "../support/kit.js";
import { collect, failureOf, idsOf } from "../support/stores.js";
import { BACKENDS, codeOf } from "./backends.js";

const AWKWARD = [
  "a\0b",
  "\ud800",
  "\udc00",
  "\ufffd",
  "\\u0000",
  "'; DROP TABLE runs; --",
  '"{a,b}"',
  "NULL",
  "😀\t\n",
  "",
];
const KEEP = { keepUpdatedAt: true };

describe.each(BACKENDS)("$name", ({ open, place }) => {
  test("any JSON comes back as it was saved, with its keys in order", async () => {
    const store = await open();
    const odd = JSON.parse('{"z":1,"__proto__":{"a":[1e308,5e-324,null]},"a":{"constructor":2},"toString":"x"}');
    const run = { ...odd, ...aRun("odd", { createdAt: -1.5, updatedAt: 0.1 + 0.2 }), texts: AWKWARD };
    run.phases = Object.fromEntries(AWKWARD.map((text) => [text, text]));
    expect(JSON.stringify(await store.saveRun(run, KEEP))).toBe(JSON.stringify(run));
    expect(JSON.stringify(await store.loadRun("odd"))).toBe(JSON.stringify(run));
  });

  test("any text names a flow, a parent or a label, and matches only itself", async () => {
    const store = await open();
    const texts = [...AWKWARD, `${"é".repeat(4000)}a`, `${"é".repeat(4000)}b`];
    const fields = (text) => ({ flowName: text, parentRunId: text, labels: { [text]: text } });
    for (const [n, text] of texts.entries()) await store.saveRun(aRun(`r${n}`, fields(text)));
    for (const [n, text] of texts.entries()) {
      for (const [field, value] of Object.entries(fields(text))) {
        expect((await store.listRuns({ [field]: value })).runs).toMatchObject([{ runId: `r${n}`, ...fields(text) }]);
      }
    }
    expect((await store.getUsage()).map((usage) => usage.flowName)).toEqual(texts.toSorted());
  });

  test("a save fills in the id and the times on a copy, and a later one keeps the first createdAt", async () => {
    const store = await open();
    const first = await store.saveRun(Object.freeze({ flowName: "deploy", status: "running" }));
    expect(first).toMatchObject({ runId: expect.stringMatching(/^deploy-/), createdAt: first.updatedAt });
    const second = await store.saveRun({ runId: first.runId, flowName: "moved", status: "failed", updatedAt: 5 });
    expect(second.createdAt).toBe(first.createdAt);
    expect(second.updatedAt).toBeGreaterThanOrEqual(first.updatedAt);
    expect(await store.loadRun(first.runId)).toEqual(second);
    expect(await store.countRuns()).toBe(1);
  });

  test("of racing saves with ifAbsent one wins, and racing updates lose none", async () => {
    const openAgain = place();
    const stores = [await openAgain(), await openAgain(), await openAgain()];
    const saves = stores.map(async (store) => store.saveRun(aRun("job", { n: 0 }), { ifAbsent: true }));
    const outcomes = (await Promise.allSettled(saves)).map(({ reason }) => reason?.code ?? "saved");
    expect(outcomes.sort()).toEqual(["RUN_EXISTS", "RUN_EXISTS", "saved"]);
    const add = (store) => store.updateRun("job", (run) => ({ ...run, n: run.n + 1 }));
    await Promise.all(Array.from({ length: 30 }, (_, n) => add(stores[n % 3])));
    expect((await stores[0].loadRun("job")).n).toBe(30);
  });

  test("saves that are not awaited land in order, each as it was when it was made", async () => {
    const store = await open();
    const run = aRun("job", { seen: [] });
    const saves = Array.from({ length: 20 }, (_, n) => run.seen.push(n) && store.saveRun(run));
    run.seen.push("too late");
    await Promise.all(saves);
    expect((await store.loadRun("job")).seen).toEqual([...Array(20).keys()]);
  });

  test("what a change throws reaches the caller as it is, and frees the run", async () => {
    const store = await open();
    await store.saveRun(aRun("job"));
    const thrown = Object.assign(new Error("mine"), { code: "ECONNRESET" });
    const change = () => {
      throw thrown;
    };
    expect(await failureOf(() => store.updateRun("job", change))).toBe(thrown);
    expect(await store.updateRun("job", (run) => ({ ...run, n: 1 }), { timeoutMs: 0 })).toMatchObject({ n: 1 });
  });

  test("runs of one time are ordered by the bytes of their ids, and paging meets each once", async () => {
    const store = await open();
    const ids = ["a", "B", "_b", "-c", "a.1", "a-1", "a1", "Z", "0"];
    for (const id of ids) await store.saveRun(aRun(id, { updatedAt: 7 }), KEEP);
    const seen = [];
    for (let page = {}; !page.runs || page.cursor; seen.push(...idsOf(page))) {
      page = await store.listRuns({ limit: 2, cursor: page.cursor, status: ["failed", "completed"] });
    }
    expect(seen).toEqual(ids.sort().reverse());
  });

  test("a label is found on the newest runs and on the oldest alike", async () => {
    const store = await open({ durability: "process" });
    const save = (n) => store.saveRun(aRun(`r${n}`, { updatedAt: n, labels: { age: n < 3 ? "old" : "new" } }), KEEP);
    await Promise.all(Array.from({ length: 410 }, (_, n) => save(n)));
    for (const [age, id] of Object.entries({ old: "r2", new: "r409" })) {
      const page = await store.listRuns({ labels: { age }, status: ["completed", "failed"], limit: 1 });
      expect([idsOf(page), typeof page.cursor]).toEqual([[id], "string"]);
    }
  });

  test("a scan gives the runs of one moment, whatever is written meanwhile", async () => {
    const store = await open();
    for (const n of [1, 2, 3]) await store.saveRun(aRun(`r${n}`, { updatedAt: n }), KEEP);
    const seen = [];
    for await (const run of store.scanRuns()) {
      seen.push(run.runId);
      await store.saveRun(aRun("r1"));
    }
    expect(seen).toEqual(["r3", "r2", "r1"]);
  });

  test("bad input is refused with the same code, and changes nothing", async () => {
    const store = await open();
    await store.saveRun(aRun("job"));
    const refusals = [
      ["INVALID_ARGUMENT", () => store.saveRun(aRun("../x"))],
      ["INVALID_ARGUMENT", () => store.saveRun(aRun("x", { status: "done" }))],
      ["INVALID_ARGUMENT", () => store.saveRun(aRun("x", { pattern: /x/ }))],
      ["INVALID_ARGUMENT", () => store.saveRun(aRun("x"), { ifabsent: true })],
      ["INVALID_ARGUMENT", () => store.updateRun("job", async (run) => run)],
      ["INVALID_ARGUMENT", () => store.listRuns({ cursor: "nonsense" })],
      ["INVALID_ARGUMENT", () => collect(store.scanRuns({ limit: -1 }))],
      ["LIMIT_EXCEEDED", () => store.saveRun(aRun("x", { labels: { a: "x".repeat(20_000) } }))],
      ["NAME_CONFLICT", () => store.saveRun(aRun("x", { flowName: "index.json" }))],
      ["RUN_NOT_FOUND", () => store.updateRun("x", (run) => run)],
      ["ABORTED", () => store.saveRun(aRun("x"), { signal: AbortSignal.abort() })],
      ["ABORTED", () => store.loadRun("job", { signal: AbortSignal.abort() })],
    ];
    for (const [code, call] of refusals) expect(await codeOf(call), String(call)).toBe(code);
    expect(idsOf(await store.listRuns())).toEqual(["job"]);
    await store.close();
    const closed = { name: "RunStoreError", code: "CLOSED", operation: "loadRun", runId: "job" };
    expect(await failureOf(() => store.loadRun("job"))).toMatchObject(closed);
  });

  test("a reader finds a store that nobody has made empty, sees it once it is made, and cannot write", async () => {
    const openAgain = place();
    expect(await codeOf(() => openAgain({ mustExist: true }))).toBe("STORE_NOT_FOUND");
    const reader = await openAgain({ readOnly: true });
    expect(await reader.verify()).toEqual({ problems: [] });
    expect([await reader.listRuns(), await reader.countRuns(), await reader.getUsage()]).toEqual([{ runs: [] }, 0, []]);
    expect([await reader.loadRun("job"), await reader.getRetention()]).toEqual([undefined, undefined]);
    expect(await reader.prune({ dryRun: true, policy: { maxKeep: 1 } })).toEqual({ removed: [], kept: [] });
    await (await openAgain()).saveRun(aRun("job"));
    expect(await collect(reader.scanRuns())).toMatchObject([{ runId: "job" }]);
    expect(await reader.deleteRun("job", { dryRun: true })).toEqual({ removed: true });
    const writes = [
      () => reader.saveRun(aRun("job")),
      () => reader.claimRun("job"),
      () => reader.deleteRun("job"),
      () => reader.requestCancel("job"),
      () => reader.appendOutput("job", "log", "x"),
      () => reader.appendEvents("job", [{}]),
      () => reader.setRetention({}),
      () => reader.prune(),
      () => reader.verify({ repair: true }),
      () => reader.recoverRuns(),
    ];
    for (const write of writes) expect(await codeOf(write), String(write)).toBe("READ_ONLY");
  });
});
