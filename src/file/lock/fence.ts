// Writing under a lock in such a way that a holder that outslept its lease cannot commit:
//
// 1. Write the new content to the lock's stage, a temp file named after the holder's token.
// 2. Check that nobody has begun to steal the lock, and then that it is still ours.
// 3. Rename the stage onto the target. This is the commit.
//
// A stealer that begins after step 2 removes the stage before it frees the lock, so step 3 comes first or fails.

import { quote, RunStoreError } from "../../core/index.js";
import { createFile, discard, rename, vacate, type WriteOptions } from "../fs/index.js";
import { failedWith, type Op, sys } from "../sys/index.js";
import { type LockHandle, stillOwns } from "./hold.js";
import { stealLockPath } from "./record.js";

function lockLost({ path }: LockHandle): RunStoreError {
  const message = `the lock ${quote(path)} was taken over while this process held it, so nothing was written`;
  return new RunStoreError("LOCK_LOST", message, { path });
}

/** Throws LOCK_LOST unless the lock is ours and undisputed. */
export function* assertHeld(lock: LockHandle): Op<void> {
  lock.stealPath ??= stealLockPath(lock.path, lock);
  if ((yield* sys.lstat(lock.stealPath)) || !(yield* stillOwns(lock))) throw lockLost(lock);
}

/** The lock's own record is still at the stage if its removal failed. */
export const clearStage = (lock: LockHandle): Op<void> => vacate(lock.stage, lock.path);

const renameStage = (lock: LockHandle, target: string): Op<void> => rename(lock.stage, target);

/** `create` makes the file at the path that it is given. */
export function* commitWith<T>(
  lock: LockHandle,
  target: string,
  create: (stage: string) => Op<T>,
  publish = renameStage,
): Op<T> {
  try {
    const result = yield* stageWith(lock, create);
    yield* assertHeld(lock);
    yield* publish(lock, target);
    return result;
  } catch (error) {
    yield* discard(lock.stage);
    if (failedWith(error, "ENOENT")) yield* assertHeld(lock);
    throw error;
  }
}

function* stageWith<T>(lock: LockHandle, create: (stage: string) => Op<T>): Op<T> {
  try {
    return yield* create(lock.stage);
  } catch (error) {
    if (!failedWith(error, "EEXIST")) throw error;
    yield* clearStage(lock);
    return yield* create(lock.stage);
  }
}

/** The caller syncs the target's folder if it needs the new name to be durable. */
export function commit(lock: LockHandle, target: string, data: Uint8Array, options?: WriteOptions): Op<void> {
  return commitWith(lock, target, (stage) => createFile(stage, data, options));
}
