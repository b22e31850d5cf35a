// What only shows with a second session on the same tables.
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { digest } from "../../src/core/data/hash.js";
import { aRun } from "../support/kit.js";
import { PG_URL, postgresStore, sql } from "../support/postgres.js";
import { failureOf, idsOf } from "../support/stores.js";

const CREATE = { create: { flowName: "flow" } };
const MIB = 1024 * 1024;

async function session(first) {
  const client = new pg.Client(PG_URL);
  await client.connect();
  onTestFinished(() => client.end());
  await client.query(first);
  return client;
}

/** An owner with a long lease renews it only after seconds, which leaves time to act as if it had frozen. */
const expire = (store) => sql(`UPDATE ${store.schema}.leases SET expires_at = now()`);

describe.skipIf(!PG_URL)("on the server", () => {
  test("an owner whose run was taken over has every write refused", async () => {
    const store = await postgresStore();
    const other = await postgresStore(store.schema);
    const writes = [
      (live) => live.checkpoint({ n: 2 }),
      (live) => live.checkpoint({ pinned: true }),
      (live) => live.finish("failed"),
    ];
    for (const [slot, write] of writes.entries()) {
      const live = await store.claimRun(`r${slot}`, CREATE);
      await live.checkpoint({ n: 1 });
      await expire(store);
      expect(await other.getOwner(`r${slot}`)).toMatchObject({ alive: false });
      const successor = await other.claimRun(`r${slot}`);
      expect((await failureOf(() => write(live))).code).toBe("CLAIM_LOST");
      expect(live.signal.reason.code).toBe("CLAIM_LOST");
      await live.release();
      expect(await other.loadRun(`r${slot}`)).toEqual({ ...successor.run, status: "running", n: 1 });
    }
  });

  test("a checkpoint that was waiting for the row while its claim was taken is refused", async () => {
    const store = await postgresStore();
    const live = await store.claimRun("job", CREATE);
    await expire(store);
    const taker = await session(
      `BEGIN; SELECT ${store.schema}.lock_run('job'); UPDATE ${store.schema}.leases SET fence = NULL`,
    );
    const refused = failureOf(() => live.checkpoint({ n: 1 }));
    const blocked = () => sql("SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))", [taker.processID]);
    await vi.waitFor(async () => expect(await blocked()).toHaveLength(1), 30_000);
    await taker.query("COMMIT");
    expect((await refused).code).toBe("CLAIM_LOST");
    expect(await store.loadRun("job")).not.toHaveProperty("n");
  });

  test("racing recoverers fail each dead owner's run once, unless someone has saved it since", async () => {
    const store = await postgresStore();
    const others = [await postgresStore(store.schema), await postgresStore(store.schema)];
    const claims = await Promise.all(["a", "pinned", "saved", "deleted"].map((id) => store.claimRun(id, CREATE)));
    await expire(store);
    await others[0].updateRun("pinned", (run) => ({ ...run, pinned: true }));
    await others[0].saveRun(aRun("saved", { status: "running" }));
    expect(await others[0].deleteRun("deleted")).toEqual({ removed: true });
    expect(await others[0].recoverRuns({ dryRun: true })).toEqual({ recovered: ["a", "pinned"] });
    const results = await Promise.all(others.map((other) => other.recoverRuns()));
    expect(results.flatMap((result) => result.recovered).sort()).toEqual(["a", "pinned"]);
    await Promise.all(claims.map(({ signal }) => signal.aborted || once(signal, "abort")));
    expect(claims.map(({ signal }) => signal.reason.code)).toEqual(claims.map(() => "CLAIM_LOST"));
  });

  test("a write that gave up waiting for a lock never lands, and a prune passes the run by", async () => {
    const store = await postgresStore();
    for (const id of ["a", "b", "c"]) await store.saveRun(aRun(id, { n: 0 }));
    const holder = await session(`BEGIN; SELECT FROM ${store.schema}.runs WHERE run_id = 'a' FOR UPDATE`);
    const save = (options) => failureOf(() => store.saveRun(aRun("a", { n: 1 }), options));
    expect((await save({ timeoutMs: 50 })).code).toBe("LOCK_TIMEOUT");
    expect((await save({ signal: AbortSignal.timeout(100) })).code).toBe("ABORTED");
    const pruned = await store.prune({ policy: { maxKeep: 1 } });
    expect(pruned).toMatchObject({ removed: ["b"], kept: [{ runId: "a", reason: "locked" }] });
    await holder.query("COMMIT");
    expect((await store.updateRun("a", (run) => run)).n).toBe(0);
  });

  test("a run that is resumed while a prune is under way survives it", async () => {
    const store = await postgresStore();
    const ids = Array.from({ length: 300 }, (_, n) => `r${1000 + n}`);
    await Promise.all(ids.map((id) => store.saveRun(aRun(id, { updatedAt: 1 }), { keepUpdatedAt: true })));
    const holder = await session(`BEGIN; SELECT FROM ${store.schema}.runs WHERE run_id = 'r1290' FOR UPDATE`);
    await holder.query(`UPDATE ${store.schema}.runs SET changed = pg_current_xact_id() WHERE run_id = 'r1290'`);
    const onProgress = ({ done }) => done === 1 && holder.query("COMMIT");
    const { removed, kept } = await store.prune({ policy: { maxKeep: 1 }, onProgress });
    expect([removed.length, kept.length]).toEqual([298, 1]);
    expect(idsOf(await store.listRuns())).toEqual(["r1299", "r1290"]);
  });

  test("a watch hears, without any notice, of a write that began before another and committed after it", async () => {
    const store = await postgresStore();
    await store.saveRun(aRun("slow"));
    const changes = store.watchRuns();
    await changes.next();
    const slow = await session(
      `BEGIN; UPDATE ${store.schema}.runs SET status = 'failed', changed = pg_current_xact_id()`,
    );
    await store.saveRun(aRun("quick"));
    expect((await changes.next()).value.run.runId).toBe("quick");
    await slow.query("COMMIT");
    expect((await changes.next()).value.run).toMatchObject({ runId: "slow", status: "failed" });
  });

  test("a write is followed by a notice, which the store listens for while it waits", async () => {
    const store = await postgresStore();
    store.watchRuns({ status: "failed" }).next();
    const listen = `LISTEN runstore_${digest(store.schema).slice(0, 32)}`;
    const listeners = () => sql("SELECT FROM pg_stat_activity WHERE query = $1", [listen]);
    await vi.waitFor(async () => expect(await listeners()).toHaveLength(1), 30_000);
    const [[notice]] = await Promise.all([once(await session(listen), "notification"), store.saveRun(aRun("job"))]);
    expect(notice.payload).toBe("run:job");
  });

  test("a checkpoint stores its patch and leaves the body alone, until the patches outgrow it", async () => {
    const store = await postgresStore();
    const live = await store.claimRun("job", CREATE);
    const sizes = `SELECT length(body) < 1000 AS small, (SELECT count(*)::int FROM ${store.schema}.patches) AS patches
      FROM ${store.schema}.runs`;
    for (let n = 0; n < 3; n++) await live.checkpoint({ phases: { [n]: "x".repeat(300_000) } });
    expect(await sql(sizes)).toEqual([{ small: true, patches: 3 }]);
    await live.checkpoint({ phases: { 3: "x".repeat(300_000) } });
    expect(await sql(sizes)).toEqual([{ small: false, patches: 0 }]);
  });

  test("a stream of a very large output fails if the output is replaced, and never mixes two versions", async () => {
    const store = await postgresStore(undefined, { outputs: { maxOutputBytes: 0 } });
    await store.saveRun(aRun("job"));
    const bytes = Buffer.alloc(10 * MIB, "abcdefg");
    await store.writeOutput("job", "log", bytes);
    const [whole, cut] = [await store.openOutput("job", "log"), await store.openOutput("job", "log")];
    await store.appendOutput("job", "log", "more");
    expect((await buffer(whole)).equals(bytes)).toBe(true);
    await store.writeOutput("job", "log", Buffer.alloc(10 * MIB));
    expect((await failureOf(() => buffer(cut))).code).toBe("OUTPUT_NOT_FOUND");
  });

  test("a prune clears what dead writers have left, and a stream that was taken for dead is told", async () => {
    const store = await postgresStore();
    const { schema } = store;
    await store.saveRun(aRun("job", { status: "paused" }));
    for (const id of ["job", "never"]) await store.requestCancel(id);
    async function* stalled() {
      yield Buffer.alloc(MIB);
      await sql(
        `UPDATE ${schema}.blobs SET expires_at = now(); UPDATE ${schema}.cancels SET requested_at = '2000-01-01'`,
      );
      await store.prune();
    }
    expect((await failureOf(() => store.writeOutput("job", "log", stalled()))).code).toBe("LOCK_LOST");
    expect(await sql(`SELECT FROM ${schema}.pieces`)).toEqual([]);
    expect(await sql(`SELECT run_id FROM ${schema}.cancels`)).toEqual([{ run_id: "job" }]);
  });

  test("a cancel request that someone inserts by hand reaches the owner", async () => {
    const store = await postgresStore();
    const live = await store.claimRun("job", CREATE);
    const insert = `INSERT INTO ${store.schema}.cancels (run_id, reason) VALUES ('job', 'not JSON')`;
    await Promise.all([once(live.signal, "abort"), sql(insert)]);
    expect(live.signal.reason).toMatchObject({ code: "CANCELLED", cause: "not JSON" });
  });

  test("verify names each row that was spoilt by hand, and a repair mends those that it can", async () => {
    const store = await postgresStore();
    const { schema } = store;
    for (const id of ["broken", "edited", "fine", "short"]) await store.saveRun(aRun(id, { labels: { a: '"\0' } }));
    await store.writeOutput("short", "log", "text");
    await store.claimRun("abandoned", CREATE);
    await (await store.claimRun("stopped", CREATE)).checkpoint({ status: "failed" });
    await sql(`UPDATE ${schema}.runs SET body = '{', summary = '{' WHERE run_id = 'broken';
      UPDATE ${schema}.runs SET body = replace(body, 'completed', 'paused') WHERE run_id = 'edited';
      UPDATE ${schema}.leases SET fence = NULL; UPDATE ${schema}.runstore SET retention = '{"maxKeep":-1}';
      DELETE FROM ${schema}.pieces;
      INSERT INTO ${schema}.blobs (run_id, kind, name, expires_at) VALUES ('fine', 'upload', 'log', now())`);
    const found = async (options) =>
      (await store.verify(options)).problems.map((one) => `${one.code} ${one.runId} ${one.repaired}`);
    const all = await found({ repair: true });
    expect(all).toEqual([
      "CONFIG_INVALID undefined false",
      "DAMAGED_RUN broken false",
      "INDEX_STALE edited true",
      "ABANDONED_RUN abandoned false",
      "STALE_CLAIM stopped true",
      "LEFTOVER fine true",
      "DAMAGED_RECORD short false",
    ]);
    expect(await found()).toEqual(all.filter((line) => line.endsWith("false")));
    expect(idsOf(await store.listRuns({ status: "paused" }))).toEqual(["edited"]);
    expect((await store.listRuns()).runs).toHaveLength(6);
    expect((await failureOf(() => store.loadRun("broken"))).code).toBe("RUN_DAMAGED");
    expect(await store.deleteRun("broken")).toMatchObject({ reason: "damaged" });
    expect(await store.deleteRun("broken", { force: true })).toEqual({ removed: true });
  });
});
