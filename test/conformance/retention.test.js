import { describe, expect, test, vi } from "vitest";
import { aRun, DAY } from "../support/kit.js";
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
