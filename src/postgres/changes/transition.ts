// The one way to change a run's state:
//
// 1. Begin a transaction, lock the run and its lease, and read them. An owner's fence is checked.
// 2. Call the decision, and answer what it asks.
// 3. Write what it has decided, with a row in `follow_ups` for each effect on another run, and commit.
// 4. Notify other processes, and do the follow-ups. If this process dies first, a worker's rescuer does them.
//
// A write that needs no facts may first try `shortcut`, which does steps 1 to 3 in one statement.

import type { JsonTerms } from "../../core/data/encode.js";
import { claimLost, isStoreError, type RunId } from "../../core/index.js";
import type { Asking, Decision, Outcome } from "../../core/queue/facts.js";
import { conclude } from "../../core/queue/outcome.js";
import { stateOf } from "../../core/queue/state.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import { type CheckedRun, hasRunEnded } from "../../core/runs/run.js";
import type { Row, Sql } from "../connection/connection.js";
import { decodeRun, encodeRow, type RunRow } from "../rows.js";
import { clearCancellation, recordTree, writeRequest } from "../runs/cancel-requests.js";
import type { Database, TransactionOptions } from "../store/database.js";
import { type FollowUp, inCallOrder, type Store } from "../store/store.js";
import { answer, LockedFacts, type LockedRow, lockAndRead } from "./facts.js";
import { type WriteTerms, type Written, writeRun } from "./write.js";

export interface Change extends TransactionOptions, Pick<WriteTerms, "fence" | "keepUpdatedAt"> {
  /** Gives undefined if the decision is needed after all. */
  readonly shortcut?: (wait: TransactionOptions) => Promise<Written | undefined>;
  /** The stored run, if its owner knows it and so need not read it. */
  readonly known?: CheckedRun;
  /** Whether a new run takes its time of creation from the server, or with "always" a stored one keeps its own too. */
  readonly inheritCreatedAt?: boolean | "always";
  /** The limits for the run that is written. */
  readonly terms?: JsonTerms;
  /** A run that cannot be read counts as absent. */
  readonly replacesDamaged?: boolean;
  /** Leaves the follow-ups to the rescuer. A copy does, since the other runs' later states may be yet to arrive. */
  readonly isCopy?: boolean;
  readonly beforeWrite?: () => void;
  /** Whether a pass of retention may follow. */
  readonly retention?: boolean;
}

export interface Changed {
  readonly id: RunId;
  /** The run as it was. Undefined after a shortcut. */
  readonly stored?: CheckedRun;
  readonly written?: Written;
  /** The cancel request that was pending. */
  readonly pending?: CancelRequest;
  /** Whether a cancel request was stored for the run's owner. */
  readonly requested?: boolean;
  readonly followUps: readonly FollowUp[];
}

export const changedBy = (written: Written): Changed => ({
  id: written.row.run.runId,
  written,
  followUps: written.followUps,
});

export type DecideLocked = (run: CheckedRun | undefined, facts: LockedFacts) => Asking<Decision>;

export async function transition(store: Store, id: RunId, decide: DecideLocked, change: Change): Promise<Changed> {
  const changed = await inCallOrder(store, id, change, (left) => commit(store, id, decide, left));
  await afterCommit(store, changed, change);
  return changed;
}

/** Steps 1 to 3. */
export async function commit({ db }: Store, id: RunId, decide: DecideLocked, change: Change): Promise<Changed> {
  const written = await change.shortcut?.(change);
  if (written) return changedBy(written);
  const body = (sql: Sql, [row]: Row[]) => decideAndWrite(db, sql, id, row as LockedRow, decide, change);
  return db.transaction(change, body, lockAndRead(db.schema, id, !change.known));
}

/**
 * One transaction, in which `body` makes changes with `changeIn`. In a caller's transaction step 4 cannot follow, so the
 * server notifies the workers when the caller commits, and their rescuers do the follow-ups.
 */
