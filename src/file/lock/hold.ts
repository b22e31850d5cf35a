// Creating a lock file, and proving that it is still ours.

import { MAX_LOCK_BYTES } from "../../core/index.js";
import { createWith, discard, IN_USE, readFile, tempPath, writeAll } from "../fs/index.js";
import { type File, failedWith, faultOf, type Op, type Stat, sys, tolerate } from "../sys/index.js";
import { beginLease, isInDoubt, type Lease, renew } from "./lease.js";
import { encodeOwner, hasToken, newOwner, type Owner } from "./record.js";

export interface LockHandle {
  readonly path: string;
  readonly owner: Owner;
  readonly stat: Stat;
  /** The temp file that a stealer removes. */
  readonly stage: string;
}

export interface LeasedLock extends LockHandle {
  readonly lease: Lease;
}

/** How exFAT, SMB, Android and others say that they have no hard links. */
const NO_LINKS = ["EPERM", "EACCES", "ENOTSUP", "EOPNOTSUPP", "ENOSYS", "EISDIR", "EXDEV", "EMLINK"];

export function writeOwner(path: string, owner: Owner, durable = false): Op<Stat> {
  return createWith(path, (file) => fillOwner(file, owner, durable));
}

function* fillOwner(file: File, owner: Owner, durable: boolean): Op<Stat> {
  yield* writeAll(file, encodeOwner(owner));
  if (durable) yield* sys.fsync(file);
  return yield* sys.fstat(file);
}

/** Gives up a lock that was made but cannot be trusted. */
type Release = (lock: LeasedLock) => Op<void>;

/** Links a finished record to the lock's name, so that no kill leaves an empty lock. Undefined if the name is taken. */
export function* tryHold(path: string, leaseMs: number, release: Release): Op<LeasedLock | undefined> {
  const lease = yield* beginLease(leaseMs);
  const owner = yield* newOwner();
  const { held } = yield* sys.self();
  const stage = tempPath(path, owner.pid, owner.token);
  const lock = { path, owner, stage, lease, stat: yield* writeOwner(stage, owner) };
  let result: LeasedLock | undefined;
  held.add(owner.token);
  try {
    yield* sys.link(stage, path);
    result = lock;
  } catch (error) {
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

export function* stillOwns({ path, owner, stat }: LockHandle): Op<boolean> {
  const content = yield* readFile(path, MAX_LOCK_BYTES);
  // Inode numbers are reused at once on ext4, so only the token proves that this lock is ours.
  return typeof content === "object" && content.stat.ino === stat.ino && hasToken(content, owner);
}

/** Renews the lease. A failure is left to the next renewal; a lost lock shows at the next commit. */
export function* refresh(lock: LeasedLock): Op<void> {
  yield* faultOf(renewIfOwned(lock));
}

function* renewIfOwned(lock: LeasedLock): Op<void> {
  if (yield* stillOwns(lock)) yield* renew(lock.lease, lock.path);
}
