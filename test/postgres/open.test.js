import { execFile } from "node:child_process";
import { inspect, promisify } from "node:util";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { openPostgresStore } from "../../src/postgres/index.js";
import { aRun } from "../support/kit.js";
import { newSchema, PG_URL, postgresStore, sql, uniqueName } from "../support/postgres.js";
import { failureOf, idsOf } from "../support/stores.js";
import { startProxy } from "./proxy.js";

const SECRET = "hunter2";
const shown = (error) => inspect(error, { depth: null, showHidden: true });

function urlWith(parts, base = PG_URL) {
  return Object.assign(new URL(base), parts).href;
}

async function newDatabase(settings) {
  const name = uniqueName();
  await sql(`CREATE DATABASE ${name} TEMPLATE template0 ${settings}`);
  onTestFinished(() => sql(`DROP DATABASE ${name} WITH (FORCE)`));
  return urlWith({ pathname: name });
}

test.each([
  `mysql://me:${SECRET}@127.0.0.1:1/db`,
  `host=127.0.0.1 port=1 password=${SECRET}`,
  `postgres://me:${SECRET}@127.0.0.1:port/db`,
  `postgres://127.0.0.1:1/${SECRET}@127.0.0.1:1/db`,
  `postgres://127.0.0.1:1#${SECRET}@127.0.0.1:1/db`,
  `postgres://127.0.0.1:1?${SECRET}@127.0.0.1:1/db`,
  { connectionString: `postgres://me:${SECRET}@127.0.0.1:1/db` },
  new pg.Client(`postgres://me:${SECRET}@127.0.0.1:1/db`),
  undefined,
])("what is neither a URL nor a pool is refused without being shown (%#)", async (target) => {
  const error = await failureOf(() => openPostgresStore(target));
  expect(error).toMatchObject({ code: "INVALID_ARGUMENT", operation: "openPostgresStore" });
  expect(shown(error)).not.toContain(SECRET);
});

test.each([
  { schema: "" },
  { schema: "é".repeat(32) },
  { schema: "pg_runs" },
  { schema: "a\0" },
  { schema: "\ud800" },
  { scheme: "runs" },
  { locks: { leaseMs: 0 } },
])("the options %j are refused before anything else", async (options) => {
  expect((await failureOf(() => openPostgresStore("", options))).message).toMatch(/schema|leaseMs/);
});

