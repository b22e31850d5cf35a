// The limit on the runs of one group that living owners may hold. A claim names its run's group, and claims alone are
// counted, so the index plays no part. With the run's lock held:
//
// 1. Take the group's lock, which is the last in the order of locks.
// 2. Count the claims of the group whose owners are not proven dead. Stop if that is the limit.
// 3. Write our claim.
// 4. Check that the group's lock is still ours, and release it.

import { hashOfText } from "../../core/data/hash.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import { hasEnded, type Identity } from "../../core/process.js";
import { abandonClaim, writeClaim } from "../claims/claim-file.js";
import { type Context, lockWait } from "../context.js";
import { cacheStat, isUnchanged, type StatCache } from "../fs/index.js";
import { metaPath } from "../layout.js";
import {
  assertHeld,
  isCopy,
  judgeClaim,
  type LockHandle,
  type LockSnapshot,
  readLock,
  underLock,
} from "../lock/index.js";
import { machineOf } from "../process/liveness.js";
import { resourcePath, runsWith } from "../resources.js";
import type { LockedRun } from "../runs/locked-run.js";
import { faultOf, type Op, sys } from "../sys/index.js";

export interface KnownClaim {
  readonly cached: StatCache;
  readonly snapshot: LockSnapshot | undefined;
}

/** The last reading of each claim. It is read again only if its file has changed. */
const lastRead = new WeakMap<Context, Map<RunId, KnownClaim>>();

/** Each run's claim, if it has one. */
export function* readClaims(store: Context, ids: readonly RunId[]): Op<Map<RunId, LockSnapshot | undefined>> {
  const earlier = lastRead.get(store);
  const current = new Map<RunId, KnownClaim>();
  const paths = ids.map((id) => resourcePath(store, "claim", id));
  for (const [slot, stat] of (yield* sys.lstatAll(paths)).entries()) {
    const id = ids[slot] as RunId;
    const known = earlier?.get(ids[slot] as RunId);
    if (known && isUnchanged(known.cached, stat)) current.set(id, known);
    else if (stat)
      current.set(id, {
        cached: yield* cacheStat(known?.cached, stat),
        snapshot: yield* readLock(paths[slot] as string),
      });
  }
  lastRead.set(store, current);
  return new Map(ids.map((id) => [id, current.get(id)?.snapshot]));
}

/** Judges many claims at one moment, and probes a worker once however many of them it holds. */
export class Owners {
  private readonly living = new Map<string, Identity>();

  constructor(private readonly store: Context) {}

  *isGone(snapshot: LockSnapshot | undefined): Op<boolean> {
    const { owner } = snapshot ?? {};
    if (owner && (yield* sys.self()).held.has(owner.token)) return false;
    const name = JSON.stringify(owner?.identity);
    if (this.living.has(name) && snapshot && !(yield* isCopy(snapshot))) return false;
    const { verdict } = yield* judgeClaim(this.store, snapshot);
    if (!verdict.ownerIsGone && owner?.identity) this.living.set(name, owner.identity);
    return verdict.ownerIsGone;
  }

  /** Whether one of those that were alive has died since. It looks at no file. */
  *hasOneDied(): Op<boolean> {
    const self = (yield* sys.self()).identity;
    for (const identity of this.living.values()) {
      const { pid, start, thread } = identity;
      if (machineOf(identity, self) !== "here") continue;
      if (hasEnded(start, yield* sys.probe(pid, start ? thread : undefined, start))) return true;
    }
    return false;
  }
}

/**
 * How many of these runs each group has claimed, by its hash. An owner whose lease has run out may wake up and go on,
 * so it counts until recovery has taken its claim away.
 */
export function* countHolders(store: Context, ids: readonly RunId[]): Op<Map<unknown, number>> {
  const counts = new Map<unknown, number>();
  const owners = new Owners({ ...store, leaseMs: 0 });
  for (const snapshot of (yield* readClaims(store, ids)).values()) {
    const group = snapshot?.record?.group;
    if (group !== undefined && !(yield* owners.isGone(snapshot))) counts.set(group, (counts.get(group) ?? 0) + 1);
  }
  return counts;
}

/** Undefined if the group is full. */
export function* claimWithin(
  held: LockedRun,
  group: string,
  limit: number,
  wait: WaitOptions,
): Op<LockHandle | undefined> {
  const { store, id } = held;
  const hash = hashOfText(group);
  const write = () => writeClaim(store, id, held.lock, { group: hash });
  if (limit === Infinity) return yield* write();
  return yield* underLock(
    metaPath(store, `group.${hash}.lock`),
    { ...lockWait(store, wait), brief: true },
    function* (lock) {
      const claimed = yield* runsWith(store, "claim");
      if (claimed.length >= limit && ((yield* countHolders(store, claimed)).get(hash) ?? 0) >= limit) return undefined;
      const claim = yield* write();
      const fault = yield* faultOf(assertHeld(lock));
      if (!fault) return claim;
      yield* abandonClaim(claim);
      throw fault;
    },
  );
}
