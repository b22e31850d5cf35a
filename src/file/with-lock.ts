import { resolve } from "node:path";
import { publicError } from "../core/errors.js";
import {
  checkAmount,
  checkFunction,
  checkOptions,
  checkPath,
  isThenable,
  LEASE_MS,
  LOCK_TIMEOUT_MS,
  type WaitOptions,
} from "../core/index.js";
import { runAsync } from "./drivers/async.js";
import { runSync } from "./drivers/sync.js";
import { type HeldLock, takeLock } from "./lock/index.js";
import type { Op } from "./sys/index.js";

export interface LockOptions extends WaitOptions {
  /** How long an owner on another host or in another container may go without a sign of life. 0 means for ever. */
  leaseMs?: number;
}

function* take(path: string, body: unknown, options: LockOptions, operation: string): Op<HeldLock> {
  try {
    checkFunction("body", body);
    checkOptions(options, ["leaseMs"]);
    const { timeoutMs = LOCK_TIMEOUT_MS, signal } = options;
    const leaseMs = checkAmount("leaseMs", options.leaseMs) ?? LEASE_MS;
    return yield* takeLock(resolve(checkPath("path", path)), { timeoutMs, leaseMs, signal });
  } catch (error) {
    throw publicError(error, operation);
  }
}

/** Runs `body` while holding the lock file at `path`. The lock is not re-entrant. */
export async function withLock<T>(path: string, body: () => T | Promise<T>, options: LockOptions = {}): Promise<T> {
  const lock = await runAsync(take(path, body, options, "withLock"));
  try {
    return await body();
  } finally {
    await runAsync(lock.release());
  }
}

/** `withLock`, blocking the thread while it waits. If `body` returns a promise, the lock is held until that settles. */
export function withLockSync<T>(path: string, body: () => T, options: LockOptions = {}): T {
  return holdDuring(runSync(take(path, body, options, "withLockSync")), body);
}

export function holdDuring<T>(lock: HeldLock, body: () => T): T {
  const release = (): void => runSync(lock.release());
  let result: T;
  try {
    result = body();
  } catch (error) {
    release();
    throw error;
  }
  if (isThenable(result)) {
    const stopRenewing = runSync(lock.keepRenewing());
    return Promise.resolve(result).finally(stopRenewing).finally(release) as T;
  }
  release();
  return result;
}
