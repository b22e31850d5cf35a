// Cancel requests. One stays in `cancels` until the run's completion, or an owner that knew of it, has served it.

import { canBeCancelled } from "../../core/claims/rules.js";
import { parseJson } from "../../core/data/json.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import { type CheckedRun, hasRunEnded } from "../../core/runs/run.js";
import type { Sql } from "../connection/connection.js";
import type { Database } from "../connection/database.js";
import { type Store, withRunLocked } from "../store.js";

/** A reason is stored as JSON, unless someone has inserted the request by hand. */
export function reasonOf(stored: unknown): string | undefined {
  if (typeof stored !== "string") return undefined;
  const parsed = parseJson(stored);
  return parsed.ok && typeof parsed.value === "string" ? parsed.value : stored;
}

export async function readCancel({ schema }: Database, sql: Sql, id: RunId): Promise<CancelRequest | undefined> {
  // The row as JSON, since version 1 has no column `final`.
  const [row] = await sql<[string, string]>(
    `SELECT to_json(cancels), floor(extract(epoch FROM requested_at) * 1000) FROM ${schema}.cancels WHERE run_id = $1`,
    [id],
  );
  if (!row) return undefined;
  const { reason, final } = JSON.parse(row[0]);
  return { reason: reasonOf(reason), final: final === true, requestedAt: Number(row[1]) };
}

/** With the run locked. A plain request does not take back a final one. */
export async function writeCancel(db: Database, sql: Sql, id: RunId, { reason, final }: CancelRequest): Promise<void> {
  if (final) db.require(2);
  await sql(
    `INSERT INTO ${db.schema}.cancels (run_id, reason) VALUES ($1, $2)
     ON CONFLICT (run_id) DO UPDATE SET reason = $2, requested_at = now()`,
    [id, JSON.stringify(reason)],
  );
  if (final) await sql(`UPDATE ${db.schema}.cancels SET final = true WHERE run_id = $1`, [id]);
}

/** For a run that has ended and is started again by id: what `cancelRun` left goes. */
export async function clearEarlierCancel({ schema, version }: Database, sql: Sql, run: CheckedRun): Promise<void> {
  // Every transaction begins by reading the version.
  if (version < 2 || !hasRunEnded(run.status)) return;
  await sql(
    `WITH tree AS (DELETE FROM ${schema}.trees WHERE run_id = $1) DELETE FROM ${schema}.cancels WHERE run_id = $1 AND final`,
    [run.runId],
  );
}

export async function requestCancel(store: Store, id: RunId, reason: string | undefined, options: WaitOptions) {
  // Under the lock, so that the run cannot end between our look at it and the request.
  await withRunLocked(store, id, options, async (sql, status) => {
    if (canBeCancelled({ runId: id, status })) await writeCancel(store.db, sql, id, { reason });
  });
  store.notifications.announce("cancel", id);
}

export function getCancelRequest({ db }: Store, id: RunId, wait: WaitOptions): Promise<CancelRequest | undefined> {
  return db.read(wait, (sql) => readCancel(db, sql, id));
}
