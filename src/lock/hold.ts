// Creating a lock file, and proving that it is still ours.

import { readFile } from "../disk/read.js";
import { tempPath } from "../disk/temp.js";
import { createWith, discard, IN_USE, writeAll } from "../disk/write.js";
import { MAX_LOCK_BYTES } from "../model/limits.js";
import type { File, Stat } from "../sys/calls.js";
import { failedWith, faultOf, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { beginLease, isInDoubt, type Lease, renew } from "./lease.js";
import { encodeOwner, hasToken, newOwner, type Owner } from "./record.js";
import { letGo } from "./release.js";

export interface Holding {
  readonly path: string;
  readonly owner: Owner;
  readonly stat: Stat;
  /** The temp file that a stealer removes. */
  readonly stage: string;
}

export interface Tenure extends Holding {
  readonly lease: Lease;
}

/** How exFAT, SMB, Android and others say that they have no hard links. */
const NO_LINKS = ["EPERM", "EACCES", "ENOTSUP", "EOPNOTSUPP", "ENOSYS", "EISDIR", "EXDEV", "EMLINK"];

export function writeOwner(path: string, owner: Owner, durable = false): Op<Stat> {
  return createWith(path, (file) => sign(file, owner, durable));
}

function* sign(file: File, owner: Owner, durable: boolean): Op<Stat> {
  yield* writeAll(file, encodeOwner(owner));
  if (durable) yield* sys.fsync(file);
  return yield* sys.fstat(file);
}

/** Links a finished record to the lock's name, so that no kill leaves an empty lock. Undefined if the name is taken. */
export function* tryHold(path: string, leaseMs: number): Op<Tenure | undefined> {
  const lease = yield* beginLease(leaseMs);
  const owner = yield* newOwner();
  const { held } = yield* sys.self();
  const stage = tempPath(path, owner.pid, owner.token);
  const holding = { path, owner, stage, lease, stat: yield* writeOwner(stage, owner) };
  let result: Tenure | undefined;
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

function* holdWithoutLinks(wanted: Tenure): Op<Tenure | undefined> {
  // On Windows a name that is being deleted answers EPERM until its last reader closes it.
  const taken = (yield* sys.self()).platform === "win32" ? ["EEXIST", ...IN_USE] : "EEXIST";
  const file = yield* tolerate(taken, sys.open(wanted.path, "create"));
  if (!file) return undefined;
  let tenure: Tenure;
  try {
    tenure = { ...wanted, stat: yield* sys.fstat(file) };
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
    isOurs = !(yield* isInDoubt(tenure.lease)) && (yield* stillOwns(tenure));
    return isOurs ? tenure : undefined;
  } finally {
    if (!isOurs) yield* letGo(tenure);
  }
}

export function* stillOwns({ path, owner, stat }: Holding): Op<boolean> {
  const content = yield* readFile(path, MAX_LOCK_BYTES);
  // Inode numbers are reused at once on ext4, so only the token proves that this lock is ours.
  return typeof content === "object" && content.stat.ino === stat.ino && hasToken(content, owner);
}

/** Renews the lease. A failure is left to the next renewal; a lost lock shows at the next commit. */
export function* refresh(tenure: Tenure): Op<void> {
  yield* faultOf(renewIfOwned(tenure));
}

function* renewIfOwned(tenure: Tenure): Op<void> {
  if (yield* stillOwns(tenure)) yield* renew(tenure.lease, tenure.path);
}
