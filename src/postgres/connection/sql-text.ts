// Pieces of SQL that many statements share, and the quoting of what cannot be a parameter.
import { invalid } from "../../core/index.js";

/** PostgreSQL cuts a longer name short without failing, so two stores could end up as one. */
const MAX_SCHEMA_BYTES = 63;

export function checkSchemaName(name: unknown): string {
  const fits = typeof name === "string" && name !== "" && Buffer.byteLength(name) <= MAX_SCHEMA_BYTES;
  if (fits && !/^pg_|[\0\p{Cs}]/u.test(name)) return name;
  throw invalid("schema", `text of 1 to ${MAX_SCHEMA_BYTES} bytes, without NUL, that does not start with "pg_"`, name);
}

export const identifier = (name: string): string => `"${name.replaceAll('"', '""')}"`;

/** Means the same whatever `standard_conforming_strings` is. */
export const literal = (text: string): string => `E'${text.replace(/['\\]/g, "$&$&")}'`;

/** The server's clock in milliseconds, so that the runs of all machines have one order. */
export const NOW = "floor(extract(epoch FROM clock_timestamp()) * 1000)";

/** For a row of `leases`. One without a fence was taken from its owner, and only marks the run for recovery. */
export const IS_UNEXPIRED = "(fence IS NOT NULL AND expires_at > clock_timestamp())";

export const expiryIn = (parameter: string): string => `clock_timestamp() + ${parameter} * interval '1 millisecond'`;

/** Joins an owner's record. Machines that were restored from one snapshot of memory differ only in their addresses. */
export const WITH_ADDRESS = "jsonb_build_object('address', inet_client_addr())";

/** For a row of `runs`. */
export const IS_UNFINISHED = "status IN ('running', 'paused', 'blocked')";

/** Selects their ids. A claimed run is one of them whatever status a checkpoint has given it. */
export const unfinishedChildrenOf = (schema: string, parent: string): string => `SELECT run_id FROM (
  SELECT run_id FROM ${schema}.runs WHERE parent = ${parent} AND ${IS_UNFINISHED}
  UNION ALL SELECT run_id FROM ${schema}.queue JOIN ${schema}.runs USING (run_id)
    WHERE state = 'running' AND parent = ${parent} AND NOT ${IS_UNFINISHED}) children`;

export const QUEUE_ORDER = "priority DESC, due_at, queued_at, serial, run_id";

/** Selects the root and the reason of each cancelled tree that takes a run in. While there is none, it reads no run. */
export const treesAbove = (schema: string, id: string): string => `SELECT run_id, reason FROM ${schema}.trees
  WHERE EXISTS (SELECT FROM ${schema}.trees) AND run_id = ANY (ARRAY(WITH RECURSIVE ancestors (member) AS (
    SELECT ${id}::text COLLATE "C"
    UNION SELECT (SELECT parent FROM ${schema}.runs WHERE run_id = member) FROM ancestors WHERE member IS NOT NULL)
    SELECT member FROM ancestors))`;

/** Records a follow-up for each run that waits for its children and each cancelled tree, whether it needs one or not. */
export const allFollowUps = (schema: string): string => `INSERT INTO ${schema}.follow_ups (kind, run_id)
  SELECT 'review', run_id FROM ${schema}.queue WHERE waits_for_children
  UNION ALL SELECT 'cancel tree', run_id FROM ${schema}.trees
  EXCEPT SELECT kind, run_id FROM ${schema}.follow_ups`;
