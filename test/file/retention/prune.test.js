import fs from "node:fs";
import path from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { withLock } from "../../../src/index.js";
import { newRepository, ownAgentDir, sleeper, worktreesOf } from "../../support/children.js";
import { aRun, DAY, MINUTE, put, tempDir } from "../../support/kit.js";
import { asyncStore, BOTH, failureOf, plantRun, readJson, syncStore } from "../../support/stores.js";
import { daysAgo, fingerprint, furnish, problemsOf, saveAged, storedIds, tracesOf } from "./furnish.js";

const reasonsIn = ({ kept }) => kept.map(({ runId, reason }) => `${runId} ${reason}`);
const save = (store, id, fields) => store.saveRun(aRun(id, fields), { keepUpdatedAt: true });

function moveClock(ms) {
  const now = Date.now();
  vi.useFakeTimers({ toFake: ["Date"], now: now + ms, shouldAdvanceTime: true });
  onTestFinished(() => vi.useRealTimers());
}

describe.each(BOTH)("%s", (_, open) => {
  test.each([
    [undefined, ""],
    [{ maxKeep: 0, maxAgeDays: 0, maxBytes: 0 }, ""],
    [{ maxKeep: 2 }, "d40 d30"],
    [{ maxAgeDays: 15 }, ""],
    [{ maxAgeDays: 15, minKeep: 0 }, "d40 d30 d20"],
    [{ maxAgeDays: 15, minKeep: 3 }, "d40"],
    [{ maxAgeDays: 35, maxKeep: 2, minKeep: 4 }, "d40 d30"],
    [{ maxKeep: 1, statuses: ["paused"] }, "d60"],
  ])("the policy %j removes [%s], as its dry run said", async (policy, expected) => {
    const store = await open();
    await saveAged(store, [10, 20, 30, 40]);
    await saveAged(store, [50, 60], { status: "paused" });
    const before = fingerprint(store.dir);
    const rehearsed = await store.prune({ policy, dryRun: true });
    expect([rehearsed.removed.join(" "), fingerprint(store.dir)]).toEqual([expected, before]);
    expect(await store.prune({ policy })).toEqual(rehearsed);
    expect((await storedIds(store)).length).toBe(6 - rehearsed.removed.length);
    expect(store.warnings.map(({ code, runId }) => code === "RUN_REMOVED" && runId)).toEqual(rehearsed.removed);
  });

  test("a run that is past a limit and stays has its reason, and progress counts each", async () => {
    const store = await open();
    await save(store, "pinned", { ...daysAgo(9), pinned: true });
    await save(store, "running", { ...daysAgo(8), status: "running" });
    await save(store, "used", daysAgo(7));
    await saveAged(store, [6, 1]);
    await sleeper({ cwd: await store.workspaceDir("used", "build") });
    for (const dryRun of [true, false]) {
      const steps = [];
      const result = await store.prune({ policy: { maxKeep: 1 }, dryRun, onProgress: (step) => steps.push(step) });
      expect([result.removed, reasonsIn(result)]).toEqual([
        ["d6"],
        ["pinned pinned", "running running", "used in-use"],
      ]);
      expect(steps).toEqual([1, 2, 3, 4].map((done) => ({ done, total: 4 })));
    }
  });
});

test("maxBytes counts a run's artifacts, but no hard-linked file, and removes the oldest until the rest fit", async () => {
  const store = syncStore();
  await saveAged(store, [1, 2, 3, 4]);
  const bulk = "x".repeat(10_000);
  store.writeOutput("d1", "log", bulk);
  put(path.join(store.workspaceDir("d2", "build"), "file"), bulk);
  put(store.at("ctx", "d3", "file"), bulk);
  fs.linkSync(put(path.join(tempDir(), "image"), bulk.repeat(9)), store.at("ctx", "d3", "image"));
  const over = (maxBytes) => store.prune({ policy: { maxBytes }, dryRun: true }).removed.join(" ");
  expect([35_000, 25_000, 15_000].map(over)).toEqual(["", "d4 d3", "d4 d3 d2"]);
  expect(store.prune({ policy: { maxBytes: 25_000 } }).removed).toEqual(["d4", "d3"]);
  store.writeOutput("d1", "more", bulk);
  expect(store.prune({ policy: { maxBytes: 25_000 } }).removed).toEqual(["d2"]);
});

test("outputs go at their own age while their run stays, unless it is pinned or unfinished", async () => {
  const store = syncStore();
  await saveAged(store, [1, 9]);
  await saveAged(store, [10], { pinned: true });
  await saveAged(store, [11], { status: "paused" });
  const ids = await storedIds(store);
  for (const id of ids) store.writeOutput(id, "log", "text");
  expect(store.prune({ policy: { outputMaxAgeDays: 7 } }).removed).toEqual([]);
  expect(ids.map((id) => store.listOutputs(id).length)).toEqual([1, 0, 1, 1]);
});

test("a run that is resumed, pinned or saved again after it was selected survives", async () => {
  const store = syncStore();
  await saveAged(store, [1, 2, 3, 4, 5]);
  const changes = { d4: { status: "running" }, d3: { pinned: true }, d2: { note: "edited" } };
  const onProgress = ({ done }) => {
    if (done > 1) return;
    for (const [id, change] of Object.entries(changes)) save(store, id, { ...store.loadRun(id), ...change });
  };
  const result = store.prune({ policy: { maxKeep: 1 }, onProgress });
  expect([result.removed, reasonsIn(result)]).toEqual([["d5"], ["d4 running", "d3 pinned", "d2 changed"]]);
});

