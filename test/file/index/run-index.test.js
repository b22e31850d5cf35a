import fs from "node:fs";
import path from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test, vi } from "vitest";
import { openStoreSync } from "../../../src/index.js";
import { aRun, DAY, put, tempDir } from "../../support/kit.js";
import { asyncStore, idsOf, plantRun, readJson, syncStore } from "../../support/stores.js";

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

/** What an action reads through the synchronous driver. */
function reads(action) {
  const [open, read] = [vi.spyOn(fs, "openSync"), vi.spyOn(fs, "readSync")];
  const result = action();
  const runFiles = open.mock.calls.filter(([file]) => /[\\/]r\d+\.json$/.test(file)).length;
  const bytes = read.mock.results.reduce((sum, { value }) => sum + value, 0);
  vi.restoreAllMocks();
  return { result, runFiles, bytes };
}

describe("in a small store", () => {
  test("files that others add or remove show in the next listing, and edits in a process's first", () => {
    const store = syncStore();
    for (const id of ["a", "b"]) store.saveRun(aRun(id, { updatedAt: 1 }), { keepUpdatedAt: true });
    expect(store.countRuns()).toBe(2);
    plantRun(store.dir, aRun("c", { flowName: "restored" }));
    fs.rmSync(store.at("flow", "a.json"));
    expect(idsOf(store.listRuns())).toEqual(["c", "b"]);

    const file = store.at("flow", "b.json");
    const { mtime } = fs.statSync(file);
    fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace('"completed"', '"paused"   '));
    fs.utimesSync(file, mtime, mtime);
    expect(idsOf(syncStore(store.dir).listRuns({ status: "paused" }))).toEqual(["b"]);
  });

  test("an index edited to say something else about a run is not believed", () => {
    const store = syncStore();
    store.saveRun(aRun("job"));
    store.listRuns();
    put(store.at("index.json"), fs.readFileSync(store.at("index.json"), "utf8").replace("completed", "failed"));
    expect(store.listRuns().runs).toMatchObject([{ status: "completed" }]);
  });

  test("a damaged file is reported once, and listed as soon as it is mended", () => {
    const store = syncStore();
    put(store.at("flow", "job.json"), "{");
    for (let n = 0; n < 3; n++) expect(store.countRuns()).toBe(0);
    expect(store.warnings).toMatchObject([{ code: "DAMAGED_RUN", runId: "job" }]);
    plantRun(store.dir, aRun("job"));
    expect(store.countRuns()).toBe(1);
  });

  test("closing leaves an index that taskflow can list", async () => {
    const store = await asyncStore();
    const saved = await store.saveRun(aRun("job", { cwd: "/project", host: "pi" }));
    await store.close();
    expect(readJson(store.at("index.json"))).toMatchObject([{ ...saved, relPath: "flow/job.json" }]);
  });

  test("a journal with a second name is left alone", () => {
    const store = syncStore();
    store.saveRun(aRun("a"));
    const backup = path.join(tempDir(), "journal");
    fs.linkSync(store.at(".runstore", "journal"), backup);
    const before = fs.readFileSync(backup, "utf8");
    store.saveRun(aRun("b"));
    expect(fs.readFileSync(backup, "utf8")).toBe(before);
    expect(store.countRuns()).toBe(2);
  });

  test("changing a summary changes nothing in the store", () => {
    const store = syncStore();
    store.saveRun(aRun("job", { labels: { team: "a" } }));
    store.listRuns().runs[0].labels.team = "b";
    expect(store.countRuns({ labels: { team: "a" } })).toBe(1);
  });
});

