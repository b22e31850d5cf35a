// The limits on a group of runs. A claim names its run's group, and claims alone are counted, so the index plays no
// part. A dead owner's claim counts until recovery has put its run back in its place. With the run's lock held:
//
// 1. Take the group's lock, which is the last in the order of locks.
// 2. Stop if the group's claims are at its limit, or its recent hand-outs at its rate.
// 3. For a rate, store the time of this hand-out.
// 4. Write our claim, and check that the group's lock is still ours.
// 5. Write the run. For a rate, do that before releasing the lock, and then date the hand-out anew: the window begins
//    when a worker gets the run, and not when it asked.

import { hashOfText } from "../../core/data/hash.js";
import { isFiniteNumber, parseJson } from "../../core/data/json.js";
import { invalid, MIB, type RunId, type WaitOptions } from "../../core/index.js";
import {
  handOutsInWindow,
  type Limits,
  LimitTable,
  parseLimits,
  type Rate,
  rateFreesAt,
  type StoredLimits,
} from "../../core/queue/limits.js";
import { abandonClaim, writeClaim } from "../claims/claim-file.js";
import { type Context, ensureDurableFolder, lockWait } from "../context.js";
import { cacheStat, isUnchanged, readFile, type StatCache, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import {
  assertHeld,
  commit,
  type HeldLock,
  type LockHandle,
  type LockRecord,
  readLock,
  removeUnder,
  takeLock,
} from "../lock/index.js";
import { resourcePath, runsWith } from "../resources.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { changeSetting, readSetting, type Setting } from "../settings.js";
import { faultOf, type Op, sys } from "../sys/index.js";

export const RATES = "rates";

/** A list of `{ group, …limits }`, since a group's name can be any text, and so cannot be a key. */
type LimitList = readonly ({ readonly group: string } & Limits)[];

const listOf = (stored: StoredLimits): LimitList =>
  Object.entries(stored).map(([group, limits]) => ({ group, ...limits }));
const recordOf = (list: LimitList): StoredLimits =>
  parseLimits(Object.fromEntries(list.map(({ group, ...limits }) => [group, limits])));

export const LIMITS: Setting<LimitList> = {
  name: "limits",
  parse(json = []) {
    if (Array.isArray(json) && json.every((each) => typeof each?.group === "string")) return listOf(recordOf(json));
    throw invalid("the limits", "a list of objects that each name a group", json);
  },
};

const tables = new WeakMap<LimitList, LimitTable>();

/** The same object for as long as the limits stay the same. */
export function* readLimits(store: Context): Op<LimitTable> {
  const list = yield* readSetting(store, LIMITS);
  const table = tables.get(list) ?? new LimitTable(recordOf(list));
  tables.set(list, table);
  return table;
}

export function* getLimits(store: Context): Op<StoredLimits> {
  return recordOf(yield* readSetting(store, LIMITS));
}

export function* changeLimits(
  store: Context,
  change: (stored: StoredLimits) => StoredLimits,
  wait: WaitOptions,
): Op<void> {
  // biome-ignore lint/correctness/useYield: the change needs no system call.
  yield* changeSetting(store, LIMITS, wait, function* (list) {
    return listOf(change(recordOf(list)));
  });
}

interface KnownClaim {
  readonly cached: StatCache;
  readonly record: LockRecord | undefined;
}

/** The last reading of each claim. */
export class ClaimCache {
  private readonly known = new Map<RunId, KnownClaim>();

  constructor(private readonly store: Context) {}

  /** The runs that have a claim. It forgets the others. */
  *list(): Op<RunId[]> {
    const ids = yield* runsWith(this.store, "claim");
    const present = new Set(ids);
    for (const id of this.known.keys()) if (!present.has(id)) this.known.delete(id);
    return ids;
  }

  last(id: RunId): LockRecord | undefined {
    return this.known.get(id)?.record;
  }

  /** Each run's claim, if it has one. A file is read again only if it has changed. */
  *read(ids: readonly RunId[]): Op<Map<RunId, LockRecord | undefined>> {
    const claims = new Map<RunId, LockRecord | undefined>();
    const paths = ids.map((id) => resourcePath(this.store, "claim", id));
    for (const [slot, stat] of (ids.length > 0 ? yield* sys.lstatAll(paths) : []).entries()) {
      const id = ids[slot] as RunId;
      let known = this.known.get(id);
      if (stat && !isUnchanged(known?.cached, stat))
        known = { cached: yield* cacheStat(known?.cached, stat), record: yield* readLock(paths[slot] as string) };
      if (stat && known) this.known.set(id, known);
      else this.known.delete(id);
      claims.set(id, stat && known?.record);
    }
    return claims;
  }
}

const ratePath = (store: Context, group: string): string => metaPath(store, RATES, hashOfText(group));

/** The file's own time dates its last entry. One that cannot be read counts as a whole window's hand-outs at that time. */
function* readHandOuts(store: Context, group: string, { max }: Rate): Op<number[]> {
  const content = yield* readFile(ratePath(store, group), MIB);
  if (typeof content === "string") return [];
  const parsed = parseJson(content.bytes);
  const times =
    parsed.ok && Array.isArray(parsed.value) && parsed.value.every(isFiniteNumber) ? parsed.value : undefined;
  const writtenAt = Math.round(content.stat.mtimeMs);
  return times ? [...times.slice(0, -1), Math.max(times.at(-1) ?? -Infinity, writtenAt)] : Array(max).fill(writtenAt);
}

/** When the group's rate next allows a hand-out, if it does not now. */
export function* groupRateFreesAt(store: Context, group: string, rate: Rate): Op<number | undefined> {
  const times = yield* readHandOuts(store, group, rate);
  return rateFreesAt(handOutsInWindow(times, rate, yield* sys.now()), rate);
}

/** Steps 2 and 3 for a rate. Gives the time until which the group must wait, if it must. */
function* countHandOut(store: Context, group: string, rate: Rate, lock: HeldLock): Op<number | undefined> {
  const stored = yield* readHandOuts(store, group, rate);
  const now = yield* sys.now();
  const recent = handOutsInWindow(stored, rate, now);
  const until = rateFreesAt(recent, rate);
  if (until !== undefined && stored.every((time) => time <= now)) return until;
  yield* ensureDurableFolder(store, RATES);
  const times = until === undefined ? [...recent, now] : recent;
  yield* commit(lock, ratePath(store, group), Buffer.from(JSON.stringify(times)), { durable: store.durable });
  yield* sys.touch(ratePath(store, group), now);
  if (store.durable) yield* syncFolder(metaPath(store, RATES));
  return until;
}

const lockGroup = (store: Context, hash: string, wait: WaitOptions): Op<HeldLock> =>
  takeLock(metaPath(store, `group.${hash}.lock`), { ...lockWait(store, wait), brief: true });

/** Removes a group's hand-outs once they lie outside the window of every rate. */
export function* clearHandOuts(store: Context, hash: string, wait: WaitOptions): Op<void> {
  const path = metaPath(store, RATES, hash);
  function* isSpent(): Op<boolean> {
    const ageMs = (yield* sys.now()) - ((yield* sys.lstat(path))?.mtimeMs ?? Infinity);
    return ageMs > 0 && (yield* readSetting(store, LIMITS)).every(({ rate }) => ageMs > (rate?.perMs ?? 0));
  }
  if (!(yield* isSpent())) return;
  const lock = yield* lockGroup(store, hash, wait);
  try {
    if (yield* isSpent()) yield* removeUnder(lock, path);
  } finally {
    yield* lock.release();
  }
}

/** Why a group takes no run now. Without `until`, it is full. */
export class HeldBack {
  constructor(readonly until?: number) {}
}

export interface GroupTerms extends Limits {
  readonly group: string;
  /** For the group's lock. */
  readonly wait: WaitOptions;
  /** Step 2 for a concurrency, under the group's lock. */
  hasRoom(): Op<boolean>;
}

/** Writes the run's claim within its group's limits, and calls `start` to write the run. `start` owns the claim. */
export function* claimWithin<T>(
  held: LockedRun,
  terms: GroupTerms,
  start: (claim: LockHandle) => Op<T>,
): Op<T | HeldBack> {
  const { store, id } = held;
  const { group, concurrency = Infinity, rate } = terms;
  const hash = hashOfText(group);
  if (concurrency === Infinity && !rate) return yield* start(yield* writeClaim(store, id, held.lock, hash));

  const lock = yield* lockGroup(store, hash, terms.wait);
  let claim: LockHandle;
  try {
    if (concurrency < Infinity && !(yield* terms.hasRoom())) return new HeldBack();
    const until = rate && (yield* countHandOut(store, group, rate, lock));
    if (until !== undefined) return new HeldBack(until);
    claim = yield* writeClaim(store, id, held.lock, hash);
    const fault = yield* faultOf(assertHeld(lock));
    if (fault) {
      yield* abandonClaim(claim);
      throw fault;
    }
    if (rate) {
      const started = yield* start(claim);
      yield* faultOf(sys.touch(ratePath(store, group), yield* sys.now()));
      return started;
    }
  } finally {
    yield* lock.release();
  }
  return yield* start(claim);
}
