// Judging a claim: like a lock, except that an empty claim and a copy of a claim have no owner.

import { machineOf } from "../process/liveness.js";
import { type Op, type Stat, sys } from "../sys/index.js";
import type { LockRecord, Owner } from "./record.js";
import { type Verdict, verdictOn } from "./verdict.js";

export interface ClaimState {
  readonly owner: Owner | undefined;
  readonly verdict: Verdict;
  readonly group?: unknown;
}

const NOBODY: ClaimState = { owner: undefined, verdict: { ownerIsGone: true, because: "is gone" } };

export function* judgeClaim(store: { readonly leaseMs: number }, seen: LockRecord | undefined): Op<ClaimState> {
  // A claim is never seen half written, so one that names no owner has none.
  if (!seen?.owner) return NOBODY;
  const { owner } = seen;
  if (yield* isCopy(seen))
    return { owner, verdict: { ownerIsGone: true, because: "never held this copy of its claim" } };
  return { owner, verdict: yield* verdictOn(seen, store.leaseMs) };
}

/** From another machine inode numbers mean nothing. There a copy is never renewed, and its lease runs out. */
export function* isCopy({ owner, record, stat }: LockRecord): Op<boolean> {
  const isHere = owner?.identity && machineOf(owner.identity, (yield* sys.self()).identity) === "here";
  return Boolean(isHere) && typeof record?.file === "string" && record.file !== fileId(stat, record.file.includes(":"));
}

/** Tells a file from a copy of it. A restored file often gets its old inode number again, but not its birth time. */
export const fileId = ({ ino, birthtimeMs }: Stat, withBirth: boolean): string =>
  withBirth ? `${ino}:${birthtimeMs}` : `${ino}`;
