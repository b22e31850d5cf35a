// Changing an output, under its run's lock:
//
// 1. Make room in the quota, and record the limit if the output is cut.
// 2. To add to the end, append. A crash leaves the old bytes and perhaps the start of the new ones.
// 3. Otherwise stage the whole new content, and rename it into place. This is the commit. A crash leaves the old
//    output, and a stage that goes with the lock.
// 4. In "power" mode, sync the file and then its folder.

import { type AppendPart, type OutputResult, outputNotFound } from "../../core/outputs/rules.js";
import { type Edit, planAppend, resultOf } from "../../core/outputs/truncate.js";
import { closing, copyStart, createWith, openRegular, readWith, syncFolder, syncName, writeAll } from "../fs/index.js";
import { assertHeld, commitWith, type LockHandle, removeUnder } from "../lock/index.js";
import { type File, faultOf, type Op, sys } from "../sys/index.js";
import { recordCutLimit } from "./cut-limits.js";
import { type HeldOutput, outputPath, PRIVATE_FILE, syncOutputParents } from "./folder.js";
import { makeRoom } from "./quota.js";

export function* replaceOutput(output: HeldOutput, edit: Edit): Op<OutputResult> {
  const old = yield* sys.lstat(outputPath(output.folder, output.name));
  yield* makeRoom(output, old?.kind === "file" ? old.size : undefined, edit.add.length);
  if (edit.truncated) yield* recordCutLimit(output);
  yield* publish(output, (stage) => writeAll(stage, edit.add));
  return resultOf(edit);
}

/** The file is renamed into the lock's bin, which is the commit. False if there is no such output. */
export function* removeOutput({ store, folder, name, lock }: HeldOutput): Op<boolean> {
  const path = outputPath(folder, name);
  for (let stat = yield* sys.lstat(path); stat?.kind === "file"; stat = yield* sys.lstat(path)) {
    if (!(yield* removeUnder(lock, path, stat))) continue;
    if (store.durable) yield* syncFolder(folder);
    return true;
  }
  return false;
}

/** Stages what `fill` writes, and gives it the output's name once `fill` has returned. */
function* publish({ store, folder, name, lock }: HeldOutput, fill: (stage: File) => Op<void>): Op<void> {
  function* fillAndSync(stage: File): Op<void> {
    yield* fill(stage);
    if (store.durable) yield* sys.fsync(stage);
  }
  yield* syncOutputParents(store);
  yield* commitWith(lock, outputPath(folder, name), (stage) => createWith(stage, fillAndSync, PRIVATE_FILE));
  if (store.durable) yield* syncName(outputPath(folder, name));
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
    yield* makeRoom(output, stat.size, resultOf(edit).bytes);
    if (fitsInPlace(edit)) yield* appendInPlace(output, file, edit, store.durable && part !== "middle");
    return edit;
  }
  const edit = yield* closing(file, extend());
  if (!fitsInPlace(edit)) {
    if (edit.truncated) yield* recordCutLimit(output);
    yield* publish(output, function* (stage) {
      yield* copyStart(path, edit.keep, stage);
      yield* writeAll(stage, edit.add);
    });
  }
  return resultOf(edit);
}

/** Through a descriptor of its own, since Windows cannot truncate one that appends. */
function* cutBack(path: string, size: number, lock: LockHandle): Op<void> {
  function* cut(file: File): Op<void> {
    yield* assertHeld(lock);
    yield* sys.truncate(file, size);
  }
  const file = yield* sys.open(path, "update");
  yield* closing(file, cut(file));
}

function* appendInPlace({ folder, lock }: HeldOutput, file: File, { keep, add }: Edit, sync: boolean): Op<void> {
  yield* assertHeld(lock);
  const fault = yield* faultOf(writeAll(file, add));
  if (fault) {
    // So that the caller can try again without repeating the part that fitted on the disk.
    yield* faultOf(cutBack(file.path, keep, lock));
    throw fault;
  }
  if (!sync) return;
  yield* sys.fsync(file);
  // Whoever named the file may have died before this.
  yield* syncFolder(folder);
}
