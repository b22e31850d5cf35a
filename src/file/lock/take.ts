// Waiting for a lock, and running work under it.

import { dirname } from "node:path";
import { checkNotAborted, isStoreError, quote, RunStoreError, refreshIntervalMs, type Warn } from "../../core/index.js";
import { makeFolders } from "../fs/index.js";
import { type Fault, failedWith, type Op, SysError, sys } from "../sys/index.js";
import { awaitHandover, promiseHandover, requestHandover } from "./fairness.js";
import { type HoldOptions, type LeasedLock, type LockHandle, refresh, tryHold } from "./hold.js";
import { type LockRecord, readLock } from "./record.js";
import { releaseLock, steal } from "./steal.js";
import { describeOwner, type Verdict, verdictOn } from "./verdict.js";

export interface LockWait extends HoldOptions {
  /** 0 tries once, which includes clearing a dead owner's lock. */
  readonly timeoutMs: number;
  /** The caller's whole time limit, for the message, if `timeoutMs` is only what is left of it. */
  readonly statedMs?: number;
  readonly leaseMs: number;
  readonly signal?: AbortSignal;
  readonly warn?: Warn;
}

export interface HeldLock extends LockHandle {
  release(): Op<void>;
  /** Starts renewing the lease, and gives the function that stops it. An asynchronous holder does so from the start. */
  keepRenewing(): Op<() => void>;
}

/** A waiter that has waited this long requests a handover. */
const PATIENCE_MS = 2;
const FIRST_PAUSE_MS = 0.25;
const LONGEST_PAUSE_MS = 16;
/** Enough rounds without a pause to clear a dead lock under a few dead steal locks. */
const FREE_ROUNDS = 8;

/** Creates the lock's folder if it is missing. */
export function* takeLock(path: string, wait: LockWait): Op<HeldLock> {
  const began = yield* sys.monotonic();
  const leave = yield* sys.lockKey(path, wait.timeoutMs, wait.signal);
  try {
    yield* awaitHandover(path, began + wait.timeoutMs);
    // Without the thread's mutex the time is already up. One read of the lock then names its holder for the error.
    const { statedMs = wait.timeoutMs } = wait;
    const lock = yield* contend(path, leave ? wait : { ...wait, timeoutMs: 0 }, began, statedMs);
    const { blocking } = yield* sys.self();
    const keepRenewing = () => sys.every(refreshIntervalMs(wait.leaseMs), () => refresh(lock));
    const stop = blocking ? undefined : yield* keepRenewing();
    return Object.assign(lock, { keepRenewing, release: () => release(lock, wait, stop, leave) });
  } catch (error) {
    leave?.();
    throw error;
  }
}

function* release(lock: LeasedLock, wait: LockWait, stopRefreshing?: () => void, leave?: () => void): Op<void> {
  stopRefreshing?.();
  try {
    yield* releaseLock(lock, wait.warn);
    if (lock.wanted) yield* promiseHandover(lock.path, (yield* sys.monotonic()) - lock.lease.renewed.monotonic);
  } finally {
    leave?.();
  }
}

export function* underLock<T>(path: string, wait: LockWait, body: (lock: HeldLock) => Op<T>): Op<T> {
  const lock = yield* takeLock(path, wait);
  try {
    return yield* body(lock);
  } finally {
    yield* lock.release();
  }
}

interface Blocker {
  record?: LockRecord;
  verdict: Verdict;
  /** When this waiter first saw the lock as it is now. */
  since: number;
  cause?: SysError;
}

