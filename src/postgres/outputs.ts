import { appendStream, readableOf, writeStream } from "../api/streams.js";
import { clip } from "../model/clip.js";
import { quote, RunStoreError } from "../model/errors.js";
import { checkRunId, type RunId } from "../model/ids.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import {
  bytesOf,
  checkOutputName,
  DEFAULT_OUTPUT_LIMITS,
  isStream,
  type OutputInfo,
  outputNotFound,
} from "../model/outputs.js";
import { type OutputPage, pageReader, type ReadOutputOptions } from "../model/paging.js";
import { type Blob, Blobs } from "./blobs.js";
import { OutputWriter } from "./output-writer.js";
import type { Store } from "./store.js";

/** A stream holds no connection, so only what is read when it opens is safe from the output being replaced. */
const READ_AHEAD_BYTES = DEFAULT_OUTPUT_LIMITS.maxOutputBytes;

export function writeOutput(store: Store, runId: unknown, name: unknown, data: unknown, options?: WaitOptions) {
  const writer = new OutputWriter(store, runId, name, options);
  const limit = store.db.settings.outputs.maxOutputBytes;
  if (isStream(data)) return writeStream(writer, data, limit, options?.signal);
  return writer.replace(clip(bytesOf("data", data), limit));
}

export function appendOutput(store: Store, runId: unknown, name: unknown, data: unknown, options?: WaitOptions) {
  const writer = new OutputWriter(store, runId, name, options);
  if (isStream(data)) return appendStream(writer, data, options?.signal);
  // Copied before any waiting, so that the caller may reuse its buffer.
  return writer.append(Buffer.from(bytesOf("data", data)), "whole");
}

function withOutput<T>(
  { db }: Store,
  id: RunId,
  name: string,
  options: WaitOptions,
  body: (blobs: Blobs, output: Blob) => Promise<T>,
): Promise<T> {
  return db.snapshot(options, async (sql) => {
    const blobs = new Blobs(sql, db.schema, id);
    const [output] = await blobs.list(["output"], name);
    if (!output) throw outputNotFound(id, name);
    return body(blobs, output);
  });
}

export function readOutput(store: Store, runId: unknown, name: unknown, options: ReadOutputOptions = {}) {
  const readPage = pageReader(options);
  return withOutput<OutputPage>(store, checkRunId(runId), checkOutputName(name), options, (blobs, output) =>
    blobs.readWith(output, readPage(output.size)),
  );
}

export async function openOutput(store: Store, runId: unknown, name: unknown, options: WaitOptions = {}) {
  checkOptions(options);
  const [id, checked] = [checkRunId(runId), checkOutputName(name)];
  const { opened, head } = await withOutput(store, id, checked, options, async (blobs, output) => ({
    opened: output,
    head: await blobs.read(output, 0, READ_AHEAD_BYTES),
  }));
  async function read(position: number, length: number): Promise<Buffer> {
    if (position < head.length) return head.subarray(position, position + length);
    return withOutput(store, id, checked, options, (blobs, output) => {
      if (output.blob === opened.blob && output.cuts === opened.cuts) return blobs.read(output, position, length);
      throw new RunStoreError("OUTPUT_NOT_FOUND", `${quote(checked)} was replaced while it was being read`);
    });
  }
  return readableOf({ size: opened.size, read }, id, options.signal);
}

export async function listOutputs({ db }: Store, runId: unknown, options: WaitOptions = {}): Promise<OutputInfo[]> {
  const id = checkRunId(runId);
  checkOptions(options);
  const outputs = await db.read(options, (sql) => new Blobs(sql, db.schema, id).list(["output"]));
  return outputs.map(({ name, size }) => ({ name, bytes: size }));
}
