// Recovering runs. An owner is dead once its lease has run out by the server's clock, or `dead-owners.ts` has proof.

import { NO_OWNER, type RecoverRequest } from "../../core/claims/rules.js";
import { quote, type RunId } from "../../core/index.js";
import { recovered } from "../../core/queue/transitions.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { concernsOneRow } from "../connection/failure.js";
import { NOW } from "../connection/sql-text.js";
import { afterRunWrite, finishQueueWork } from "../queue/follow-up.js";
import { encodeRow } from "../runs/rows.js";
import { readRun, type Store, withRunLocked, writeRun } from "../store.js";
import { readCancel } from "./cancel.js";
import { probeOwners } from "./dead-owners.js";

/** For a row of `runs`. A run of the queue is only ever driven under a claim. `$1` is `unownedForMs`. */
const isUnowned = (schema: string): string => `status = 'running'
  AND NOT EXISTS (SELECT FROM ${schema}.leases WHERE leases.run_id = runs.run_id)
  AND (summary ~ '"attempt":[0-9]' OR ${NOW} - updated_at >= $1::float8)`;

export async function recoverRuns(store: Store, request: RecoverRequest): Promise<{ recovered: string[] }> {
  const { db } = store;
  const { dryRun, unownedForMs } = request;
  const { schema } = db;
  if (!dryRun) db.checkWritable();
  const found = await db.read(request, async (sql) =>
    sql<[RunId, string]>(
      `SELECT run_id, (SELECT status FROM ${schema}.runs WHERE runs.run_id = leases.run_id)
         FROM ${schema}.leases WHERE NOT ${(await probeOwners(db, sql)).isHeld}
       UNION ALL SELECT run_id, status FROM ${schema}.runs WHERE ${isUnowned(schema)} ORDER BY run_id`,
      [unownedForMs],
    ),
  );
  const done: string[] = [];
  for (const [id, status] of found) {
    try {
      if (dryRun ? status === "running" : await recover(store, id, request)) done.push(id);
    } catch (error) {
      // What is wrong with one run must not keep the others from being recovered.
      if (!concernsOneRow(error)) throw error;
      db.settings.warn({ code: "NOT_RECOVERED", message: error.message, runId: id });
    }
  }
  if (!dryRun && (await db.read(request, (sql) => db.has(2, sql)))) await finishQueueWork(store, request);
  return { recovered: done };
}

/** The lease is judged again under the lock, so racing recoverers finalise a run once. */
export async function recover(store: Store, id: RunId, request: RecoverRequest): Promise<boolean> {
  const { db } = store;
  const { schema } = db;
  const failed = await withRunLocked(store, id, request, async (sql, status) => {
    const { isHeld, hasDead } = await probeOwners(db, sql, [id]);
    const [lease] = await sql(
      `UPDATE ${schema}.leases SET fence = NULL WHERE run_id = $1 AND NOT ${isHeld} RETURNING pid, host`,
      [id],
    );
    const unowned = `SELECT FROM ${schema}.runs WHERE run_id = $2 AND ${isUnowned(schema)}`;
    const run = (lease || (await sql(unowned, [request.unownedForMs, id]))[0]) && (await readRun(db, sql, id));
    if (!run) return undefined;
    // An owner that was asked by `cancelRun` may have left any status behind.
    const cancel = hasRunEnded(status) ? undefined : await readCancel(db, sql, id);
    if (status !== "running" && !cancel?.final) {
      return void (await writeRun(db, sql, encodeRow(run), { keepUpdatedAt: true }));
    }
    const fate = hasDead ? "has ended" : "let its lease run out";
    const owner = lease ? `pid ${lease[0]} on ${quote(lease[1])} ${fate}` : NO_OWNER;
    return writeRun(db, sql, encodeRow(recovered(run, owner, Date.now(), cancel)), { servesCancel: cancel?.final });
  });
  if (failed) await afterRunWrite(store, failed);
  return failed !== undefined;
}