function* contend(path: string, wait: LockWait, began: number, statedMs: number): Op<LeasedLock> {
  let blocker: Blocker | undefined;
  let pauseMs = FIRST_PAUSE_MS;
  for (let freeRounds = FREE_ROUNDS; ; ) {
    checkNotAborted(wait.signal);
    if (!blocker) {
      const lock = yield* holdInFolder(path, wait);
      if (lock) return lock;
    }
    const earlier = blocker?.record?.owner?.token;
    blocker = yield* inspectOrSteal(path, wait, blocker);
    if (!blocker && freeRounds-- > 0) continue;
    if (blocker?.verdict.ownThread && (yield* sys.self()).blocking) {
      const message = `this thread already holds ${quote(path)}, and a synchronous call would wait for it for ever`;
      throw new RunStoreError("LOCK_DEADLOCK", message, { path });
    }
    const leftMs = began + wait.timeoutMs - (yield* sys.monotonic());
    if (leftMs <= 0) throw timedOut(path, statedMs, blocker, yield* sys.realNow());
    // A lock that changes hands is free now and then, and is worth a quick poll.
    if (blocker?.record?.owner?.token !== earlier) pauseMs = Math.min(pauseMs, 1);
    if (blocker?.record && (yield* sys.monotonic()) - began >= PATIENCE_MS)
      yield* requestHandover(path, blocker.record, wait.twin);
    const jitter = 0.5 + Number.parseInt((yield* sys.random()).slice(-2), 16) / 256;
    yield* sys.sleep(Math.min(pauseMs * jitter, leftMs), wait.signal);
    pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS);
    freeRounds = FREE_ROUNDS;
  }
}

/** An empty flow folder may be removed at any moment, so making it once is not enough. */
function* holdInFolder(path: string, wait: LockWait): Op<LeasedLock | undefined> {
  for (let attempt = 0; ; attempt++) {
    try {
      return yield* tryHold(path, wait.leaseMs, releaseLock, wait);
    } catch (error) {
      if (!failedWith(error, "ENOENT") || attempt === FREE_ROUNDS) throw error;
      yield* makeFolders(dirname(path));
    }
  }
}

/** Looks at the lock and steals it if that is allowed. Undefined if the name may be free now. */
function* inspectOrSteal(path: string, wait: LockWait, previous: Blocker | undefined): Op<Blocker | undefined> {
  const now = yield* sys.monotonic();
  let record: LockRecord | undefined;
  try {
    record = yield* readLock(path);
  } catch (error) {
    if (!(error instanceof SysError)) throw error;
    return { verdict: { ownerIsGone: false, because: `cannot be read (${error.code})` }, since: now, cause: error };
  }
  if (!record) return undefined;
  const before = previous?.record;
  const unchanged = before?.stat.mtimeMs === record.stat.mtimeMs && before.owner?.token === record.owner?.token;
  // Measured from the end of the first read to the start of this one, since the waiter may be suspended during either.
  const since = previous && unchanged ? previous.since : yield* sys.monotonic();
  const watchedMs = Math.max(0, now - since);
  const verdict = yield* verdictOn(record, wait.leaseMs, watchedMs);
  if (!verdict.ownerIsGone) return { record, verdict, since };

  const outcome = yield* steal(path, record, wait.leaseMs, watchedMs);
  if (outcome === "stolen") {
    const message = `took over a lock from ${describeOwner(record.owner)}, which ${verdict.because}`;
    wait.warn?.({ code: "LOCK_STOLEN", message, path });
  }
  if (typeof outcome === "string") return undefined;
  const because = `${verdict.because}, but the process that is clearing its lock ${outcome.because}`;
  return { record, verdict: { ...outcome, because }, since };
}

function timedOut(path: string, timeoutMs: number, blocker: Blocker | undefined, now: number): RunStoreError {
  const owner = blocker?.record?.owner;
  const taken = owner ? ` ${Math.max(0, Math.round((now - owner.ts) / 1000))} s ago` : "";
  const holder = blocker
    ? `was taken${taken} by ${describeOwner(owner)}, which ${blocker.verdict.because}`
    : "keeps changing hands";
  const message = `Lock timeout after ${timeoutMs}ms: ${quote(path)} ${holder}`;
  return new RunStoreError("LOCK_TIMEOUT", message, { path, cause: blocker?.cause?.cause });
}

export const isBusy = (fault: Fault): boolean => isStoreError(fault, "LOCK_TIMEOUT", "LOCK_DEADLOCK", "LOCK_LOST");
