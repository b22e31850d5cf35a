// What the queue does on a server when a worker or a writer stops half way.
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { PG_URL, postgresStore, sql } from "../support/postgres.js";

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
  return () => client.query("ROLLBACK");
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
});
