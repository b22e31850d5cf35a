// Removing a dead owner's lock. Unlinking cannot be made conditional, so only one stealer acts at a time:
//
// 1. Take the steal lock for this one generation of the lock. Taskflow uses the same name.
// 2. Read the lock again. Stop unless it is the same generation and may still be stolen.
// 3. Remove the owner's staged file, so that an owner that only overslept cannot commit it.
// 4. Remove the lock, unless the steal lock's own lease may have expired. This is the commit.
// 5. Release the steal lock.
//
// A crash leaves a steal lock with a dead owner, which the next stealer clears by these same steps.

import type { Warn } from "../../core/index.js";
import { removeFile, rename, tempPath, vacate } from "../fs/index.js";
import { ABSENT, type Fault, isFault, type Op, sys, tolerate } from "../sys/index.js";
import { closeHandle, type LeasedLock, stillOwns, tryHold } from "./hold.js";
import { isInDoubt } from "./lease.js";
import { generationOf, type LockRecord, readLock, stagePath, stealLockPath } from "./record.js";
import { type Verdict, verdictOn } from "./verdict.js";

/** `retry`: something changed, so try again at once. A verdict is about the other stealer that blocks us. */
export type StealOutcome = "stolen" | "retry" | Verdict;

/** `path` is a lock or a steal lock. `watchedMs` is how long the caller has seen it unchanged. */
export function* steal(path: string, target: LockRecord, leaseMs: number, watchedMs = 0): Op<StealOutcome> {
  // A lock made without a link was empty at first. A stealer that saw it so holds a steal lock of another name.
  const earlierPath = stealLockPath(path, { owner: undefined, stat: target.stat });
  if (target.owner && (yield* sys.lstat(earlierPath))) return yield* clearStealLock(earlierPath, leaseMs);

  const stealPath = stealLockPath(path, target);
  const stealLock = yield* tryHold(stealPath, leaseMs, releaseLock);
  if (!stealLock) return yield* clearStealLock(stealPath, leaseMs);
  try {
    const current = yield* readLock(path);
    if (!current || generationOf(current) !== generationOf(target)) return "retry";
    const unchanged = current.stat.mtimeMs === target.stat.mtimeMs;
    if (!(yield* verdictOn(current, leaseMs, unchanged ? watchedMs : 0)).ownerIsGone) return "retry";
    const { owner } = current;
    const stage = owner && stagePath(path, owner);
    if (stage) yield* removeStage(stage, tempPath(`${path}.stolen`, owner.pid, owner.token));
    if (yield* isInDoubt(stealLock.lease)) return "retry";
    yield* current.stat.kind === "folder" ? tolerate("ENOENT", sys.rmdir(path)) : vacate(path);
    return "stolen";
  } finally {
    yield* releaseLock(stealLock);
  }
}

/** A stage that is a folder is a deleter's bin, which may hold a large tree. A later sweep removes it. */
function* removeStage(stage: string, aside: string): Op<void> {
  const kind = (yield* sys.lstat(stage))?.kind;
  if (kind) yield* kind === "folder" ? tolerate(ABSENT, rename(stage, aside)) : removeFile(stage);
}

function* clearStealLock(stealPath: string, leaseMs: number): Op<StealOutcome> {
  const stealLock = yield* readLock(stealPath);
  if (!stealLock) return "retry";
  const verdict = yield* verdictOn(stealLock, leaseMs);
  if (!verdict.ownerIsGone) return verdict;
  const outcome = yield* steal(stealPath, stealLock, leaseMs);
  return outcome === "stolen" ? "retry" : outcome;
}

// Giving up a lock. While its lease cannot have expired, nobody can be stealing it, so the holder just unlinks it.
// Otherwise that unlink could cross with a stealer's, and one of the two would remove the next holder's lock. The
// holder then disowns the lock and steals it like anyone else, which is why the two protocols share this file.

const RELEASE_ATTEMPTS = 5;

const BACKGROUND_RETRY_MS = 1000;

/** Gives true once the lock is gone or another's, false if a stealer is still at work on it, or else the fault. */
function* tryRelease(lock: LeasedLock): Op<boolean | Fault> {
  const { path, owner, lease } = lock;
  try {
    if (!(yield* stillOwns(lock))) return true;
    if (!(yield* isInDoubt(lease))) {
      yield* vacate(path);
      return true;
    }
    (yield* sys.self()).held.delete(owner.token);
    const seen = yield* readLock(path);
    return seen?.owner?.token !== owner.token || (yield* steal(path, seen, lease.ms)) === "stolen";
  } catch (error) {
    if (isFault(error)) return error;
    throw error;
  }
}

/**
 * Never throws: the work under the lock is done, and its result must reach the caller. If the file cannot be removed
 * now, this thread keeps trying in the background, and takes it back if it needs the lock first.
 */
export function* releaseLock(lock: LeasedLock, warn?: Warn): Op<void> {
  const left: [path: string, fault: Fault | false][] = [];
  for (const each of lock.twin ? [{ ...lock, path: lock.twin }, lock] : [lock]) {
    let outcome = yield* tryRelease(each);
    for (let attempt = 1; outcome !== true && attempt < RELEASE_ATTEMPTS; attempt++) {
      yield* sys.sleep(attempt);
      outcome = yield* tryRelease(each);
    }
    if (outcome !== true) left.push([each.path, outcome]);
  }
  (yield* sys.self()).held.delete(lock.owner.token);
  yield* closeHandle(lock);
  for (const [path, fault] of left) {
    if (fault) warn?.({ code: "LEFTOVER", message: `a lock could not be released: ${fault.message}`, path });
    // From here on this thread's other operations may steal it.
    lock.lease.doubted = true;
    const stop = yield* sys.every(BACKGROUND_RETRY_MS, function* () {
      if ((yield* tryRelease({ ...lock, path })) === true) stop();
    });
  }
}
