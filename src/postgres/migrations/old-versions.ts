// Reading a store of version 1 or 2 without migrating it. Each table that version 3 has otherwise is replaced, in the
// text of a statement, by a subquery that looks like it. No other file asks which version a store has.
import type { Sql } from "../connection/connection.js";

/** Columns of `runs` that used to be only in `summary`. The server's JSON parser would refuse a NUL in a whole one. */
export const FROM_SUMMARY = {
  substatus: `substring(summary FROM '^[{]"substatus":"([a-z]+)"')`,
  attempt: `substring(summary FROM '"attempt":([0-9]+)(?:,"metrics":.*)?[}]$')::bigint`,
  metrics: `substring(summary FROM '"metrics":([{].*[}])[}]$')::jsonb`,
};

/** The rows of `output_notes`, which used to be the names of empty uploads. A tally can always be counted again. */
export const limitsInBlobs = (schema: string): string =>
  `SELECT run_id, NULL AS tally, substr(name, length(' limits ') + 1) AS limits FROM ${schema}.blobs
   WHERE kind = 'upload' AND starts_with(name, ' limits ')`;

const empty = (columns: string): string => `SELECT * FROM json_to_recordset('[]') AS no_rows (${columns})`;

function subqueries(schema: string, version: number): Record<string, string | undefined> {
  const derived = Object.entries(FROM_SUMMARY).map(([column, value]) => `${value} AS ${column}`);
  return {
    runs: `SELECT *, ${derived}, NULL::numeric AS handed_out_at,
      ${version === 1 ? "NULL::text" : `(SELECT grp FROM ${schema}.queue WHERE queue.run_id = runs.run_id)`} AS grp FROM ${schema}.runs`,
    blobs: `SELECT * FROM ${schema}.blobs WHERE kind <> 'upload' OR name >= '!'`,
    cancels: `SELECT *, false AS expired ${version === 1 ? ", false AS final" : ""} FROM ${schema}.cancels`,
    output_notes: limitsInBlobs(schema),
    queue: `SELECT *, CASE WHEN starts_with(grp, chr(92) || '#') THEN substr(grp, 2) ELSE grp END AS group_name, nullif(turn[2], 'Infinity') AS due_at, turn[3] AS queued_at
      FROM ${schema}.queue`,
    limits: empty(
      "grp text, group_name text, concurrency float8, rate_max integer, rate_per_ms float8, paused boolean",
    ),
    hand_outs: empty("grp text, number bigint, made_at float8"),
    schedules: empty("name text, body text"),
    ...(version === 1 && {
      queue: empty("run_id text, grp text, group_name text, state text, due_at float8, queued_at float8"),
      // Some stores of version 1 have the column `process`.
      leases: `SELECT run_id, fence, pid, host, claimed_at, expires_at, to_jsonb(leases) -> 'process' AS process
        FROM ${schema}.leases`,
      messages: empty("run_id text, number bigint, name text, key text, sent_at numeric, payload text"),
      trees: empty("run_id text, reason text"),
    }),
  };
}

/** For statements that only read. One that gives a table another name must do so with `AS`. */
export function readingOldVersion(sql: Sql, schema: string, version: number): Sql {
  const tables = subqueries(schema, version);
  function replaceTable(rest: string): string {
    const [, name = "", alias] = /^(\w*)( AS )?/.exec(rest) ?? [];
    return tables[name] ? `(${tables[name]}) ${alias ? rest.slice(name.length) : rest}` : `${schema}.${rest}`;
  }
  return (text, values) => {
    const [head, ...rests] = text.split(`${schema}.`);
    return sql(head + rests.map(replaceTable).join(""), values);
  };
}
