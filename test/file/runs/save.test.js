import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test, vi } from "vitest";
import { openStore, openStoreSync, RunStoreError } from "../../../src/index.js";
import { aRun, DAY, put, tempDir } from "../../support/kit.js";
import { asyncStore, BOTH, failureOf, idsOf, newRunsDir, plantRun, readJson, syncStore } from "../../support/stores.js";
import { startWorker } from "../../support/worker.js";

describe.each(BOTH)("%s", (_, open) => {
  test.each(["process", "power"])("a run is one indented JSON file, in %s mode", async (durability) => {
    const store = await open(undefined, { durability });
    const run = Object.freeze(aRun("job", { updatedAt: 5, extra: { text: "\ud800 \0 部署" } }));
    const saved = await store.saveRun(run);
    expect(saved).toEqual({ ...run, updatedAt: saved.updatedAt });
    expect(saved.updatedAt).toBeGreaterThan(5);
    expect(fs.readFileSync(store.at("flow", "job.json"), "utf8")).toBe(JSON.stringify(saved, null, 2));
    expect(fs.readdirSync(store.at("flow"))).toEqual(["job.json"]);
    expect(await store.loadRun("job")).toEqual(saved);
  });

  test("a missing id is made, and a later save without createdAt keeps the first one", async () => {
    const store = await open();
    const first = await store.saveRun({ flowName: "deploy", status: "running", createdAt: 7 });
    expect(first.runId).toMatch(/^deploy-[0-9a-z]+-[0-9a-f]{12}$/);
    const second = await store.saveRun({ runId: first.runId, flowName: "deploy", status: "failed" });
    expect(second.createdAt).toBe(7);
    expect(await store.loadRun(first.runId)).toEqual(second);
  });

  test("reading or updating a store that does not exist creates nothing", async () => {
    const parent = tempDir();
    const store = await open(path.join(parent, "runs"));
    expect(await store.loadRun("job")).toBeUndefined();
    expect(await store.listRuns()).toEqual({ runs: [] });
    expect(await store.recoverRuns()).toEqual({ recovered: [] });
    expect((await failureOf(() => store.updateRun("job", (run) => run))).code).toBe("RUN_NOT_FOUND");
    expect((await failureOf(() => store.claimRun("job"))).code).toBe("RUN_NOT_FOUND");
    await store.close();
    expect(fs.readdirSync(parent)).toEqual([]);
  });

  test("a run saved under another flow moves there with its trace", async () => {
    const store = await open();
    await store.saveRun(aRun("job", { flowName: "old" }));
    put(store.at("old", "job.trace.jsonl"), "{}\n");
    await store.updateRun("job", (run) => ({ ...run, flowName: "new" }));
    expect(fs.readdirSync(store.at("old"))).toEqual([]);
    expect(fs.readdirSync(store.at("new")).sort()).toEqual(["job.json", "job.trace.jsonl"]);
    expect((await store.listRuns()).runs).toMatchObject([{ runId: "job", flowName: "new" }]);
  });

  test("of two copies the newer wins, a flat one never does, and the next write leaves one", async () => {
    const store = await open();
    plantRun(store.dir, aRun("job", { flowName: "a", updatedAt: 2 }));
    plantRun(store.dir, aRun("job", { flowName: "b", updatedAt: 1 }));
    plantRun(store.dir, aRun("job", { updatedAt: Date.now() + DAY }), "");
    expect((await store.loadRun("job")).flowName).toBe("a");
    expect((await store.listRuns()).runs).toMatchObject([{ flowName: "a" }]);
    await store.updateRun("job", (run) => run);
    expect(["a", "b", ""].map((dir) => fs.existsSync(store.at(dir, "job.json")))).toEqual([true, false, false]);
  });

  test("updating a flat run calls the change once", async () => {
    const store = await open();
    plantRun(store.dir, aRun("job"), "");
    const change = vi.fn((run) => ({ ...run, pinned: true }));
    await store.updateRun("job", change);
    expect(change).toHaveBeenCalledTimes(1);
    expect(readJson(store.at("flow", "job.json")).pinned).toBe(true);
  });

  test("a run called index does not meet the index", async () => {
    const store = await open();
    await store.saveRun(aRun("index"));
    await store.listRuns();
    await store.saveRun(aRun("index", { flowName: "other" }));
    expect(readJson(store.at("index.json"))).toMatchObject([{ runId: "index" }]);
    expect((await store.loadRun("index")).flowName).toBe("other");
  });

  test.each([
    ["torn", '{"runId": "job", "sta', /JSON/],
    ["torn after its first lines", '{\n  "runId": "job",\n  "sta', /JSON/],
    ["zeroed", "\0".repeat(400), /JSON/],
    ["not UTF-8", Buffer.from('{"runId":"job","x":"\xe9"}', "latin1"), /utf-8/],
    ["an array", "[]", /no runId/],
  ])("a file that is %s throws on loading, and is kept when the run is saved again", async (_, content, cause) => {
    const store = await open();
    put(store.at("flow", "job.json"), content);
    const error = await failureOf(() => store.loadRun("job"));
    expect(error).toMatchObject({ code: "RUN_DAMAGED", operation: "loadRun", path: store.at("flow", "job.json") });
    expect(error.message).toMatch(cause);
    await store.saveRun(aRun("job"));
    expect(store.warnings).toMatchObject([{ code: "DAMAGED_RUN", runId: "job" }]);
    expect(fs.readFileSync(store.warnings[0].path)).toEqual(Buffer.from(content));
  });

  test("a date typed as text is named, not guessed", async () => {
    const store = await open();
    plantRun(store.dir, aRun("job", { createdAt: 1, updatedAt: "2026-01-02" }));
    expect((await failureOf(() => store.loadRun("job"))).message).toContain('its updatedAt is "2026-01-02"');
  });

  test("a save never overwrites a file that holds another run", async () => {
    const store = await open();
    put(store.at("flow", "job.json"), aRun("Job"));
    expect((await failureOf(() => store.saveRun(aRun("job")))).code).toBe("NAME_CONFLICT");
    expect(readJson(store.at("flow", "job.json")).runId).toBe("Job");
  });

  test.each(["flow", ".runstore"])("a link in place of %s is refused, and nothing goes through it", async (name) => {
    const [store, outside] = [await open(), tempDir()];
    fs.mkdirSync(store.dir, { recursive: true });
    fs.symlinkSync(outside, store.at(name));
    expect((await failureOf(() => store.saveRun(aRun("job")))).code).toBe("UNSAFE_PATH");
    expect(fs.readdirSync(outside)).toEqual([]);
  });

  test("the root itself may be a link", async () => {
    const [real, link] = [tempDir(), path.join(tempDir(), "runs")];
    fs.symlinkSync(real, link);
    const store = await open(link);
    for (const flowName of ["a", "b"]) await store.saveRun(aRun(flowName, { flowName }));
    expect(await store.countRuns()).toBe(2);
    expect(fs.existsSync(path.join(real, "b", "b.json"))).toBe(true);
  });

  test.skipIf(process.platform === "win32")("a FIFO in a run's place hangs nothing", async () => {
    const store = await open();
    await store.saveRun(aRun("other"));
    execFileSync("mkfifo", [store.at("flow", "job.json")]);
    expect((await failureOf(() => store.loadRun("job"))).code).toBe("RUN_DAMAGED");
    expect(idsOf(await store.listRuns())).toEqual(["other"]);
    await store.saveRun(aRun("job"));
    expect(await store.countRuns()).toBe(2);
  });

  const circular = {};
  circular.self = circular;
  const deep = Array.from({ length: 20_000 }).reduce((inner) => [inner], []);
  test.each([
    [{ runId: "a b" }, "INVALID_ARGUMENT", /run id/],
    [{ status: "Done" }, "INVALID_ARGUMENT", /status must be one of/],
    [{ flowName: 3 }, "INVALID_ARGUMENT", /flowName/],
    [{ flowName: "INDEX.json" }, "NAME_CONFLICT", /index/],
    [{ flowName: "n".repeat(256) }, "LIMIT_EXCEEDED", /255/],
    [{ createdAt: new Date() }, "INVALID_ARGUMENT", /createdAt/],
    [{ labels: { team: 1 } }, "INVALID_ARGUMENT", /label "team"/],
    [{ labels: { team: "x".repeat(17_000) } }, "LIMIT_EXCEEDED", /labels take/],
    [{ pinned: "no" }, "INVALID_ARGUMENT", /pinned/],
    [{ data: circular }, "INVALID_ARGUMENT", /circular/],
    [{ data: new WeakMap() }, "INVALID_ARGUMENT", /data is a WeakMap/],
    [{ data: deep }, "LIMIT_EXCEEDED", /nested/],
  ])("bad run %# is refused with its cause, and the old state stays", async (fields, code, cause) => {
    const store = await open();
    const before = await store.saveRun(aRun("job"));
    const error = await failureOf(() => store.saveRun({ ...before, ...fields }));
    expect(error).toBeInstanceOf(RunStoreError);
    expect(error).toMatchObject({ code, operation: "saveRun", message: expect.stringMatching(cause) });
    expect(await store.loadRun("job")).toEqual(before);
  });

  test("what a change throws reaches the caller as it is, and frees the lock", async () => {
    const store = await open();
    await store.saveRun(aRun("job"));
    const own = Object.assign(new Error("mine"), { code: "ENOENT" });
    const throwing = () => {
      throw own;
    };
    expect(await failureOf(() => store.updateRun("job", throwing))).toBe(own);
    for (const change of [async (run) => run, () => undefined, (run) => ({ ...run, runId: "other" })]) {
      expect((await failureOf(() => store.updateRun("job", change))).code).toBe("INVALID_ARGUMENT");
    }
    expect(fs.readdirSync(store.at("flow"))).toEqual(["job.json"]);
  });

  test("a store of a newer format can be read but not written", async () => {
    const store = await open();
    await store.saveRun(aRun("job"));
    put(store.at(".runstore", "format"), { version: 4 });
    expect((await failureOf(() => store.saveRun(aRun("job")))).code).toBe("FORMAT_TOO_NEW");
    expect(idsOf(await store.listRuns())).toEqual(["job"]);
    await store.close();
    expect(fs.existsSync(store.at("index.json"))).toBe(false);
  });

  test("readOnly lists a store without changing it", async () => {
    const store = await open(undefined, { readOnly: true });
    plantRun(store.dir, aRun("job"));
    expect(idsOf(await store.listRuns())).toEqual(["job"]);
    expect((await failureOf(() => store.saveRun(aRun("new")))).code).toBe("READ_ONLY");
    expect(fs.readdirSync(store.dir)).toEqual(["flow"]);
  });

  test("a closed store, an aborted signal and a misspelt option each have their code", async () => {
    const store = await open();
    expect((await failureOf(() => store.saveRun(aRun("job"), { signal: AbortSignal.abort() }))).code).toBe("ABORTED");
    expect((await failureOf(() => store.saveRun(aRun("job"), { ifabsent: true }))).message).toContain('"ifabsent"');
    expect(await store.countRuns()).toBe(0);
    await store.close();
    expect((await failureOf(() => store.loadRun("job"))).code).toBe("CLOSED");
  });
});

