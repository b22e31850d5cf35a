import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { aRun } from "../support/kit.js";
import { failureOf } from "../support/stores.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const CREATE = { create: { flowName: "flow" } };

describe.each(BACKENDS)("$name", ({ open, place }) => {
  test("every reader sees a checkpoint, and every other writer is told who owns the run", async () => {
    const openAgain = place();
    const [store, other] = [await openAgain(), await openAgain()];
    const live = await store.claimRun("job", CREATE);
    await live.checkpoint({ phases: { a: 1, b: "\0" }, note: "x" });
    await live.checkpoint({ phases: JSON.parse('{"__proto__":3}'), note: undefined });
    expect(JSON.stringify(await other.loadRun("job"))).toBe(JSON.stringify(live.run));
    expect(JSON.stringify(live.run.phases)).toBe('{"a":1,"b":"\\u0000","__proto__":3}');
    expect((await other.listRuns()).runs[0].updatedAt).toBe(live.run.updatedAt);
    expect(await other.getOwner("job")).toMatchObject({ pid: process.pid, alive: true });
    for (const write of [() => other.saveRun(aRun("job")), () => other.claimRun("job")]) {
      const message = expect.stringContaining(`pid ${process.pid}`);
      expect(await failureOf(write)).toMatchObject({ code: "RUN_CLAIMED", runId: "job", message });
    }
    expect(await other.recoverRuns()).toEqual({ recovered: [] });
    expect(await live.finish("completed", { result: 1 })).toEqual(await other.loadRun("job"));
    expect(await other.getOwner("job")).toBeUndefined();
    expect([await codeOf(() => live.checkpoint({})), live.signal.aborted]).toEqual(["CLOSED", true]);
    expect(await codeOf(() => other.claimRun("job"))).toBe("RUN_COMPLETED");
  });

  test("checkpoints that are not awaited keep their order, through the folds that large ones bring", async () => {
    const store = await open();
    const live = await store.claimRun("job", CREATE);
    const filler = "x".repeat(200_000);
    for (let round = 0; round < 4; round++) {
      const steps = [0, 1, 2].map((n) => round * 3 + n);
      await Promise.all(steps.map((n) => live.checkpoint({ last: n, filler, phases: { [`p${n}`]: n } })));
      expect(await store.loadRun("job")).toEqual({ ...live.run, last: steps[2] });
    }
    expect(Object.values(live.run.phases)).toEqual([...Array(12).keys()]);
  });

  test("closing a store pauses its unfinished runs", async () => {
    const openAgain = place();
    const store = await openAgain();
    await (await store.claimRun("job", CREATE)).checkpoint({ step: 1 });
    await store.close();
    const other = await openAgain();
    expect(await other.loadRun("job")).toMatchObject({ status: "paused", step: 1 });
    expect((await other.claimRun("job")).run).toMatchObject({ status: "running", step: 1 });
  });

  test("a cancel that comes before the claim is delivered, and only to that attempt", async () => {
    const store = await open();
    await store.requestCancel("job", "not\0needed");
    const first = await store.claimRun("job", CREATE);
    expect(first.signal.reason).toMatchObject({ code: "CANCELLED", cause: "not\0needed" });
    await first.finish("failed");
    const second = await store.claimRun("job");
    expect(second.signal.aborted).toBe(false);
    await second.finish("failed");
    await store.requestCancel("job");
    expect((await store.claimRun("job")).signal.aborted).toBe(true);
  });
});

function watch(store, query) {
  const changes = store.watchRuns(query)[Symbol.asyncIterator]();
  return async () => {
    const { value } = await changes.next();
    return value && `${value.type} ${value.run.runId} ${value.run.status}`;
  };
}

describe.each(ASYNCHRONOUS)("$name", ({ open, place }) => {
  test("a cancel reaches the owner, and its end reaches whoever waits", async () => {
    const openAgain = place();
    const [store, other] = [await openAgain(), await openAgain()];
    const live = await store.claimRun("job", CREATE);
    const waiting = other.waitForRun("job");
    await Promise.all([once(live.signal, "abort"), other.requestCancel("job")]);
    await live.finish("failed", { error: live.signal.reason.code });
    expect(await waiting).toMatchObject({ status: "failed", error: "CANCELLED" });
    expect(await other.waitForRun("job", { timeoutMs: 0 })).toMatchObject({ status: "failed" });
  });

  test("a watch gives the current runs and then each change, checkpoints and deletions included", async () => {
    const openAgain = place();
    const [store, writer] = [await openAgain(), await openAgain()];
    await writer.saveRun(aRun("old"));
    const next = watch(store);
    expect(await next()).toBe("saved old completed");
    const live = await writer.claimRun("job", CREATE);
    expect(await next()).toBe("saved job running");
    await live.checkpoint({ phases: { a: 1 } });
    expect(await next()).toBe("saved job running");
    await writer.deleteRun("old");
    expect(await next()).toBe("removed old completed");
  });

  test("a run that leaves the query is reported as removed, and a limit shortens only the first snapshot", async () => {
    const store = await open();
    for (const id of ["a", "b"]) await store.saveRun(aRun(id, { status: "running" }));
    const next = watch(store, { status: "running", limit: 1 });
    expect(await next()).toBe("saved b running");
    await store.saveRun(aRun("a"));
    expect(await next()).toBe("removed a completed");
  });

  test("a slow consumer gets the latest state once, and hears nothing of a run that came and went", async () => {
    const store = await open();
    await store.saveRun(aRun("job"));
    const next = watch(store);
    await next();
    for (const status of ["running", "paused", "failed"]) await store.saveRun(aRun("job", { status }));
    await store.saveRun(aRun("brief"));
    await store.deleteRun("brief");
    expect(await next()).toBe("saved job failed");
    await store.saveRun(aRun("last"));
    expect(await next()).toBe("saved last completed");
  });

  test("an abort, a time limit and closing each end a wait in their own way", async () => {
    const store = await open();
    await store.saveRun(aRun("job", { status: "running" }));
    expect(await codeOf(() => store.waitForRun("job", { timeoutMs: 20 }))).toBe("TIMEOUT");
    expect(await codeOf(() => store.waitForRun("typo"))).toBe("RUN_NOT_FOUND");
    const aborting = watch(store, { status: "failed", signal: AbortSignal.timeout(20) });
    expect(await failureOf(aborting)).toMatchObject({ code: "ABORTED", operation: "watchRuns" });
    const [watching, waiting] = [watch(store, { status: "failed" })(), codeOf(() => store.waitForRun("job"))];
    await store.close();
    expect([await watching, await waiting]).toEqual([undefined, "CLOSED"]);
  });
});
