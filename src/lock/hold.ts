// Creating a lock file, proving that it is still ours, and giving it up.
import { tempPath } from "../disk/temp.js";
import { createWith, discard, IN_USE, removeFile, writeAll } from "../disk/write.js";
import type { Warn } from "../model/problems.js";
import type { Stat } from "../sys/calls.js";
import { failedWith, faultOf, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { encodeOwner, newOwner, type Owner, sight } from "./record.js";

export interface Holding {
  readonly path: string;
  readonly owner: Owner;
  readonly stat: Stat;
  /** The temp file that a stealer removes. */
  readonly stage: string;
}

/** How exFAT, SMB, Android and others say that they have no hard links. */
const NO_LINKS = ["EPERM", "EACCES", "ENOTSUP", "EOPNOTSUPP", "ENOSYS", "EISDIR", "EXDEV", "EMLINK"];
const RELEASE_ATTEMPTS = 5;

export function writeOwner(path: string, owner: Owner, durable = false): Op<Stat> {
  return createWith(path, function* (file) {
    yield* writeAll(file, encodeOwner(owner));
    if (durable) yield* sys.fsync(file);
    return yield* sys.fstat(file);
  });
}

/** Links a finished record to the lock's name, so that no kill leaves an empty lock. Undefined if the name is taken. */
export function* tryHold(path: string): Op<Holding | undefined> {
  const owner = yield* newOwner();
  const { held } = yield* sys.self();
  const stage = tempPath(path, owner.pid, owner.token);
  const holding = { path, owner, stage, stat: yield* writeOwner(stage, owner) };
  let result: Holding | undefined;
  held.add(owner.token);
  try {
    yield* sys.link(stage, path);
    result = holding;
  } catch (error) {
    if (failedWith(error, NO_LINKS)) result = yield* holdWithoutLinks(holding);
    else if (!failedWith(error, ["EEXIST", "EBUSY"])) throw error;
  } finally {
    if (!result) held.delete(owner.token);
    yield* discard(stage);
  }
  return result;
}

function* holdWithoutLinks(wanted: Holding): Op<Holding | undefined> {
  // On Windows a name that is being deleted answers EPERM until its last reader closes it.
  const taken = (yield* sys.self()).platform === "win32" ? ["EEXIST", ...IN_USE] : "EEXIST";
  const file = yield* tolerate(taken, sys.open(wanted.path, "create"));
  if (!file) return undefined;
  let holding: Holding;
  try {
    yield* writeAll(file, encodeOwner(wanted.owner));
    holding = { ...wanted, stat: yield* sys.fstat(file) };
  } catch (error) {
    yield* discard(wanted.path);
    throw error;
  } finally {
    yield* faultOf(sys.close(file));
  }
  // The lock was empty for a moment. If we were suspended in that moment, it may have been stolen.
  return (yield* stillOwns(holding)) ? holding : undefined;
}

export function* stillOwns({ path, owner, stat }: Holding): Op<boolean> {
  const seen = yield* sight(path);
  // Inode numbers are reused at once on ext4, so only the token proves that this lock is ours.
  return seen?.stat.ino === stat.ino && seen.owner?.token === owner.token;
}

/** Renews the lease. A failure is left to the next renewal; a lost lock shows at the next commit. */
export function* refresh(holding: Holding): Op<void> {
  yield* faultOf(touchIfOwned(holding));
}

function* touchIfOwned(holding: Holding): Op<void> {
  if (yield* stillOwns(holding)) yield* sys.touch(holding.path, yield* sys.now());
}

function* removeIfOwned(holding: Holding): Op<void> {
  if (yield* stillOwns(holding)) yield* removeFile(holding.path);
}

/**
 * Never throws: the work under the lock is done, and its result must reach the caller. If the file cannot be removed
 * now, this thread keeps trying in the background, and takes it back if it needs the lock first.
 */
export function* letGo(holding: Holding, warn?: Warn): Op<void> {
  const { held } = yield* sys.self();
  let fault = yield* faultOf(removeIfOwned(holding));
  for (let attempt = 1; fault && attempt < RELEASE_ATTEMPTS; attempt++) {
    yield* sys.sleep(attempt);
    fault = yield* faultOf(removeIfOwned(holding));
  }
  held.delete(holding.owner.token);
  if (!fault) return;
  warn?.({ code: "LEFTOVER", message: `a lock could not be released: ${fault.message}`, path: holding.path });
  const stop = yield* sys.every(1000, function* () {
    // Another of this thread's operations may be taking the lock back, so join its queue.
    const leave = yield* sys.enter(holding.path, 0);
    if (leave && !(yield* faultOf(removeIfOwned(holding)))) stop();
    leave?.();
  });
}
