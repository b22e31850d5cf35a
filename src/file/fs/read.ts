import { parseRecord } from "../../core/data/json.js";
import { ABSENT, type File, failedWith, type Op, type Stat, sys } from "../sys/index.js";
import { giveWayToWriter } from "./in-use.js";

/** What `open` says of a symlink (EMLINK on FreeBSD), a socket, or a folder on Windows or opened for writing. */
export const NOT_A_FILE = ["ELOOP", "EMLINK", "ENXIO", "EOPNOTSUPP", "EISDIR"] as const;

export function* closing<T>(file: File, use: Op<T>): Op<T> {
  try {
    return yield* use;
  } finally {
    yield* sys.close(file);
  }
}

/** Opens a regular file for `use`, and closes it. Never follows a link or waits on a FIFO. */
export function* withFile<T>(path: string, use: (file: File, stat: Stat) => Op<T>): Op<T | "missing" | "not-a-file"> {
  yield* giveWayToWriter(path);
  let file: File;
  try {
    file = yield* sys.open(path, "read");
  } catch (error) {
    if (failedWith(error, ABSENT)) return "missing";
    if (failedWith(error, NOT_A_FILE)) return "not-a-file";
    throw error;
  }
  try {
    const stat = yield* sys.fstat(file);
    return stat.kind === "file" ? yield* use(file, stat) : "not-a-file";
  } finally {
    yield* sys.close(file);
  }
}

/** Reads `length` bytes, or fewer only where the file ends. */
export function* readAt(file: File, position: number, length: number): Op<Buffer> {
  let bytes = yield* sys.read(file, position, length);
  for (let more = bytes; more.length > 0 && bytes.length < length; ) {
    more = yield* sys.read(file, position + bytes.length, length - bytes.length);
    bytes = Buffer.concat([bytes, more]);
  }
  return bytes;
}

export interface Content {
  bytes: Buffer;
  stat: Stat;
}

export type NoContent = "missing" | "not-a-file" | "too-large";

/** Reads a whole file. A file that is there but cannot be read throws: it is neither missing nor damaged. */
export function readFile(path: string, maxBytes: number): Op<Content | NoContent> {
  return withFile(path, (file, stat) => readWhole(file, stat, maxBytes));
}

function* readWhole(file: File, stat: Stat, maxBytes: number): Op<Content | "too-large"> {
  return stat.size > maxBytes ? "too-large" : { bytes: yield* readAt(file, 0, stat.size), stat };
}

/**
 * Differs whenever the file has been replaced or written to. No program can set the change time. Within one tick of that
 * time only the modification time can differ, which `bumpMtime` sees to.
 */
export function stampOf(stat: Stat | undefined): string {
  return stat ? `${stat.ino}:${stat.size}:${Math.round(stat.ctimeMs * 1000)}:${Math.round(stat.mtimeMs * 1000)}` : "";
}

/** Two changes within one tick of the file system's clock look like one. Ticks last up to 10 ms, or 2 s on FAT. */
export function tickMs(stat: Stat): number {
  return stat.ctimeMs % 10 === 0 ? 2500 : 25;
}

export function isSameVersion(a: Stat | undefined, b: Stat | undefined): boolean {
  return a?.ino === b?.ino && a?.size === b?.size && a?.ctimeMs === b?.ctimeMs && a?.mtimeMs === b?.mtimeMs;
}

/** The `stat` of a file or folder just before it was read. */
export interface StatCache {
  readonly stat: Stat | undefined;
  readonly firstSeenAt: number;
  /** Whether any later change is sure to change `stat`, because its tick was over before the read. */
  readonly settled: boolean;
}

/** Call between the `stat` and the read. */
export function* cacheStat(earlier: StatCache | undefined, stat: Stat | undefined): Op<StatCache> {
  const now = yield* sys.monotonic();
  const firstSeenAt = earlier && isSameVersion(earlier.stat, stat) ? earlier.firstSeenAt : now;
  return { stat, firstSeenAt, settled: stat !== undefined && now - firstSeenAt > tickMs(stat) };
}

/** Whether what was read after `cached` was taken is sure to be current still. */
export function isUnchanged(cached: StatCache | undefined, stat: Stat | undefined): boolean {
  return cached?.settled === true && isSameVersion(cached.stat, stat);
}

/** The JSON object in a file. Undefined if the file is missing, and empty if it holds anything else. */
export function* readRecord(path: string, maxBytes: number): Op<Record<string, unknown> | undefined> {
  const content = yield* readFile(path, maxBytes);
  if (content === "missing") return undefined;
  return (typeof content === "string" ? undefined : parseRecord(content.bytes)) ?? {};
}
