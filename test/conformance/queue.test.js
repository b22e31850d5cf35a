import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { aRun, DAY } from "../support/kit.js";
import { collect, idsOf } from "../support/stores.js";
import { ASYNCHRONOUS, BACKENDS, codeOf } from "./backends.js";

const job = (runId, fields) => ({ runId, flowName: "flow", ...fields });

/** Claims and completes runs until none is due, and gives their ids. */
async function drain(store, options) {
  const ids = [];
  for (let live = await store.claimNext(options); live; live = await store.claimNext(options)) {
    ids.push(live.run.runId);
    await live.finish("completed");
  }
  return ids;
}

describe.each(BACKENDS)("$name: the queue", ({ open, place }) => {
  test("hands a run out once, and leaves the user's own fields alone", async () => {
    const store = await open();
    expect(await store.claimNext()).toBeUndefined();
    const own = { pr: 41, attempt: "mine", priority: "high", metrics: [1] };
    const { run, created } = await store.enqueue({ flowName: "review", ...own });
    expect([created, run.status]).toEqual([true, "paused"]);
    expect(await store.getSummary(run.runId)).toMatchObject({ status: "paused", substatus: "queued", attempt: 1 });
    const live = await store.claimNext();
    expect([live.attempt, live.run]).toMatchObject([1, { runId: run.runId, status: "running", ...own }]);
    expect(await store.claimNext()).toBeUndefined();
    await live.finish("completed");
    expect(await store.getSummary(run.runId)).not.toHaveProperty("substatus");
    expect(await store.claimNext()).toBeUndefined();
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("goes by priority, then by due time, then by the order of the calls", async () => {
    const store = await open();
    const now = Date.now();
    await store.enqueue(job("plain"));
    await store.enqueue(job("low"), { priority: -0.5, runAt: now - DAY });
    await store.enqueue(job("early", { flowName: "other" }), { runAt: new Date(now - DAY) });
    await store.enqueue(job("tomorrow"), { priority: 9, runAt: now + DAY });
    await store.enqueue(job("high"), { priority: 1, group: "g" });
    expect(await drain(store)).toEqual(["high", "early", "plain", "low"]);
  });

  test("keeps the order of runs that are enqueued together", async () => {
    const store = await open({ durability: "process" });
    const ids = Array.from({ length: 70 }, (_, slot) => `r${(slot * 37) % 70}`);
    await Promise.all(ids.map((id) => store.enqueue(job(id))));
    expect(await drain(store)).toEqual(ids);
  });

  test("gives each run to one of many workers", async () => {
    const openHere = place();
    const workers = [await openHere(), await openHere(), await openHere()];
    const ids = Array.from({ length: 20 }, (_, slot) => `r${slot}`);
    for (const id of ids) await workers[0].enqueue(job(id));
    const done = await Promise.all([...workers, ...workers].map((worker) => drain(worker)));
    expect(done.flat().sort()).toEqual(ids.sort());
  });

  test("takes only the flows that are asked for", async () => {
    const store = await open();
    for (const flowName of ["a", "b", "c\0'"]) await store.enqueue({ runId: flowName[0], flowName });
    expect(await drain(store, { flows: [] })).toEqual([]);
    expect(await drain(store, { flows: ["c\0'", "b"] })).toEqual(["b", "c"]);
    expect(await drain(store, { flows: "a" })).toEqual(["a"]);
  });

  test.each(["pr-41", "", "../\0\ud800'", "k".repeat(5000)])(
    "keeps one run for the key %#, while that is stored",
    async (key) => {
      const openHere = place();
      const stores = [await openHere(), await openHere()];
      const [store] = stores;
      const results = await Promise.all(
        [...stores, ...stores].map((one) => one.enqueue({ flowName: "flow" }, { key })),
      );
      const { runId } = results[0].run;
      expect(results.map(({ run }) => run.runId)).toEqual(results.map(() => runId));
      expect(results.filter(({ created }) => created)).toHaveLength(1);
      expect(await drain(store)).toEqual([runId]);
      expect(await store.enqueue({ flowName: "flow" }, { key })).toMatchObject({
        created: false,
        run: { status: "completed" },
      });
      expect((await store.enqueue({ flowName: "other" }, { key })).created).toBe(true);
      expect((await store.enqueue({ flowName: "flow" }, { key: `${key}x` })).created).toBe(true);
      await store.deleteRun(runId);
      expect(await store.verify()).toEqual({ problems: [] });
      expect((await store.enqueue({ flowName: "flow" }, { key })).created).toBe(true);
    },
  );

  test("keeps a group within its limit, and a full one holds up no other", async () => {
    const openHere = place();
    const [store, other] = [await openHere({ durability: "process" }), await openHere()];
    await Promise.all(Array.from({ length: 70 }, (_, slot) => store.enqueue(job(`gpu${slot}`), { group: "gpu" })));
    await store.enqueue(job("cpu"));
    const limited = { concurrency: { gpu: 2 } };
    const claims = await Promise.all([store, other, store, other, store].map((one) => one.claimNext(limited)));
    const held = claims.filter(Boolean);
    expect(held.map(({ run }) => run.runId.slice(0, 3)).sort()).toEqual(["cpu", "gpu", "gpu"]);
    expect(await store.claimNext({ concurrency: 2 })).toBeUndefined();
    await held.find(({ run }) => run.runId !== "cpu").finish("completed");
    expect((await other.claimNext({ concurrency: 2 })).run.runId).toMatch(/^gpu/);
    expect(await store.claimNext(limited)).toBeUndefined();
    expect(await store.claimNext({ concurrency: { constructor: 1 } })).toBeDefined();
  });

  test("an owner keeps its slot whatever status it checkpoints", async () => {
    const store = await open();
    for (const id of ["first", "second"]) await store.enqueue(job(id));
    const live = await store.claimNext({ concurrency: 1 });
    await live.checkpoint({ status: "blocked" });
    expect(await store.claimNext({ concurrency: 1 })).toBeUndefined();
    expect(await store.verify()).toEqual({ problems: [] });
    await live.finish("blocked");
    expect((await store.claimNext({ concurrency: 1 })).run.runId).toBe("second");
  });

  test("a limit of 0 pauses a group", async () => {
    const store = await open();
    await store.enqueue(job("first"), { group: "paused" });
    await store.enqueue(job("second"));
    expect(await store.claimNext({ concurrency: 0 })).toBeUndefined();
    expect((await store.claimNext({ concurrency: { paused: 0 } })).run.runId).toBe("second");
    expect(await store.claimNext({ concurrency: { paused: 0 } })).toBeUndefined();
  });

  test("a retry uses up an attempt, and a sleep or a release does not", async () => {
    const store = await open();
    await store.enqueue(job("job"), { maxAttempts: 2 });
    await (await store.claimNext()).requeue({ patch: { step: 1 } });
    await (await store.claimNext()).release();
    const first = await store.claimNext();
    expect([first.attempt, first.run.step]).toEqual([1, 1]);
    await first.requeue({ error: new Error("rate limit", { cause: new Error("429") }) });
    expect(await codeOf(() => first.checkpoint({}))).toBe("CLOSED");
    const second = await store.claimNext();
    expect([second.attempt, second.run.error]).toEqual([2, undefined]);
    const run = await second.requeue({ error: "again" });
    expect(run).toMatchObject({ status: "failed", error: "again" });
    expect(run.$runstore.errors).toEqual([
      { attempt: 1, at: expect.any(Number), message: expect.stringMatching(/rate limit.*429/s) },
      { attempt: 2, at: expect.any(Number), message: "again" },
    ]);
    expect(await store.claimNext()).toBeUndefined();

    expect(await store.enqueue(job("job"))).toMatchObject({ created: false, run: { status: "paused", step: 1 } });
    expect((await store.claimNext()).attempt).toBe(1);
  });

  test("starts no run before its time", async () => {
    const store = await open();
    await store.enqueue(job("job"));
    const runAt = Date.now() + 300;
    await (await store.claimNext()).requeue({ runAt });
    expect(await store.getSummary("job")).toMatchObject({ substatus: "queued", runAt });
    while (!(await store.claimNext())) await sleep(20);
    expect(Date.now()).toBeGreaterThanOrEqual(runAt);
  });

  test("closing a store requeues its runs for free, with their checkpoints", async () => {
    const openHere = place();
    const store = await openHere();
    await store.enqueue(job("job"), { maxAttempts: 1 });
    await (await store.claimNext()).checkpoint({ phases: { plan: { status: "done" } } });
    await store.close();
    expect(await (await openHere()).claimNext()).toMatchObject({
      attempt: 1,
      run: { phases: { plan: { status: "done" } } },
    });
  });

  test("a run that is claimed by id, or saved with another status, leaves the queue", async () => {
    const store = await open();
    for (const id of ["claimed", "updated", "saved", "deleted", "pinned"]) await store.enqueue(job(id));
    await store.claimRun("claimed");
    await store.updateRun("updated", (run) => ({ ...run, status: "failed" }));
    await store.saveRun({ ...(await store.loadRun("saved")), $runstore: undefined });
    await store.updateRun("pinned", (run) => ({ ...run, pinned: true }), { keepUpdatedAt: true });
    expect(await store.deleteRun("deleted")).toEqual({ removed: true });
    expect(await drain(store)).toEqual(["pinned"]);
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("a condition on a claim changes nothing if it fails", async () => {
    const store = await open();
    const { run } = await store.enqueue(job("job"));
    const spoil = (stored) => Object.assign(stored, { spoilt: true }).status === "failed";
    expect(await codeOf(() => store.claimRun("job", { if: spoil }))).toBe("CONDITION_FAILED");
    expect(await codeOf(() => store.claimRun("job", { if: async () => true }))).toBe("INVALID_ARGUMENT");
    expect(await store.loadRun("job")).toEqual(run);
    expect((await store.claimRun("job", { if: (stored) => !spoil(stored) })).run).not.toHaveProperty("spoilt");
  });

  test("retention spares queued and waiting runs, and their children", async () => {
    const store = await open();
    await store.enqueue(job("waiting"));
    await (await store.claimNext()).suspend({ message: "go" });
    await store.enqueue(job("queued"));
    await store.saveRun(aRun("child", { parentRunId: "waiting" }));
    for (const id of ["old", "new"]) {
      await store.saveRun(aRun(id, { status: "paused" }));
      await sleep(2);
    }
    const policy = { maxKeep: 1, minKeep: 0, statuses: ["completed", "paused", "blocked"] };
    expect((await store.prune({ policy })).removed).toEqual(["old"]);
  });

  test("a running run of the queue that arrives without an owner is handed out", async () => {
    const [from, to] = [await open(), await open()];
    await from.enqueue(job("job"), { key: "k" });
    await to.saveRun((await from.claimNext()).run);
    expect((await to.claimNext()).attempt).toBe(2);
    expect((await to.enqueue({ flowName: "flow" }, { key: "k" })).run.runId).toBe("job");
  });

  test("a running run that nobody claimed is failed only when that is asked for", async () => {
    const store = await open();
    await store.saveRun(aRun("old", { status: "running", updatedAt: Date.now() - DAY }), { keepUpdatedAt: true });
    await store.saveRun(aRun("new", { status: "running" }));
    await store.claimRun("owned", { create: { flowName: "flow" } });
    expect(await store.recoverRuns()).toEqual({ recovered: [] });
    expect(await store.recoverRuns({ unowned: true, olderThanMs: 0, dryRun: true })).toEqual({
      recovered: ["new", "old"],
    });
    expect(await store.recoverRuns({ unowned: true })).toEqual({ recovered: ["old"] });
    expect(await store.getSummary("old")).toMatchObject({ status: "failed", substatus: "crashed" });
  });

  test("queries select by substatus and by having no parent, in either order", async () => {
    const store = await open();
    for (const id of ["a", "b", "c"]) {
      await store.enqueue(job(id, id === "b" && { parentRunId: "a" }));
      await sleep(2);
    }
    await store.cancelRun("c");
    await store.saveRun(aRun("d", { status: "paused" }));
    expect(idsOf(await store.listRuns({ substatus: "queued" }))).toEqual(["b", "a"]);
    expect(await store.countRuns({ substatus: ["queued", "cancelled"], status: "failed" })).toBe(1);
    const query = { parentRunId: null, order: "asc", limit: 2 };
    const first = await store.listRuns(query);
    expect([idsOf(first), idsOf(await store.listRuns({ ...query, cursor: first.cursor }))]).toEqual([
      ["a", "c"],
      ["d"],
    ]);
    expect((await collect(store.scanRuns({ order: "asc" }))).map(({ runId }) => runId)).toEqual(["a", "b", "c", "d"]);
    expect(await codeOf(() => store.listRuns({ cursor: first.cursor }))).toBe("INVALID_ARGUMENT");
  });

  test.each([
    [(store) => store.enqueue(job("job"), { priority: Number.NaN }), /priority/],
    [(store) => store.enqueue(job("job"), { runAt: "tomorrow" }), /runAt/],
    [(store) => store.enqueue(job("job"), { maxAttempts: 0 }), /maxAttempts/],
    [(store) => store.enqueue(job("job"), { key: 41 }), /key/],
    [(store) => store.enqueue(job("job"), { delay: 5 }), /delay/],
    [(store) => store.claimNext({ concurrency: { gpu: -1 } }), /gpu/],
    [(store) => store.claimNext({ flows: [1] }), /flows/],
    [(store) => store.listRuns({ substatus: "running" }), /substatus/],
    [(store) => store.saveRun(aRun("job", { $runstore: { attempt: "x" } })), /\$runstore/],
  ])("bad input %# is refused by name, and stores nothing", async (call, cause) => {
    const store = await open();
    await expect((async () => call(store))()).rejects.toMatchObject({
      code: "INVALID_ARGUMENT",
      message: expect.stringMatching(cause),
    });
    expect(await store.countRuns()).toBe(0);
  });
});

describe.each(BACKENDS)("$name: metrics", ({ open, place }) => {
  test("additions in flight together all count, and are summed by getUsage", async () => {
    const openHere = place();
    const [store, reader] = [await openHere(), await openHere()];
    const live = await store.claimRun("a", { create: { flowName: "flow", labels: { metrics: "\0" } } });
    await Promise.all(Array.from({ length: 8 }, () => live.checkpoint({}, { add: { tokens: 100 } })));
    await live.checkpoint({ ...live.run, labels: { step: "2" } }, { add: { usd: 0.25, ["__proto__"]: 1 } });
    const sums = { tokens: 800, usd: 0.25, ["__proto__"]: 1 };
    expect(live.metrics).toEqual(sums);
    expect((await reader.listRuns({ labels: { step: "2" } })).runs[0].metrics).toEqual(sums);
    await live.finish("completed", {}, { add: { tokens: 1 } });
    await store.saveRun(aRun("b", { labels: { metrics: "\0" } }));
    await Promise.all([store, reader].map((one) => one.updateRun("b", (run) => run, { add: { tokens: 10 } })));
    await store.saveRun(aRun("c", { status: "failed" }));
    const [completed, failed] = await reader.getUsage();
    expect(completed.metrics).toEqual({ ...sums, tokens: 821 });
    expect(failed).not.toHaveProperty("metrics");
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("an addition that is refused changes nothing", async () => {
    const live = await (await open()).claimRun("a", { create: { flowName: "flow" } });
    await live.checkpoint({}, { add: { tokens: 1 } });
    expect(await codeOf(() => live.checkpoint({ x: 1 }, { add: { tokens: "1" } }))).toBe("INVALID_ARGUMENT");
    const many = Object.fromEntries(Array.from({ length: 64 }, (_, slot) => [`m${slot}`, 1]));
    expect(await codeOf(() => live.checkpoint({ x: 1 }, { add: many }))).toBe("LIMIT_EXCEEDED");
    expect([live.metrics, live.run.x]).toEqual([{ tokens: 1 }, undefined]);
  });
});

describe.each(ASYNCHRONOUS)("$name: a worker that waits", ({ open, place }) => {
  test("wakes for a new run, for a due time and for a free slot", async () => {
    const openHere = place();
    const [store, worker] = [await openHere(), await openHere()];
    const next = () => worker.claimNext({ wait: true, concurrency: 1 });
    const waiting = next();
    await sleep(30);
    await store.enqueue(job("first"));
    const first = await waiting;
    await store.enqueue(job("second"), { runAt: Date.now() + 50 });
    const behind = next();
    expect(await Promise.race([behind, sleep(150, "still waiting")])).toBe("still waiting");
    await first.finish("completed");
    expect((await behind).run.runId).toBe("second");
  });

  test("stops for its signal, its time limit and close", async () => {
    const store = await open();
    expect(await codeOf(() => store.claimNext({ wait: true, timeoutMs: 20 }))).toBe("TIMEOUT");
    expect(await codeOf(() => store.claimNext({ wait: true, signal: AbortSignal.timeout(20) }))).toBe("ABORTED");
    const closed = codeOf(() => store.claimNext({ wait: true }));
    await store.close();
    expect(await closed).toBe("CLOSED");
  });

  test("waitForRun waits through queued and waiting", async () => {
    const store = await open();
    await store.enqueue(job("job"));
    const ended = store.waitForRun("job");
    await sleep(20);
    await (await store.claimNext()).suspend({ until: Date.now() + 100 });
    await (await store.claimNext({ wait: true })).finish("completed");
    expect((await ended).status).toBe("completed");
  });
});
