// `cancelRun`. Under a run's lock, one with no living owner is written as cancelled. Otherwise a final request is
// written, and whoever next stops the run, its owner or recovery, ends it as cancelled. For a tree:
//
// 1. With the root's cancellation, commit a row in `trees`. From here on no worker hands out a run of the tree, and
//    any worker carries on if the caller dies.
// 2. Cancel each unfinished run of the tree, parents first. Repeat until that finds no new run.
// 3. If no run of the tree has an owner, none can add a child. Remove the row. Otherwise the write that ends such a run
//    goes back to 2.

import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import type { CancelOptions, CancelResult } from "../../core/queue/requests.js";
import { cancelledRun } from "../../core/queue/transitions.js";
import { type CheckedRun, hasRunEnded } from "../../core/runs/run.js";
import { reasonOf, writeCancel } from "../claims/cancel.js";
import { probeOwners } from "../claims/dead-owners.js";
import type { Sql } from "../connection/connection.js";
import type { Database } from "../connection/database.js";
import { concernsOneRow, succeeds } from "../connection/failure.js";
import { IS_UNFINISHED } from "../connection/sql-text.js";
import { decodeSummary, encodeRow, SUMMARY_COLUMNS, type SummaryRow } from "../runs/rows.js";
import { hasLivingOwner, readRun, type Store, type Written, withRunLocked, writeRun } from "../store.js";
import { announceWrite, wakeIfReady } from "./wake.js";

type Outcome = keyof CancelResult | undefined;

export async function cancelRun(store: Store, id: RunId, options: CancelOptions): Promise<CancelResult> {
  const { db } = store;
  const { reason, tree } = options;
  const result: CancelResult = { cancelled: [], requested: [] };
  let members: RunId[] = [];
  const outcome = await cancelOne(store, id, reason, options, async (sql, status) => {
    if (status === undefined) throw runNotFound(id);
    if (!tree) return true;
    db.require(2);
    members = (await unfinishedInTree(db, sql, id)).map(([member]) => member);
    const text = `INSERT INTO ${db.schema}.trees VALUES ($1, $2) ON CONFLICT (run_id) DO UPDATE SET reason = $2`;
    await sql(text, [id, JSON.stringify(reason)]);
    return true;
  });
  if (outcome) result[outcome].push(id);
  if (!tree) return result;
  await cancelTree(store, id, options, result);
  // A worker that has seen the row in `trees` may have got to some of them first.
  const listed = new Set([...result.cancelled, ...result.requested]);
  const text = `SELECT ${SUMMARY_COLUMNS} FROM ${db.schema}.runs WHERE run_id = ANY ($1) ORDER BY run_id`;
  const others = await db.read(options, (sql) => sql<SummaryRow>(text, [members.filter((one) => !listed.has(one))]));
  for (const { runId, substatus } of others.map(decodeSummary))
    if (substatus === "cancelled") result.cancelled.push(runId);
  return result;
}

/** The unfinished runs of a tree, parents first, each with whether its owner has been asked to stop. */
async function unfinishedInTree(db: Database, sql: Sql, root: RunId) {
  const { schema } = db;
  const { isHeld } = await probeOwners(db, sql);
  return sql<[RunId, string]>(
    `WITH RECURSIVE tree (member) AS (
       SELECT $1::text COLLATE "C"
       UNION SELECT run_id FROM tree, LATERAL (SELECT run_id FROM ${schema}.runs WHERE parent = member OFFSET 0) children)
     SELECT member, EXISTS (SELECT FROM ${schema}.cancels JOIN ${schema}.leases USING (run_id)
       WHERE run_id = member AND final AND ${isHeld})
     FROM tree WHERE (SELECT ${IS_UNFINISHED} FROM ${schema}.runs WHERE run_id = member)`,
    [root],
  );
}

/** With the run locked, and no living owner. */
export function writeCancelled(db: Database, sql: Sql, run: CheckedRun, reason: string | undefined): Promise<Written> {
  return writeRun(db, sql, encodeRow(cancelledRun(run, { reason })), { servesCancel: true });
}

/** `first` runs under the lock, and may call the cancellation off. */
async function cancelOne(
  store: Store,
  id: RunId,
  reason: string | undefined,
  wait: WaitOptions,
  first: (sql: Sql, status: string | undefined) => Promise<boolean>,
): Promise<Outcome> {
  const { db } = store;
  const done = await withRunLocked(store, id, wait, async (sql, status) => {
    if (!(await first(sql, status)) || status === undefined || status === "completed") return undefined;
    if (await hasLivingOwner(db, sql, id)) {
      await writeCancel(db, sql, id, { reason, final: true });
      return "requested";
    }
    if (hasRunEnded(status)) return undefined;
    const written = await writeCancelled(db, sql, (await readRun(db, sql, id)) as CheckedRun, reason);
    await sql(`DELETE FROM ${db.schema}.cancels WHERE run_id = $1`, [id]);
    return written;
  });
  if (done === "requested") store.notifications.announce("cancel", id);
  if (typeof done !== "object") return done;
  announceWrite(store, done.run);
  if (done.run.parentRunId) await succeeds(wakeIfReady(store, done.run.parentRunId, wait));
  return "cancelled";
}

/** Steps 2 and 3. What one run throws is thrown at the end, with the row left for a later pass. */
export async function cancelTree(store: Store, root: RunId, wait: WaitOptions, result?: CancelResult): Promise<void> {
  const { db } = store;
  const { schema } = db;
  // `xmin` names this version of the row, so a pass never acts for a cancellation that was taken back.
  const [record] = await db.read(wait, (sql) =>
    sql(`SELECT xmin, reason FROM ${schema}.trees WHERE run_id = $1`, [root]),
  );
  if (!record) return;
  const ours = `FROM ${schema}.trees WHERE run_id = $1 AND xmin = $2`;
  const isInForce = async (sql: Sql) => (await sql(`SELECT ${ours}`, [root, record[0]])).length > 0;

  const visited = new Set<RunId>(result ? [root] : []);
  let hasOwners = Boolean(result?.requested.length);
  let fault: unknown;
  for (let count = -1; count < visited.size; ) {
    count = visited.size;
    for (const [id, isAsked] of await db.read(wait, (sql) => unfinishedInTree(db, sql, root))) {
      if (visited.has(id)) continue;
      visited.add(id);
      try {
        const outcome =
          isAsked === "t" ? "requested" : await cancelOne(store, id, reasonOf(record[1]), wait, isInForce);
        if (outcome) result?.[outcome].push(id);
        hasOwners ||= outcome === "requested";
      } catch (error) {
        if (!concernsOneRow(error)) throw error;
        fault ??= error;
      }
    }
  }
  if (fault) throw fault;
  if (!hasOwners) await withRunLocked(store, root, wait, (sql) => sql(`DELETE ${ours}`, [root, record[0]]));
}
