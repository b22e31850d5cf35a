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

/** For a row of `runs`. */
export const IS_UNFINISHED = "status IN ('running', 'paused', 'blocked')";

/** Selects the ids of a run and of its ancestors. */
export const lineOf = (schema: string, id: string): string => `WITH RECURSIVE line (member) AS (
  SELECT ${id}::text COLLATE "C"
  UNION SELECT (SELECT parent FROM ${schema}.runs WHERE run_id = member) FROM line WHERE member IS NOT NULL)
  SELECT member FROM line`;