describe.skipIf(!PG_URL)("opening a store", () => {
  test("many that start at once make it once", async () => {
    const schema = newSchema();
    const stores = await Promise.all(Array.from({ length: 12 }, () => postgresStore(schema)));
    await Promise.all(stores.map((store, n) => store.saveRun(aRun(`r${n}`))));
    expect(await stores[0].countRuns()).toBe(12);
    expect(await sql(`SELECT version FROM ${schema}.runstore`)).toEqual([{ version: 3 }]);
  });

  test.each([`a"b'c\\d`, "$$; DROP TABLE x; --", "$1 $& %s", "Mixed.Case é😀\n"])(
    "the schema %j stays text",
    async (text) => {
      const store = await postgresStore(newSchema(text + uniqueName().slice(-8)));
      const live = await store.claimRun("job", { create: { flowName: "flow" } });
      await live.checkpoint({ n: 1 });
      expect((await store.watchRuns().next()).value.run.runId).toBe("job");
      await live.finish("completed");
      expect(await sql(`SELECT run_id FROM ${pg.escapeIdentifier(store.schema)}.runs`)).toEqual([{ run_id: "job" }]);
    },
  );

  test("a reader makes nothing, and another program's table is left alone", async () => {
    const schema = newSchema();
    await (await postgresStore(schema, { readOnly: true })).listRuns();
    await sql(`CREATE SCHEMA ${schema}; CREATE TABLE ${schema}.runs (theirs text)`);
    expect((await failureOf(() => postgresStore(schema))).code).toBe("NAME_CONFLICT");
    expect(await sql("SELECT tablename FROM pg_tables WHERE schemaname = $1", [schema])).toEqual([
      { tablename: "runs" },
    ]);
  });

  test("a store of a newer version can be read but not written", async () => {
    const first = await postgresStore();
    await first.saveRun(aRun("job"));
    await sql(`UPDATE ${first.schema}.runstore SET version = 4`);
    const store = await postgresStore(first.schema);
    expect(await store.countRuns()).toBe(1);
    expect((await failureOf(() => store.saveRun(aRun("job")))).code).toBe("FORMAT_TOO_NEW");
  });

  test("a role needs only a schema of its own, and is told what it lacks", async () => {
    const role = uniqueName();
    await sql(`CREATE ROLE ${role} LOGIN PASSWORD 'p@ss/${SECRET}'`);
    onTestFinished(() => sql(`DROP ROLE ${role}`));
    const [schema, url] = [newSchema(), urlWith({ username: role, password: `p@ss/${SECRET}` })];
    expect((await failureOf(() => postgresStore(schema, {}, url))).code).toBe("PERMISSION_DENIED");
    await sql(`CREATE SCHEMA ${schema} AUTHORIZATION ${role}`);
    expect(await (await postgresStore(schema, {}, ` ${url}\r\n`)).saveRun(aRun("job"))).toMatchObject({ runId: "job" });
  });

  test("no error shows a password, even where the server repeats it", async () => {
    const proxy = await startProxy();
    proxy.state = "down";
    const failures = [
      ["PERMISSION_DENIED", urlWith({ username: SECRET, password: SECRET })],
      ["PERMISSION_DENIED", urlWith({ username: SECRET, search: `password=${SECRET}` })],
      ["UNAVAILABLE", urlWith({ password: SECRET }, proxy.url)],
      ["INVALID_ARGUMENT", urlWith({ password: `${SECRET}%ff` })],
      ["INVALID_ARGUMENT", urlWith({ pathname: uniqueName() })],
    ];
    for (const [code, url] of failures) {
      const error = await failureOf(() => openPostgresStore(url));
      expect(error.code).toBe(code);
      expect(shown(error)).not.toContain(SECRET);
    }
  });

  test("the database's collation has no say in the order of runs", async ({ skip }) => {
    const [{ fit }] = await sql(`SELECT current_setting('server_version_num')::int >= 150000
      AND EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i') AS fit`);
    skip(!fit, "it needs a server that can make a database with an ICU collation");
    const url = await newDatabase("ENCODING UTF8 LOCALE_PROVIDER icu ICU_LOCALE 'en'");
    const store = await postgresStore("runstore", {}, url);
    for (const id of ["a", "B", "_c"]) await store.saveRun(aRun(id, { updatedAt: 1 }), { keepUpdatedAt: true });
    const first = await store.listRuns({ limit: 1 });
    expect([...idsOf(first), ...idsOf(await store.listRuns({ cursor: first.cursor }))]).toEqual(["a", "_c", "B"]);
  });

  test("a database that cannot hold every character is refused", async () => {
    const url = await newDatabase("ENCODING LATIN1 LOCALE 'C'");
    expect((await failureOf(() => openPostgresStore(url))).message).toContain("LATIN1");
  });

  test("a claim, a watch and idle connections keep no process alive, but a pending wait does", async () => {
    const store = await postgresStore();
    const program = `
      const { openPostgresStore } = await import(${JSON.stringify(new URL("../../dist/postgres.js", import.meta.url))});
      const store = await openPostgresStore(process.env.RUNSTORE_TEST_PG_URL, { schema: "${store.schema}" });
      await store.claimRun("job", { create: { flowName: "flow" } });
      await store.watchRuns().next();
      console.log(await store.waitForRun("job", { timeoutMs: 1200 }).catch((error) => error.code));`;
    const ended = await promisify(execFile)(process.execPath, ["--input-type=module", "--eval", program], {
      timeout: 60_000,
    });
    expect(ended).toEqual({ stdout: "TIMEOUT\n", stderr: "" });
  });
});
