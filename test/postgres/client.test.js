// Enqueueing and sending in a transaction of the caller's.
import { once } from "node:events";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { digest } from "../../src/core/data/hash.js";
import { PG_URL, postgresStore, sql } from "../support/postgres.js";
import { failureOf, idsOf } from "../support/stores.js";

const job = (runId) => ({ runId, flowName: "flow" });

async function session(first = "BEGIN") {
  const client = new pg.Client(PG_URL);
  await client.connect();
  onTestFinished(() => client.end());
  await client.query(first);
  return client;
}

/** A store with a run that waits for a message, a session that hears its notifications, and writes that are not committed. */
async function withOpenWrites() {
  const setUp = await postgresStore();
  await setUp.enqueue(job("waiting"));
  await (await setUp.claimNext()).suspend({ message: "go" });
  await setUp.close();
  const [store, client] = [await postgresStore(setUp.schema), await session()];
  const channel = `runstore_${digest(store.schema).slice(0, 32)}`;
  const listener = await session(`LISTEN ${channel}`);
  const firstNotice = once(listener, "notification").then(([{ payload }]) => payload);
  await Promise.all([
    store.enqueue(job("one"), { client, key: "k" }),
    store.enqueueMany([{ run: job("two") }, { run: job("again"), options: { key: "k" } }], { client }),
    store.sendMessage("waiting", "go", 1, { client }),
  ]);
  expect([await store.claimNext(), await store.countRuns()]).toEqual([undefined, 1]);
  return { store, client, channel, firstNotice };
}

describe.skipIf(!PG_URL)("a write in the caller's transaction", () => {
  test("takes effect when that commits, and then wakes the workers", async () => {
    const { store, client, firstNotice } = await withOpenWrites();
    await client.query("COMMIT");
    expect(await firstNotice).toBe("");
    const taken = [];
    for (let live = await store.claimNext(); live; live = await store.claimNext()) taken.push(live.run.runId);
    expect(taken.sort()).toEqual(["one", "two", "waiting"]);
    expect(await store.verify()).toEqual({ problems: [] });
  });

  test("that is rolled back leaves no run, key or message, and wakes nobody", async () => {
    const { store, client, channel, firstNotice } = await withOpenWrites();
    await client.query("ROLLBACK");
    await sql(`NOTIFY ${channel}, 'the end'`);
    expect(await firstNotice).toBe("the end");
    expect([idsOf(await store.listRuns()), await store.listMessages("waiting")]).toEqual([["waiting"], []]);
    expect(await store.claimNext()).toBeUndefined();
    expect((await store.enqueue(job("later"), { key: "k" })).created).toBe(true);
  });

  test("that fails is undone alone, and the transaction keeps its settings", async () => {
    const store = await postgresStore(undefined, { durability: "process" });
    await store.saveRun({ runId: "taken", flowName: "other", status: "failed" });
    const client = await session("BEGIN; SET LOCAL lock_timeout = '7s'");
    await store.enqueue(job("kept"), { client });
    const batch = [{ run: job("undone") }, { run: job("taken") }];
    expect((await failureOf(() => store.enqueueMany(batch, { client }))).code).toBe("RUN_EXISTS");
    const settings = "SELECT current_setting('lock_timeout') AS locks, current_setting('synchronous_commit') AS sync";
    expect((await client.query(settings)).rows).toEqual([{ locks: "7s", sync: "on" }]);
    await client.query("COMMIT");
    expect(idsOf(await store.listRuns()).sort()).toEqual(["kept", "taken"]);
  });

  test("that gives up waiting for a lock does not land once the lock is free", async () => {
    const store = await postgresStore();
    await store.enqueue(job("job"));
    const [holder, client] = [await session(`BEGIN; SELECT ${store.schema}.lock_run('new')`), await session()];
    const signal = AbortSignal.timeout(100);
    expect((await failureOf(() => store.enqueue(job("new"), { client, signal }))).code).toBe("ABORTED");
    await holder.query("COMMIT");
    await client.query("COMMIT");
    expect(idsOf(await store.listRuns())).toEqual(["job"]);
  });

  test("leaves what follows from it to a worker", async () => {
    const [store, client] = [await postgresStore(), await session()];
    await store.enqueue(job("old"), { exclusive: "pr", runAt: Date.now() + 1e7 });
    await store.enqueue(job("new"), { exclusive: "pr", replace: true, client });
    await client.query("COMMIT");
    expect((await store.claimNext()).run.runId).toBe("new");
    expect((await store.getSummary("old")).substatus).toBe("cancelled");
  });

  test("is refused on a pool, outside a transaction, and under an isolation that would hide other writers", async () => {
    const store = await postgresStore();
    const refusals = [
      [new pg.Pool({ connectionString: PG_URL }), "one client"],
      [await session("SELECT"), "after BEGIN"],
      [await session("BEGIN ISOLATION LEVEL SERIALIZABLE"), "read committed"],
    ];
    for (const [client, words] of refusals) {
      const refusal = { code: "INVALID_ARGUMENT", message: expect.stringContaining(words) };
      expect(await failureOf(() => store.enqueue(job("job"), { client }))).toMatchObject(refusal);
    }
    expect(await store.countRuns()).toBe(0);
  });
});
