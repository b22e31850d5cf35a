import path from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { checkSettings } from "../../src/core/settings.ts";
import { Database } from "../../src/postgres/connection/database.ts";
import { Source } from "../../src/postgres/connection/pool.ts";
import { MIGRATIONS } from "../../src/postgres/migrations/migrate.ts";
import { aRun, put, tempDir } from "../support/kit.js";
import { PG_URL, postgresStore, restoreFixture, sql, uniqueName } from "../support/postgres.js";
import { failureOf } from "../support/stores.js";
import { startWorker } from "../support/worker.js";

/** Returns the version that the last of them leads to. */
function addMigrations(...added) {
  const known = MIGRATIONS.length;
  onTestFinished(() => MIGRATIONS.splice(known));
  return MIGRATIONS.push(...added);
}

async function database(schema) {
  const db = new Database(await Source.open(PG_URL), schema, checkSettings({}));
  onTestFinished(() => db.source.close());
  await db.open({});
  return db;
}

const versionOf = async (schema) => (await sql(`SELECT version FROM ${schema}.runstore`))[0].version;

describe.skipIf(!PG_URL)("migrations", () => {
  test("are applied once and in order, however many stores ask at the same time", async () => {
    const schema = await restoreFixture("schema-1");
    const target = addMigrations(
      (name) => `CREATE TABLE ${name}.applied (step integer); INSERT INTO ${name}.applied VALUES (1)`,
      (name) => `INSERT INTO ${name}.applied SELECT max(step) + 1 FROM ${name}.applied`,
    );
    const all = await Promise.all(Array.from({ length: 12 }, () => database(schema)));
    expect(await versionOf(schema)).toBe(1);
    await Promise.all(all.map((db) => db.upgrade(target, {})));
    expect(await sql(`SELECT step FROM ${schema}.applied ORDER BY step`)).toEqual([{ step: 1 }, { step: 2 }]);
    expect(all.map((db) => db.version)).toEqual(all.map(() => target));
    expect(await (await postgresStore(schema)).countRuns()).toBe(3);
  });

  test("take a released store to version 2 when many processes start to use the queue at once", async () => {
    const schema = await restoreFixture("schema-1");
    const body = `
      const { openPostgresStore } = await import(input.entry);
      const store = await openPostgresStore(input.url, { schema: input.schema });
      say("open");
      while (!fs.existsSync(input.gun)) await new Promise((resolve) => setTimeout(resolve, 2));
      say((await store.enqueue({ flowName: "flow" }, { key: "one" })).created);
      await store.close();`;
    const entry = new URL("../../dist/postgres.js", import.meta.url).href;
    const input = { entry, url: PG_URL, schema, gun: path.join(tempDir(), "go") };
    const workers = Array.from({ length: 8 }, () => startWorker(body, input));
    await Promise.all(workers.map((worker) => worker.said()));
    expect(await versionOf(schema)).toBe(1);
    put(input.gun, "");
    expect(await Promise.all(workers.map(({ ended }) => ended))).toEqual(workers.map(() => 0));
    expect(workers.filter(({ heard }) => heard[1])).toHaveLength(1);
    const store = await postgresStore(schema);
    expect([await versionOf(schema), await store.countRuns()]).toEqual([2, 4]);
    expect((await store.loadRun("killed-1")).phases).toEqual({ a: { output: "one" }, b: { output: "two" } });
  });

  test("leave nothing behind if one of them fails", async () => {
    const schema = await restoreFixture("schema-1");
    const target = addMigrations(
      (name) => `CREATE TABLE ${name}.applied ()`,
      () => "SELECT 1 / 0",
    );
    await expect((await database(schema)).upgrade(target, {})).rejects.toThrow("division by zero");
    expect(await versionOf(schema)).toBe(1);
    expect(await sql("SELECT to_regclass($1) AS found", [`${schema}.applied`])).toEqual([{ found: null }]);
  });

  test.each([
    ["claimNext", 1, (store) => store.claimNext()],
    ["requestCancel", 1, (store) => store.requestCancel("job")],
    ["enqueue", 2, (store) => store.enqueue({ flowName: "flow" })],
    ["sendMessage", 2, (store) => store.sendMessage("job", "go")],
    ["cancelRun", 2, (store) => store.cancelRun("job")],
    ["suspend", 2, async (store) => (await store.claimRun("job")).suspend({ message: "go" })],
    ["requeue", 2, async (store) => (await store.claimRun("job")).requeue()],
    ["a metric", 2, (store) => store.updateRun("job", (run) => run, { add: { tokens: 1 } })],
  ])("%s leaves a new store at version %i", async (_, version, call) => {
    const store = await postgresStore();
    await store.saveRun(aRun("job", { status: "paused" }));
    await call(store);
    expect(await versionOf(store.schema)).toBe(version);
  });

  test("a role that does not own the tables is refused, and can go on once their owner has migrated", async () => {
    const role = uniqueName();
    await sql(`CREATE ROLE ${role} LOGIN PASSWORD 'secret'`);
    onTestFinished(() => sql(`DROP OWNED BY ${role}; DROP ROLE ${role}`));
    const owner = await postgresStore();
    const { schema } = owner;
    const grant = `GRANT USAGE ON SCHEMA ${schema} TO ${role}; GRANT ALL ON ALL TABLES IN SCHEMA ${schema} TO ${role};
      GRANT ALL ON ALL SEQUENCES IN SCHEMA ${schema} TO ${role}`;
    await sql(grant);
    const url = Object.assign(new URL(PG_URL), { username: role, password: "secret" }).href;
    const worker = await postgresStore(schema, {}, url);
    await worker.saveRun(aRun("job"));
    expect(await failureOf(() => worker.enqueue({ flowName: "flow" }))).toMatchObject({
      code: "PERMISSION_DENIED",
      message: expect.stringContaining("only the owner of its tables can migrate"),
    });
    expect(await versionOf(schema)).toBe(1);
    await owner.enqueue({ runId: "first", flowName: "flow" });
    await sql(grant);
    expect((await worker.claimNext()).run.runId).toBe("first");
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
