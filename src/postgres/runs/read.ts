// Reading one run.

import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { isRunUnderWay, isUnderWay } from "../../core/queue/state.js";
import type { CheckedRun } from "../../core/runs/run.js";
import type { RunSummary } from "../../core/runs/summary.js";
import type { Sql } from "../connection/connection.js";
import { NOW } from "../connection/sql-text.js";
import { decodeRun, decodeSummary, type RunRow, runColumns, SUMMARY_COLUMNS, type SummaryRow } from "../rows.js";
import type { Database } from "../store/database.js";
import type { Store } from "../store/store.js";

/** Ages and due times go by this clock, so that a machine whose own is wrong does nothing early. */
export const serverTime = async (sql: Sql): Promise<number> => Number((await sql(`SELECT ${NOW}`))[0]?.[0]);

export async function readRun({ schema }: Database, sql: Sql, id: RunId): Promise<CheckedRun | undefined> {
  const [row] = await sql<RunRow>(`SELECT ${runColumns(schema)} FROM ${schema}.runs WHERE run_id = $1`, [id]);
  return row && decodeRun(id, row);
}

async function readSummary({ schema }: Database, sql: Sql, id: RunId): Promise<RunSummary | undefined> {
  const [row] = await sql<SummaryRow>(`SELECT ${SUMMARY_COLUMNS} FROM ${schema}.runs WHERE run_id = $1`, [id]);
  return row && decodeSummary(row);
}

export function getSummary({ db }: Store, id: RunId, wait: WaitOptions): Promise<RunSummary | undefined> {
  return db.read(wait, (sql) => readSummary(db, sql, id));
}

/** Undefined while the run is running, queued or waiting. */
export function loadIfStopped({ db }: Store, id: RunId, wait: WaitOptions): Promise<CheckedRun | undefined> {
  return db.read(wait, async (sql) => {
    const summary = await readSummary(db, sql, id);
    if (!summary) throw runNotFound(id);
    const run = isUnderWay(summary) ? undefined : await readRun(db, sql, id);
    return run && isRunUnderWay(run) ? undefined : run;
  });
}
