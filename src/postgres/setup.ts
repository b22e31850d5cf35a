// Finding a store in a database, and making one.
import { RunStoreError } from "../model/errors.js";
import type { Sql } from "./connection.js";
import { routines } from "./routines.js";
import { identifier, tables } from "./schema.js";

export interface Findings {
  /** Undefined if the schema holds no store. */
  readonly version: number | undefined;
  /** Whether a statement outside a transaction runs as READ COMMITTED. */
  readonly readsCommitted: boolean;
}

const OLDEST_SERVER = 14;

export async function inspect(sql: Sql, name: string): Promise<Findings> {
  // The catalogue is queried as a table: a look-up by name could be answered from before the wait for a lock.
  const [[release, encoding, isolation, present] = []] = await sql(
    `SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding'),
       current_setting('default_transaction_isolation'),
       EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = 'runstore')`,
    [name],
  );
  if (Number(release) < OLDEST_SERVER) {
    throw new RunStoreError(
      "CONFIG_INVALID",
      `the server is PostgreSQL ${release}; ${OLDEST_SERVER} or later is needed`,
    );
  }
  if (encoding !== "UTF8" && encoding !== "SQL_ASCII") {
    throw new RunStoreError("CONFIG_INVALID", `the database's encoding is ${encoding}; only UTF8 can hold every run`);
  }
  const [row] = present === "t" ? await sql(`SELECT version FROM ${identifier(name)}.runstore`) : [];
  return { version: row && Number(row[0]), readsCommitted: isolation === "read committed" };
}

/** Inside a transaction, which it commits. Of processes that start together, one makes the store and the rest wait. */
export async function install(sql: Sql, name: string): Promise<void> {
  const schema = identifier(name);
  await sql("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [`runstore ${schema}`]);
  if ((await inspect(sql, name)).version === undefined) {
    // IF NOT EXISTS would ask for a right that the owner of a ready-made schema may lack.
    const existing = await sql("SELECT FROM pg_namespace WHERE nspname = $1", [name]);
    if (existing.length === 0) await sql(`CREATE SCHEMA ${schema}`);
    await sql(tables(schema) + routines(schema));
  }
  await sql("COMMIT");
}
