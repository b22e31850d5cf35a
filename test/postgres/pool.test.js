import { getEventListeners, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { aRun } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore, sql, uniqueName } from "../support/postgres.js";
import { failureOf } from "../support/stores.js";

const CREATE = { create: { flowName: "flow" } };

async function setUp(poolOptions = {}, options = {}) {
  const schema = newSchema();
  const { hostname: host, port, username: user, password, pathname } = new URL(PG_URL);
  const address = { host, port, user, password: decodeURIComponent(password), database: pathname.slice(1) };
  const pool = new pg.Pool({ ...address, max: 1, ...poolOptions });
  onTestFinished(() => pool.ending || pool.end());
  return { pool, store: await postgresStore(schema, options, pool) };
}

describe.skipIf(!PG_URL)("on a caller's pool", () => {
  test("one connection serves many claims, a watch, streams, and calls made inside scans and changes", async () => {
    const { store } = await setUp();
    const ids = Array.from({ length: 30 }, (_, n) => `r${n}`);
    const watching = store.watchRuns({ status: "completed" }).next();
    const claims = await Promise.all(ids.map((id) => store.claimRun(id, CREATE)));
    async function* pieces() {
      yield String(await store.countRuns());
    }
    await store.writeOutput("r0", "count", pieces());
    for await (const piece of await store.openOutput("r0", "count")) await claims[0].checkpoint({ n: Number(piece) });
    await Promise.all(claims.map((live) => live.finish("completed")));
    const inner = [];
    for await (const { runId } of store.scanRuns()) {
      await store.updateRun(runId, (run) => inner.push(store.loadRun("r0")) && run);
    }
    expect((await Promise.all(inner)).map((run) => run.n)).toEqual(ids.map(() => 30));
    expect((await watching).value.type).toBe("saved");
  });

  test("while the pool is exhausted calls time out, but leases are renewed and a cancel arrives", async () => {
    const { pool, store } = await setUp({}, { locks: { leaseMs: 1500 } });
    const other = await postgresStore(store.schema);
    const live = await store.claimRun("job", CREATE);
    const hog = await pool.connect();
    expect(await failureOf(() => live.checkpoint({ n: 1 }, { timeoutMs: 10 }))).toMatchObject({ code: "TIMEOUT" });
    await sleep(2000);
    expect(await other.recoverRuns()).toEqual({ recovered: [] });
    await Promise.all([once(live.signal, "abort"), other.requestCancel("job")]);
    hog.release();
    expect(live.signal.reason.code).toBe("CANCELLED");
    expect(await live.finish("failed")).not.toHaveProperty("n");
  });

  test("its session is left as it was, and it is still open after the store has closed", async () => {
    const { pool, store: first } = await setUp({ idleTimeoutMillis: 0 });
    await first.close();
    const state = `SELECT pg_backend_pid(), now() = statement_timestamp() AS outside_transaction,
      ARRAY(SELECT name || setting FROM pg_settings WHERE source <> 'default' OR setting <> boot_val) AS settings,
      ARRAY(SELECT pg_listening_channels()) AS channels, ARRAY(SELECT name FROM pg_prepared_statements) AS prepared,
      ARRAY(SELECT name FROM pg_cursors) AS cursors,
      ARRAY(SELECT objid FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory') AS locks`;
    const before = (await pool.query(state)).rows;
    const store = await postgresStore(first.schema, { durability: "process" }, pool);
    await (await store.claimRun("job", CREATE)).checkpoint({ n: 1 });
    await store.watchRuns().next();
    await failureOf(() => store.updateRun("job", (run) => run));
    await store.close();
    expect((await pool.query(state)).rows).toEqual(before);
    expect(pool.eventNames()).toEqual([]);
  });

  test("its type parsers and its session's settings change no answer", async () => {
    const settings = ["default_transaction_isolation=serializable", "bytea_output=escape", "extra_float_digits=-5"];
    const options = [...settings, "search_path=", "standard_conforming_strings=off"]
      .map((one) => `-c ${one}`)
      .join(" ");
    const { store, pool } = await setUp({ max: 4, options, types: { getTypeParser: () => () => "parsed" } });
    const run = await store.saveRun(aRun("job", { updatedAt: 1_790_000_000_000.25, n: 0 }), { keepUpdatedAt: true });
    expect(await store.loadRun("job")).toEqual(run);
    await store.writeOutput("job", "log", "\\\0é");
    expect((await store.readOutput("job", "log")).text).toBe("\\\0é");
    const stores = await Promise.all(Array.from({ length: 12 }, () => postgresStore(store.schema, {}, pool)));
    await Promise.all(stores.map((one) => one.saveRun(aRun("raced"))));
    await Promise.all(stores.map((one) => one.updateRun("job", (old) => ({ ...old, n: old.n + 1 }))));
    expect((await store.loadRun("job")).n).toBe(12);
    expect(pool.listenerCount("error")).toBe(1);
  });

  test("one that asks for binary results serves the store, and goes on giving them to its owner", async () => {
    const { store, pool } = await setUp({ binary: true });
    const live = await store.claimRun("job", CREATE);
    await live.checkpoint({ phases: { a: "é" } });
    await store.writeOutput("job", "log", "\0é");
    await Promise.all([once(live.signal, "abort"), store.requestCancel("job")]);
    expect(await live.finish("failed")).toEqual(await store.loadRun("job"));
    expect([await store.countRuns(), (await store.readOutput("job", "log")).text]).toEqual([1, "\0é"]);
    expect((await pool.query("SELECT $1::integer", [1])).fields[0].format).toBe("binary");
  });

  test("calls that share a signal put one listener on it, and leave none", async () => {
    const { store } = await setUp();
    const { signal } = new AbortController();
    const calls = Array.from({ length: 20 }, () => store.countRuns({ signal }));
    expect(getEventListeners(signal, "abort")).toHaveLength(1);
    await Promise.all(calls);
    expect(getEventListeners(signal, "abort")).toEqual([]);
  });

  test("connections that the server ends while they are idle harm nothing", async () => {
    const name = uniqueName();
    const { pool, store } = await setUp({ application_name: name });
    const live = await store.claimRun("job", CREATE);
    const ours = "FROM pg_stat_activity WHERE application_name = $1";
    await vi.waitFor(
      async () => expect(await sql(`SELECT ${ours} AND state = 'idle'`, [name])).toHaveLength(2),
      30_000,
    );
    await sql(`SELECT pg_terminate_backend(pid, 10000) ${ours}`, [name]);
    expect(await live.finish("completed")).toMatchObject({ status: "completed" });
    await pool.end();
    expect((await failureOf(() => store.loadRun("job"))).code).toBe("CLOSED");
  });
});
