// Cancel requests. One stays in `cancels` until the run's completion, or an owner that knew of it, has served it.

import { canBeCancelled } from "../../core/claims/rules.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import type { Sql } from "../connection/connection.js";
import { reasonOf } from "../rows.js";
import { type FollowUp, type Store, withRunLocked } from "../store/store.js";

/** For a row of `cancels`. `decodeRequest` takes them as one JSON object. */
export const REQUEST_COLUMNS = `reason, final, expired, floor(extract(epoch FROM requested_at) * 1000) AS "requestedAt"`;

export function decodeRequest(json: string | null | undefined): CancelRequest | undefined {
  if (!json) return undefined;
  const { reason, final, expired, requestedAt } = JSON.parse(json);
  return { reason: reasonOf(reason), final, requestedAt, ...(expired && { expired }) };
}

export async function getCancelRequest(
  { db }: Store,
  id: RunId,
  wait: WaitOptions,
): Promise<CancelRequest | undefined> {
  const text = `SELECT to_json(request) FROM (SELECT ${REQUEST_COLUMNS} FROM ${db.schema}.cancels WHERE run_id = $1) request`;
  return decodeRequest((await db.read(wait, (sql) => sql(text, [id])))[0]?.[0]);
}

/** With the run locked. A later request takes back nothing of an earlier one but its reason. */
export async function writeRequest(sql: Sql, schema: string, id: RunId, request: CancelRequest, tree?: RunId) {
  const { reason, final = false, expired = false } = request;
  await sql(
    `INSERT INTO ${schema}.cancels AS old (run_id, reason, final, expired, tree) VALUES ($1, $2, $3, $4, $5)
     ON CONFLICT (run_id) DO UPDATE
     SET reason = $2, requested_at = now(), final = old.final OR $3, expired = old.expired OR $4, tree = coalesce($5, old.tree)`,
    [id, JSON.stringify(reason), final, expired, tree],
  );
}

export async function requestCancel(store: Store, id: RunId, reason: string | undefined, options: WaitOptions) {
  // Under the lock, so that the run cannot end between our look at it and the request.
  await withRunLocked(store, id, options, async (sql, status) => {
    if (canBeCancelled({ runId: id, status })) await writeRequest(sql, store.db.schema, id, { reason });
  });
  store.notifications.announce("cancel", id);
}

/** With the root locked. Step 1 of `queue/cancel-run.ts`. */
export function recordTree(sql: Sql, schema: string, root: RunId, { reason }: CancelRequest): Promise<FollowUp[]> {
  return sql<FollowUp>(
    `WITH tree AS (INSERT INTO ${schema}.trees VALUES ($1, $2) ON CONFLICT (run_id) DO UPDATE SET reason = $2)
     INSERT INTO ${schema}.follow_ups (kind, run_id) VALUES ('cancel tree', $1) RETURNING number, kind, run_id`,
    [root, JSON.stringify(reason)],
  );
}

/** With the run locked. Removes what `cancelRun` has left. */
export async function clearCancellation(sql: Sql, schema: string, id: RunId): Promise<void> {
  await sql(
    `WITH tree AS (DELETE FROM ${schema}.trees WHERE run_id = $1) DELETE FROM ${schema}.cancels WHERE run_id = $1 AND final`,
    [id],
  );
}
