// `cancelRun`. A run with no living owner is written as cancelled. Otherwise a final request is stored, and whoever next
// stops the run, its owner or recovery, ends it as cancelled. For a tree:
//
// 1. With the root's cancellation, commit a row in `trees` and a follow-up. From here on no worker hands out a run of the
//    tree, and any worker carries on if the caller dies.
// 2. Cancel each unfinished run of the tree, parents first. Repeat until that finds no new run.
// 3. If no run of the tree has an owner, none can add a child. Remove the row.
// 4. Until then, a write that adds a run to the tree, or ends a claim in it, leaves a follow-up. That cancels the one run,
//    and goes back to step 2 once the last request has been served.

import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { type Cancellation, onCancel } from "../../core/queue/decisions.js";
import type { Asking, Decision, Facts } from "../../core/queue/facts.js";
import type { CancelResult } from "../../core/queue/requests.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { afterCommit, type Changed, commit, transition } from "../changes/transition.js";
import { concernsOneRow } from "../connection/failure.js";
import { IS_UNFINISHED, treesAbove } from "../connection/sql-text.js";
import { inCallOrder, type Store, withRunLocked } from "../store/store.js";

export async function cancelRun(
  store: Store,
  id: RunId,
  cancellation: Cancellation,
  wait: WaitOptions,
): Promise<CancelResult> {
  const { db } = store;
  // Taken first, since a worker that sees the row in `trees` may get to some of them before we do.
  const members = cancellation.tree ? await unfinishedInTree(store, id, wait) : [];
  const changed = await inCallOrder(store, id, wait, (left) =>
    commit(store, id, (run, facts) => onCancel(run, facts, cancellation), left),
  );
  if (!changed.stored) throw runNotFound(id);
  const result: CancelResult = { cancelled: [], requested: [] };
  note(result, id, changed);
  if (cancellation.tree) await cancelTree(store, id, wait, result);
  await afterCommit(store, changed, {});

  const noted = new Set([...result.cancelled, ...result.requested]);
  const others = members.filter((member) => !noted.has(member));
  const text = `SELECT run_id FROM ${db.schema}.runs WHERE run_id = ANY ($1) AND substatus = 'cancelled' ORDER BY run_id`;
  if (others.length === 0) return result;
  for (const [runId] of await db.read(wait, (sql) => sql<[string]>(text, [others]))) result.cancelled.push(runId);
  return result;
}

function note(result: CancelResult, id: RunId, { written, requested }: Changed): void {
  if (written) result.cancelled.push(id);
  if (requested) result.requested.push(id);
}

/** Parents first. */
async function unfinishedInTree({ db }: Store, root: RunId, wait: WaitOptions): Promise<RunId[]> {
  const text = `WITH RECURSIVE tree (member) AS (
      SELECT $1::text COLLATE "C"
      UNION SELECT run_id FROM tree, LATERAL (SELECT run_id FROM ${db.schema}.runs WHERE parent = member OFFSET 0) children)
    SELECT member FROM tree WHERE (SELECT ${IS_UNFINISHED} FROM ${db.schema}.runs WHERE run_id = member)
      OR EXISTS (SELECT FROM ${db.schema}.leases WHERE run_id = member AND fence IS NOT NULL)`;
  return (await db.read(wait, (sql) => sql<[RunId]>(text, [root]))).flat();
}

/** The tree is looked for under the run's lock, so a cancellation that has been taken back cancels nothing. */
function* ifInCancelledTree(run: CheckedRun | undefined, facts: Facts): Asking<Decision> {
  const tree = yield* facts.cancelledTree();
  return tree ? yield* onCancel(run, facts, tree) : {};
}

/** Steps 2 and 3. What one run throws is thrown at the end, and the tree is left for a later pass. */
export async function cancelTree(store: Store, root: RunId, wait: WaitOptions, result?: CancelResult): Promise<void> {
  const { db } = store;
  // `xmin` names this version of the row, so a pass never removes a later cancellation of the same root.
  const [tree] = await db.read(wait, (sql) => sql(`SELECT xmin FROM ${db.schema}.trees WHERE run_id = $1`, [root]));
  if (!tree) return;
  const visited = new Set<RunId>(result ? [root] : []);
  result ??= { cancelled: [], requested: [] };
  let fault: unknown;
  for (let count = -1; count < visited.size; ) {
    count = visited.size;
    for (const id of await unfinishedInTree(store, root, wait)) {
      if (visited.has(id)) continue;
      visited.add(id);
      try {
        note(result, id, await transition(store, id, ifInCancelledTree, wait));
      } catch (error) {
        if (!concernsOneRow(error)) throw error;
        fault ??= error;
      }
    }
  }
  if (fault) throw fault;
  const remove = `DELETE FROM ${db.schema}.trees WHERE run_id = $1 AND xmin = $2`;
  if (result.requested.length === 0) await withRunLocked(store, root, wait, (sql) => sql(remove, [root, tree[0]]));
}

/** Step 4. */
export async function cancelMember(store: Store, id: RunId, wait: WaitOptions): Promise<void> {
  const { schema } = store.db;
  await transition(store, id, ifInCancelledTree, wait);
  const served = `SELECT run_id FROM (${treesAbove(schema, "$1")}) roots
    WHERE NOT EXISTS (SELECT FROM ${schema}.cancels JOIN ${schema}.leases USING (run_id) WHERE tree = roots.run_id)`;
  for (const [root] of await store.db.read(wait, (sql) => sql<[RunId]>(served, [id])))
    await cancelTree(store, root, wait);
}