export async function changeTogether(
  store: Store,
  options: TransactionOptions,
  body: (sql: Sql) => Promise<Changed[]>,
) {
  const changes = await store.db.transaction(options, async (sql) => {
    const made = await body(sql);
    if (options.client !== undefined) await store.notifications.announceAtCommit(sql);
    return made;
  });
  if (options.client !== undefined) return;
  for (const changed of changes) await afterCommit(store, changed, { retention: true });
}

/** Steps 1 to 3 as a part of a larger transaction, whose caller commits it. */
export async function changeIn(db: Database, sql: Sql, id: RunId, decide: DecideLocked, change: Change) {
  const [row] = await sql<LockedRow>(lockAndRead(db.schema, id, true));
  return decideAndWrite(db, sql, id, row as LockedRow, decide, change);
}

function storedIn(id: RunId, [, , , ...row]: LockedRow, { known, replacesDamaged }: Change): CheckedRun | undefined {
  try {
    return known ?? (row[0] === null ? undefined : decodeRun(id, row as unknown as RunRow));
  } catch (error) {
    if (replacesDamaged && isStoreError(error, "RUN_DAMAGED")) return undefined;
    throw error;
  }
}

/** A copy is stored as it is given, with no new record of time. */
export function concluded(
  stored: CheckedRun | undefined,
  decision: Decision,
  now: number,
  { isCopy }: Change,
): Outcome {
  const outcome = conclude(stored, decision, now);
  return isCopy ? { ...outcome, run: decision.run } : outcome;
}

async function decideAndWrite(
  db: Database,
  sql: Sql,
  id: RunId,
  row: LockedRow,
  decide: DecideLocked,
  change: Change,
): Promise<Changed> {
  const { schema } = db;
  const { fence, keepUpdatedAt, inheritCreatedAt, terms } = change;
  const facts = new LockedFacts(sql, schema, id, row);
  if (fence !== undefined && facts.lease?.fence !== fence) throw claimLost(id);
  const stored = storedIn(id, row, change);
  const decision = await answer(decide(stored, facts));
  const outcome = concluded(stored, decision, facts.now, change);
  const { run, request, tree } = outcome;

  let pending = facts.request;
  if (outcome.restarts && hasRunEnded(stored?.status)) {
    await clearCancellation(sql, schema, id);
    if (pending?.final) pending = undefined;
  }
  if (request) await writeRequest(sql, schema, id, request, tree ? id : facts.root);
  // A dead owner's lease stays as a mark for recovery, but the owner must not come back to a run that has changed.
  if (outcome.keepsClaim && fence === undefined && facts.lease?.fence) {
    await sql(`UPDATE ${schema}.leases SET fence = NULL WHERE run_id = $1`, [id]);
  }
  const encoded = run && encodeRow(run, terms);
  change.beforeWrite?.();
  const times = {
    keepUpdatedAt: keepUpdatedAt ?? run?.updatedAt === stored?.updatedAt,
    inheritCreatedAt: inheritCreatedAt === "always" || (inheritCreatedAt && !stored),
  };
  const written = encoded && (await writeRun(db, sql, { row: encoded, outcome, terms: times }));
  const followUps = [...(written?.followUps ?? []), ...(tree ? await recordTree(sql, schema, id, tree) : [])];
  return { id, stored, written, pending, requested: request !== undefined, followUps };
}

/** Step 4. Nothing in it can fail the write. */
export async function afterCommit(store: Store, changed: Changed, { isCopy, retention }: Change) {
  const { id } = changed;
  const { notifications } = store;
  const run = changed.written?.row.run;
  if (changed.requested) notifications.announce("cancel", id);
  // Workers hear first, since whatever is announced after that waits for the next notification.
  if (run && run.status !== "running" && stateOf(run).queue) notifications.announce("queue", "");
  if (run) notifications.announce("run", id);
  if (!isCopy && changed.followUps.length > 0) await store.followUp(changed.followUps);
  if (run && retention) await store.sweeper.afterWrite(store, id);
}
