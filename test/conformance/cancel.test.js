import { describe, expect, test, vi } from "vitest";
import { aRun } from "../support/kit.js";
import { BACKENDS, codeOf } from "./backends.js";

const CREATE = { create: { flowName: "flow" } };
const cancelled = (live) => vi.waitFor(() => expect(live.signal.aborted).toBe(true), { timeout: 60_000 });

describe.each(BACKENDS)("$name: a request to cancel", ({ open }) => {
  test.each([
    ["a save", (store) => store.saveRun(aRun("job", { status: "paused" }))],
    ["an update", (store) => store.updateRun("job", (run) => ({ ...run, status: "failed" }))],
  ])("outlasts %s that stops the run", async (_, stop) => {
    const store = await open();
    await store.saveRun(aRun("job", { status: "running" }));
    await store.requestCancel("job", "wrong target");
    await stop(store);
    expect((await store.claimRun("job")).signal.reason.message).toContain("wrong target");
  });

  test.each([
    ["finishes", (live) => live.finish("failed")],
    ["releases", (live) => live.release()],
  ])("is consumed by an owner that has heard of it and %s", async (_, stop) => {
    const store = await open();
    const live = await store.claimRun("job", CREATE);
    await store.requestCancel("job");
    await cancelled(live);
    await stop(live);
    expect((await store.claimRun("job")).signal.aborted).toBe(false);
  });

  test("outlasts an owner that ends the run before it has heard", async () => {
    const store = await open();
    const live = await store.claimRun("job", CREATE);
    // The calls keep their order, and the second is made before the first has taken effect.
    await Promise.all([store.requestCancel("job"), live.finish("paused")]);
    expect((await store.claimRun("job")).signal.aborted).toBe(true);
  });

  test("is consumed by the run's completion", async () => {
    const store = await open();
    await store.saveRun(aRun("job", { status: "running" }));
    await store.requestCancel("job");
    for (const status of ["completed", "paused"]) await store.saveRun(aRun("job", { status }));
    expect((await store.claimRun("job")).signal.aborted).toBe(false);
  });
});

