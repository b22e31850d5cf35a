// Fills the columns of version 3 whose values earlier versions kept only in a run's body.

import { isStoreError, type RunId } from "../../core/index.js";
import type { Sql } from "../connection/connection.js";
import { IS_UNFINISHED } from "../connection/sql-text.js";
import { batchesOfRuns, decodeRun, listingOf, placeOf, RUN_COLUMN_COUNT, type RunRow } from "../rows.js";

export async function backfill(sql: Sql, schema: string): Promise<void> {
  const batches = batchesOfRuns(sql, schema, "run_id", `attempt IS NOT NULL OR ${IS_UNFINISHED}`);
  for await (const rows of batches) {
    await sql(
      `WITH given AS (SELECT * FROM json_to_recordset($1)
           AS given (id text, grp text, group_name text, last_consumed bigint, summary text)),
         queued AS (UPDATE ${schema}.queue SET group_name = coalesce(given.group_name, queue.grp) FROM given WHERE run_id = id)
       UPDATE ${schema}.runs SET grp = given.grp, last_consumed = given.last_consumed, summary = given.summary
       FROM given WHERE run_id = id`,
      [JSON.stringify(rows.flatMap(columnsOf))],
    );
  }
}

/** A damaged run stays as it is, for `verify` to report. */
function columnsOf(row: RunRow): object[] {
  const id = row[RUN_COLUMN_COUNT] as RunId;
  try {
    const run = decodeRun(id, row);
    const { grp, last_consumed, summary } = listingOf(run);
    return [{ id, grp, last_consumed, summary, group_name: placeOf(run).queue?.group_name }];
  } catch (error) {
    if (isStoreError(error, "RUN_DAMAGED")) return [];
    throw error;
  }
}