test("a run over 256 MiB is refused, on saving and on loading", () => {
  const store = syncStore();
  const before = store.saveRun(aRun("job"));
  expect(() => store.saveRun({ ...before, text: "x".repeat(2 ** 28) })).toThrow(/256 MiB/);
  expect(store.loadRun("job")).toEqual(before);
  fs.truncateSync(store.at("flow", "job.json"), 2 ** 28 + 1);
  expect(() => store.loadRun("job")).toThrow(/256 MiB/);
});

test("saves that are not awaited land in order, each as it was when it was made", async () => {
  const store = await asyncStore();
  const run = aRun("job", { data: { n: 0 } });
  const saves = Array.from({ length: 30 }, () => {
    run.data.n++;
    return store.saveRun(run);
  });
  run.data.n = -1;
  await Promise.all(saves);
  expect((await store.loadRun("job")).data.n).toBe(30);
});

test("a path that is a file is refused at once", async () => {
  const file = put(path.join(tempDir(), "runs"), "text");
  expect(() => openStoreSync(file)).toThrow(/not a folder/);
  await expect(openStore(file)).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
});

test("a listener that throws does not fail the call", () => {
  const emitWarning = vi.spyOn(process, "emitWarning").mockImplementation(() => undefined);
  const store = syncStore(undefined, { onWarning: () => JSON.parse("{") });
  put(store.at("flow", "job.json"), "torn");
  expect(store.saveRun(aRun("job"))).toEqual(store.loadRun("job"));
  expect(emitWarning).toHaveBeenCalledOnce();
  emitWarning.mockRestore();
});

