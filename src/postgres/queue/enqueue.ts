// Putting a run into the queue is one write of the run, under the lock of its key if it has one.

import { hashOfText } from "../../core/data/hash.js";
import { isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import type { Enqueued, EnqueueRequest } from "../../core/queue/requests.js";
import { enqueued } from "../../core/queue/transitions.js";
import { CLAIMED_RUN } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { clearEarlierCancel } from "../claims/cancel.js";
import type { Sql } from "../connection/connection.js";
import type { Database } from "../connection/database.js";
import { encodeRow } from "../runs/rows.js";
import { hasLivingOwner, inTurn, readRun, type Store, type Written, writeRun } from "../store.js";
import { afterRunWrite } from "./follow-up.js";

export async function enqueue(store: Store, request: EnqueueRequest, wait: WaitOptions): Promise<Enqueued> {
  // Taken before any waiting, so that calls in flight together keep their order.
  const now = Date.now();
  const { runId } = request.create.run;
  const { written, ...result } = await inTurn(store, runId, wait, async (left) => {
    const created = request.terms.key === undefined ? await createAtOnce(store.db, request, now, left) : undefined;
    return created ?? store.db.transaction(left, (sql) => enqueueLocked(store.db, sql, request, now));
  });
  if (written) await afterRunWrite(store, written);
  return result;
}

type Outcome = Enqueued & { written?: Written };

/** The usual case takes one round trip. Undefined if the run exists. */
async function createAtOnce(db: Database, request: EnqueueRequest, now: number, wait: WaitOptions) {
  const row = encodeRow(enqueued(undefined, request, now) as CheckedRun, CLAIMED_RUN);
  try {
    const written = await writeRun(db, wait, row, {
      ifAbsent: true,
      inheritCreatedAt: request.create.inheritCreatedAt,
    });
    return { run: written.run, created: true, written };
  } catch (error) {
    if (isStoreError(error, "RUN_EXISTS")) return undefined;
    throw error;
  }
}

async function enqueueLocked(db: Database, sql: Sql, request: EnqueueRequest, now: number): Promise<Outcome> {
  const { schema } = db;
  const { runId, flowName } = request.create.run;
  if (request.terms.key !== undefined) {
    db.require(2);
    const hash = hashOfText(flowName, request.terms.key);
    await sql("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", [`${schema} key ${hash}`]);
    const [holder] = await sql<[RunId]>(`SELECT run_id FROM ${schema}.keys WHERE key = $1`, [hash]);
    const run = holder && (await readRun(db, sql, holder[0]));
    if (run) return { run, created: false };
  }
  await db.callIn(sql, "lock_run", [runId]);
  const stored = await readRun(db, sql, runId);
  const run = enqueued(stored, request, now);
  if (stored && (!run || (await hasLivingOwner(db, sql, runId)))) return { run: stored, created: false };
  if (stored) await clearEarlierCancel(db, sql, stored);
  const terms = { inheritCreatedAt: !stored && request.create.inheritCreatedAt };
  const written = await writeRun(db, sql, encodeRow(run as CheckedRun, CLAIMED_RUN), terms);
  return { run: written.run, created: !stored, written };
}