describe.each(BACKENDS)("$name: cancelRun", ({ open, place }) => {
  const job = (runId, parentRunId) => ({ runId, flowName: "flow", parentRunId });
  const CANCELLED = { status: "failed", substatus: "cancelled" };

  test("ends a run without an owner at once, and leaves one that has ended", async () => {
    const store = await open();
    await store.enqueue(job("job"));
    await store.saveRun(aRun("done"));
    expect(await store.cancelRun("job", { reason: "superseded" })).toEqual({ cancelled: ["job"], requested: [] });
    expect(await store.getSummary("job")).toMatchObject(CANCELLED);
    expect((await store.loadRun("job")).error).toContain("superseded");
    expect(await store.claimNext()).toBeUndefined();
    for (const id of ["job", "done"]) expect(await store.cancelRun(id)).toEqual({ cancelled: [], requested: [] });
    expect(await codeOf(() => store.cancelRun("none"))).toBe("RUN_NOT_FOUND");
    await store.enqueue(job("job"));
    expect((await store.claimNext()).signal.aborted).toBe(false);
  });

  test.each([
    ["fails", (live) => live.finish("failed")],
    ["pauses", (live) => live.finish("paused")],
    ["releases", (live) => live.release()],
    ["retries", (live) => live.requeue({ error: "aborted" })],
    ["suspends", (live) => live.suspend({ message: "go" })],
  ])("ends a run as cancelled when its owner %s, even if it has not heard", async (_, stop) => {
    const openHere = place();
    const [store, operator] = [await openHere(), await openHere()];
    await store.enqueue(job("job"));
    const live = await store.claimNext();
    expect(await operator.cancelRun("job", { reason: "why" })).toEqual({ cancelled: [], requested: ["job"] });
    await operator.requestCancel("job", "why");
    expect(await operator.getCancelRequest("job")).toEqual({
      reason: "why",
      final: true,
      requestedAt: expect.any(Number),
    });
    await stop(live);
    expect(await store.getSummary("job")).toMatchObject(CANCELLED);
    expect([await store.claimNext(), await store.getCancelRequest("job")]).toEqual([undefined, undefined]);
    expect((await store.claimRun("job")).signal.aborted).toBe(false);
  });

  test("aborts the owner's signal, and lets it complete", async () => {
    const store = await open();
    const live = await store.claimRun("job", CREATE);
    await store.cancelRun("job");
    await cancelled(live);
    expect((await live.finish("completed")).status).toBe("completed");
  });

  test("names every run of the tree, even those that a worker got to first", async () => {
    const openHere = place();
    const [store, other] = [await openHere({ durability: "process" }), await openHere({ durability: "process" })];
    const ids = ["root", ...Array.from({ length: 12 }, (_, slot) => `child-${slot}`)];
    for (const id of ids) await store.enqueue(job(id, id === "root" ? undefined : "root"), { runAt: Date.now() + 1e7 });
    const helping = async () => {
      while ((await other.countRuns({ substatus: "queued" })) > 0) await other.recoverRuns();
    };
    const [result] = await Promise.all([store.cancelRun("root", { tree: true }), helping()]);
    expect(result.cancelled.sort()).toEqual(ids.sort());
  });

  test("asks a child to stop that is created running while its tree is being cancelled", async () => {
    const store = await open();
    await store.claimRun("root", CREATE);
    await store.cancelRun("root", { tree: true });
    await cancelled(await store.claimRun("child", { create: { flowName: "flow", parentRunId: "root" } }));
    expect(await store.getCancelRequest("child")).toMatchObject({ final: true });
  });

  test("takes in a tree, and the children that are made while it is being cancelled", async () => {
    const openHere = place();
    const [store, other] = [await openHere(), await openHere()];
    await store.enqueue(job("root"));
    const root = await store.claimNext();
    await store.saveRun(aRun("done", { parentRunId: "root" }));
    await store.enqueue(job("grandchild", "done"));
    await store.enqueue(job("stranger"), { priority: -1 });
    expect(await other.cancelRun("root", { tree: true })).toEqual({ cancelled: ["grandchild"], requested: ["root"] });
    await store.enqueue(job("late", "root"));
    expect((await other.claimNext()).run.runId).toBe("stranger");
    await store.enqueue(job("later", "late"), { runAt: Date.now() + 1e7 });
    await root.suspend({ children: true });
    const { runs } = await store.listRuns({ substatus: "cancelled" });
    expect(runs.map(({ runId }) => runId).sort()).toEqual(["grandchild", "late", "later", "root"]);

    await store.enqueue(job("root"));
    await store.enqueue(job("fresh", "root"));
    for (const id of ["root", "fresh"]) expect((await store.claimNext()).run.runId).toBe(id);
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("keeps a tree from retention until its last owner has stopped, so that no late child escapes", async () => {
    const store = await open();
    await store.saveRun(aRun("root"));
    await store.saveRun(aRun("middle", { parentRunId: "root" }));
    const leaf = await store.claimRun("leaf", { create: { flowName: "flow", parentRunId: "middle" } });
    await store.cancelRun("root", { tree: true });
    await store.saveRun(aRun("stranger"));
    const prune = async () => (await store.prune({ policy: { maxKeep: 1 } })).removed;
    expect(await prune()).toEqual([]);
    await store.enqueue(job("late", "leaf"));
    await leaf.release();
    expect(await store.getSummary("late")).toMatchObject(CANCELLED);
    expect(await prune()).toEqual(expect.arrayContaining(["middle", "root"]));
  });

  test("gets through a tree whose parents form a circle", async () => {
    const store = await open();
    await store.enqueue(job("a", "b"));
    await store.enqueue(job("b", "a"));
    expect(await store.cancelRun("a", { tree: true })).toEqual({ cancelled: ["a", "b"], requested: [] });
  });
});
