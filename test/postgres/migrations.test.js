import fs from "node:fs";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { MIGRATIONS } from "../../src/postgres/migrations/migrate.ts";
import { aRun } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore, restoreFixture, sql, uniqueName } from "../support/postgres.js";
import { failureOf } from "../support/stores.js";

const FIXTURES = ["schema-1", "schema-2"];

const versionOf = async (schema) => (await sql(`SELECT version FROM ${schema}.runstore`))[0].version;

/** Gives the role's name and a URL that logs in as it. */
async function newRole() {
  const role = uniqueName();
  await sql(`CREATE ROLE ${role} LOGIN PASSWORD 'secret'`);
  onTestFinished(() => sql(`DROP OWNED BY ${role}; DROP ROLE ${role}`));
  return [role, Object.assign(new URL(PG_URL), { username: role, password: "secret" }).href];
}

function grantAsDocumented(schema, role) {
  const manual = fs.readFileSync(new URL("../../docs/postgres.md", import.meta.url), "utf8");
  const grants = manual.match(/^GRANT .*;$/gm).join("\n");
  return sql(grants.replaceAll("SCHEMA runstore", `SCHEMA ${schema}`).replaceAll("TO worker", `TO ${role}`));
}

/** All that can be read of a store. Earlier versions did not list a run's group. */
async function contentsOf(store) {
  const runs = [];
  for (const { group: _, ...summary } of (await store.listRuns()).runs) {
    const id = summary.runId;
    const calls = ["loadRun", "listOutputs", "listMessages", "getCancelRequest", "getOwner", "explainRun"];
    runs.push([summary, ...(await Promise.all(calls.map((call) => store[call](id))))]);
  }
  const hits = [];
  for await (const { run } of store.searchRuns("one")) hits.push(run.runId);
  return {
    runs,
    hits,
    queued: await store.countRuns({ substatus: "queued" }),
    usage: await store.getUsage(),
    largest: (await store.getLargestRuns()).map(({ bytes, parts }) => [bytes, parts]),
    groups: await store.getGroups(),
    schedules: await store.listSchedules(),
    retention: await store.getRetention(),
    prunable: await store.prune({ policy: { maxKeep: 1 }, dryRun: true }),
    recoverable: await store.recoverRuns({ dryRun: true }),
    problems: (await store.verify()).problems,
  };
}

/** Touches every table, sequence and routine. */
async function useEverything(store) {
  await store.setRetention({ maxKeep: 1000 });
  await store.enqueue({ runId: "top", flowName: "all" }, { key: "one", exclusive: "line" });
  await store.setLimits("all", { rate: { max: 1, perMs: 1000 } });
  await store.setSchedule("yearly", { cron: "0 0 1 1 *", run: { flowName: "all" } });
  await store.enqueue({ runId: "below", flowName: "other", parentRunId: "top" });
  await store.sendMessage("top", "go");
  const live = await store.claimNext({ flows: "all", concurrency: 1 });
  await live.receive("go");
  await live.checkpoint({ n: 1 });
  await store.writeOutput("top", "log", "text");
  await store.appendEvents("top", [{ kind: "seen" }]);
  await live.suspend({ children: true });
  expect((await store.cancelRun("top", { tree: true })).cancelled).toEqual(["top", "below"]);
  expect(await store.deleteRun("below")).toEqual({ removed: true });
  await store.recoverRuns();
  await store.prune();
  expect([await store.verify({ repair: true }), store.warnings]).toEqual([{ problems: [] }, []]);
}

