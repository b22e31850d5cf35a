import { ensureOutputFolder, findOutputFolder, outputPath, outputsAmong } from "../artifacts/output-folder.js";
import { advanceUpload, beginUpload, endUpload } from "../artifacts/output-upload.js";
import { extendOutput, type HeldOutput, replaceOutput } from "../artifacts/output-write.js";
import { namesIn } from "../disk/folders.js";
import { closing, type OpenFile, openPlain, readWith } from "../disk/plain.js";
import type { HeldLock } from "../lock/take.js";
import { clip, type Edit } from "../model/clip.js";
import { checkNotAborted } from "../model/errors.js";
import { checkRunId, type RunId } from "../model/ids.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import {
  type AppendPart,
  bytesOf,
  checkOutputName,
  type OutputInfo,
  type OutputName,
  type OutputResult,
  outputNotFound,
} from "../model/outputs.js";
import { type OutputPage, pageReader, type ReadOutputOptions } from "../model/paging.js";
import type { Op } from "../sys/op.js";
import { requireRun, withExistingRun } from "./existing.js";
import type { Store } from "./store.js";

/** One call's writes to one output. Each step takes the run's lock for itself. */
export class OutputWriter {
  private readonly id: RunId;
  private readonly name: OutputName;
  private upload?: HeldLock;

  constructor(
    private readonly store: Store,
    runId: unknown,
    name: unknown,
    private readonly options: WaitOptions = {},
  ) {
    this.id = checkRunId(runId);
    this.name = checkOutputName(name);
    checkOptions(options);
  }

  replace(edit: Edit): Op<OutputResult> {
    return this.locked((output) => replaceOutput(output, edit));
  }

  append(data: Buffer, part: AppendPart): Op<OutputResult> {
    return this.locked((output) => extendOutput(output, data, part));
  }

  /** Starts an upload, which the caller must `end`. */
  *begin(): Op<void> {
    this.upload = yield* this.locked(beginUpload);
  }

  advance(edit: Edit, last: boolean): Op<OutputResult> {
    return this.locked((output) => advanceUpload(output, this.upload as HeldLock, edit, last));
  }

  *end(): Op<void> {
    if (this.upload) yield* endUpload(this.upload);
  }

  private locked<T>(body: (output: HeldOutput) => Op<T>): Op<T> {
    const { store, id, name } = this;
    return withExistingRun(store, id, this.options, function* ({ lock }) {
      return yield* body({ site: store, id, name, lock, folder: yield* ensureOutputFolder(store, id) });
    });
  }
}

export function* writeOutput(store: Store, runId: unknown, name: unknown, data: unknown, options?: WaitOptions) {
  const writer = new OutputWriter(store, runId, name, options);
  return yield* writer.replace(clip(bytesOf("data", data), store.outputs.maxOutputBytes));
}

export function* appendOutput(store: Store, runId: unknown, name: unknown, data: unknown, options?: WaitOptions) {
  const writer = new OutputWriter(store, runId, name, options);
  // Copied before any waiting, so that the caller may reuse its buffer.
  return yield* writer.append(Buffer.from(bytesOf("data", data)), "whole");
}

/** The caller closes the file. An output only ever grows or is replaced, so its first `stat.size` bytes stay. */
export function* openOutputFile(store: Store, runId: unknown, name: unknown, signal?: AbortSignal): Op<OpenFile> {
  const [id, checked] = [checkRunId(runId), checkOutputName(name)];
  checkNotAborted(signal);
  yield* requireRun(store, id);
  const folder = yield* findOutputFolder(store, id);
  const opened = folder === undefined ? undefined : yield* openPlain(outputPath(folder, checked), "read");
  if (!opened) throw outputNotFound(id, checked);
  return opened;
}

export function* readOutput(
  store: Store,
  runId: unknown,
  name: unknown,
  options: ReadOutputOptions = {},
): Op<OutputPage> {
  const readPage = pageReader(options);
  const { file, stat } = yield* openOutputFile(store, runId, name, options.signal);
  return yield* closing(file, readWith(file, readPage(stat.size)));
}

export function* listOutputs(store: Store, runId: unknown, options: WaitOptions = {}): Op<OutputInfo[]> {
  const id = checkRunId(runId);
  checkOptions(options);
  checkNotAborted(options.signal);
  yield* requireRun(store, id);
  const folder = yield* findOutputFolder(store, id);
  return folder === undefined ? [] : yield* outputsAmong(folder, yield* namesIn(folder));
}
