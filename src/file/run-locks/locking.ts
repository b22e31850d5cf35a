// The order in which locks are taken.
//
// A run's lock lies beside its file, where taskflow looks for it. That one lock is enough while the run has one copy
// and stays in its folder. To create, move or delete a run, first take the lock of its id, then the run lock in every
// folder involved, in name order, and look the run up again. A run whose id has just been made needs only the lock beside
// its file, since nobody else can ask for it. The index lock is never taken while any of these is held.

import { checkNotAborted, FLAT, type FlowDir, type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { listRoot, lockWait, prepareToWrite, type RootListing } from "../context.js";
import { ensureFolder } from "../fs/index.js";
import { flowPath, idLockPath, runLockPath, runPath, traceLockPath } from "../layout.js";
import { type HeldLock, type HoldOptions, type LockWait, takeLock } from "../lock/index.js";
import { currentLocations, locate, locateIn, lookUp, rememberedDir, search } from "../runs/locate.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { emptyTrash } from "../trash.js";
import { type ExclusiveRun, LockedRun, Relock } from "./locked-run.js";

export interface Intent {
  /** The folder that the run is to be written to, if that is known. */
  readonly target?: FlowDir;

  /** A store that does not exist has no run to lock, and is then not created for the attempt. */
  readonly mustExist?: boolean;
  /** The id has just been made, and has been told to nobody. */
  readonly isNewId?: boolean;
  /** Whether to take the trace's lock too, where that costs no wait. */
  readonly withTraceLock?: boolean;
}

/** Runs `body` under as few locks as the run needs. */
export function withRunLocked<T>(
  store: Store,
  id: RunId,
  options: WaitOptions,
  intent: Intent,
  body: (held: LockedRun) => Op<T | Relock>,
): Op<T> {
  return underRunMutex(store, id, options, intent.target, (target, take) =>
    lockRun(store, id, { ...intent, target }, take, body),
  );
}

/** Runs `body` under all of a run's locks. A deletion that was cut short is left for `body` to finish. */
export function withIdLocked<T>(
  store: Store,
  id: RunId,
  options: WaitOptions,
  body: (held: ExclusiveRun) => Op<T | Relock>,
): Op<T> {
  return underRunMutex(store, id, options, undefined, function* (target, take) {
    const listing = yield* prepareToWrite(store);
    return yield* lockExclusively(store, id, listing, target, take, body);
  });
}

/** One thread's calls for a run go in the order in which they were made, and each has one deadline for all its locks. */
function* underRunMutex<T>(
  store: Store,
  id: RunId,
  options: WaitOptions,
  first: FlowDir | undefined,
  attempt: (target: FlowDir | undefined, take: Take) => Op<T | Relock>,
): Op<T> {
  const wait = lockWait(store, options);
  const deadline = (yield* sys.monotonic()) + wait.timeoutMs;
  const leave = yield* sys.lockKey(`${store.root}\0${id}`, wait.timeoutMs, wait.signal);
  store.writers++;
  try {
    checkNotAborted(wait.signal);
    for (let target = first; ; ) {
      const result = yield* attempt(target, (path, options) => takeBy(deadline, path, wait, options));
      if (!(result instanceof Relock)) return result;
      target = result.target;
    }
  } finally {
    store.writers--;
    leave?.();
  }
}

function* lockRun<T>(store: Store, id: RunId, intent: Intent, take: Take, body: (held: LockedRun) => Op<T>): Op<T> {
  const listing = yield* prepareToWrite(store, intent.mustExist ? () => requireCopy(store, id) : undefined);
  const inPlace = new LockedRun(store, id);
  try {
    if (yield* lockInPlace(inPlace, intent, listing, take)) return yield* body(inPlace);
  } finally {
    yield* inPlace.releaseRunLocks();
  }
  const trash: string[] = [];
  try {
    return yield* lockExclusively(store, id, listing, intent.target, take, function* (held) {
      const createdIn = held.copies.length === 0 ? held.target?.dir : undefined;
      held.isClean = yield* store.maintenance.clearRemains(held, trash, createdIn);
      return yield* body(held);
    });
  } finally {
    yield* emptyTrash(store, trash);
  }
}

function* requireCopy(store: Store, id: RunId): Op<void> {
  if ((yield* locate(store, id)).copies.length === 0) throw runNotFound(id);
}

function* lockExclusively<T>(
  store: Store,
  id: RunId,
  listing: RootListing,
  target: FlowDir | undefined,
  take: Take,
  body: (held: ExclusiveRun) => Op<T>,
): Op<T> {
  const idLock = yield* take(idLockPath(store, id));
  const held = Object.assign(new LockedRun(store, id), { idLock });
  try {
    yield* lockCopies(held, listing, target, take);
    return yield* body(held);
  } finally {
    yield* held.releaseRunLocks();
    yield* idLock.release();
  }
}

type Take = (path: string, options?: HoldOptions) => Op<HeldLock>;

function* takeBy(
  deadline: number,
  path: string,
  { timeoutMs: statedMs, leaseMs, signal, warn }: LockWait,
  { twin, withTwin }: HoldOptions = {},
): Op<HeldLock> {
  const timeoutMs = Math.max(0, deadline - (yield* sys.monotonic()));
  return yield* takeLock(path, { timeoutMs, statedMs, leaseMs, signal, warn, brief: true, twin, withTwin });
}

function* lockIn({ store, id, locks }: LockedRun, dir: FlowDir, take: Take, withTwin?: boolean): Op<void> {
  locks.set(dir, yield* take(runLockPath(store, dir, id), { twin: traceLockPath(store, dir, id), withTwin }));
}

function* lockInPlace(held: LockedRun, intent: Intent, listing: RootListing, take: Take): Op<boolean> {
  const { target, isNewId } = intent;
  const { store, id } = held;
  const guess = rememberedDir(id, listing, store.known.locations);
  const dir = target ?? guess ?? (yield* search(store, id, yield* currentLocations(store, listing))).copies[0]?.dir;
  if (dir === undefined || dir === FLAT || !listing.realDirs.has(dir)) return false;
  if (target !== undefined && target !== guess && !isNewId && !(yield* sys.lstat(runPath(store, dir, id))))
    return false;

  yield* lockIn(held, dir, take, intent.withTraceLock);
  held.locations = yield* currentLocations(store, listing);
  held.copies = (yield* isNewId ? locateIn(store, id, [dir]) : lookUp(store, id, listing, held.locations)).copies;
  held.target = { wanted: dir, dir };
  held.isNew = isNewId === true && held.copies.length === 0;
  return held.isNew || (held.copies.length === 1 && held.copies[0]?.dir === dir);
}

function* lockCopies(held: ExclusiveRun, listing: RootListing, wanted: FlowDir | undefined, take: Take): Op<void> {
  const { store, id } = held;
  if (wanted !== undefined) held.target = { wanted, dir: yield* makeFlowFolder(store, listing, wanted) };
  held.locations = yield* currentLocations(store, listing);
  // A run that is to be written is most likely new, and the search under its lock is then the only one.
  if (!held.target) held.copies = (yield* locate(store, id)).copies;
  // Taskflow does not take the id's lock, so it can add a copy until we hold the lock in that copy's folder.
  for (;;) {
    const dirs = new Set(held.copies.map((copy) => copy.dir));
    if (held.target) dirs.add(held.target.dir);
    for (const dir of [...dirs].sort()) yield* lockIn(held, dir, take);
    held.copies = (yield* locate(store, id)).copies;
    if (held.copies.every((copy) => dirs.has(copy.dir))) break;
    yield* held.releaseRunLocks();
  }
  const [only] = held.copies;
  if (!held.target && only && only.dir !== FLAT) held.target = { wanted: only.dir, dir: only.dir };
}

/** On a case-blind disk the folder may exist under another spelling, and is then known by that one. */
function* makeFlowFolder(store: Store, listing: RootListing, wanted: FlowDir): Op<FlowDir> {
  if (listing.realDirs.has(wanted)) return wanted;
  yield* ensureFolder(flowPath(store, wanted));
  const { flowDirs } = yield* listRoot(store);
  if (flowDirs.includes(wanted)) return wanted;
  return flowDirs.find((dir) => dir.toLowerCase() === wanted.toLowerCase()) ?? wanted;
}
