// An owner that dies on this machine is known at once. Every lease here would last an hour.
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { aRun } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore, sql } from "../support/postgres.js";
import { startWorker } from "../support/worker.js";

const ENTRY = new URL("../../dist/postgres.js", import.meta.url).href;
const CLAIMED = { code: "RUN_CLAIMED" };

/** A store, and a process that holds the run "job" in it, with one checkpoint. */
async function withOwner({ schema = newSchema(), queued = false } = {}) {
  const store = await postgresStore(schema);
  await (queued ? store.enqueue({ runId: "job", flowName: "flow" }) : store.saveRun(aRun("job", { status: "paused" })));
  const owner = startWorker(
    `const { openPostgresStore } = await import(input.entry);
    const store = await openPostgresStore(input.url, { schema: input.schema, locks: { leaseMs: 3_600_000 } });
    const live = await (input.queued ? store.claimNext() : store.claimRun("job"));
    await live.checkpoint({ step: 1 });
    say("holding");
    setInterval(() => live, 1000);`,
    { entry: ENTRY, url: PG_URL, schema, queued },
  );
  await owner.said();
  const record = (change) => sql(`UPDATE ${schema}.leases SET process = process || $1`, [change]);
  return { store, owner, record };
}

describe.skipIf(!PG_URL || process.platform !== "linux")("an owner on this machine", () => {
  const codesOf = async (store) => (await store.verify()).problems.map(({ code }) => code);
  test.each([
    ["claimRun", async (store) => (await store.claimRun("job")).run.step, 1],
    ["saveRun", async (store) => (await store.saveRun(aRun("job"))).status, "completed"],
    ["updateRun", async (store) => (await store.updateRun("job", (run) => ({ ...run, seen: run.step }))).seen, 1],
    ["getOwner", async (store) => (await store.getOwner("job")).alive, false],
    ["recoverRuns", async (store) => (await store.recoverRuns()).recovered, ["job"]],
    ["a dry recoverRuns", async (store) => (await store.recoverRuns({ dryRun: true })).recovered, ["job"]],
    ["deleteRun", async (store) => (await store.deleteRun("job")).removed, true],
    ["verify", codesOf, ["ABANDONED_RUN"]],
  ])("counts for %s until it is killed, and no longer", async (_, ask, afterDeath) => {
    const { store, owner } = await withOwner();
    const whileAlive = await ask(store).catch((error) => void expect(error).toMatchObject(CLAIMED));
    expect(whileAlive).not.toEqual(afterDeath);
    await owner.kill();
    expect(await ask(store)).toEqual(afterDeath);
  });

  test("that is killed after it was asked to cancel does not hold its tree up", async () => {
    const { store, owner } = await withOwner({ queued: true });
    await store.saveRun(aRun("top", { status: "paused" }));
    await sql(`UPDATE ${store.schema}.runs SET parent = 'top' WHERE run_id = 'job'`);
    expect(await store.cancelRun("top", { tree: true })).toEqual({ cancelled: ["top"], requested: ["job"] });
    await owner.kill();
    expect((await store.cancelRun("top", { tree: true })).cancelled).toEqual(["job"]);
  });

  test("hands its run to a waiting worker when it is killed", async () => {
    const { store, owner } = await withOwner({ queued: true });
    const waiting = store.claimNext({ wait: true });
    await owner.kill();
    const live = await waiting;
    expect([live.attempt, live.run.step]).toEqual([2, 1]);
  });

  test("keeps its run while it is only suspended", async () => {
    const { store, owner } = await withOwner();
    process.kill(owner.pid, "SIGSTOP");
    await expect(store.claimRun("job")).rejects.toMatchObject(CLAIMED);
  });

  test("has ended if another process has its pid, or its thread is gone", async () => {
    for (const change of [{ start: "1" }, { thread: process.pid }]) {
      const { store, record } = await withOwner();
      await record(change);
      expect((await store.getOwner("job")).alive).toBe(false);
    }
  });

  test("is not taken for one elsewhere that has its pid", async () => {
    for (const change of [{ machine: "another" }, { address: "192.0.2.1" }]) {
      const { store, owner, record } = await withOwner();
      await record(change);
      await owner.kill();
      await expect(store.claimRun("job")).rejects.toMatchObject(CLAIMED);
    }
  });

  test("that is dead says nothing about the owners of other runs", async () => {
    const { store, owner } = await withOwner();
    await store.claimRun("ours", { create: { flowName: "flow" } });
    await owner.kill();
    expect((await store.recoverRuns()).recovered).toEqual(["job"]);
    expect((await store.loadRun("job")).error).toContain("has ended");
  });

  test("that a rival evicts first does not fail a write", async () => {
    const { store, owner } = await withOwner();
    await owner.kill();
    const pool = new pg.Pool({ connectionString: PG_URL });
    onTestFinished(() => pool.end());
    const slow = await postgresStore(store.schema, {}, pool);
    const connect = pool.connect.bind(pool);
    let connections = 0;
    pool.connect = async () => {
      if (++connections === 2) await store.recoverRuns();
      return connect();
    };
    expect(await slow.saveRun(aRun("job"))).toMatchObject({ status: "completed" });
    expect(connections).toBeGreaterThan(1);
  });
});
