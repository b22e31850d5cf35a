// What the queue does on a server when a worker or a writer stops half way.
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { PG_URL, postgresStore, sql } from "../support/postgres.js";
import { failureOf } from "../support/stores.js";
import { startProxy } from "./proxy.js";

const job = (runId) => ({ runId, flowName: "flow" });
/** As if its owner had died a lease ago. */
const expire = ({ schema }, runId) =>
  sql(`UPDATE ${schema}.leases SET expires_at = now() - interval '1 s', fence = -1 WHERE run_id = $1`, [runId]);

/** Leaves a transaction open, and gives the function that ends it. */
async function stallAfter(statement) {
  const client = new pg.Client(PG_URL);
  await client.connect();
  onTestFinished(() => client.end());
  await client.query(`BEGIN; ${statement}`);
  const isAwaited = async () =>
    expect(
      await sql("SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))", [client.processID]),
    ).not.toEqual([]);
  return Object.assign((end = "ROLLBACK") => client.query(end), {
    client,
    awaited: () => vi.waitFor(isAwaited, 30_000),
  });
}

describe.skipIf(!PG_URL)("the queue on PostgreSQL", () => {
  test("hands a dead worker's run out again, with its checkpoints", async () => {
    const store = await postgresStore();
    await store.enqueue(job("job"));
    await (await store.claimNext()).checkpoint({ step: 1 });
    await expire(store, "job");
    const live = await (await postgresStore(store.schema)).claimNext();
    expect([live.attempt, live.run.step]).toEqual([2, 1]);
  });

  test.each(["running", "blocked"])("ends a cancelled run whose owner died and left it %s", async (status) => {
    const store = await postgresStore();
    await store.enqueue(job("job"));
    await (await store.claimNext()).checkpoint({ status });
    expect((await store.cancelRun("job")).requested).toEqual(["job"]);
    await expire(store, "job");
    expect(await (await postgresStore(store.schema)).claimNext()).toBeUndefined();
    expect((await store.getSummary("job")).substatus).toBe("cancelled");
  });

  test("passes over a run that has fallen due while a stalled writer holds it", async () => {
    const store = await postgresStore();
    await store.enqueue(job("held"), { runAt: Date.now() + 1e7 });
    await store.enqueue(job("free"));
    await sql(`UPDATE ${store.schema}.queue SET due_at = 1 WHERE run_id = 'held'`);
    const resume = await stallAfter(`SELECT FROM ${store.schema}.queue WHERE run_id = 'held' FOR UPDATE`);
    expect((await store.claimNext()).run.runId).toBe("free");
    expect(await store.claimNext()).toBeUndefined();
    await resume();
    expect((await store.claimNext()).run.runId).toBe("held");
  });

  test("passes over a group whose lock a stalled worker holds", async () => {
    const store = await postgresStore();
    await store.enqueue(job("held"), { group: "stalled" });
    await store.enqueue(job("free"));
    const resume = await stallAfter(`SELECT ${store.schema}.lock_group('stalled')`);
    expect((await store.claimNext({ concurrency: 1 })).run.runId).toBe("free");
    await resume();
    expect((await store.claimNext({ concurrency: 1 })).run.runId).toBe("held");
  });

  test.each([
    ["a concurrency", { concurrency: 1 }],
    ["a rate", { rate: { max: 1, perMs: 1e7 } }],
  ])("checks %s again once it has the group's lock", async (_, limits) => {
    const store = await postgresStore();
    await store.setLimits("flow", limits);
    await store.enqueueMany([{ run: job("first") }, { run: job("second") }]);
    const owner = JSON.stringify({ pid: 4121, host: "build-3", leaseMs: 60_000 });
    const rival = await stallAfter(`SELECT ${store.schema}.hand_out(NULL, '{}', '{}', '${owner}')`);
    const claiming = store.claimNext();
    await Promise.race([rival.awaited(), claiming]);
    await rival("COMMIT");
    expect(await claiming).toBeUndefined();
    expect(await store.countRuns({ status: "running" })).toBe(1);
  });

  test("counts hand-outs that a clock set back has put in the future as made now", async () => {
    const store = await postgresStore();
    await store.setLimits("flow", { rate: { max: 1, perMs: 200 } });
    await store.enqueueMany([{ run: job("first") }, { run: job("second") }]);
    await store.claimNext();
    await sql(`UPDATE ${store.schema}.hand_outs SET made_at = made_at + 1e9, expires_at = expires_at + 1e9`);
    expect(await store.claimNext()).toBeUndefined();
    expect((await store.claimNext({ wait: true, timeoutMs: 20_000 })).run.runId).toBe("second");
  });

  test("gives a claim whose answer was lost to its caller, once", async () => {
    const [proxy, direct] = [await startProxy(), await postgresStore()];
    const store = await postgresStore(direct.schema, {}, proxy.url);
    await direct.enqueueMany([{ run: { ...job("first"), n: 1 } }, { run: job("second") }]);
    const lost = proxy.loseAnswerTo(".hand_out(");
    const live = await store.claimNext();
    await lost;
    expect([live.run, await direct.countRuns({ status: "running" })]).toEqual([await direct.loadRun("first"), 1]);
    await live.finish("completed");
  });

  test("shows a run that the server has handed out as its owner sees it", async () => {
    const store = await postgresStore();
    await store.enqueue(job("job"));
    await (await store.claimNext()).requeue({ error: "the registry is down" });
    const { run } = await store.claimNext();
    expect(await sql(`SELECT FROM ${store.schema}.runs WHERE handed_out_at IS NOT NULL`)).toHaveLength(1);
    expect([await store.loadRun("job"), run.status, run.error]).toEqual([run, "running", undefined]);
    expect(await store.countRuns({ substatus: "queued" })).toBe(0);
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("hands out no run whose body was edited or spoilt by hand", async () => {
    const store = await postgresStore();
    await store.enqueueMany(["edited", "spoilt", "fine"].map((id) => ({ run: job(id) })));
    await sql(`UPDATE ${store.schema}.runs SET body = replace(body, 'paused', 'completed') WHERE run_id = 'edited';
      UPDATE ${store.schema}.runs SET body = '{' WHERE run_id = 'spoilt'`);
    expect((await store.claimNext({ concurrency: 1 })).run.runId).toBe("fine");
    expect(store.warnings).toMatchObject([{ code: "NOT_RECOVERED", runId: "spoilt" }]);
    expect((await store.getSummary("edited")).status).toBe("completed");
  });

  test("has a worker wake a parent that its last child could not", async () => {
    const store = await postgresStore();
    await store.enqueue(job("parent"));
    const parent = await store.claimNext();
    await parent.enqueue(job("child"));
    await parent.suspend({ children: true });
    const child = await store.claimNext();
    const resume = await stallAfter(`SELECT ${store.schema}.lock_run('parent')`);
    await child.finish("completed");
    await resume();
    expect((await store.getSummary("parent")).substatus).toBe("waiting");
    expect((await store.claimNext()).run.runId).toBe("parent");
    expect(await sql(`SELECT FROM ${store.schema}.follow_ups`)).toEqual([]);
  });

  test("lets the next run of a line go although it was enqueued while the holder ended", async () => {
    const store = await postgresStore();
    await store.enqueue(job("holder"), { exclusive: "deploy" });
    const live = await store.claimNext();
    const enqueuer = await stallAfter("SELECT");
    await store.enqueue(job("next"), { exclusive: "deploy", client: enqueuer.client });
    const finishing = live.finish("completed");
    await enqueuer.awaited();
    await enqueuer("COMMIT");
    await finishing;
    expect((await store.claimNext()).run.runId).toBe("next");
  });

  test("makes one run of a key whose first run is not yet committed", async () => {
    const store = await postgresStore();
    const enqueuer = await stallAfter("SELECT");
    await store.enqueue(job("first"), { key: "k", client: enqueuer.client });
    const second = store.enqueue(job("second"), { key: "k" });
    await enqueuer.awaited();
    await enqueuer("COMMIT");
    expect(await second).toMatchObject({ created: false, run: { runId: "first" } });
  });

  test("refuses the child of an owner whose claim is being taken", async () => {
    const store = await postgresStore();
    await store.enqueue(job("parent"));
    const live = await store.claimNext();
    const taker = await stallAfter(`DELETE FROM ${store.schema}.leases`);
    const refused = failureOf(() => live.enqueue(job("child")));
    await taker.awaited();
    await taker("COMMIT");
    expect([(await refused).code, live.signal.reason.code]).toEqual(["CLAIM_LOST", "CLAIM_LOST"]);
    expect(await store.loadRun("child")).toBeUndefined();
  });

  test("takes a bounded number of locks for a batch of any size", async () => {
    const store = await postgresStore();
    const { client } = await stallAfter("SELECT");
    const batch = Array.from({ length: 800 }, (_, n) => ({
      run: job(`r${n}`),
      options: { key: `${n}`, exclusive: `${n}` },
    }));
    await store.enqueueMany(batch, { client });
    const locks = await sql("SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = $1", [client.processID]);
    expect(locks.length).toBeLessThan(1010);
    const late = await failureOf(() => store.enqueue(job("late"), { key: "799", timeoutMs: 100 }));
    await client.query("COMMIT");
    expect([late.code, await store.countRuns()]).toEqual(["LOCK_TIMEOUT", 800]);
  });

  test("passes over a schedule that was spoilt by hand, reports it, and lets it be set again", async () => {
    const store = await postgresStore();
    const schedule = { cron: "0 0 1 1 *", run: { flowName: "flow" } };
    await store.setSchedule("yearly", schedule);
    await store.enqueue(job("job"));
    await sql(`UPDATE ${store.schema}.schedules SET next_at = 1, body = '{'`);
    expect((await store.claimNext()).run.runId).toBe("job");
    expect(store.warnings).toMatchObject([{ code: "NOT_RECOVERED", message: expect.stringContaining("yearly") }]);
    expect((await store.verify()).problems).toMatchObject([{ code: "CONFIG_INVALID" }]);
    await store.setSchedule("yearly", schedule);
    expect(await store.verify()).toEqual({ problems: [] });
  });
});
