// Finding a store in a database, and making it or bringing it to the current version. In one transaction:
//
// 1. Take an advisory lock, so that of processes that start together one migrates and the rest wait.
// 2. Lock the tables. Writes that are under way end first, and later ones wait.
// 3. Refuse if an owner of an earlier release lives. Give the leases of the others new fences, in case one wakes up.
// 4. Replace the old routines with one that refuses the processes of earlier releases.
// 5. Apply the migrations that the schema lacks, create the routines, and raise the version.
// 6. Grant what is new to the roles that could use the store, and commit.

import { quote, RunStoreError } from "../../core/index.js";
import type { Sql } from "../connection/connection.js";
import { identifier, literal } from "../connection/sql-text.js";
import { probeOwners } from "../dead-owners.js";
import { routines } from "../routines/index.js";
import { backfill } from "./backfill.js";
import { readingOldVersion } from "./old-versions.js";
import { version1 } from "./version-1.js";
import { version2 } from "./version-2.js";
import { version3 } from "./version-3.js";

export interface SchemaState {
  /** Undefined if the schema holds no store. */
  readonly version: number | undefined;
  /** Whether a statement outside a transaction runs as READ COMMITTED. */
  readonly readsCommitted: boolean;
  /** As on a standby. */
  readonly isReadOnly: boolean;
}

/** The statements that lead to each version's tables from those of the one before. */
export const MIGRATIONS: readonly ((schema: string) => string)[] = [version1, version2, version3];

const OLDEST_SERVER = 14;

export async function inspect(sql: Sql, name: string): Promise<SchemaState> {
  // The catalogue is queried as a table: a look-up by name could be answered from before the wait for a lock.
  const [[release, encoding, isolation, readOnly, present] = []] = await sql(
    `SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding'),
       current_setting('default_transaction_isolation'), current_setting('transaction_read_only'),
       EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = 'runstore')`,
    [name],
  );
  if (Number(release) < OLDEST_SERVER) {
    const message = `the server is PostgreSQL ${release}; ${OLDEST_SERVER} or later is needed`;
    throw new RunStoreError("CONFIG_INVALID", message);
  }
  if (encoding !== "UTF8" && encoding !== "SQL_ASCII") {
    throw new RunStoreError("CONFIG_INVALID", `the database's encoding is ${encoding}; only UTF8 can hold every run`);
  }
  const [row] = present === "t" ? await sql(`SELECT version FROM ${identifier(name)}.runstore`) : [];
  return {
    version: row && Number(row[0]),
    readsCommitted: isolation === "read committed",
    isReadOnly: readOnly === "on",
  };
}

/** Inside a transaction, which it commits. */
export async function migrate(sql: Sql, name: string): Promise<void> {
  const schema = identifier(name);
  await sql("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [`runstore ${schema}`]);
  const { version = 0 } = await inspect(sql, name);
  if (version < MIGRATIONS.length) {
    if (version > 0) await shutOutEarlierReleases(sql, schema, version);
    // IF NOT EXISTS would ask for a right that the owner of a ready-made schema may lack.
    else if ((await sql("SELECT FROM pg_namespace WHERE nspname = $1", [name])).length === 0) {
      await sql(`CREATE SCHEMA ${schema}`);
    }
    const before = (await sql(`SELECT oid FROM (${OBJECTS}) objects`, [schema])).flat();
    for (const statements of MIGRATIONS.slice(version)) await sql(statements(schema));
    if (version > 0 && version < 3) await backfill(sql, schema);
    await sql(`${routines(schema)}; UPDATE ${schema}.runstore SET version = ${MIGRATIONS.length}`);
    if (version > 0) await grantNewObjects(sql, schema, before);
  }
  await sql("COMMIT");
}

/** Those that each version added. `save_run` and `add_patches` stay, so that an old statement gets as far as step 4's. */
const OLD_ROUTINES = [
  ["sign(uuid, bigint, text)", "lock_run(text)", "admit(text, bigint)"],
  [
    "save_row(text, text, text, text, text[], text, text, numeric, numeric, boolean, bigint, boolean)",
    "add_lines(text, bigint, text)",
    "consume(text, text[], bigint[])",
    "index_run(text, text, text, text, text, float8[], boolean)",
    "lock_group(text)",
    "next_run(text[], text[], float8[], float8, text[])",
  ],
];

/** Every old write calls `begin_write`. One of version 2 sets `runstore.writer`, and then refuses the version itself. */
const REFUSAL = `BEGIN IF coalesce(current_setting('runstore.writer', true), '') = '' THEN
  RAISE 'the store has schema version 3 or later; upgrade runstore' USING ERRCODE = 'read_only_sql_transaction';
END IF; END`;

/** Steps 2 to 4. */
async function shutOutEarlierReleases(sql: Sql, schema: string, version: number): Promise<void> {
  const oldSql = readingOldVersion(sql, schema, version);
  // First, so that a role that may not migrate, and a store that is in use, are refused before anything is locked.
  await sql(`CREATE OR REPLACE FUNCTION ${schema}.begin_write(lock_ms integer, durable boolean) RETURNS void
    LANGUAGE plpgsql AS ${literal(REFUSAL)}`);
  await refuseLivingOwner(oldSql, schema);
  await sql(`LOCK TABLE ${schema}.runstore, ${schema}.runs, ${schema}.leases`);
  await refuseLivingOwner(oldSql, schema);
  const dropped = OLD_ROUTINES.slice(0, version).flatMap((names) => names.map((name) => `${schema}.${name}`));
  await sql(`UPDATE ${schema}.leases SET fence = nextval(${literal(`${schema}.fences`)}), expires_at = least(expires_at, now())
    WHERE fence IS NOT NULL; DROP FUNCTION ${dropped}`);
}

async function refuseLivingOwner(sql: Sql, schema: string): Promise<void> {
  const { isHeld } = await probeOwners(schema, sql);
  const [owner] = await sql(`SELECT run_id, pid, host FROM ${schema}.leases WHERE ${isHeld} LIMIT 1`);
  if (!owner) return;
  const [runId, pid, host] = owner;
  const cause = `pid ${pid} on ${quote(host)} holds the run ${quote(runId)} with an earlier release of runstore`;
  throw new RunStoreError("UPGRADE_BLOCKED", `the store cannot be upgraded while ${cause}; stop that process first`);
}

/** The tables and functions of the schema `$1`. */
const OBJECTS = `SELECT oid, 'TABLE ' || oid::regclass AS name FROM pg_class
    WHERE relnamespace = $1::regnamespace AND relkind = 'r'
  UNION ALL SELECT oid, 'FUNCTION ' || oid::regprocedure FROM pg_proc WHERE pronamespace = $1::regnamespace`;

/** Step 6. Only the store itself has a use for `receipts`, so a role with rights on it was given the whole store. */
async function grantNewObjects(sql: Sql, schema: string, before: readonly unknown[]): Promise<void> {
  const grants = await sql(
    `SELECT DISTINCT format('GRANT %s ON %s TO %s',
       CASE WHEN starts_with(name, 'TABLE') THEN privilege_type ELSE 'EXECUTE' END, name,
       CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
     FROM (${OBJECTS}) objects, pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
     WHERE objects.oid <> ALL ($2) AND pg_class.oid = $3::regclass`,
    [schema, before, `${schema}.receipts`],
  );
  await sql(grants.join("; "));
}
