// Waking a run that waits for its children. No record says that a wake-up is owed: it follows from the runs themselves.
//
// 1. A child commits its end, or the parent commits its wait.
// 2. The same process then asks whether the parent waits with no child unfinished. Of two that race, the later sees both.
// 3. Under the parent's lock it asks again, and queues the parent.
//
// If that process dies after 1, a worker's upkeep finds the same, and does step 3.

import { isRunId, type WaitOptions } from "../../core/index.js";
import { stateOf } from "../../core/queue/state.js";
import { queued } from "../../core/queue/transitions.js";
import type { CheckedRun } from "../../core/runs/run.js";
import type { Sql } from "../connection/connection.js";
import { IS_UNFINISHED } from "../connection/sql-text.js";
import { encodeRow } from "../runs/rows.js";
import { readRun, type Store, withRunLocked, writeRun } from "../store.js";

/** Selects the runs whose wait for their children is over. */
export const wakeable = (schema: string): string => `SELECT run_id FROM ${schema}.queue WHERE waits_for_children
  AND NOT EXISTS (SELECT FROM ${schema}.runs WHERE parent = queue.run_id AND ${IS_UNFINISHED} OFFSET 0)`;

/** Steps 2 and 3. */
export async function wakeIfReady(store: Store, id: string, wait: WaitOptions): Promise<void> {
  const { db } = store;
  const isReady = async (sql: Sql) => (await sql(`${wakeable(db.schema)} AND run_id = $1`, [id])).length > 0;
  if (!isRunId(id) || db.version < 2 || !(await db.read(wait, isReady))) return;
  const written = await withRunLocked(store, id, wait, async (sql) => {
    const run = (await isReady(sql)) ? await readRun(db, sql, id) : undefined;
    if (!run) return undefined;
    const { substatus, runAt = Infinity } = stateOf(run);
    const now = Date.now();
    // Written as it is, a run that was edited by hand gets its row in the queue corrected.
    return writeRun(db, sql, encodeRow(substatus === "waiting" ? queued(run, now, Math.min(runAt, now)) : run), {});
  });
  if (written) announceWrite(store, written.run);
}

/** Workers hear first, since whatever is announced after that waits for the next notification. */
export function announceWrite({ notifications }: Store, run: CheckedRun): void {
  if (run.status !== "running" && stateOf(run).queue) notifications.announce("queue", "");
  notifications.announce("run", run.runId);
}
