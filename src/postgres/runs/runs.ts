// Saving, loading and updating one run.

import { warnOfLoss } from "../../core/data/encode.js";
import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { GIVEN_RUN } from "../../core/runs/encode.js";
import { applyChange, type CheckedRun, type SaveRequest, type UpdateOptions } from "../../core/runs/run.js";
import { warnOfTimeUnit } from "../../core/runs/time-units.js";
import { inTurn, readRun, type Store, withRunLocked, writeRun } from "../store.js";
import { encodeRow } from "./rows.js";

export async function saveRun(store: Store, request: SaveRequest, wait: WaitOptions): Promise<CheckedRun> {
  const row = encodeRow(request.run, GIVEN_RUN, warnOfLoss(store.db.settings.warn, request.run.runId));
  const run = await inTurn(store, row.run.runId, wait, (left) => writeRun(store.db, left, row, request));
  await store.maintenance.afterWrite(store, run.runId);
  return run;
}

/** Undefined while the run is running. */
export function loadIfStopped({ db }: Store, id: RunId, wait: WaitOptions): Promise<CheckedRun | undefined> {
  return db.read(wait, async (sql) => {
    const [row] = await sql(`SELECT status FROM ${db.schema}.runs WHERE run_id = $1`, [id]);
    if (!row) throw runNotFound(id);
    const run = row[0] === "running" ? undefined : await readRun(db, sql, id);
    return run?.status === "running" ? undefined : run;
  });
}

export async function updateRun(
  store: Store,
  id: RunId,
  change: (run: CheckedRun) => unknown,
  options: UpdateOptions,
): Promise<CheckedRun> {
  const { keepUpdatedAt } = options;
  const { db } = store;
  const run = await withRunLocked(store, id, options, async (sql) => {
    await db.callIn(sql, "admit", [id, null]);
    const current = await readRun(db, sql, id);
    if (!current) throw runNotFound(id);
    const next = applyChange(current, change, Date.now(), keepUpdatedAt);
    warnOfTimeUnit(next, db.settings.warn);
    const row = encodeRow(next, GIVEN_RUN, warnOfLoss(db.settings.warn, id));
    // A dead owner's run that is still running keeps its lease, by which recovery finds it.
    return writeRun(db, sql, row, { keepUpdatedAt, keepLease: next.status === "running" });
  });
  // Pinning one run must not sweep away the one that is about to be pinned next.
  if (keepUpdatedAt) store.notifications.announce("run", id);
  else await store.maintenance.afterWrite(store, id);
  return run;
}
