import { dirname } from "node:path";
import { ABSENT, type File, faultOf, type Op, type Stat, SysError, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { syncFolder } from "./folders.js";
import { onWindows, retryOnBusy } from "./in-use.js";
import { closing, NOT_A_FILE, tickMs } from "./read.js";
import { newTempPath } from "./temp.js";

/** A disk that fills up takes part of a write and reports nothing. Only the next write says why. */
export function* writeAll(file: File, data: Uint8Array, position?: number): Op<void> {
  for (let done = 0; done < data.length; ) {
    const at = position === undefined ? undefined : position + done;
    const count = yield* sys.write(file, done === 0 ? data : data.subarray(done), at);
    if (count === 0) throw new SysError("EIO", "write", file.path);
    done += count;
  }
}

/**
 * Appends a record with a single write, so that other appenders cannot land inside it. A record must start with its
 * delimiter: after a short write it is written again whole, and readers skip the torn one.
 */
export function* appendRecord(file: File, record: Uint8Array): Op<void> {
  for (let attempt = 0; attempt < 3; attempt++) {
    if ((yield* sys.write(file, record)) === record.length) return;
  }
  throw new SysError("ENOSPC", "write", file.path);
}

/** Creates a file that must not exist and lets `fill` write it. Leaves nothing behind on failure. */
export function* createWith<T>(path: string, fill: (file: File) => Op<T>, permissions?: number): Op<T> {
  const file = yield* sys.open(path, "create", permissions);
  try {
    return yield* closing(file, fill(file));
  } catch (error) {
    yield* discard(path);
    throw error;
  }
}

export interface WriteOptions {
  durable?: boolean;
  /** Exact permissions. Without them the umask decides. */
  permissions?: number;
}

export function createFile(path: string, data: Uint8Array, options: WriteOptions = {}): Op<void> {
  return createWith(path, (file) => fillFile(file, data, options), options.permissions);
}

export function* fillFile(file: File, data: Uint8Array, { durable, permissions }: WriteOptions): Op<void> {
  if (permissions !== undefined) yield* tolerate(["EPERM", "ENOTSUP"], sys.fchmod(file, permissions));
  yield* writeAll(file, data);
  if (durable) yield* sys.fsync(file);
}

/**
 * Dates a new file after the versions that it replaces, if they are so recent that it could get the stamp of one of
 * their forerunners: the same tick, the same size and a reused inode. Where times cannot be set, that risk stays.
 */
export function* bumpMtime(path: string, versions: readonly Stat[]): Op<void> {
  const now = yield* sys.realNow();
  const recent = versions.filter((stat) => Math.abs(now - stat.ctimeMs) < tickMs(stat));
  if (recent.length > 0) yield* faultOf(sys.touch(path, Math.max(now, ...recent.map((stat) => stat.mtimeMs)) + 0.01));
}

/** Removes a temp file on the way out of a failure. The first error is the one to report; a sweep gets what is left. */
export function* discard(path: string): Op<void> {
  yield* faultOf(sys.unlink(path));
}

export function rename(from: string, to: string): Op<void> {
  return retryOnBusy(() => sys.rename(from, to), to);
}

/** Removes a name. One that is already gone counts as removed. */
export function removeFile(path: string): Op<void> {
  return tolerate(
    ABSENT,
    retryOnBusy(() => sys.unlink(path)),
  );
}

/** Makes a file's new name survive a power cut. Windows cannot sync a folder, so there the file is flushed again. */
export function* syncName(path: string): Op<void> {
  yield* (yield* onWindows()) ? syncContent(path) : syncFolder(dirname(path));
}

/** Syncs what anyone has written to a file. False if there is none. */
export function* syncContent(path: string): Op<boolean> {
  const opening = retryOnBusy(() => sys.open(path, "update"));
  const file = yield* tolerate(ABSENT, opening);
  if (file) yield* closing(file, sys.fsync(file));
  return file !== undefined;
}

/** The permissions that a replacement should carry over from the file that it replaces. */
export function permissionsOf(stat: Stat | undefined): number | undefined {
  return stat?.kind === "file" ? stat.mode & 0o777 : undefined;
}

/** Gives `path` new content in one step, without a lock. A link at that name is replaced, not followed. */
export function* replaceFile(path: string, data: Uint8Array, options: WriteOptions = {}): Op<void> {
  const temp = yield* newTempPath(path);
  yield* createFile(temp, data, options);
  try {
    yield* rename(temp, path);
  } catch (error) {
    yield* discard(temp);
    throw error;
  }
  if (options.durable) yield* syncName(path);
}

/**
 * Freeing a file's blocks can wait for the disk, and takes over 10 ms for a large one. That falls to the last close of a
 * file that is open, and not to the call that replaces or removes it. Windows replaces no open file.
 */
export function* freeingLater<T>(path: string, removing: Op<T>): Op<T> {
  if (yield* onWindows()) return yield* removing;
  const old = yield* tolerate([...ABSENT, ...NOT_A_FILE, ...UNREADABLE], sys.open(path, "read"));
  try {
    return yield* removing;
  } finally {
    if (old) yield* sys.closeLater(old);
  }
}
