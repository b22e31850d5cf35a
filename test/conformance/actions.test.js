// The rules that the command and the dashboard share for changing the runs that filters chose.
import { describe, expect, test } from "vitest";
import { cancelRun, removeRun, retryRun, setPin } from "../../src/admin/actions.js";
import { Selection } from "../../src/admin/selection.js";
import { ASYNCHRONOUS } from "./backends.js";

const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });
const by = (store, query, states) => ({ selection: new Selection(store, query, states) });

/** The store, in which `race` happens just before `method` is called. */
const racing = (store, method, race) => ({
  ...store,
  async [method](...args) {
    await race();
    return store[method](...args);
  },
});

describe.each(ASYNCHRONOUS)("$name", ({ open }) => {
  test.each([
    ["retry", "enqueue", "failed", (store, options) => retryRun(store, "a", options)],
    ["retry of a delay", "updateRun", "queued", (store, options) => retryRun(store, "a", options)],
    ["removal", "deleteRun", "failed", (store, options) => removeRun(store, "a", options)],
    ["pin", "updateRun", "failed", (store, options) => setPin(store, "a", true, options)],
    ["cancel", "cancelRun", "queued", async (store, options) => cancelRun(store, await store.getSummary("a"), options)],
  ])("a %s leaves a run that stops matching just before its lock is taken", async (_, method, state, act) => {
    const store = await open();
    const labels = { env: "test" };
    await store.enqueue(job("a", { labels }), { runAt: Date.now() + 60_000 });
    if (state === "failed") await (await store.claimRun("a")).finish("failed");
    let changed;
    async function relabel() {
      changed = await store.updateRun("a", (run) => ({ ...run, labels: { env: "prod" } }));
    }
    await act(racing(store, method, relabel), by(store, { labels }, [state]));
    expect(await store.loadRun("a")).toEqual(changed);
  });

  test("a retry does not bring back a run that has just been removed", async () => {
    const store = await open();
    await store.saveRun(job("a", { status: "failed" }));
    await retryRun(
      racing(store, "enqueue", () => store.deleteRun("a")),
      "a",
      {},
    );
    expect(await store.loadRun("a")).toBeUndefined();
  });

  test("a retry by filter undoes no cancel and no delay, but a retry by id does", async () => {
    const store = await open();
    await store.enqueue(job("cancelled"));
    await store.saveRun(job("child", { status: "failed", parentRunId: "cancelled" }));
    await store.cancelRun("cancelled", { tree: true });
    await store.enqueue(job("delayed"), { runAt: Date.now() + 60_000 });
    const ids = ["cancelled", "child", "delayed"];
    for (const id of ids)
      expect(await retryRun(store, id, by(store, { flowName: "flow" }))).toMatch(/cancelled|queued/);
    expect(await store.claimNext()).toBeUndefined();
    for (const id of ids) {
      expect(await retryRun(store, id, {})).toBeUndefined();
      expect((await store.claimNext()).run.runId).toBe(id);
    }
  });

  test("removal by filter keeps every descendant of an unfinished run, and removal by id does not", async () => {
    const store = await open();
    await store.saveRun(job("root", { status: "blocked" }));
    await store.saveRun(job("middle", { status: "completed", parentRunId: "root" }));
    await store.saveRun(job("leaf", { status: "failed", parentRunId: "middle" }));
    expect(await removeRun(store, "leaf", by(store, {}, ["failed"]))).toMatchObject({ reason: "in-use" });
    expect(await removeRun(store, "leaf", {})).toEqual({ removed: true });
  });
});
