// Streaming a new version of an output in. The run's lock is held for each step, and free while the stream is awaited.
//
// 1. Take a lock of the upload's own in the run's output folder. Its stage is the temp file, so the rules of locks say
//    when the writer is dead, and whoever then steals the lock removes the file.
// 2. For each piece, check the quota, in which other uploads' stages count, and add it to the stage.
// 3. Rename the stage into place. This is the commit.
//
// Deleting the run takes the folder away with the lock in it, so the upload cannot land in a new run with the same id.

import { quote, RunStoreError } from "../../core/index.js";
import type { OutputResult } from "../../core/outputs/rules.js";
import { type Edit, resultOf } from "../../core/outputs/truncate.js";
import { lockWait } from "../context.js";
import { closing, createFile, discard, openRegular, rename, syncName, writeAll } from "../fs/index.js";
import { assertHeld, clearStage, type HeldLock, takeLock } from "../lock/index.js";
import { type File, faultOf, type Op, sys } from "../sys/index.js";
import { type HeldOutput, newUploadPath, outputPath, PRIVATE_FILE, syncOutputParents } from "./folder.js";
import { makeRoom } from "./quota.js";

export function* beginUpload(output: HeldOutput): Op<HeldLock> {
  const path = yield* newUploadPath(output.folder, output.name);
  yield* makeRoom(output, undefined, 0, path);
  const upload = yield* takeLock(path, lockWait(output.store));
  try {
    yield* clearStage(upload);
    yield* createFile(upload.stage, Buffer.alloc(0), { permissions: PRIVATE_FILE });
    return upload;
  } catch (error) {
    yield* endUpload(upload);
    throw error;
  }
}

/** Adds a piece to the stage. With `last`, the result becomes the output. */
export function* advanceUpload(output: HeldOutput, upload: HeldLock, edit: Edit, last: boolean): Op<OutputResult> {
  const { store, folder, name } = output;
  const opened = yield* openRegular(upload.stage, "update");
  if (!opened) {
    const message = `${quote(name)} was not written: its run was deleted, or this writer taken for dead, in mid-stream`;
    throw new RunStoreError("LOCK_LOST", message, { path: upload.path });
  }
  function* apply(file: File, size: number): Op<void> {
    yield* makeRoom(output, size, resultOf(edit).bytes, upload.path);
    yield* writeAll(file, edit.add, edit.keep);
    if (last && store.durable) yield* sys.fsync(file);
  }
  yield* closing(opened.file, apply(opened.file, opened.stat.size));
  if (last) {
    yield* syncOutputParents(store);
    yield* assertHeld(output.lock);
    yield* rename(upload.stage, outputPath(folder, name));
    if (store.durable) yield* syncName(outputPath(folder, name));
  }
  return resultOf(edit);
}

/** Needs no other lock, and never fails. */
export function* endUpload(upload: HeldLock): Op<void> {
  yield* discard(upload.stage);
  yield* faultOf(upload.release());
}
