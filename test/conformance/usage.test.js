import { describe, expect, test } from "vitest";
import { aRun, DAY } from "../support/kit.js";
import { BACKENDS } from "./backends.js";

const LAST_MONTH = Date.now() - 35 * DAY;
const YESTERDAY = Date.now() - DAY;

const TOUCHES = {
  pinned: (store) => store.updateRun("old", (run) => ({ ...run, pinned: true })),
  "saved again": async (store) => store.saveRun(await store.loadRun("old")),
  "saved anew": (store) => store.saveRun(aRun("old")),
  "queued again": (store) => store.enqueue({ runId: "old", flowName: "flow" }),
  "claimed and finished": async (store) => (await store.claimRun("old")).finish("completed"),
};

describe.each(BACKENDS)("$name", ({ open }) => {
  async function withOldCost() {
    const store = await open();
    const times = { createdAt: LAST_MONTH - 9 * DAY, updatedAt: LAST_MONTH };
    await store.saveRun(aRun("old", { status: "failed", ...times }), { keepUpdatedAt: true });
    await store.updateRun("old", (run) => run, { add: { usd: 100 }, keepUpdatedAt: true });
    const spent = async (query) => (await store.getUsage(query)).reduce((sum, row) => sum + (row.metrics?.usd ?? 0), 0);
    const costs = async () => [
      await spent({ since: LAST_MONTH - DAY, until: YESTERDAY }),
      await spent({ since: YESTERDAY }),
      await spent(),
    ];
    return { store, spent, costs };
  }

  test.each(Object.keys(TOUCHES))("last month's cost stays last month's when its run is %s", async (name) => {
    const { store, costs } = await withOldCost();
    await TOUCHES[name](store);
    expect(await costs()).toEqual([100, 0, 100]);
  });

  test("saving a copy from before an addition keeps the addition, and updateRun can clear the metrics", async () => {
    const { store, costs } = await withOldCost();
    const stale = await store.loadRun("old");
    await store.updateRun("old", (run) => run, { add: { usd: 1 } });
    await store.saveRun({ ...stale, note: "seen" });
    expect(await costs()).toEqual([100, 1, 101]);
    await store.updateRun("old", (run) => ({ ...run, $runstore: {} }));
    expect(await costs()).toEqual([0, 0, 0]);
  });

  test("a save that keeps the metrics stores the run as it was at the call", async () => {
    const { store } = await withOldCost();
    const seen = new Set([1]);
    const saving = store.saveRun(aRun("old", { seen }));
    seen.add(2);
    await saving;
    expect((await store.loadRun("old")).seen).toEqual(new Set([1]));
  });

  test("a run that goes on counts for today only what it adds today", async () => {
    const { store, spent, costs } = await withOldCost();
    const live = await store.claimRun("old");
    await live.checkpoint({}, { add: { usd: 1 } });
    expect(await costs()).toEqual([100, 1, 101]);
    await live.finish("completed", {}, { add: { usd: 2 } });
    expect(await costs()).toEqual([100, 3, 103]);
    expect(await store.getUsage({ until: YESTERDAY })).toEqual([
      { flowName: "flow", status: "completed", runs: 0, bytes: 0, metrics: { usd: 100 } },
    ]);
    expect(await spent({ orderBy: "createdAt", until: YESTERDAY })).toBe(103);
  });
});
