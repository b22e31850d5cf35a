// Files that grow in place. A symlink would carry a write out of the store, and so would a hard link, as a backup
// leaves them: a file with a second name is copied before it is changed.

import type { Reads } from "../../core/data/range-reads.js";
import { MIB, quote, RunStoreError } from "../../core/index.js";
import { ABSENT, type File, failedWith, faultOf, type Op, type OpenMode, type Stat, sys } from "../sys/index.js";
import { giveWayToWriter } from "./in-use.js";
import { closing, NOT_A_FILE, readAt } from "./read.js";
import { writeAll } from "./write.js";

export interface OpenFile {
  readonly file: File;
  readonly stat: Stat;
}

function unsafe(path: string): RunStoreError {
  return new RunStoreError("UNSAFE_PATH", `${quote(path)} is not a regular file; move it out of the way`, { path });
}

/** Undefined if nothing has that name. Throws unless it is a regular file. */
export function* openRegular(path: string, mode: OpenMode): Op<OpenFile | undefined> {
  if (mode === "read") yield* giveWayToWriter(path);
  let file: File;
  try {
    file = yield* sys.open(path, mode);
  } catch (error) {
    if (mode !== "append" && failedWith(error, ABSENT)) return undefined;
    throw failedWith(error, NOT_A_FILE) ? unsafe(path) : error;
  }
  try {
    const stat = yield* sys.fstat(file);
    if (stat.kind !== "file") throw unsafe(path);
    return { file, stat };
  } catch (error) {
    yield* faultOf(sys.close(file));
    throw error;
  }
}

/** Appends the bytes from `start` up to `end`. */
export function* copyRange(from: File, to: File, start: number, end: number): Op<void> {
  for (let at = start; at < end; at += MIB) yield* writeAll(to, yield* readAt(from, at, Math.min(MIB, end - at)));
}

/** Copies the first `length` bytes of `path`, less `skip`, and closes it: Windows cannot replace an open file. */
export function* copyStart(path: string, length: number, to: File, skip = 0): Op<void> {
  yield* giveWayToWriter(path);
  const file = yield* sys.open(path, "read");
  yield* closing(file, copyRange(file, to, skip, length));
}

/** Answers what `reads` asks for from the file. */
export function* readWith<T>(file: File, reads: Reads<T>): Op<T> {
  let step = reads.next();
  while (!step.done) step = reads.next(yield* readAt(file, ...step.value));
  return step.value;
}