test('openStore with io: "pool" makes no synchronous call on the files of the store', async () => {
  const dir = newRunsDir();
  const worker = startWorker(
    `for (const name of Object.keys(fs).filter((key) => key.endsWith("Sync") && key !== "writeSync")) {
       const real = fs[name];
       fs[name] = (...args) => (String(args[0]).startsWith(input.dir) && say(name), real(...args));
     }
     const store = await runstore.openStore(input.dir, { io: "pool" });
     const live = await store.claimRun("job", { create: { flowName: "flow" } });
     await live.checkpoint({ phases: { a: 1 } });
     await live.finish("completed");
     await store.updateRun("job", (run) => run);
     say(await store.countRuns());
     await store.close();`,
    { dir },
  );
  expect(await worker.ended).toBe(0);
  expect(worker.heard).toEqual([1]);
});

test("four processes that update one run lose no update, while a fifth is killed over and over", async () => {
  const store = syncStore();
  store.saveRun(aRun("job", { counts: {} }));
  const start = (name, times) =>
    startWorker(
      `const store = await runstore.openStore(input.dir, { durability: "process" });
       for (let n = 1; n <= input.times; n++) {
         await store.updateRun("job", (run) => ({ ...run, counts: { ...run.counts, [input.name]: (run.counts[input.name] ?? 0) + 1 } }));
         say(n);
       }`,
      { dir: store.dir, name, times },
    );
  const workers = ["a", "b", "c", "d"].map((name) => start(name, 60));
  let acknowledged = 0;
  for (let round = 0; round < 4; round++) {
    const victim = start("victim", 1e9);
    await victim.said(3);
    await victim.kill();
    acknowledged += victim.heard.length;
  }
  expect(await Promise.all(workers.map((worker) => worker.ended))).toEqual([0, 0, 0, 0]);
  const { counts } = store.loadRun("job");
  expect(counts).toMatchObject({ a: 60, b: 60, c: 60, d: 60 });
  expect(counts.victim).toBeGreaterThanOrEqual(acknowledged);
});
