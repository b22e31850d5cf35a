// An open store, and the locks under which it writes.

import { monotonic } from "../../core/async/clock.js";
import { lockKey } from "../../core/async/keyed-mutex.js";
import {
  checkNotAborted,
  claimLost,
  isStoreError,
  quote,
  type RunId,
  RunStoreError,
  type WriteOptions,
} from "../../core/index.js";
import type { Sql } from "../connection/connection.js";
import { literal } from "../connection/sql-text.js";
import { type Database, fenceOf, type TransactionOptions } from "./database.js";
import type { LeaseKeeper } from "./lease-keeper.js";
import type { Notifications } from "./notifications.js";

/** A row of `follow_ups`: work that a committed write has left. `queue/follow-ups.ts` describes the kinds. */
export type FollowUp = readonly [
  number: string,
  kind: "review" | "review children" | "review line" | "cancel tree" | "cancel member",
  runId: RunId,
];

export interface Store {
  /** Tells this store's writes from those of others in the process. */
  readonly key: string;
  readonly db: Database;
  readonly notifications: Notifications;
  readonly leases: LeaseKeeper;
  // These two change runs themselves, so the folders below them reach them through the store.
  /** What fails is left to a worker's rescuer. */
  followUp(followUps: readonly FollowUp[]): Promise<void>;
  readonly sweeper: {
    afterWrite(store: Store, id: RunId): Promise<void>;
    /** Lets the next write make a pass of retention. */
    reset(): void;
    close(): Promise<void>;
  };
}

/** One store's writes to a run go in the order of their calls, and wait here instead of each holding a connection. */
export async function inCallOrder<T, Options extends TransactionOptions>(
  { db, key }: Store,
  id: RunId,
  options: Options,
  work: (left: Options) => Promise<T>,
): Promise<T> {
  const { signal, timeoutMs = db.settings.timeoutMs, maxLockMs = Infinity } = options;
  const waitMs = Math.min(timeoutMs, maxLockMs);
  checkNotAborted(signal);
  db.checkWritable();
  const began = monotonic();
  const leave = await lockKey(key + id, waitMs, signal);
  if (!leave) {
    checkNotAborted(signal);
    throw new RunStoreError("LOCK_TIMEOUT", `waited ${waitMs} ms for this store's earlier writes to ${quote(id)}`);
  }
  try {
    return await underFence(options, () =>
      work({ ...options, timeoutMs: Math.max(0, timeoutMs - (monotonic() - began)) }),
    );
  } finally {
    leave();
  }
}

/** Keeps an owner's write from starting after its claim has ended, and tells the owner if the server refuses it. */
async function underFence<T>(options: WriteOptions, work: () => Promise<T>): Promise<T> {
  const fence = fenceOf(options);
  fence?.checkOpen();
  try {
    return await work();
  } catch (error) {
    if (!fence || !isStoreError(error, "CLAIM_LOST")) throw error;
    fence.lose();
    throw claimLost(fence.id);
  }
}

/** A transaction with the run locked, for what does not change its state. `status` is undefined if there is no run. */
export function withRunLocked<T>(
  store: Store,
  id: RunId,
  options: TransactionOptions,
  body: (sql: Sql, status: string | undefined) => Promise<T>,
): Promise<T> {
  const { db } = store;
  const fence = fenceOf(options);
  const check = fence ? `, ${db.schema}.check_fence(${literal(id)}, ${fence.number})` : "";
  const lock = `SELECT status ${check} FROM ${db.schema}.lock_run(${literal(id)}) status`;
  return inCallOrder(store, id, options, (left) =>
    db.transaction(left, (sql, [row]) => body(sql, row?.[0] ?? undefined), lock),
  );
}
