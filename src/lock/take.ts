// Waiting for a lock, and running work under it.
import { dirname } from "node:path";
import { makeFolders } from "../disk/folders.js";
import { checkNotAborted, quote, RunStoreError } from "../model/errors.js";
import { LEASE_MS } from "../model/limits.js";
import type { Warn } from "../model/problems.js";
import { failedWith, SysError } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { type Holding, refresh, type Tenure, tryHold } from "./hold.js";
import { describeOwner, type Verdict, verdictOn } from "./judge.js";
import { type Sighting, sight } from "./record.js";
import { letGo } from "./release.js";
import { steal } from "./steal.js";

export interface Wait {
  /** 0 tries once, which includes clearing a dead owner's lock. */
  readonly timeoutMs: number;
  /** The caller's whole time limit, for the message, if `timeoutMs` is only what is left of it. */
  readonly statedMs?: number;
  readonly leaseMs: number;
  readonly signal?: AbortSignal;
  readonly warn?: Warn;
}

export interface HeldLock extends Holding {
  release(): Op<void>;
  /** Starts renewing the lease, and gives the function that stops it. An asynchronous holder does so from the start. */
  keepRenewing(): Op<() => void>;
}

const FIRST_PAUSE_MS = 0.25;
const LONGEST_PAUSE_MS = 16;
/** Enough rounds without a pause to clear a dead lock under a few dead claims. */
const FREE_ROUNDS = 8;

/** Six renewals to a lease, so that a busy event loop can miss a few. Others may judge us by the default lease. */
export function refreshIntervalMs(leaseMs: number): number {
  return Math.min(leaseMs || LEASE_MS, LEASE_MS) / 6;
}

/** Creates the lock's folder if it is missing. */
export function* takeLock(path: string, wait: Wait): Op<HeldLock> {
  checkNotAborted(wait.signal);
  const began = yield* sys.monotonic();
  const leave = yield* sys.enter(path, wait.timeoutMs, wait.signal);
  try {
    // Without a turn the time is already up, and one look at the lock names its holder.
    const { statedMs = wait.timeoutMs } = wait;
    const holding = yield* contend(path, leave ? wait : { ...wait, timeoutMs: 0 }, began, statedMs);
    const { blocking } = yield* sys.self();
    const keepRenewing = () => sys.every(refreshIntervalMs(wait.leaseMs), () => refresh(holding));
    const stop = blocking ? undefined : yield* keepRenewing();
    const { owner, stat, stage } = holding;
    return { path, owner, stat, stage, keepRenewing, release: () => release(holding, wait, stop, leave) };
  } catch (error) {
    leave?.();
    throw error;
  }
}

function* release(tenure: Tenure, wait: Wait, stopRefreshing?: () => void, leave?: () => void): Op<void> {
  stopRefreshing?.();
  try {
    yield* letGo(tenure, wait.warn);
  } finally {
    leave?.();
  }
}

export function* underLock<T>(path: string, wait: Wait, body: (lock: HeldLock) => Op<T>): Op<T> {
  const lock = yield* takeLock(path, wait);
  try {
    return yield* body(lock);
  } finally {
    yield* lock.release();
  }
}

interface Obstacle {
  sighting?: Sighting;
  verdict: Verdict;
  /** When this waiter first saw the lock as it is now. */
  since: number;
  cause?: SysError;
}

function* contend(path: string, wait: Wait, began: number, statedMs: number): Op<Tenure> {
  let obstacle: Obstacle | undefined;
  let pauseMs = FIRST_PAUSE_MS;
  for (let freeRounds = FREE_ROUNDS; ; ) {
    checkNotAborted(wait.signal);
    if (!obstacle) {
      const holding = yield* holdInFolder(path, wait.leaseMs);
      if (holding) return holding;
    }
    obstacle = yield* confront(path, wait, obstacle);
    if (!obstacle && freeRounds-- > 0) continue;
    if (obstacle?.verdict.ownThread && (yield* sys.self()).blocking) {
      const message = `this thread already holds ${quote(path)}, and a synchronous call would wait for it for ever`;
      throw new RunStoreError("LOCK_DEADLOCK", message, { path });
    }
    const leftMs = began + wait.timeoutMs - (yield* sys.monotonic());
    if (leftMs <= 0) throw timedOut(path, statedMs, obstacle, yield* sys.now());
    const jitter = 0.5 + Number.parseInt((yield* sys.random()).slice(-2), 16) / 256;
    yield* sys.sleep(Math.min(pauseMs * jitter, leftMs), wait.signal);
    pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS);
    freeRounds = FREE_ROUNDS;
  }
}

/** An empty flow folder may be removed at any moment, so making it once is not enough. */
function* holdInFolder(path: string, leaseMs: number): Op<Tenure | undefined> {
  for (let attempt = 0; ; attempt++) {
    try {
      return yield* tryHold(path, leaseMs);
    } catch (error) {
      if (!failedWith(error, "ENOENT") || attempt === FREE_ROUNDS) throw error;
      yield* makeFolders(dirname(path));
    }
  }
}

/** Looks at the lock and steals it if that is allowed. Undefined if the name may be free now. */
function* confront(path: string, wait: Wait, previous: Obstacle | undefined): Op<Obstacle | undefined> {
  const now = yield* sys.monotonic();
  let sighting: Sighting | undefined;
  try {
    sighting = yield* sight(path);
  } catch (error) {
    if (!(error instanceof SysError)) throw error;
    return { verdict: { steal: false, because: `cannot be read (${error.code})` }, since: now, cause: error };
  }
  if (!sighting) return undefined;
  const before = previous?.sighting;
  const unchanged = before?.stat.mtimeMs === sighting.stat.mtimeMs && before.owner?.token === sighting.owner?.token;
  const since = previous && unchanged ? previous.since : now;
  const verdict = yield* verdictOn(sighting, wait.leaseMs, now - since);
  if (!verdict.steal) return { sighting, verdict, since };

  const outcome = yield* steal(path, sighting, wait.leaseMs, now - since);
  if (outcome === "stolen") {
    const message = `took over a lock from ${describeOwner(sighting.owner)}, which ${verdict.because}`;
    wait.warn?.({ code: "LOCK_STOLEN", message, path });
  }
  if (typeof outcome === "string") return undefined;
  const because = `${verdict.because}, but the process that is clearing its lock ${outcome.because}`;
  return { sighting, verdict: { ...outcome, because }, since };
}

function timedOut(path: string, timeoutMs: number, obstacle: Obstacle | undefined, now: number): RunStoreError {
  const owner = obstacle?.sighting?.owner;
  const taken = owner ? ` ${Math.max(0, Math.round((now - owner.ts) / 1000))} s ago` : "";
  const holder = obstacle
    ? `was taken${taken} by ${describeOwner(owner)}, which ${obstacle.verdict.because}`
    : "keeps changing hands";
  const message = `Lock timeout after ${timeoutMs}ms: ${quote(path)} ${holder}`;
  return new RunStoreError("LOCK_TIMEOUT", message, { path, cause: obstacle?.cause?.cause });
}
