// Creating a lock file, and proving that it is still ours.

import { MAX_LOCK_BYTES } from "../../core/index.js";
import { discard, IN_USE, readFile, tempPath, writeAll } from "../fs/index.js";
import { type File, failedWith, faultOf, type Op, type Stat, sys, tolerate } from "../sys/index.js";
import { beginLease, isInDoubt, type Lease, renew } from "./lease.js";
import { encodeOwner, hasToken, newOwner, type Owner } from "./record.js";

export interface LockHandle {
  readonly path: string;
  readonly owner: Owner;
  readonly stat: Stat;
  /** The temp file that a stealer removes. */
  readonly stage: string;
  /** While the file is open its inode number is not reused, and an `lstat` can prove that it is still ours. */
  file?: File;
  /** Set once the file is seen to have grown, which is how a waiter requests a handover. */
  wanted?: boolean;
  /** The name that a stealer's lock would have, once it has been worked out. */
  stealPath?: string;
  /** A second lock that is held with this one, as another name of its file. That spares making a file for it. */
  twin?: string;
}

export interface HoldOptions {
  /** Whether it is held only for one write, and so may keep its file open meanwhile. */
  readonly brief?: boolean;
  /** The lock that a holder of this one may hold as its twin. */
  readonly twin?: string;
  /** Whether to take the twin too, if it is free. */
  readonly withTwin?: boolean;
}

export interface LeasedLock extends LockHandle {
  readonly lease: Lease;
}

/** How exFAT, SMB, Android and others say that they have no hard links. */
const NO_LINKS = ["EPERM", "EACCES", "ENOTSUP", "EOPNOTSUPP", "ENOSYS", "EISDIR", "EXDEV", "EMLINK"];

/** Creates a file that `fill` writes, and leaves it open. Leaves nothing behind on failure. */
export function* createOpen(path: string, fill: (file: File) => Op<Stat>): Op<{ file: File; stat: Stat }> {
  const file = yield* sys.open(path, "create");
  try {
    return { file, stat: yield* fill(file) };
  } catch (error) {
    yield* faultOf(sys.close(file));
    yield* discard(path);
    throw error;
  }
}

export function* writeRecord(file: File, record: Uint8Array): Op<Stat> {
  yield* writeAll(file, record, 0);
  return yield* sys.fstat(file);
}

export function* closeHandle(handle: LockHandle): Op<void> {
  const { file } = handle;
  handle.file = undefined;
  if (file) yield* faultOf(sys.close(file));
}

/** Gives up a lock that was made but cannot be trusted. */
type Release = (lock: LeasedLock) => Op<void>;

/**
 * Links a finished record to the lock's name, so that no kill leaves an empty lock. Undefined if the name is taken.
 * A `brief` lock keeps its file open, which makes it cheaper to check.
 */
export function* tryHold(
  path: string,
  leaseMs: number,
  release: Release,
  options: HoldOptions = {},
): Op<LeasedLock | undefined> {
  const { brief, twin, withTwin } = options;
  const lease = yield* beginLease(leaseMs);
  const owner = yield* newOwner();
  const { held, platform } = yield* sys.self();
  const stage = tempPath(path, owner.pid, owner.token);
  const { file, stat } = yield* createOpen(stage, (created) => writeRecord(created, encodeOwner(owner)));
  const lock: LeasedLock = { path, owner, stage, lease, stat, file };
  // On Windows the stage's name could not be used again while its file is open.
  if (!brief || platform === "win32") yield* closeHandle(lock);
  let result: LeasedLock | undefined;
  held.add(owner.token);
  try {
    yield* sys.link(stage, path);
    result = lock;
    // Linked from the stage: if our lease has expired, the lock's name may be another holder's file.
    if (twin && withTwin && !(yield* faultOf(sys.link(stage, twin)))) lock.twin = twin;
  } catch (error) {
    yield* closeHandle(lock);
    if (failedWith(error, NO_LINKS)) result = yield* holdWithoutLinks(lock, release);
    else if (!failedWith(error, ["EEXIST", "EBUSY"])) throw error;
  } finally {
    if (!result) held.delete(owner.token);
    yield* discard(stage);
  }
  return result;
}

function* holdWithoutLinks(wanted: LeasedLock, release: Release): Op<LeasedLock | undefined> {
  // On Windows a name that is being deleted answers EPERM until its last reader closes it.
  const taken = (yield* sys.self()).platform === "win32" ? ["EEXIST", ...IN_USE] : "EEXIST";
  const file = yield* tolerate(taken, sys.open(wanted.path, "create"));
  if (!file) return undefined;
  let lock: LeasedLock;
  try {
    lock = { ...wanted, stat: yield* sys.fstat(file) };
    yield* writeAll(file, encodeOwner(wanted.owner));
  } catch (error) {
    yield* faultOf(sys.close(file));
    if (!(yield* isInDoubt(wanted.lease))) yield* discard(wanted.path);
    throw error;
  }
  yield* faultOf(sys.close(file));
  let isOurs = false;
  try {
    // The lock was empty for a moment. If we were suspended in that moment, a stealer may be at work on it.
    isOurs = !(yield* isInDoubt(lock.lease)) && (yield* stillOwns(lock));
    return isOurs ? lock : undefined;
  } finally {
    if (!isOurs) yield* release(lock);
  }
}

export function* stillOwns(handle: LockHandle): Op<boolean> {
  const { path, owner, stat, file } = handle;
  if (file && stat.ino !== 0 && Number.isSafeInteger(stat.ino)) {
    const now = yield* sys.lstat(path);
    if (now?.ino !== stat.ino) return false;
    if (now.size === stat.size && now.mtimeMs === stat.mtimeMs) return true;
  }
  const content = yield* readFile(path, MAX_LOCK_BYTES);
  // Inode numbers are reused at once on ext4, so only the token proves that this lock is ours.
  if (typeof content === "string" || content.stat.ino !== stat.ino || !hasToken(content, owner)) return false;
  handle.wanted = content.stat.size > stat.size;
  return true;
}

/** Renews the lease. A failure is left to the next renewal; a lost lock shows at the next commit. */
export function* refresh(lock: LeasedLock): Op<void> {
  yield* faultOf(renewIfOwned(lock));
}

function* renewIfOwned(lock: LeasedLock): Op<void> {
  if (yield* stillOwns(lock)) yield* renew(lock.lease, lock.path);
}
