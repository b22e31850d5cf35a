// Decides whether a lock or a claim may be taken from its owner.

import { LEASE_MS, quote } from "../../core/index.js";
import { hasEnded, machineOf } from "../process/snapshot.js";
import { type Identity, type Op, type Probe, sys } from "../sys/index.js";
import type { LockSnapshot, Owner } from "./record.js";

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

const steal = (because: string): Verdict => ({ ownerIsGone: true, because });
const keep = (because: string): Verdict => ({ ownerIsGone: false, because });

export function decideVerdict(owner: Owner | undefined, seen: Observed): Verdict {
  const { self, now, probe } = seen;
  // A date far in the future is as stale as one in the past: the clock was set back since.
  const isOld = (time: number): boolean => Math.abs(now - time) > LEASE_MS || seen.watchedMs > LEASE_MS;
  if (!owner) return isOld(seen.mtimeMs) ? steal("never wrote its name") : keep("may still be writing its name");

  const { identity } = owner;
  const where = identity ? machineOf(identity, self) : "here";
  if (where === "earlier-boot") return steal("ran before the machine restarted");
  if (where === "elsewhere") {
    // Here a date in the future may only be the other host's clock, so it takes watching to outlast it.
    const expired = seen.leaseMs > 0 && Math.max(now - seen.mtimeMs, seen.watchedMs) > seen.leaseMs;
    return expired ? steal("let its lease run out") : keep("is on another host or in another container");
  }
  if (!probe) return keep("cannot be probed");

  // If the clock was set back while the owner ran, its lock is dated before its own start.
  const aliveAt = Math.max(owner.ts, identity?.startedAt ?? -Infinity);
  if (identity?.start === undefined && (probe.startedAt ?? -Infinity) > aliveAt + LEASE_MS) {
    return steal("has ended, and a newer process has its pid");
  }
  if (hasEnded(identity?.start, probe)) {
    // Taskflow's record does not say which machine its pid is from.
    const proven = identity !== undefined || isOld(owner.ts) || isOld(seen.mtimeMs);
    return proven ? steal("has ended") : keep("seems to have ended less than 30 s ago");
  }
  if (identity?.pid === self.pid && identity.thread === self.thread) {
    return seen.heldHere ? { ...keep("is this same thread"), ownThread: true } : steal("failed to release it");
  }
  return keep(probe.state === "alive" ? "is alive" : "exists but cannot be inspected");
}

/** Makes the observations that `judge` needs. */
export function* verdictOn({ owner, stat }: LockSnapshot, leaseMs: number, watchedMs = 0): Op<Verdict> {
  const { identity: self, held } = yield* sys.self();
  const identity = owner?.identity;
  const canProbe = owner && (!identity || machineOf(identity, self) === "here");
  // Only a record with a start time was written where threads have kernel ids.
  const probe = canProbe ? yield* sys.probe(owner.pid, identity?.start ? identity.thread : undefined) : undefined;
  const heldHere = owner !== undefined && held.has(owner.token);
  return decideVerdict(owner, {
    self,
    now: yield* sys.realNow(),
    mtimeMs: stat.mtimeMs,
    watchedMs,
    probe,
    heldHere,
    leaseMs,
  });
}

export function describeOwner(owner: Owner | undefined): string {
  if (!owner) return "an unnamed process";
  return owner.identity ? `pid ${owner.pid} on ${quote(owner.identity.host)}` : `pid ${owner.pid}`;
}
