// Claiming a run by its id: in one transaction it is written as running, and gets a lease with a new fence.

import { monotonic } from "../../core/async/clock.js";
import type { ClaimRequest, RunOwner } from "../../core/claims/rules.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import { onClaim } from "../../core/queue/decisions.js";
import { CLAIMED_RUN } from "../../core/runs/encode.js";
import { afterCommit, type Change, commit, type DecideLocked } from "../changes/transition.js";
import { IS_UNEXPIRED } from "../connection/sql-text.js";
import { isProvenDead, LOCAL_PROCESS } from "../dead-owners.js";
import { inCallOrder, type Store } from "../store/store.js";
import { PostgresSession } from "./session.js";

/** Commits a decision that may claim the run. */
export async function tryClaim(store: Store, id: RunId, decide: DecideLocked, change: Change) {
  const claimedAt = monotonic();
  // A lease that a crash of the server undid would let a second owner in.
  const changed = await inCallOrder(store, id, change, (left) => commit(store, id, decide, { ...left, durable: true }));
  const { written, pending } = changed;
  const session = written?.fence ? new PostgresSession(store, written.row, written.fence, claimedAt) : undefined;
  if (pending) session?.cancel(pending.reason);
  await afterCommit(store, changed, { retention: true });
  return session;
}

export async function claimRun(store: Store, id: RunId, { create, condition }: ClaimRequest, wait: WaitOptions) {
  const decide: DecideLocked = (stored, facts) => onClaim(stored, facts, { id, first: create?.run, condition });
  const change = { ...wait, terms: CLAIMED_RUN, inheritCreatedAt: create?.inheritCreatedAt };
  return (await tryClaim(store, id, decide, change)) as PostgresSession;
}

export async function getOwner({ db }: Store, id: RunId, options: WaitOptions): Promise<RunOwner | undefined> {
  const text = `SELECT pid, host, claimed_at, ${IS_UNEXPIRED}, ${LOCAL_PROCESS} FROM ${db.schema}.leases
    WHERE run_id = $1 AND fence IS NOT NULL`;
  const [lease] = await db.read(options, (sql) => sql<[string, string, string, string, string | null]>(text, [id]));
  if (!lease) return undefined;
  const [pid, host, claimedAt, isUnexpired, process] = lease;
  const alive = isUnexpired === "t" && !isProvenDead(Number(pid), process);
  return { pid: Number(pid), host, claimedAt: Number(claimedAt), alive };
}
