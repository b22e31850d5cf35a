// The order in which locks are taken.
//
// A run's lock lies beside its file, where taskflow looks for it. That one lock is enough while the run has one copy
// and stays in its folder. To create, move or delete a run, first take the lock of its id, then the run lock in every
// folder involved, in name order, and look the run up again. The index lock is never taken while any of these is held.
import { emptyTrash } from "../artifacts/trash.js";
import { ensureFolder } from "../disk/folders.js";
import { type HeldLock, takeLock, type Wait } from "../lock/take.js";
import { checkNotAborted } from "../model/errors.js";
import { FLAT, type FlowDir, type RunId } from "../model/ids.js";
import { flowPath, idLockPath, runLockPath, runPath } from "../model/layout.js";
import { checkFlowName } from "../model/run.js";
import { type Copy, locate } from "../runs/locate.js";
import { listRoot, prepareToWrite } from "../runs/site.js";
import { type Op, sys } from "../sys/op.js";
import { finishDeletion } from "./burial.js";
import type { Store } from "./store.js";

export interface Intent {
  /** The folder that the run is to be written to, if that is known. */
  readonly target?: FlowDir;
  /** Takes the id's lock in any case. */
  readonly exclusive?: boolean;
  /** Called before anything is created, if the run has no file. */
  readonly ifMissing?: () => never;
}

class NeedsFolder {
  constructor(readonly target: FlowDir) {}
}

/** A run whose locks we hold. */
export class HeldRun {
  /** All of its files. No other process can add or remove one. */
  copies: readonly Copy[] = [];
  readonly locks = new Map<FlowDir, HeldLock>();
  idLock?: HeldLock;
  /** A folder that was asked for, and its spelling on disk. They differ only on a case-blind disk. */
  target?: { wanted: FlowDir; dir: FlowDir };
  /** Whether the run has a claim or a log that a write must take care of. */
  hasClaim = false;

  constructor(
    readonly store: Store,
    readonly id: RunId,
  ) {}

  /** The lock that fences changes to the run's claim and other belongings. */
  get lock(): HeldLock {
    return (this.locks.values().next().value ?? this.idLock) as HeldLock;
  }

  /** The locked folder for this flow. If there is none, the body is abandoned here and started again with one. */
  folderFor(flowName: string): FlowDir {
    const wanted = checkFlowName(flowName);
    if (this.target?.wanted === wanted) return this.target.dir;
    throw new NeedsFolder(wanted);
  }

  *releaseRunLocks(): Op<void> {
    for (const lock of [...this.locks.values()].reverse()) yield* lock.release();
    this.locks.clear();
  }
}

/** Runs `body` under a run's locks. One thread's calls for a run go in the order in which they were made. */
export function* withRunLocked<T>(
  store: Store,
  id: RunId,
  wait: Wait,
  intent: Intent,
  body: (held: HeldRun) => Op<T>,
): Op<T> {
  const deadline = (yield* sys.monotonic()) + wait.timeoutMs;
  const take: Take = (path) => takeBy(deadline, path, wait);
  const leave = yield* sys.enter(`${store.root}\0${id}`, wait.timeoutMs, wait.signal);
  try {
    checkNotAborted(wait.signal);
    for (let { target } = intent; ; ) {
      const held = new HeldRun(store, id);
      let trash: readonly string[] = [];
      try {
        if (intent.ifMissing && !store.readOnly) yield* requireCopy(store, id, intent.ifMissing);
        const { flowDirs } = yield* prepareToWrite(store);
        if (intent.exclusive || !(yield* lockInPlace(held, target, flowDirs, take))) {
          yield* lockAll(held, target, take);
          // A new run must inherit nothing from one with the same id whose deletion was cut short.
          trash = yield* finishDeletion(held);
        }
        return yield* body(held);
      } catch (error) {
        if (!(error instanceof NeedsFolder)) throw error;
        target = error.target;
      } finally {
        yield* held.releaseRunLocks();
        if (held.idLock) yield* held.idLock.release();
        if (trash.length > 0) yield* emptyTrash(store, trash);
      }
    }
  } finally {
    leave?.();
  }
}

type Take = (path: string) => Op<HeldLock>;

function* takeBy(deadline: number, path: string, { timeoutMs: statedMs, leaseMs, signal, warn }: Wait): Op<HeldLock> {
  const timeoutMs = Math.max(0, deadline - (yield* sys.monotonic()));
  return yield* takeLock(path, { timeoutMs, statedMs, leaseMs, signal, warn });
}

/** A store that does not exist has no run to lock, and must not be created for the attempt. */
function* requireCopy(store: Store, id: RunId, ifMissing: () => never): Op<void> {
  if (!(yield* listRoot(store)).hasOwn && (yield* locate(store, id)).copies.length === 0) ifMissing();
}

function* lockInPlace(held: HeldRun, target: FlowDir | undefined, dirs: readonly FlowDir[], take: Take): Op<boolean> {
  const { store, id } = held;
  const dir = target ?? (yield* locate(store, id)).copies[0]?.dir;
  if (dir === undefined || !dirs.includes(dir)) return false;
  if (target !== undefined && !(yield* sys.lstat(runPath(store, dir, id)))) return false;
  held.locks.set(dir, yield* take(runLockPath(store, dir, id)));
  held.copies = (yield* locate(store, id)).copies;
  if (held.copies.length === 1 && held.copies[0]?.dir === dir) {
    held.target = { wanted: dir, dir };
    return true;
  }
  yield* held.releaseRunLocks();
  return false;
}

function* lockAll(held: HeldRun, wanted: FlowDir | undefined, take: Take): Op<void> {
  const { store, id } = held;
  held.idLock = yield* take(idLockPath(store, id));
  if (wanted !== undefined) held.target = { wanted, dir: yield* makeFlowFolder(store, wanted) };
  // Taskflow does not take the id's lock, so it can add a copy until we hold the lock in that copy's folder.
  for (held.copies = (yield* locate(store, id)).copies; ; ) {
    const dirs = new Set(held.copies.map((copy) => copy.dir));
    if (held.target) dirs.add(held.target.dir);
    for (const dir of [...dirs].sort()) held.locks.set(dir, yield* take(runLockPath(store, dir, id)));
    held.copies = (yield* locate(store, id)).copies;
    if (held.copies.every((copy) => dirs.has(copy.dir))) break;
    yield* held.releaseRunLocks();
  }
  const [only] = held.copies;
  if (!held.target && only && only.dir !== FLAT) held.target = { wanted: only.dir, dir: only.dir };
}

/** On a case-blind disk the folder may exist under another spelling, and is then known by that one. */
function* makeFlowFolder(store: Store, wanted: FlowDir): Op<FlowDir> {
  if ((yield* listRoot(store)).flowDirs.includes(wanted)) return wanted;
  yield* ensureFolder(flowPath(store, wanted));
  const { flowDirs } = yield* listRoot(store);
  if (flowDirs.includes(wanted)) return wanted;
  return flowDirs.find((dir) => dir.toLowerCase() === wanted.toLowerCase()) ?? wanted;
}