describe("in a large store", () => {
  const RUNS = 1500;
  let dir;
  beforeAll(() => {
    dir = fs.mkdtempSync(path.join(process.env.TASKFLOW_AGENT_DIR, "large-"));
    for (let n = 0; n < RUNS; n++) plantRun(dir, aRun(`r${n}`, { flowName: `f${n % 3}`, updatedAt: 1000 + n }));
    expect(openStoreSync(dir).countRuns()).toBe(RUNS);
  });
  afterAll(() => fs.rmSync(dir, { recursive: true, force: true }));

  test("a new process reads the newest 50 from the head of the index, and no run file", () => {
    const { result, runFiles, bytes } = reads(() => syncStore(dir).listRuns());
    expect(idsOf(result)).toEqual(Array.from({ length: 50 }, (_, n) => `r${RUNS - 1 - n}`));
    expect(runFiles).toBe(0);
    expect(bytes).toBeLessThan(fs.statSync(path.join(dir, "index.json")).size / 4);
  });

  test("paging from a cold start gives every run once, in either order", () => {
    for (const query of [{}, { orderBy: "createdAt" }, { flowName: "f1" }]) {
      const [store, seen] = [syncStore(dir), []];
      let cursor;
      do {
        const page = store.listRuns({ ...query, limit: 97, cursor });
        seen.push(...idsOf(page));
        cursor = page.cursor;
      } while (cursor);
      const all = Array.from({ length: RUNS }, (_, n) => RUNS - 1 - n);
      expect(seen).toEqual(all.filter((n) => !query.flowName || n % 3 === 1).map((n) => `r${n}`));
    }
  });

  test("a save reads no index, and an open store follows compactions without reading the checkpoint again", () => {
    const [reader, writer] = [syncStore(dir), syncStore(dir)];
    expect(reader.countRuns({ status: "failed" })).toBe(0);
    expect(reads(() => writer.saveRun(aRun("r0", { flowName: "f0" }))).bytes).toBeLessThan(2000);
    const before = fs.statSync(path.join(dir, "index.json"));
    let saved = 0;
    for (; fs.statSync(path.join(dir, "index.json")).ctimeMs === before.ctimeMs; saved++) {
      writer.saveRun(aRun(`r${saved}`, { flowName: `f${saved % 3}`, status: "failed" }));
    }
    const { result, bytes } = reads(() => reader.countRuns({ status: "failed" }));
    expect(result).toBe(saved);
    expect(bytes).toBeLessThan(before.size);
    const listed = readJson(path.join(dir, "index.json"));
    // A compaction may take several saves, and need not hold those.
    const folded = listed.filter(({ status }) => status === "failed").length;
    const isSettled = (id) => Number(id.slice(1)) < folded || Number(id.slice(1)) >= saved;
    expect([folded > saved / 2, listed.length]).toEqual([true, reader.countRuns()]);
    const current = idsOf(reader.listRuns({ limit: 0 }));
    expect(listed.map(({ runId }) => runId).filter(isSettled)).toEqual(current.filter(isSettled));
  });

  test("checkpoints move a run to the top of a new process's listing", () => {
    vi.useFakeTimers({ toFake: ["Date"], now: 500 });
    const owner = syncStore(dir);
    const live = owner.claimRun("live", { create: { flowName: "f0" } });
    vi.useRealTimers();
    const other = syncStore(dir);
    other.saveRun(aRun("r3", { flowName: "f0", updatedAt: 1 }), { keepUpdatedAt: true });
    other.close();
    live.checkpoint({ phases: { a: 1 } });
    expect(syncStore(dir).listRuns({ limit: 1 }).runs).toMatchObject([
      { runId: "live", updatedAt: live.run.updatedAt },
    ]);
  });

  test.each([
    ["the journal is deleted", (at) => fs.rmSync(at(".runstore", "journal"))],
    ["the journal is emptied", (at) => fs.truncateSync(at(".runstore", "journal"))],
    ["the journal is 4 GiB of zeros", (at) => fs.truncateSync(at(".runstore", "journal"), 2 ** 32)],
    ["the index is emptied", (at) => put(at("index.json"), "[]")],
    ["the index is 4 GiB of zeros", (at) => fs.truncateSync(at("index.json"), 2 ** 32)],
    ["the seal is torn", (at) => put(at(".runstore", "seal"), "{")],
    [
      "the machine restarted",
      (at) => put(at(".runstore", "seal"), { ...readJson(at(".runstore", "seal")), boot: "x" }),
    ],
  ])("no run is hidden when %s, and the index mends itself", (name, damage) => {
    const store = syncStore(dir);
    const labels = { name };
    store.saveRun(aRun("saved", { flowName: "f0", labels }));
    plantRun(dir, aRun("planted", { flowName: "f1", labels }));
    damage(store.at);
    expect(idsOf(syncStore(dir).listRuns({ labels })).sort()).toEqual(["planted", "saved"]);
    expect(reads(() => syncStore(dir).countRuns({ labels }))).toMatchObject({ result: 2, runFiles: 0 });
    expect(readJson(store.at("index.json")).filter((entry) => entry.labels?.name === name)).toHaveLength(2);
  });

  test("after taskflow rewrites the index, only the run that it changed is read", () => {
    const store = syncStore(dir);
    store.countRuns();
    plantRun(dir, aRun("r7", { flowName: "f1", status: "blocked" }));
    put(store.at("index.json"), readJson(store.at("index.json")).reverse());
    expect(reads(() => idsOf(syncStore(dir).listRuns({ status: "blocked" })))).toMatchObject({
      result: ["r7"],
      runFiles: 1,
    });
  });

  test("a file that nobody announced is found by the throttled check", () => {
    const store = syncStore(dir);
    const before = store.countRuns();
    plantRun(dir, aRun("unannounced", { flowName: "f2" }));
    expect(store.countRuns()).toBe(before);
    vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + DAY });
    expect(store.countRuns()).toBe(before + 1);
  });
});
