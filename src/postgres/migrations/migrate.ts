// Finding a store in a database, and bringing its schema to a version. In one transaction:
//
// 1. Take an advisory lock, so that of processes that start together one migrates and the rest wait.
// 2. Lock the table `runstore`. Every write reads the version there, so those under way end first, and later ones wait.
// 3. Apply the migrations that the schema lacks, in order, and raise its version.
import { RunStoreError } from "../../core/index.js";
import type { Sql } from "../connection/connection.js";
import { identifier } from "../connection/sql-text.js";
import { routines } from "./1-routines.js";
import { tables } from "./1-tables.js";
import { queueTables } from "./2-queue.js";
import { queueRoutines } from "./2-routines.js";
import { refuseOldWriters } from "./2-writers.js";
import { addProcessColumn } from "./process-column.js";

export interface SchemaState {
  /** Undefined if the schema holds no store. */
  readonly version: number | undefined;
  /** Whether a statement outside a transaction runs as READ COMMITTED. */
  readonly readsCommitted: boolean;
  /** Whether `leases` has the column `process`. */
  readonly recordsProcesses: boolean;
}

/** The statements that lead to each version from the one before. A released one is never changed. */
export const MIGRATIONS: readonly ((schema: string) => string)[] = [
  (schema) => tables(schema) + routines(schema),
  (schema) => [refuseOldWriters, queueTables, queueRoutines].map((part) => part(schema)).join("\n"),
];

const OLDEST_SERVER = 14;

export async function inspect(sql: Sql, name: string): Promise<SchemaState> {
  // The catalogue is queried as a table: a look-up by name could be answered from before the wait for a lock.
  const [[release, encoding, isolation, present, records] = []] = await sql(
    `SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding'),
       current_setting('default_transaction_isolation'),
       EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = 'runstore'),
       EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
         WHERE nspname = $1 AND relname = 'leases' AND attname = 'process')`,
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
  const readsCommitted = isolation === "read committed";
  return { version: row && Number(row[0]), readsCommitted, recordsProcesses: records === "t" };
}

/** Inside a transaction, which it commits. */
export async function migrate(sql: Sql, name: string, target: number): Promise<void> {
  const schema = identifier(name);
  await sql("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [`runstore ${schema}`]);
  const { version = 0 } = await inspect(sql, name);
  if (version < target) {
    if (version > 0) await sql(`LOCK TABLE ${schema}.runstore`);
    // IF NOT EXISTS would ask for a right that the owner of a ready-made schema may lack.
    else if ((await sql("SELECT FROM pg_namespace WHERE nspname = $1", [name])).length === 0) {
      await sql(`CREATE SCHEMA ${schema}`);
    }
    for (const statements of MIGRATIONS.slice(version, target)) await sql(statements(schema));
    if (version === 0) await sql(addProcessColumn(schema));
    await sql(`UPDATE ${schema}.runstore SET version = $1`, [target]);
  }
  await sql("COMMIT");
}
