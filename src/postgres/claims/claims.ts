// Claiming, cancelling and recovering. An owner is dead once its lease has run out by the server's clock.

import { hostname } from "node:os";
import { monotonic } from "../../core/async/clock.js";
import {
  type ClaimRequest,
  canBeCancelled,
  type RecoverOptions,
  type RunOwner,
  recovered,
  resumed,
} from "../../core/claims/rules.js";
import { isStoreError, quote, type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { CLAIMED_RUN } from "../../core/runs/encode.js";
import { expiryIn, IS_HELD } from "../connection/sql-text.js";
import { encodeRow } from "../runs/rows.js";
import { readRun, type Store, withRunLocked, writeRun } from "../store.js";
import { PostgresSession } from "./session.js";

export async function claimRun(
  store: Store,
  id: RunId,
  { create }: ClaimRequest,
  options: WaitOptions,
): Promise<PostgresSession> {
  const { db } = store;
  // A lease that a crash of the server undid would let a second owner in.
  const claim = await withRunLocked(store, id, { ...options, durable: true }, async (sql) => {
    await db.callIn(sql, "admit", [id, null]);
    const stored = await readRun(db, sql, id);
    const from = stored ?? create?.run;
    if (!from) throw runNotFound(id);
    const row = encodeRow(resumed(from, Date.now()), CLAIMED_RUN);
    await writeRun(db, sql, row, { inheritCreatedAt: !stored && create?.inheritCreatedAt });
    const renewedAt = monotonic();
    const [lease] = await sql<[string]>(
      `INSERT INTO ${db.schema}.leases (run_id, fence, pid, host, claimed_at, expires_at)
       VALUES ($1, nextval($2), $3, $4, $5, ${expiryIn("$6")}) RETURNING fence`,
      [id, `${db.schema}.fences`, process.pid, hostname(), row.run.updatedAt, db.settings.leaseMs],
    );
    const [request] = await sql<[string | null]>(`SELECT reason FROM ${db.schema}.cancels WHERE run_id = $1`, [id]);
    return { row, fence: lease?.[0] as string, renewedAt, request };
  });
  const session = new PostgresSession(store, claim.row, claim.fence, claim.renewedAt);
  if (claim.request) session.cancel(claim.request[0]);
  await store.maintenance.afterWrite(store, id);
  return session;
}

export async function getOwner({ db }: Store, id: RunId, options: WaitOptions): Promise<RunOwner | undefined> {
  const text = `SELECT pid, host, claimed_at, ${IS_HELD} FROM ${db.schema}.leases WHERE run_id = $1 AND fence IS NOT NULL`;
  const [lease] = await db.read(options, (sql) => sql<[string, string, string, string]>(text, [id]));
  return lease && { pid: Number(lease[0]), host: lease[1], claimedAt: Number(lease[2]), alive: lease[3] === "t" };
}

export async function requestCancel(store: Store, id: RunId, text: string | undefined, options: WaitOptions) {
  // Under the lock, so that the run cannot end between our look at it and the request.
  await withRunLocked(store, id, options, async (sql, status) => {
    if (!canBeCancelled({ runId: id, status })) return;
    await sql(
      `INSERT INTO ${store.db.schema}.cancels (run_id, reason) VALUES ($1, $2)
       ON CONFLICT (run_id) DO UPDATE SET reason = $2, requested_at = now()`,
      [id, JSON.stringify(text)],
    );
  });
  store.notifications.announce("cancel", id);
}

export async function recoverRuns(store: Store, options: RecoverOptions): Promise<{ recovered: string[] }> {
  const [{ db }, { dryRun }] = [store, options];
  if (!dryRun) db.checkWritable();
  const lapsed = await db.read(options, (sql) =>
    sql<[RunId, string]>(
      `SELECT run_id, (SELECT status FROM ${db.schema}.runs WHERE runs.run_id = leases.run_id)
       FROM ${db.schema}.leases WHERE NOT ${IS_HELD} ORDER BY run_id`,
    ),
  );
  const done: string[] = [];
  for (const [id, status] of lapsed) {
    try {
      if (dryRun ? status === "running" : await recover(store, id, options)) done.push(id);
    } catch (error) {
      // What is wrong with one run must not keep the others from being recovered.
      if (!isStoreError(error, "RUN_DAMAGED", "LIMIT_EXCEEDED", "LOCK_TIMEOUT")) throw error;
      db.settings.warn({ code: "NOT_RECOVERED", message: error.message, runId: id });
    }
  }
  return { recovered: done };
}

/** The lease is judged again under the lock, so racing recoverers finalise a run once. */
export async function recover(store: Store, id: RunId, options: WaitOptions): Promise<boolean> {
  const { db } = store;
  const failed = await withRunLocked(store, id, options, async (sql, status) => {
    const [lease] = await sql(
      `UPDATE ${db.schema}.leases SET fence = NULL WHERE run_id = $1 AND NOT ${IS_HELD} RETURNING pid, host`,
      [id],
    );
    const run = lease && (await readRun(db, sql, id));
    if (!run) return false;
    const owner = `pid ${lease[0]} on ${quote(lease[1])} let its lease run out`;
    const fails = status === "running";
    await writeRun(db, sql, encodeRow(fails ? recovered(run, owner, Date.now()) : run), { keepUpdatedAt: !fails });
    return fails;
  });
  if (failed) await store.maintenance.afterWrite(store, id);
  return failed;
}
