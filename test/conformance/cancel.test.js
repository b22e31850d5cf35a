import { describe, expect, test, vi } from "vitest";
import { aRun } from "../support/kit.js";
import { BACKENDS } from "./backends.js";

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
