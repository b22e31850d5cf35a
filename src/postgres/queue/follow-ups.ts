// What one run's change means for other runs. A write records it in `follow_ups`, in its own transaction. The writer does
// the work once it has committed, and then removes the row. Doing it twice is harmless, so any worker may do it too.
import { isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import { onReview } from "../../core/queue/decisions.js";
import { transition } from "../changes/transition.js";
import { succeeds } from "../connection/failure.js";
import { IS_UNFINISHED } from "../connection/sql-text.js";
import type { FollowUp, Store } from "../store/store.js";
import { cancelMember, cancelTree } from "./cancel-run.js";

/** Whoever holds a lock for longer has stalled, and the work is left to a later try. */
export const STALL_MS = 1000;

export const review = (store: Store, id: RunId, wait: WaitOptions) => transition(store, id, onReview, wait);

/** Reviews the runs that a statement selects. `$1` is the follow-up's run. */
const reviewEach =
  (select: (schema: string) => string) =>
  async (store: Store, id: RunId, wait: WaitOptions): Promise<void> => {
    const runs = await store.db.read(wait, (sql) => sql<[RunId]>(select(store.db.schema), [id]));
    let fault: unknown;
    for (const [each] of runs) await review(store, each, wait).catch((error) => (fault ??= error));
    if (fault) throw fault;
  };

const WORK: Record<FollowUp[1], (store: Store, id: RunId, wait: WaitOptions) => Promise<unknown>> = {
  review,
  "review children": reviewEach(
    (schema) => `SELECT run_id FROM ${schema}.runs JOIN ${schema}.queue USING (run_id)
      WHERE parent = $1 AND ${IS_UNFINISHED} AND follows_parent`,
  ),
  "review line": reviewEach(
    (schema) => `SELECT ahead.run_id FROM ${schema}.lines AS own JOIN ${schema}.lines AS ahead USING (exclusive)
      WHERE own.run_id = $1 AND NOT ahead.is_over AND ahead.ticket < own.ticket`,
  ),
  "cancel tree": cancelTree,
  "cancel member": cancelMember,
};

/** Whether a review may wake the run `$2`. It spares a parent from being read each time that one of its children ends. */
const mayWake = (
  schema: string,
): string => `EXISTS (SELECT FROM ${schema}.queue WHERE run_id = $2 AND waits_for_children
  AND ((awaited IS NOT NULL AND coalesce(due_at, 'Infinity') > coalesce(not_before, 0)) OR NOT EXISTS (
    SELECT FROM ${schema}.runs WHERE parent = $2 AND ${IS_UNFINISHED} AND (awaited IS NULL OR run_id = ANY (awaited)))))`;

async function followUp(store: Store, [number, kind, id]: FollowUp, wait: WaitOptions): Promise<void> {
  const { db } = store;
  // If a crash of the server undoes this, the work is only done again.
  const remove = `DELETE FROM ${db.schema}.follow_ups USING set_config('synchronous_commit', 'off', true) WHERE number = $1`;
  if (kind === "review") {
    const needless = `${remove} AND NOT ${mayWake(db.schema)} RETURNING number`;
    if ((await db.read(wait, (sql) => sql(needless, [number, id]))).length > 0) return;
  }
  try {
    await WORK[kind](store, id, wait);
  } catch (error) {
    // Trying again would not mend a damaged run. Each pass of retention records the follow-ups that may be owed anew.
    if (!isStoreError(error, "RUN_DAMAGED", "LIMIT_EXCEEDED")) throw error;
  }
  await db.read(wait, (sql) => sql(remove, [number]));
}

/** Those that fail stay in the table. */
export async function doFollowUps(
  store: Store,
  followUps: readonly FollowUp[],
  wait: WaitOptions = { timeoutMs: STALL_MS },
): Promise<void> {
  for (const each of followUps) await succeeds(followUp(store, each, wait));
}

/** Does the oldest of those that other processes have left, or have yet to get to. */
export async function doLeftFollowUps(store: Store, limit: number | null, wait: WaitOptions): Promise<void> {
  const text = `SELECT number, kind, run_id FROM ${store.db.schema}.follow_ups ORDER BY number LIMIT $1`;
  await doFollowUps(store, await store.db.read(wait, (sql) => sql<FollowUp>(text, [limit])), wait);
}
