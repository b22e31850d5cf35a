// Changing an output, under its run's lock:
//
// 1. Check the quota against the folder as it is now.
// 2. To add to the end, append. A crash leaves the old bytes and perhaps the start of the new ones.
// 3. Otherwise stage the whole new content, and rename it into place. This is the commit. A crash leaves the old
//    output, and a stage that goes with the lock.
// 4. In "power" mode, sync the file and then its folder.

import type { RunId } from "../../core/index.js";
import {
  type AppendPart,
  checkQuota,
  type OutputName,
  type OutputResult,
  outputNotFound,
} from "../../core/outputs/rules.js";
import { type Edit, planAppend, resultOf } from "../../core/outputs/truncate.js";
import type { Context } from "../context.js";
import { closing, copyStart, createWith, openRegular, readWith, syncFolder, writeAll } from "../fs/index.js";
import { assertHeld, commitWith, type LockHandle } from "../lock/index.js";
import { type File, faultOf, type Op, sys } from "../sys/index.js";
import { outputPath, PRIVATE_FILE, syncOutputParents, usageOf } from "./folder.js";

/** An output of a run that exists and whose lock we hold. */
export interface HeldOutput {
  readonly store: Context;
  readonly id: RunId;
  readonly name: OutputName;
  readonly folder: string;
  readonly lock: LockHandle;
}

export function* checkRoom({ store, folder, name }: HeldOutput, bytes: number, ownUpload?: string): Op<void> {
  checkQuota(yield* usageOf(store, folder, ownUpload), name, bytes, store.outputs);
}

export function* replaceOutput(output: HeldOutput, edit: Edit): Op<OutputResult> {
  yield* checkRoom(output, edit.add.length);
  yield* publish(output, (stage) => writeAll(stage, edit.add));
  return resultOf(edit);
}

/** Stages what `fill` writes, and gives it the output's name once `fill` has returned. */
function* publish({ store, folder, name, lock }: HeldOutput, fill: (stage: File) => Op<void>): Op<void> {
  function* fillAndSync(stage: File): Op<void> {
    yield* fill(stage);
    if (store.durable) yield* sys.fsync(stage);
  }
  yield* syncOutputParents(store);
  yield* commitWith(lock, outputPath(folder, name), (stage) => createWith(stage, fillAndSync, PRIVATE_FILE));
  if (store.durable) yield* syncFolder(folder);
}

export function* extendOutput(output: HeldOutput, data: Buffer, part: AppendPart): Op<OutputResult> {
  const { store, folder, name } = output;
  const limit = store.outputs.maxOutputBytes;
  const path = outputPath(folder, name);
  const opened = yield* openRegular(path, "extend");
  if (!opened) {
    if (part !== "whole") throw outputNotFound(output.id, name);
    return yield* replaceOutput(output, planAppend(0, data, limit).next().value as Edit);
  }
  const { file, stat } = opened;
  const fitsInPlace = (edit: Edit): boolean => edit.add === data && stat.nlink <= 1;
  function* extend(): Op<Edit> {
    const edit = yield* readWith(file, planAppend(stat.size, data, limit));
    yield* checkRoom(output, resultOf(edit).bytes);
    if (fitsInPlace(edit)) yield* appendInPlace(output, file, edit, store.durable && part !== "middle");
    return edit;
  }
  const edit = yield* closing(file, extend());
  if (!fitsInPlace(edit)) {
    yield* publish(output, function* (stage) {
      yield* copyStart(path, edit.keep, stage);
      yield* writeAll(stage, edit.add);
    });
  }
  return resultOf(edit);
}

function* appendInPlace({ folder, lock }: HeldOutput, file: File, { keep, add }: Edit, sync: boolean): Op<void> {
  yield* assertHeld(lock);
  const fault = yield* faultOf(writeAll(file, add));
  if (fault) {
    // So that the caller can try again without repeating the part that fitted on the disk.
    if (!(yield* faultOf(assertHeld(lock)))) yield* faultOf(sys.truncate(file, keep));
    throw fault;
  }
  if (!sync) return;
  yield* sys.fsync(file);
  // Whoever named the file may have died before this.
  yield* syncFolder(folder);
}
