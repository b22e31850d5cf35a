// Claiming a run: in one transaction it is written as running, and gets a lease with a new fencing number.

import { hostname } from "node:os";
import { monotonic } from "../../core/async/clock.js";
import { type ClaimRequest, checkClaimCondition, type RunOwner } from "../../core/claims/rules.js";
import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { resumed } from "../../core/queue/transitions.js";
import { CLAIMED_RUN } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import type { Sql } from "../connection/connection.js";
import type { Database, WriteOptions } from "../connection/database.js";
import { expiryIn } from "../connection/sql-text.js";
import { afterRunWrite } from "../queue/follow-up.js";
import { type EncodedRow, encodeRow } from "../runs/rows.js";
import { readRun, type Store, type Written, withRunLocked, writeRun } from "../store.js";
import { clearEarlierCancel } from "./cancel.js";
import { probeOwners, processColumn } from "./dead-owners.js";
import { PostgresSession } from "./session.js";

export interface Claim {
  readonly row: EncodedRow;
  readonly written: Written;
  readonly fence: string;
  readonly renewedAt: number;
  /** Set if a cancel is pending. */
  readonly cancel?: { readonly reason: string | null };
}

/** A lease that a crash of the server undid would let a second owner in. */
export const claiming = (wait: WaitOptions): WriteOptions => ({ ...wait, durable: true });

/** With the run locked. */
export async function writeClaim(db: Database, sql: Sql, from: CheckedRun, inheritCreatedAt?: boolean): Promise<Claim> {
  const { schema } = db;
  const row = encodeRow(resumed(from, Date.now()), CLAIMED_RUN);
  const written = await writeRun(db, sql, row, { inheritCreatedAt });
  const renewedAt = monotonic();
  const values = [from.runId, `${schema}.fences`, process.pid, hostname(), row.run.updatedAt, db.settings.leaseMs];
  const owner = db.recordsProcesses ? processColumn("$7") : undefined;
  const [[fence, requestedAt, reason] = []] = await sql<[string, string | null, string | null]>(
    `WITH lease AS (INSERT INTO ${schema}.leases (run_id, fence, pid, host, claimed_at, expires_at${owner ? ", process" : ""})
       VALUES ($1, nextval($2), $3, $4, $5, ${expiryIn("$6")}${owner ? `, ${owner.text}` : ""}) RETURNING fence)
     SELECT fence, requested_at, reason FROM lease LEFT JOIN ${schema}.cancels ON run_id = $1`,
    owner ? [...values, owner.value] : values,
  );
  return {
    row,
    written,
    fence: fence as string,
    renewedAt,
    cancel: requestedAt ? { reason: reason ?? null } : undefined,
  };
}

/** Once the claim is committed. */
export async function startSession(store: Store, claim: Claim): Promise<PostgresSession> {
  const { row, written, fence, renewedAt, cancel } = claim;
  const session = new PostgresSession(store, row, fence, renewedAt);
  if (cancel) session.cancel(cancel.reason);
  await afterRunWrite(store, written);
  return session;
}

export async function claimRun(store: Store, id: RunId, request: ClaimRequest, wait: WaitOptions) {
  const { db } = store;
  const { create, condition } = request;
  const claim = await withRunLocked(store, id, claiming(wait), async (sql) => {
    await db.callIn(sql, "admit", [id, null]);
    if (condition) checkClaimCondition(request, await readRun(db, sql, id));
    const stored = await readRun(db, sql, id);
    const from = stored ?? create?.run;
    if (!from) throw runNotFound(id);
    await clearEarlierCancel(db, sql, from);
    return writeClaim(db, sql, from, !stored && create?.inheritCreatedAt);
  });
  return startSession(store, claim);
}

export async function getOwner({ db }: Store, id: RunId, options: WaitOptions): Promise<RunOwner | undefined> {
  const [lease] = await db.read(options, async (sql) => {
    const { isHeld } = await probeOwners(db, sql, [id]);
    const text = `SELECT pid, host, claimed_at, ${isHeld} FROM ${db.schema}.leases WHERE run_id = $1 AND fence IS NOT NULL`;
    return sql<[string, string, string, string]>(text, [id]);
  });
  return lease && { pid: Number(lease[0]), host: lease[1], claimedAt: Number(lease[2]), alive: lease[3] === "t" };
}
