// Saving, loading and updating one run.

import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { isRunUnderWay, isUnderWay } from "../../core/queue/state.js";
import { GIVEN_RUN } from "../../core/runs/encode.js";
import { applyChange, type CheckedRun, type SaveRequest, type UpdateRequest } from "../../core/runs/run.js";
import type { RunSummary } from "../../core/runs/summary.js";
import { warnOfTimeUnit } from "../../core/runs/time-units.js";
import type { Sql } from "../connection/connection.js";
import type { Database } from "../connection/database.js";
import { afterRunWrite } from "../queue/follow-up.js";
import { inTurn, readRun, type Store, withRunLocked, writeRun } from "../store.js";
import { decodeSummary, encodeRow, SUMMARY_COLUMNS, type SummaryRow } from "./rows.js";

export async function saveRun(store: Store, request: SaveRequest, wait: WaitOptions): Promise<CheckedRun> {
  const row = encodeRow(request.run, GIVEN_RUN);
  const written = await inTurn(store, row.run.runId, wait, (left) => writeRun(store.db, left, row, request));
  await afterRunWrite(store, written, true, request.isCopy);
  return written.run;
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

export async function updateRun(
  store: Store,
  id: RunId,
  change: (run: CheckedRun) => unknown,
  options: UpdateRequest,
): Promise<CheckedRun> {
  const { keepUpdatedAt } = options;
  const { db } = store;
  const written = await withRunLocked(store, id, options, async (sql) => {
    await db.callIn(sql, "admit", [id, null]);
    const current = await readRun(db, sql, id);
    if (!current) throw runNotFound(id);
    const next = applyChange(current, change, Date.now(), options);
    warnOfTimeUnit(next, db.settings.warn);
    const row = encodeRow(next, GIVEN_RUN);
    // A dead owner's run that is still running keeps its lease, by which recovery finds it.
    return writeRun(db, sql, row, { keepUpdatedAt, keepLease: next.status === "running" });
  });
  // Pinning one run must not sweep away the one that is about to be pinned next.
  await afterRunWrite(store, written, !keepUpdatedAt, options.isCopy);
  return written.run;
}
