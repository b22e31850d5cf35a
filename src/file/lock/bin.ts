// Removing files under a lock in such a way that a holder that outslept its lease cannot:
//
// 1. Make the lock's stage a folder, the bin.
// 2. Check that nobody has begun to steal the lock, and then that it is still ours.
// 3. Rename what is to go into the bin. This is the commit.
//
// A stealer that begins after step 2 takes the bin away before it frees the lock, so step 3 comes first or fails.

import { basename, sep } from "node:path";
import { rename, vacate } from "../fs/index.js";
import { ABSENT, faultOf, type Op, type Stat, succeeds, sys, tolerate } from "../sys/index.js";
import { assertHeld, clearStage } from "./fence.js";
import type { LockHandle } from "./hold.js";

/** The name of the one file in a bin that `removeUnder` made. */
export const BINNED = "removed";

/** False if there is no spare folder to be had. Another process may be using it, and anyone may have put a link there. */
function* borrow(spare: string, { stage }: LockHandle): Op<boolean> {
  return !(yield* faultOf(sys.rename(spare, stage))) && (yield* sys.lstat(stage))?.kind === "folder";
}

/** Returns the bin's path. The caller removes the bin or moves it away. */
export function* openBin(lock: LockHandle, spare?: string): Op<string> {
  const isBorrowed = spare !== undefined && (yield* borrow(spare, lock));
  if (!isBorrowed && !(yield* succeeds("EEXIST", sys.mkdir(lock.stage, 0o700)))) {
    yield* clearStage(lock);
    yield* sys.mkdir(lock.stage, 0o700);
  }
  const fault = yield* faultOf(assertHeld(lock));
  if (!fault) return lock.stage;
  yield* faultOf(sys.rmdir(lock.stage));
  throw fault;
}

/** A rename changes the change time, so that cannot be compared. */
const isSameFile = (a: Stat | undefined, b: Stat): boolean =>
  a?.ino === b.ino && a.size === b.size && a.mtimeMs === b.mtimeMs;

/**
 * Removes a file. False if it is gone, or if it was read as `read` and a program that takes no lock has changed it.
 * Removing a folder can wait for the disk, so a frequent caller names a `spare`, where the bin is kept between uses.
 */
export function* removeUnder(lock: LockHandle, path: string, read?: Stat, spare?: string): Op<boolean> {
  const binned = (yield* openBin(lock, spare)) + sep + BINNED;
  let isEmptied = false;
  try {
    if (read && !isSameFile(yield* sys.lstat(path), read)) return false;
    if (!(yield* succeeds(ABSENT, rename(path, binned)))) {
      yield* assertHeld(lock);
      return false;
    }
    const arrived = read && (yield* tolerate(["EIO", "EPERM"], sys.lstat(binned)));
    const swapped = arrived !== undefined && !isSameFile(read, arrived);
    if (swapped && !(yield* sys.lstat(path))) yield* rename(binned, path);
    else isEmptied = !(yield* faultOf(vacate(binned, lock.path)));
    return !swapped;
  } finally {
    const isKept = spare !== undefined && isEmptied && !(yield* faultOf(sys.rename(lock.stage, spare)));
    if (!isKept) yield* faultOf(sys.rmdir(lock.stage));
  }
}

/**
 * Moves the file beside the lock, if it exists. The path goes through the bin, so this fails once the bin is gone.
 * Windows resolves ".." without looking, which leaves only the check of step 2.
 */
export function* renameUnder(lock: LockHandle, from: string, to: string): Op<void> {
  const bin = yield* openBin(lock);
  try {
    if (!(yield* succeeds(ABSENT, rename([bin, "..", basename(from)].join(sep), to)))) yield* assertHeld(lock);
  } finally {
    yield* faultOf(sys.rmdir(bin));
  }
}
