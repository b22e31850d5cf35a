// Stores on the server that RUNSTORE_TEST_PG_URL names, each in a schema that is dropped when its test ends.
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import pg from "pg";
import { onTestFinished } from "vitest";
import { openPostgresStore } from "../../src/postgres/index.js";

export const PG_URL = process.env.RUNSTORE_TEST_PG_URL;

/** Runs one statement on a connection of its own, and gives its rows. */
export async function sql(text, values, url = PG_URL) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

export const uniqueName = () => `test_${randomUUID().replaceAll("-", "")}`;

/** The name of a schema that does not exist yet. */
export function newSchema(name = uniqueName()) {
  onTestFinished(() => sql(`DROP SCHEMA IF EXISTS ${pg.escapeIdentifier(name)} CASCADE`));
  return name;
}

/** Loads a dump from test/fixtures into a new schema, and gives that schema's name. */
export async function restoreFixture(name) {
  const schema = newSchema();
  const dump = fs.readFileSync(new URL(`../fixtures/${name}.sql`, import.meta.url), "utf8");
  await sql(dump.replaceAll(name.replace("-", "_"), schema));
  return schema;
}

export async function postgresStore(schema = newSchema(), options = {}, urlOrPool = PG_URL) {
  const warnings = [];
  const store = await openPostgresStore(urlOrPool, { schema, onWarning: (one) => warnings.push(one), ...options });
  onTestFinished(() => store.close());
  return Object.assign(store, { schema, warnings });
}
