// What a run that has not ended needs of its tree, and deleting on a condition.
import { describe, expect, test } from "vitest";
import { copyRuns } from "../../src/index.ts";
import { aRun, DAY } from "../support/kit.js";
import { idsOf } from "../support/stores.js";
import { ASYNCHRONOUS, BACKENDS } from "./backends.js";

/** Saves old runs with these statuses, each a child of the one before. Their ids are r0, r1 and so on. */
async function saveLine(store, ...statuses) {
  for (const [n, status] of statuses.entries()) {
    const fields = { status, updatedAt: Date.now() - 9 * DAY + n, ...(n > 0 && { parentRunId: `r${n - 1}` }) };
    await store.saveRun(aRun(`r${n}`, fields), { keepUpdatedAt: true });
  }
  return store;
}

const OLD = { maxAgeDays: 1, minKeep: 0 };
const stored = async (store) => idsOf(await store.listRuns()).sort();
const codeOf = (call) => (async () => call())().catch(({ code }) => code);

describe.each(BACKENDS)("$name", ({ open }) => {
  test.each(["running", "paused", "blocked"])(
    "a %s run keeps its descendants, but for one that is named",
    async (status) => {
      const store = await saveLine(await open(), status, "completed", "failed");
      expect((await store.prune({ policy: OLD })).removed).toEqual([]);
      for (const force of [false, true]) {
        const detail = expect.stringContaining('"r0"');
        expect(await store.deleteRun("r2", { keepIfNeeded: true, force })).toEqual({
          removed: false,
          reason: "in-use",
          detail,
        });
      }
      expect(await store.deleteRun("r2")).toEqual({ removed: true });
    },
  );

  test("the runs that link an unfinished run to its root stay, unless forced", async () => {
    const store = await saveLine(await open(), "completed", "completed", "failed", "paused");
    for (const id of ["r1", "r2"]) {
      for (const dryRun of [true, false])
        expect(await store.deleteRun(id, { dryRun })).toMatchObject({
          reason: "in-use",
          detail: expect.stringContaining('"r3"'),
        });
    }
    expect(await store.prune({ policy: OLD, dryRun: true })).toMatchObject({ removed: [] });
    expect((await store.getSummary("r2")).parentRunId).toBe("r1");
  });

  test("a tree whose middle is deleted by force is still cancelled whole", async () => {
    const store = await saveLine(await open(), "completed", "completed", "failed", "paused");
    const before = await store.loadRun("r2");
    expect(await store.deleteRun("r1", { force: true, dryRun: true })).toEqual({ removed: true });
    expect(await store.loadRun("r2")).toEqual(before);
    expect(await store.deleteRun("r1", { force: true })).toEqual({ removed: true });
    expect(await store.loadRun("r2")).toEqual({ ...before, parentRunId: "r0" });
    expect((await store.cancelRun("r0", { tree: true })).cancelled).toEqual(["r3"]);
  });

  test("a new run with a deleted one's id neither waits for its children nor cancels them", async () => {
    const store = await saveLine(await open(), "paused", "completed");
    await store.enqueue({ runId: "old", flowName: "child", parentRunId: "r0" }, { cancelWithParent: "failed" });
    expect(await store.deleteRun("r0")).toEqual({ removed: true });
    const live = await store.claimRun("r0", { create: { flowName: "flow" } });
    await live.suspend({ children: true });
    expect((await store.getSummary("r0")).substatus).toBe("queued");
    expect((await store.cancelRun("r0", { tree: true })).cancelled).toEqual(["r0"]);
    const { parentRunId, $runstore } = await store.loadRun("old");
    expect([parentRunId, $runstore.substatus, $runstore.queue.cancelWithParent]).toEqual([
      undefined,
      "queued",
      undefined,
    ]);
    expect((await store.getSummary("r1")).parentRunId).toBe("r0");
  });

  test("a run stays while its child is claimed, even if forced", async () => {
    const store = await saveLine(await open(), "completed", "paused");
    await store.claimRun("r1");
    for (const dryRun of [true, false])
      expect(await store.deleteRun("r0", { force: true, dryRun })).toMatchObject({ reason: "in-use" });
  });

  test("a policy that covers paused runs keeps the root of a queued one", async () => {
    const store = await saveLine(await open(), "completed", "paused");
    await store.enqueue({ flowName: "child", parentRunId: "r1" });
    expect((await store.prune({ policy: { ...OLD, statuses: ["completed", "paused"] } })).removed).toEqual([]);
  });

  test("a policy that covers paused runs removes a line of them from the top", async () => {
    const store = await saveLine(await open(), "paused", "paused", "paused");
    for (const _ of [0, 1, 2]) await store.prune({ policy: { ...OLD, statuses: ["paused"] } });
    expect(await stored(store)).toEqual([]);
  });

  test("a deletion's condition sees the stored run, and nothing goes unless it holds", async () => {
    const store = await saveLine(await open(), "failed");
    for (const options of [{}, { force: true }, { dryRun: true }])
      expect(await codeOf(() => store.deleteRun("r0", { ...options, if: () => false }))).toBe("CONDITION_FAILED");
    expect(await codeOf(() => store.deleteRun("r0", { if: async () => true }))).toBe("INVALID_ARGUMENT");
    const isFailed = (run) => run.status === "failed";
    expect(await store.deleteRun("r0", { if: isFailed })).toEqual({ removed: true });
    expect(await store.deleteRun("r0", { if: isFailed })).toMatchObject({ reason: "missing" });
  });
});

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test("a move takes no child from an unfinished parent that stays, and takes a whole tree at once", async () => {
    const [from, to] = [await saveLine(await open(), "paused", "completed", "paused", "failed"), await open()];
    await copyRuns(from, to, { move: true, query: { status: "failed" } });
    expect(await stored(from)).toHaveLength(4);
    await copyRuns(from, to, { move: true });
    expect([await stored(from), await stored(to)]).toEqual([[], ["r0", "r1", "r2", "r3"]]);
  });
});
