// The operations on outputs. Each write takes the run's lock for itself.

import type { CutReader } from "../../api/backend.js";
import type { Reads } from "../../core/data/range-reads.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import {
  type AppendPart,
  type OutputInfo,
  type OutputName,
  outputNotFound,
  outputRemoval,
} from "../../core/outputs/rules.js";
import type { Edit } from "../../core/outputs/truncate.js";
import type { Removal } from "../../core/retention/refusals.js";
import { closing, namesIn, type OpenFile, openRegular, readWith } from "../fs/index.js";
import { resourcePath } from "../resources.js";
import { requireRun, withExistingRun } from "../run-locks/existing.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { readCutLimits } from "./cut-limits.js";
import { ensureOutputFolder, findOutputFolder, type HeldOutput, outputPath, outputsAmong } from "./folder.js";
import { extendOutput, removeOutput, replaceOutput } from "./write.js";

export function withOutputLocked<T>(
  store: Store,
  id: RunId,
  name: OutputName,
  wait: WaitOptions,
  body: (output: HeldOutput) => Op<T>,
): Op<T> {
  return withExistingRun(store, id, wait, function* ({ lock }) {
    return yield* body({ store, id, name, lock, folder: yield* ensureOutputFolder(store, id) });
  });
}

export function writeOutput(store: Store, id: RunId, name: OutputName, edit: Edit, wait: WaitOptions) {
  return withOutputLocked(store, id, name, wait, (output) => replaceOutput(output, edit));
}

export function appendOutput(
  store: Store,
  id: RunId,
  name: OutputName,
  data: Buffer,
  part: AppendPart,
  wait: WaitOptions,
) {
  return withOutputLocked(store, id, name, wait, (output) => extendOutput(output, data, part));
}

export function deleteOutput(store: Store, id: RunId, name: OutputName, wait: WaitOptions): Op<Removal> {
  return withExistingRun(store, id, wait, function* ({ lock }) {
    const folder = yield* findOutputFolder(store, id);
    return outputRemoval(id, name, folder !== undefined && (yield* removeOutput({ store, id, name, lock, folder })));
  });
}

/** The caller closes the file. An output only ever grows or is replaced, so its first `stat.size` bytes stay. */
export function* openOutputFile(store: Store, id: RunId, name: OutputName): Op<OpenFile> {
  yield* requireRun(store, id);
  const folder = yield* findOutputFolder(store, id);
  const opened = folder === undefined ? undefined : yield* openRegular(outputPath(folder, name), "read");
  if (!opened) throw outputNotFound(id, name);
  return opened;
}

export function* readOutput<T>(store: Store, id: RunId, name: OutputName, read: (size: number) => Reads<T>): Op<T> {
  const { file, stat } = yield* openOutputFile(store, id, name);
  return yield* closing(file, readWith(file, read(stat.size)));
}

export function* pollOutput<T>(store: Store, id: RunId, name: OutputName, read: CutReader<T>): Op<T> {
  const { file, stat } = yield* openOutputFile(store, id, name);
  function* readOpened(): Op<T> {
    return yield* readWith(file, read(stat.size, yield* readCutLimits(resourcePath(store, "outputs", id))));
  }
  return yield* closing(file, readOpened());
}

export function* listOutputs(store: Store, id: RunId): Op<OutputInfo[]> {
  yield* requireRun(store, id);
  const folder = yield* findOutputFolder(store, id);
  return folder === undefined ? [] : yield* outputsAmong(folder, yield* namesIn(folder));
}
