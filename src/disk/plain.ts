// Files that grow in place. A link, or a second name, would carry a write out of the store.
import { quote, RunStoreError } from "../model/errors.js";
import type { Reads } from "../model/reads.js";
import type { File, OpenMode, Stat } from "../sys/calls.js";
import { ABSENT, failedWith, faultOf } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { NOT_A_FILE, readAt } from "./read.js";

export interface OpenFile {
  readonly file: File;
  readonly stat: Stat;
}

function unsafe(path: string, what: string): RunStoreError {
  return new RunStoreError("UNSAFE_PATH", `${quote(path)} ${what}; move it out of the way`, { path });
}

/** Undefined if nothing has that name. Throws unless it is a regular file that, for writing, has no other name. */
export function* openPlain(path: string, mode: OpenMode): Op<OpenFile | undefined> {
  let file: File;
  try {
    file = yield* sys.open(path, mode);
  } catch (error) {
    if (mode !== "append" && failedWith(error, ABSENT)) return undefined;
    throw failedWith(error, NOT_A_FILE) ? unsafe(path, "is not a regular file") : error;
  }
  try {
    const stat = yield* sys.fstat(file);
    if (stat.kind !== "file") throw unsafe(path, "is not a regular file");
    if (mode !== "read" && stat.nlink > 1) throw unsafe(path, "is hard-linked, so a write would change another file");
    return { file, stat };
  } catch (error) {
    yield* faultOf(sys.close(file));
    throw error;
  }
}

export function* closing<T>(file: File, use: Op<T>): Op<T> {
  try {
    return yield* use;
  } finally {
    yield* sys.close(file);
  }
}

/** Answers what `reads` asks for from the file. */
export function* readWith<T>(file: File, reads: Reads<T>): Op<T> {
  let step = reads.next();
  while (!step.done) step = reads.next(yield* readAt(file, ...step.value));
  return step.value;
}