describe.skipIf(!PG_URL)("migrations", () => {
  test.each(FIXTURES)("%s reads the same before and after, and a reader leaves it as it is", async (fixture) => {
    const schema = await restoreFixture(fixture);
    const [version, reader] = [await versionOf(schema), await postgresStore(schema, { readOnly: true })];
    const before = await contentsOf(reader);
    expect([before.runs.length > 2, await versionOf(schema)]).toEqual([true, version]);
    const store = await postgresStore(schema);
    expect(await versionOf(schema)).toBe(3);
    expect(await contentsOf(store)).toEqual(before);
    expect(await contentsOf(reader)).toEqual(before);
  });

  test("give each run of the queue its group, and keep the limits under which outputs were cut", async () => {
    const schema = await restoreFixture("schema-2");
    await sql(`INSERT INTO ${schema}.blobs (run_id, kind, name)
      VALUES ('later', 'upload', ' limits 4096'), ('later', 'upload', ' tally 1')`);
    const store = await postgresStore(schema);
    expect([(await store.getSummary("later")).group, (await store.getSummary("killed")).group]).toEqual([
      "gpu",
      "build",
    ]);
    expect(await sql(`SELECT * FROM ${schema}.output_notes`)).toEqual([
      { run_id: "later", tally: null, limits: "4096" },
    ]);
    expect(await sql(`SELECT FROM ${schema}.blobs WHERE kind = 'upload'`)).toEqual([]);
  });

  test("pass over a damaged run", async () => {
    const schema = await restoreFixture("schema-2");
    await sql(`UPDATE ${schema}.runs SET body = '{' WHERE run_id = 'retried'`);
    const store = await postgresStore(schema);
    expect((await store.claimNext({ flows: ["review", "build"] })).run.runId).toBe("killed");
    expect((await store.verify()).problems).toMatchObject([{ code: "DAMAGED_RUN", runId: "retried" }]);
  });

  test.each(FIXTURES)("of %s happen once, however many stores open at the same time", async (fixture) => {
    const schema = await restoreFixture(fixture);
    const stores = await Promise.all(Array.from({ length: 8 }, () => postgresStore(schema)));
    const results = await Promise.all(stores.map((store) => store.enqueue({ flowName: "flow" }, { key: "one" })));
    expect(results.filter(({ created }) => created)).toHaveLength(1);
  });

  test.each(FIXTURES)("of %s lose nothing if the session is ended half way", async (fixture) => {
    const schema = await restoreFixture(fixture);
    const before = await contentsOf(await postgresStore(schema, { readOnly: true }));
    const last = MIGRATIONS.at(-1);
    const dying = vi.spyOn(MIGRATIONS, "slice");
    onTestFinished(() => dying.mockRestore());
    dying.mockImplementation((version) => [
      ...MIGRATIONS.filter((step, slot) => slot >= version && step !== last),
      (name) => `${last(name)}; SELECT pg_terminate_backend(pg_backend_pid())`,
    ]);
    const version = await versionOf(schema);
    expect((await failureOf(() => postgresStore(schema, { timeoutMs: 200 }))).code).toMatch(/UNAVAILABLE|TIMEOUT/);
    dying.mockRestore();
    expect(await versionOf(schema)).toBe(version);
    expect(await contentsOf(await postgresStore(schema))).toEqual(before);
  });

  test("wait until no owner of an earlier release lives, and shut out one that was taken for dead", async () => {
    const schema = await restoreFixture("schema-2");
    await sql(`UPDATE ${schema}.leases SET expires_at = now() + '1 hour' WHERE run_id = 'killed'`);
    const store = await postgresStore(schema);
    expect((await store.loadRun("killed")).status).toBe("running");
    for (const write of [() => store.saveRun(aRun("new")), () => store.claimNext()]) {
      const refusal = { code: "UPGRADE_BLOCKED", message: expect.stringMatching(/pid 4121.*stop that process/) };
      expect(await failureOf(write)).toMatchObject(refusal);
    }
    expect(await versionOf(schema)).toBe(2);
    const [{ fence }] = await sql(
      `UPDATE ${schema}.leases SET expires_at = now() WHERE run_id = 'killed' RETURNING fence`,
    );
    await store.saveRun(aRun("new"));
    expect(await sql(`SELECT FROM ${schema}.leases WHERE fence = $1`, [fence])).toEqual([]);
  });

  test("see a claim that an earlier release commits while they wait for its locks", async () => {
    const schema = await restoreFixture("schema-1");
    const old = new pg.Client(PG_URL);
    await old.connect();
    onTestFinished(() => old.end());
    await old.query(`BEGIN; UPDATE ${schema}.leases SET expires_at = now() + '1 hour'`);
    const opening = postgresStore(schema);
    const blocked = () => sql("SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))", [old.processID]);
    await vi.waitFor(async () => expect(await blocked()).toHaveLength(1), 30_000);
    await old.query("COMMIT");
    await opening;
    expect(await versionOf(schema)).toBe(1);
  });

  test.each(FIXTURES)(
    "a role that does not own %s can read it, and write once its owner has opened it",
    async (fixture) => {
      const [[role, url], schema] = [await newRole(), await restoreFixture(fixture)];
      await grantAsDocumented(schema, role);
      const worker = await postgresStore(schema, {}, url);
      expect(await worker.countRuns()).toBeGreaterThan(2);
      expect(await failureOf(() => worker.saveRun(aRun("job")))).toMatchObject({
        code: "PERMISSION_DENIED",
        message: expect.stringContaining("open the store once as the role that owns its tables"),
      });
      await postgresStore(schema);
      await useEverything(worker);
    },
  );

  test("the documented grants are enough, even where nobody may call a function by default", async () => {
    const [[role, url], { schema }] = [await newRole(), await postgresStore()];
    await sql(`REVOKE ALL ON ALL FUNCTIONS IN SCHEMA ${schema} FROM PUBLIC`);
    await grantAsDocumented(schema, role);
    await useEverything(await postgresStore(schema, {}, url));
  });

  test("give every table a primary key, which logical replication needs", async () => {
    const { schema } = await postgresStore(newSchema());
    const keyless = `SELECT relname FROM pg_class WHERE relnamespace = $1::regnamespace AND relkind = 'r'
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)`;
    expect(await sql(keyless, [schema])).toEqual([]);
  });

  test.each([
    ["a save", (store) => store.saveRun(aRun("new"))],
    ["an update", (store) => store.updateRun("job", (run) => ({ ...run, n: 1 }))],
    ["a deletion", (store) => store.deleteRun("job")],
    ["an output", (store) => store.writeOutput("job", "log", "text")],
    ["a checkpoint", (_, live) => live.checkpoint({ n: 1 })],
  ])("%s of a store that was open before the version rose is refused", async (_, write) => {
    const store = await postgresStore();
    await store.saveRun(aRun("job"));
    const live = await store.claimRun("claimed", { create: { flowName: "flow" } });
    const changes = `SELECT (SELECT array_agg(changed::text ORDER BY run_id) FROM ${store.schema}.runs) AS runs,
      (SELECT count(*) FROM ${store.schema}.blobs) AS blobs`;
    const before = await sql(changes);
    await sql(`UPDATE ${store.schema}.runstore SET version = 99`);
    expect((await failureOf(() => write(store, live))).code).toBe("FORMAT_TOO_NEW");
    expect(await sql(changes)).toEqual(before);
    await failureOf(() => live.release());
  });
});
