// An open store, and the steps that its writes share.

import { monotonic } from "../core/async/clock.js";
import { lockKey } from "../core/async/keyed-mutex.js";
import { checkNotAborted, isStoreError, quote, type RunId, RunStoreError, type WaitOptions } from "../core/index.js";
import { needsFormat2 } from "../core/queue/state.js";
import type { CheckedRun, SaveRequest } from "../core/runs/run.js";
import { probeOwners } from "./claims/dead-owners.js";
import type { LeaseKeeper } from "./claims/lease-keeper.js";
import type { Sql } from "./connection/connection.js";
import type { Database, WriteOptions } from "./connection/database.js";
import type { Notifications } from "./connection/notifications.js";
import { decodeRun, type EncodedRow, markColumns, queueColumns, type RunRow, runColumns } from "./runs/rows.js";

/** What follows a write. */
export interface Maintenance {
  /** Nothing in it can fail the write. */
  afterWrite(store: Store, id: RunId): Promise<void>;
  /** Lets the next write make a pass of retention. */
  reset(): void;
  close(): Promise<void>;
}

export interface Store {
  /** Tells this store's queues from those of others in the process. */
  readonly key: string;
  readonly db: Database;
  readonly notifications: Notifications;
  readonly leases: LeaseKeeper;
  readonly maintenance: Maintenance;
}

/** One store's writes to a run go in the order of their calls, and wait here instead of each holding a connection. */
export async function inTurn<T>(
  { db, key }: Store,
  id: RunId,
  options: WriteOptions,
  work: (left: WriteOptions) => Promise<T>,
): Promise<T> {
  const { signal, durable, timeoutMs = db.settings.timeoutMs } = options;
  checkNotAborted(signal);
  db.checkWritable();
  const began = monotonic();
  const leave = await lockKey(key + id, timeoutMs, signal);
  if (!leave) {
    checkNotAborted(signal);
    throw new RunStoreError("LOCK_TIMEOUT", `waited ${timeoutMs} ms for this store's earlier writes to ${quote(id)}`);
  }
  const left = (): WriteOptions => ({ signal, durable, timeoutMs: Math.max(0, timeoutMs - (monotonic() - began)) });
  try {
    return await work(left());
  } catch (error) {
    // The server knows an owner only by its lease.
    if (!isStoreError(error, "RUN_CLAIMED") || !(await evictDeadOwner(db, id, left()))) throw error;
    return await work(left());
  } finally {
    leave();
  }
}

/** Whether the run is free of owners afterwards. A rival may have evicted the dead one first. */
async function evictDeadOwner(db: Database, id: RunId, options: WriteOptions): Promise<boolean> {
  const held = await db.read(options, async (sql) => {
    const { isHeld } = await probeOwners(db, sql, [id]);
    return sql(`SELECT FROM ${db.schema}.leases WHERE run_id = $1 AND ${isHeld}`, [id]);
  });
  if (held.length > 0) return false;
  return db.transaction(options, async (sql) => {
    await db.callIn(sql, "lock_run", [id]);
    return !(await hasLivingOwner(db, sql, id));
  });
}

/** A transaction with the run locked. `status` is undefined if there is no such run. */
export function withRunLocked<T>(
  store: Store,
  id: RunId,
  options: WriteOptions,
  body: (sql: Sql, status: string | undefined) => Promise<T>,
): Promise<T> {
  const { db } = store;
  return inTurn(store, id, options, (left) =>
    db.transaction(left, async (sql) => body(sql, (await db.callIn(sql, "lock_run", [id])) ?? undefined)),
  );
}

export async function readRun({ schema }: Database, sql: Sql, id: RunId): Promise<CheckedRun | undefined> {
  const [row] = await sql<RunRow>(`SELECT ${runColumns(schema)} FROM ${schema}.runs WHERE run_id = $1`, [id]);
  return row && decodeRun(id, row);
}

/** With the run locked. An owner that is dead or out of time loses its fence here, so the answer holds. */
export async function hasLivingOwner(db: Database, sql: Sql, id: RunId): Promise<boolean> {
  const { isHeld } = await probeOwners(db, sql, [id]);
  const evict = `UPDATE ${db.schema}.leases SET fence = CASE WHEN ${isHeld} THEN fence END WHERE run_id = $1 RETURNING fence`;
  return Boolean((await sql(evict, [id]))[0]?.[0]);
}

export interface WriteTerms extends Omit<SaveRequest, "run"> {
  /** Given by an owner. Without it, a run that has a living owner is refused. */
  readonly fence?: string;
  readonly keepLease?: boolean;
  /** Whether an owner that knew of a cancel request ends the run. */
  readonly servesCancel?: boolean;
}

export interface Written {
  /** With its stored times. */
  readonly run: CheckedRun;
  /** Whether some tree was being cancelled. */
  readonly sawTrees: boolean;
}

/** Writes a whole run, within the caller's transaction or else as one of its own. */
export async function writeRun(
  db: Database,
  via: Sql | WaitOptions,
  row: EncodedRow,
  terms: WriteTerms,
): Promise<Written> {
  const { runId, status } = row.run;
  if (status === "running" || status === "completed" || terms.servesCancel || terms.ifAbsent)
    return save(db, via, row, terms);
  // `save_run` removes the request of any run that it stops, so one that is not served is put back.
  async function keepingCancel(sql: Sql): Promise<Written> {
    const cancels = `${db.schema}.cancels`;
    if (sql !== via) await db.callIn(sql, "lock_run", [runId]);
    const [request] = await sql(`SELECT cancels FROM ${cancels} WHERE run_id = $1`, [runId]);
    const written = await save(db, sql, row, terms);
    if (request) await sql(`INSERT INTO ${cancels} SELECT ($1::${cancels}).* ON CONFLICT DO NOTHING`, request);
    return written;
  }
  return typeof via === "function" ? keepingCancel(via) : db.transaction(via, keepingCancel);
}

async function save(
  db: Database,
  via: Sql | WaitOptions,
  { run, columns }: EncodedRow,
  { inheritCreatedAt, keepUpdatedAt, ifAbsent = false, fence, keepLease = false }: WriteTerms,
): Promise<Written> {
  const times = [inheritCreatedAt ? null : run.createdAt, keepUpdatedAt ? run.updatedAt : null];
  const values = [...columns, ...times, ifAbsent, fence, keepLease];
  if (needsFormat2(run)) {
    if (typeof via === "function") db.require(2);
    else await db.upgrade(2, via);
    values.push(...markColumns(run), ...queueColumns(run));
  }
  const answer = await (typeof via === "function"
    ? db.callIn(via, "save_run", values)
    : db.call(via, "save_run", values));
  const [createdAt, updatedAt, trees] = answer.split(" ").map(Number);
  return { run: Object.assign(run, { createdAt, updatedAt }), sawTrees: trees === 1 };
}
