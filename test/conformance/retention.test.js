import { describe, expect, test, vi } from "vitest";
import { SMALL_STORE_RUNS } from "../../src/core/limits.ts";
import { aRun, DAY } from "../support/kit.js";
import { PG_URL, postgresStore } from "../support/postgres.js";
import { collect, idsOf } from "../support/stores.js";
import { BACKENDS } from "./backends.js";

const saveAged = (store, id, days, fields) =>
  store.saveRun(aRun(id, { updatedAt: Date.now() - days * DAY, ...fields }), { keepUpdatedAt: true });

describe.each(BACKENDS)("$name", ({ open, place }) => {
  test("a run that is pinned, running or claimed stays, and force moves only the first two", async () => {
    const store = await open();
    await store.saveRun(aRun("pinned", { pinned: true }));
    await store.saveRun(aRun("running", { status: "running" }));
    await store.claimRun("claimed", { create: { flowName: "flow" } });
    for (const id of ["pinned", "running", "claimed", "missing"]) {
      expect(await store.deleteRun(id)).toMatchObject({ removed: false, reason: id });
      expect((await store.deleteRun(id, { force: true })).removed).toBe(id === "pinned" || id === "running");
    }
    expect(idsOf(await store.listRuns())).toEqual(["claimed"]);
  });

  test("a dry run says what a prune then does, oldest first", async () => {
    const store = await open();
    for (const days of [1, 20, 30, 40]) await saveAged(store, `d${days}`, days);
    await saveAged(store, "pin", 50, { pinned: true });
    await saveAged(store, "paused", 60, { status: "paused" });
    const policy = { maxAgeDays: 10, minKeep: 2 };
    const expected = { removed: ["d40", "d30"], kept: [{ runId: "pin", reason: "pinned", detail: "it is pinned" }] };
    expect(await store.prune({ policy, dryRun: true })).toEqual(expected);
    const progress = [];
    expect(await store.prune({ policy, onProgress: (step) => progress.push(step) })).toEqual(expected);
    expect(progress).toEqual([1, 2, 3].map((done) => ({ done, total: 3 })));
    expect(store.warnings.map(({ code, runId }) => `${code} ${runId}`)).toEqual(["RUN_REMOVED d40", "RUN_REMOVED d30"]);
    expect(idsOf(await store.listRuns())).toEqual(["d1", "d20", "pin", "paused"]);
  });

  test("maxBytes counts outputs, and goes on past a run that has to stay", async () => {
    const store = await open();
    await saveAged(store, "owned", 9);
    await store.updateRun("owned", (run) => ({ ...run, status: "failed" }));
    await (await store.claimRun("owned")).checkpoint({ status: "failed" });
    for (const id of ["owned", "a", "b", "c"]) {
      if (id !== "owned") await saveAged(store, id, -1);
      await store.writeOutput(id, "log", "x".repeat(10_000));
    }
    const result = await store.prune({ policy: { maxBytes: 25_000 } });
    expect(result).toMatchObject({ removed: ["a", "b"], kept: [{ runId: "owned", reason: "claimed" }] });
    const usage = await store.getUsage();
    expect(usage.flatMap(({ runs, bytes }) => [runs, Math.floor(bytes / 10_000)])).toEqual([1, 1, 1, 1]);
  });

  /** Ten small runs, s0 the newest, and what `fill` gives 30 KB of output. */
  async function withLargeRuns(fill) {
    const store = await open();
    for (let n = 0; n < 10; n++) await saveAged(store, `s${n}`, n + 1, { pad: "x".repeat(1000) });
    for (const id of await fill(store)) await store.writeOutput(id, "log", "x".repeat(30_000));
    return store;
  }
  const claimed = async (store, id) =>
    (await store.claimRun(id, { create: { flowName: "f" } })).checkpoint({ status: "failed" });
  const codesOf = ({ warnings }) => warnings.map(({ code }) => code).filter((code) => code !== "RUN_REMOVED");

  test.each([
    ["pinned", (store, id) => saveAged(store, id, 99, { pinned: true })],
    ["running", (store, id) => saveAged(store, id, 0, { status: "running" })],
    ["paused", (store, id) => saveAged(store, id, 0, { status: "paused" })],
    ["claimed", claimed],
  ])("when %s runs are over maxBytes by themselves, it warns, and holds for the rest alone", async (_, save) => {
    const store = await withLargeRuns(async (into) => {
      for (const id of ["a", "b", "c"]) await save(into, id);
      return ["a", "b", "c"];
    });
    expect((await store.prune({ policy: { maxBytes: 50_000 } })).removed).toEqual([]);
    expect(codesOf(store)).toEqual(["LIMIT_UNREACHABLE"]);
    const policy = { maxBytes: 8500 };
    const rehearsed = await store.prune({ policy, dryRun: true });
    expect([rehearsed.removed, await store.prune({ policy })]).toEqual([["s9", "s8", "s7"], rehearsed]);
  });

  test("a run that is over maxBytes by itself goes, and takes no older run with it", async () => {
    const store = await withLargeRuns(async (into) => [(await saveAged(into, "large", 0)).runId]);
    expect(await store.prune({ policy: { maxBytes: 20_000 } })).toEqual({ removed: ["large"], kept: [] });
    expect(codesOf(store)).toEqual([]);
  });

  test("the descendants of a running run stay with their outputs, and use no place, until it ends", async () => {
    const store = await open();
    const parent = await store.claimRun("parent", { create: { flowName: "flow" } });
    await saveAged(store, "child", 2, { parentRunId: "parent" });
    await saveAged(store, "grandchild", 3, { parentRunId: "child" });
    await saveAged(store, "orphan", 4, { parentRunId: "gone" });
    await saveAged(store, "own-parent", 5, { parentRunId: "own-parent" });
    await store.writeOutput("grandchild", "result", "x");
    expect((await store.prune({ policy: { maxKeep: 1, outputMaxAgeDays: 1 } })).removed).toEqual(["own-parent"]);
    const { removed, kept } = await store.prune({ policy: { maxAgeDays: 1, minKeep: 0 } });
    const reason = { reason: "in-use", detail: expect.stringContaining('"parent"') };
    expect([removed, kept]).toEqual([["orphan"], ["grandchild", "child"].map((runId) => ({ runId, ...reason }))]);
    expect(await store.listOutputs("grandchild")).toHaveLength(1);
    await parent.finish("completed");
    expect((await store.prune({ policy: { maxKeep: 1 } })).removed).toEqual(["grandchild", "child"]);
  });

  test("a time in another unit gives a warning, is stored as given, and counts as it was meant", async () => {
    const store = await open();
    const perMs = { ms: 1, s: 1e-3, us: 1e3, ns: 1e6 };
    const ids = ["s1", "ms2", "ns3", "s4", "us5", "ms6", "s40", "us50"];
    for (const id of ids) {
      const [, unit, days] = /(\D+)(\d+)/.exec(id);
      const updatedAt = Math.floor((Date.now() - days * DAY) * perMs[unit]);
      await saveAged(store, id, 0, { updatedAt });
      expect((await store.loadRun(id)).updatedAt).toBe(updatedAt);
    }
    const warned = store.warnings.map(({ code, runId }) => code === "TIME_UNIT" && runId);
    expect(warned).toEqual(ids.filter((id) => !id.startsWith("ms")));
    await store.writeOutput("s1", "log", "x");
    const policy = { maxAgeDays: 30, minKeep: 0, outputMaxAgeDays: 30 };
    expect((await store.prune({ policy })).removed).toEqual(["us50", "s40"]);
    expect(await store.listOutputs("s1")).toHaveLength(1);
    expect((await store.prune({ policy: { maxKeep: 1 } })).removed).toEqual(ids.slice(1, 6).reverse());
  });

  test("old outputs go, and their runs and events stay", async () => {
    const store = await open();
    for (const [id, days, pinned] of [
      ["old", 9],
      ["new", 1],
      ["pin", 9, true],
    ]) {
      await saveAged(store, id, days, { pinned });
      await store.writeOutput(id, "log", "x");
    }
    await store.appendEvents("old", [{ n: 1 }]);
    expect(await store.prune({ policy: { outputMaxAgeDays: 5 } })).toEqual({ removed: [], kept: [] });
    for (const id of ["old", "new", "pin"]) expect(await store.listOutputs(id)).toHaveLength(id === "old" ? 0 : 1);
    expect(await collect(store.readEvents("old"))).toMatchObject([{ event: { n: 1 } }]);
  });

  test("another store's save follows the stored policy, and spares the run that it saves", async () => {
    const openAgain = place();
    const store = await openAgain();
    for (const days of [1, 2, 3]) await saveAged(store, `d${days}`, days);
    await store.setRetention({ maxKeep: 1 });
    const other = await openAgain();
    expect(await other.getRetention()).toEqual({ maxKeep: 1 });
    await saveAged(other, "saving", 9);
    await vi.waitFor(async () => expect(idsOf(await store.listRuns())).toEqual(["d1", "saving"]), 30_000);
  });
});

test("in a large database a save waits for at most one batch of its sweep, and closing for the rest", async ({
  skip,
}) => {
  skip(!PG_URL, "it needs the server that `npm run test:postgres` starts");
  const filler = await postgresStore();
  const stored = SMALL_STORE_RUNS + 300;
  await Promise.all(Array.from({ length: stored }, (_, n) => saveAged(filler, `r${n}`, 1)));
  await filler.close();
  const store = await postgresStore(filler.schema);
  await store.setRetention({ maxKeep: SMALL_STORE_RUNS });
  await store.saveRun(aRun("busy", { status: "running" }));
  expect(store.warnings.length).toBeLessThanOrEqual(256);
  await store.close();
  expect(await (await postgresStore(store.schema)).countRuns({ status: "completed" })).toBe(SMALL_STORE_RUNS);
});
