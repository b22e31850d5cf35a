import { once } from "node:events";
import { describe, expect, test, vi } from "vitest";
import { aRun } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore } from "../support/postgres.js";
import { collect, failureOf } from "../support/stores.js";
import { startProxy } from "./proxy.js";

const COMMIT = ".sign(";

/** `store` goes through the proxy, and `direct` does not. */
async function setUp(options) {
  const [schema, proxy] = [newSchema(), await startProxy()];
  const [store, direct] = [await postgresStore(schema, options, proxy.url), await postgresStore(schema)];
  await store.saveRun(aRun("job", { status: "paused", n: 0 }));
  return { proxy, store, direct };
}

describe.skipIf(!PG_URL)("over a network that fails", () => {
  test.each(["loseAnswerTo", "delay"])("every kind of write takes effect once (%s)", async (fault) => {
    const { proxy, store, direct } = await setUp();
    async function despiteFault(write) {
      const [deliver, result] = await Promise.all([proxy[fault](COMMIT), write()]);
      if (fault === "delay") await deliver();
      return result;
    }
    // A transaction whose commit is held up keeps its locks, so there the delay must end before the write can.
    async function despiteFaultInTransaction(write) {
      if (fault !== "delay") return despiteFault(write);
      return (await Promise.all([proxy.delay(COMMIT).then((deliver) => deliver()), write()]))[1];
    }
    const created = await despiteFault(() => store.saveRun(aRun("new"), { ifAbsent: true }));
    expect(await direct.loadRun("new")).toEqual(created);
    await despiteFaultInTransaction(() => store.updateRun("job", (run) => ({ ...run, n: run.n + 1 })));
    await despiteFaultInTransaction(() => store.appendOutput("job", "log", "once"));
    await despiteFaultInTransaction(() => store.appendEvents("job", [{}]));
    const live = await despiteFaultInTransaction(() => store.claimRun("job"));
    await despiteFault(() => live.checkpoint({ phases: { a: 1 } }));
    expect(await direct.loadRun("job")).toEqual(live.run);
    const finished = await despiteFault(() => live.finish("completed"));
    expect(await direct.loadRun("job")).toEqual({ ...finished, n: 1, phases: { a: 1 } });
    expect(live.signal.reason.code).toBe("CLOSED");
    expect(await direct.listOutputs("job")).toEqual([{ name: "log", bytes: 4 }]);
    expect(await collect(direct.readEvents("job"))).toHaveLength(1);
    expect(await despiteFaultInTransaction(() => store.deleteRun("job"))).toEqual({ removed: true });
  });

  test.each(["write", "read"])(
    "a write whose outcome is unknown says so, and cannot land after the next %s",
    async (next) => {
      const { proxy, store, direct } = await setUp();
      const delayed = proxy.delay(COMMIT, () => (proxy.state = "silent"));
      const failure = await failureOf(() => store.saveRun(aRun("job", { n: 1 }), { timeoutMs: 0 }));
      expect(failure).toMatchObject({ code: "OUTCOME_UNKNOWN", operation: "saveRun", runId: "job" });
      proxy.state = "up";
      const seen = await (next === "write" ? store.saveRun(aRun("job", { n: 2 })) : store.loadRun("job"));
      await (await delayed)();
      expect(await direct.loadRun("job")).toEqual(seen);
    },
  );

  test("a checkpoint in doubt that readers have seen is not undone by the owner's next write", async () => {
    const { proxy, store } = await setUp();
    const live = await store.claimRun("job");
    proxy.loseAnswerTo(COMMIT, () => (proxy.state = "silent"));
    expect((await failureOf(() => live.checkpoint({ phases: { a: 1 } }, { timeoutMs: 0 }))).code).toBe(
      "OUTCOME_UNKNOWN",
    );
    proxy.state = "up";
    expect((await live.finish("failed", { phases: { b: 2 } })).phases).toEqual({ a: 1, b: 2 });
  });

  test("a call waits out an outage, for no longer than its time limit or its signal", async () => {
    const { proxy, store } = await setUp();
    proxy.state = "down";
    proxy.cutAll();
    const patient = store.loadRun("job");
    expect((await failureOf(() => store.countRuns({ timeoutMs: 100 }))).code).toBe("UNAVAILABLE");
    expect((await failureOf(() => store.saveRun(aRun("x"), { signal: AbortSignal.timeout(50) }))).code).toBe("ABORTED");
    proxy.state = "up";
    expect(await patient).toMatchObject({ n: 0 });
    proxy.state = "silent";
    expect((await failureOf(() => store.countRuns({ timeoutMs: 100 }))).code).toBe("TIMEOUT");
    proxy.state = "up";
    expect(await store.countRuns()).toBe(1);
  });

  test("an owner that is cut off is told, and its run is recovered with its checkpoints", async () => {
    const { proxy, store, direct } = await setUp({ locks: { leaseMs: 1500 } });
    const live = await store.claimRun("job");
    await live.checkpoint({ n: 1 });
    proxy.state = "down";
    proxy.cutAll();
    await once(live.signal, "abort");
    expect(live.signal.reason.code).toBe("CLAIM_LOST");
    await vi.waitFor(async () => expect(await direct.recoverRuns()).toEqual({ recovered: ["job"] }), 30_000);
    expect(await direct.loadRun("job")).toMatchObject({
      status: "failed",
      n: 1,
      error: expect.stringMatching(/lease/),
    });
    proxy.state = "up";
    expect((await failureOf(() => live.checkpoint({ n: 2 }))).code).toBe("CLAIM_LOST");
  });

  test("a watch, a wait and a follower hear of what happened during an outage", async () => {
    const { proxy, store, direct } = await setUp();
    await direct.saveRun(aRun("job", { status: "running" }));
    await direct.saveRun(aRun("doomed"));
    const changes = store.watchRuns();
    for (const _ of ["doomed", "job"]) await changes.next();
    const pending = [changes.next(), store.waitForRun("job"), store.readEvents("job", { follow: true }).next()];
    proxy.state = "down";
    proxy.cutAll();
    await direct.deleteRun("doomed");
    await direct.appendEvents("job", [{ n: 1 }]);
    await direct.saveRun(aRun("job", { status: "failed" }));
    proxy.state = "up";
    const [first, ended, followed] = await Promise.all(pending);
    const heard = [first, await changes.next()].map(({ value }) => `${value.type} ${value.run.runId}`);
    expect(heard.sort()).toEqual(["removed doomed", "saved job"]);
    expect([ended.status, followed.value.event]).toEqual(["failed", { n: 1 }]);
  });
});
