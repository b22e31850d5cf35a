// Decides whether a lock or a claim may be taken from its owner. One rule holds on every platform:
//
// 1. An owner that is proven dead loses it at once: its boot, its pid or its thread is gone, or its pid is another's.
// 2. One that is proven alive keeps it, however long it is silent.
// 3. Any other keeps it for as long as it renews its lease.
//
// Linux has both proofs in /proc. Elsewhere it is only quick to see that a pid is free. Finding a process's start time
// there means running a program, which is done only once the heartbeat is stale.

import { LEASE_MS, quote, refreshIntervalMs } from "../../core/index.js";
import { hasEnded } from "../../core/process.js";
import { identifyRarely, isNewer, machineOf } from "../process/liveness.js";
import { type Identity, type Op, type Probe, sys } from "../sys/index.js";
import { type LockRecord, type Owner, readLock } from "./record.js";

export interface Observed {
  self: Identity;
  now: number;
  mtimeMs: number;
  /** How long this waiter has seen the file unchanged, on a clock that does not jump. */
  watchedMs: number;
  /** Undefined if the owner's pid means nothing here. */
  probe: Probe | undefined;
  /** Whether this thread knows the token as one that it holds. */
  heldHere: boolean;
  /** 0 turns leases off. */
  leaseMs: number;
}

export interface Verdict {
  ownerIsGone: boolean;
  /** The owner is this very thread, which cannot release while it blocks. */
  ownThread?: true;
  /** Completes the sentence "The owner ...". */
  because: string;
}

/** An owner that has missed this many heartbeats is worth a slow query. */
const MISSED_BEATS = 2;

const steal = (because: string): Verdict => ({ ownerIsGone: true, because });
const keep = (because: string): Verdict => ({ ownerIsGone: false, because });

/** A date in the future may come from another host's clock. The lease then runs from when we first saw it. */
const leaseHasExpired = ({ leaseMs, now, mtimeMs, watchedMs }: Observed): boolean =>
  leaseMs > 0 && Math.max(now - mtimeMs, watchedMs) > leaseMs;

/** A date far in the future is as stale as one in the past: the clock was set back since. */
const isOlder = (time: number, ageMs: number, { now, watchedMs }: Observed): boolean =>
  Math.max(Math.abs(now - time), watchedMs) > ageMs;

/** When the owner was surely alive. If the clock was set back while it ran, its lock is dated before its own start. */
const aliveAt = ({ ts, identity }: Owner): number => Math.max(ts, identity?.startedAt ?? -Infinity);

/** Whether the probed process is the owner's, and the owner's thread still runs in it. */
function isProvenAlive(owner: Owner, { start, startedAt = Number.NaN, thread }: Identity, probe: Probe): boolean {
  if (start !== undefined) return probe.start === start;
  // No two processes have one pid at once, and the main thread ends only with its process.
  const probed = probe.startedAt ?? Number.NaN;
  return thread === 0 && probed <= aliveAt(owner) && probed > startedAt - LEASE_MS;
}

export function decideVerdict(owner: Owner | undefined, seen: Observed): Verdict {
  const { self, probe } = seen;
  const isOld = (time: number): boolean => isOlder(time, LEASE_MS, seen);
  if (!owner) return isOld(seen.mtimeMs) ? steal("never wrote its name") : keep("may still be writing its name");

  const { identity } = owner;
  const byLease = (because: string) => (leaseHasExpired(seen) ? steal("let its lease run out") : keep(because));
  const where = identity ? machineOf(identity, self) : "here";
  if (where === "earlier-boot") return steal("ran before the machine restarted");
  if (where === "elsewhere") return byLease("is on another host or in another container");
  if (!probe) return keep("cannot be probed");

  const isThisThread = identity?.pid === self.pid && identity.thread === self.thread;
  if (isThisThread && seen.heldHere) return { ...keep("is this same thread"), ownThread: true };
  if (identity?.start === undefined && isNewer(probe, aliveAt(owner))) {
    return steal("has ended, and a newer process has its pid");
  }
  if (hasEnded(identity?.start, probe)) {
    // Taskflow's record does not say which machine its pid is from.
    const proven = identity !== undefined || isOld(owner.ts) || isOld(seen.mtimeMs);
    return proven ? steal("has ended") : keep("seems to have ended less than 30 s ago");
  }
  if (isThisThread) return steal("failed to release it");
  const because = probe.state === "alive" ? "is alive" : "exists but cannot be inspected";
  // Taskflow renews no lease, and would go on writing after it lost its lock.
  return !identity || isProvenAlive(owner, identity, probe) ? keep(because) : byLease(because);
}

/** Makes the observations that `decideVerdict` needs. While the owner's heartbeat is fresh, it starts no program. */
export function* verdictOn({ owner, stat }: LockRecord, leaseMs: number, watchedMs = 0): Op<Verdict> {
  const { identity: self, held } = yield* sys.self();
  const heldHere = owner !== undefined && held.has(owner.token);
  const now = yield* sys.realNow();
  const seen: Observed = { self, now, mtimeMs: stat.mtimeMs, watchedMs, probe: undefined, heldHere, leaseMs };
  const identity = owner?.identity;
  if (owner && (!identity || machineOf(identity, self) === "here")) {
    // Only a record with a start time was written where threads have kernel ids.
    seen.probe = yield* sys.probe(owner.pid, identity?.start ? identity.thread : undefined, identity?.start);
    const isOpen = seen.probe.state !== "dead" && seen.probe.startedAt === undefined && !heldHere;
    if (isOpen && isOlder(stat.mtimeMs, MISSED_BEATS * refreshIntervalMs(leaseMs), seen)) {
      seen.probe = yield* identifyRarely(owner.pid, identity?.startedAt ?? owner.ts);
    }
  }
  return decideVerdict(owner, seen);
}

/** Whether there is a lock at `path` that may not be taken from its owner. */
export function* isHeld(path: string, leaseMs: number): Op<boolean> {
  const lock = yield* readLock(path);
  return lock !== undefined && !(yield* verdictOn(lock, leaseMs)).ownerIsGone;
}

export function describeOwner(owner: Owner | undefined): string {
  if (!owner) return "an unnamed process";
  return owner.identity ? `pid ${owner.pid} on ${quote(owner.identity.host)}` : `pid ${owner.pid}`;
}