test("a forged index neither ages a run nor pushes it out with runs that do not exist", async () => {
  const first = syncStore();
  await saveAged(first, [1, 2]);
  first.close();
  const entries = readJson(first.at("index.json")).map((entry) => ({ ...entry, updatedAt: 5 }));
  const ghosts = ["x", "y"].map((runId) => ({ ...aRun(runId), relPath: `flow/${runId}.json` }));
  put(first.at("index.json"), [...ghosts, ...entries]);
  expect(syncStore(first.dir).prune({ policy: { maxKeep: 2, maxAgeDays: 5, minKeep: 0 } }).removed).toEqual([]);
});

test("a locked run is kept and holds up no other, and an abort stops a prune", async () => {
  const store = await asyncStore();
  await saveAged(store, [1, 2, 3, 4, 5]);
  const stop = new AbortController();
  const options = { policy: { maxKeep: 3 }, timeoutMs: 20 };
  const result = await withLock(store.at("flow", "d5.json.lock"), () => store.prune(options));
  expect([result.removed, reasonsIn(result)]).toEqual([["d4"], ["d5 locked"]]);
  const stopped = () => store.prune({ policy: { maxKeep: 1 }, signal: stop.signal, onProgress: () => stop.abort() });
  expect([(await failureOf(stopped)).code, await storedIds(store)]).toEqual(["ABORTED", ["d1", "d2", "d3"]]);
});

test("a prune clears our artifacts of a run that stays gone, and leaves what taskflow may yet use", async () => {
  const agent = ownAgentDir();
  const [store, repo] = [syncStore(), newRepository()];
  await furnish(store, "gone");
  store.workspaceDir("gone", "tree", { worktreeOf: repo });
  fs.rmSync(store.at("flow", "gone.json"));
  const theirs = put(store.at("ws", "unsaved", "phase", "file"), "x");
  store.prune();
  fs.utimesSync(store.at(".runstore", "absent", "gone"), 0, 0);
  store.prune();
  expect(tracesOf(store, "gone")).toEqual(["ctx/gone", "ctx/gone/tree.json", "flow/gone.trace.jsonl"]);
  expect([worktreesOf(repo), agent.records(), fs.existsSync(theirs)]).toEqual([[], [], true]);
});

test("scratch that had to wait is released by a later pass of another store, once the run is quiet", async () => {
  const store = syncStore();
  await furnish(store, "a", daysAgo(1));
  const [scratch, worker] = [store.scratchDir("a"), await sleeper()];
  store.trackProcess("a", worker.pid);
  store.updateRun("a", (run) => ({ ...run, status: "completed" }), { keepUpdatedAt: true });
  store.prune();
  expect([fs.existsSync(scratch), await problemsOf(store)]).toEqual([true, []]);
  await worker.end();
  syncStore(store.dir).prune();
  expect([fs.existsSync(scratch), store.readOutput("a", "log").text]).toEqual([false, "text"]);
});

describe("inside a save", () => {
  function crowded(count, policy) {
    const store = syncStore();
    for (let age = 1; age <= count; age++) plantRun(store.dir, aRun(`d${age}`, daysAgo(age)));
    if (policy) store.setRetention(policy);
    return store;
  }
  const tick = (store) => store.saveRun(aRun("saver", { status: "running" })) && store.countRuns() - 1;

  test("nothing is removed without a stored policy", () => {
    expect(tick(crowded(120))).toBe(120);
  });

  test("a save removes a few runs at once, later saves go on, and then none sweeps for a minute", () => {
    expect(tick(crowded(10, { maxKeep: 5 }))).toBe(5);
    const store = crowded(100, { maxKeep: 5 });
    expect(tick(store)).toBeGreaterThan(50);
    while (!store.listRuns().runs.every(({ runId }) => /^(saver|d[1-5])$/.test(runId))) tick(store);
    plantRun(store.dir, aRun("late", daysAgo(200)));
    const alias = path.join(tempDir(), "alias");
    fs.symlinkSync(store.dir, alias);
    expect([tick(store), tick(syncStore(alias))]).toEqual([6, 6]);
    moveClock(MINUTE + 1000);
    expect(tick(store)).toBe(5);
  });

  test("a clock that was set back does not stop retention", () => {
    const store = crowded(3, { maxKeep: 2 });
    tick(store);
    plantRun(store.dir, aRun("late", daysAgo(200)));
    moveClock(-DAY / 2);
    expect(tick(store)).toBe(2);
  });

  test("the run that is being saved stays, however old", () => {
    const store = crowded(2, { maxKeep: 1 });
    save(store, "imported", daysAgo(500));
    expect(store.listRuns().runs.map((run) => run.runId)).toEqual(["d1", "imported"]);
  });

  test("old entries that must stay do not starve those that may go", () => {
    const store = crowded(70);
    for (let age = 1; age <= 70; age++) put(store.at(".runstore", "scratch", `d${age}`, "file"), "");
    for (let age = 1; age < 70; age++) put(store.at(".runstore", "tracked", `d${age}.json`), "{");
    store.setRetention({ maxKeep: 500 });
    tick(store);
    store.close();
    expect(fs.readdirSync(store.at(".runstore", "scratch"))).toHaveLength(69);
  });

  test("a policy that cannot be understood removes nothing, fails no save, and is reported once", () => {
    const store = crowded(3);
    put(store.at(".runstore", "config.jsonc"), '{ "retention": { "maxKeep": "1" } }');
    expect([tick(store), tick(store), store.warnings.map(({ code }) => code)]).toEqual([3, 3, ["CONFIG_INVALID"]]);
  });
});
