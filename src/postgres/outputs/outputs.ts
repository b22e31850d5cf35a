import type { StoredBytes } from "../../api/backend.js";
import { quote, type RunId, RunStoreError, type WaitOptions } from "../../core/index.js";
import { DEFAULT_OUTPUT_LIMITS, type OutputInfo, type OutputName, outputNotFound } from "../../core/outputs/rules.js";
import { type Blob, Blobs } from "../blobs.js";
import type { Store } from "../store.js";

/** A stream holds no connection, so only what is read when it opens is safe from the output being replaced. */
const READ_AHEAD_BYTES = DEFAULT_OUTPUT_LIMITS.maxOutputBytes;

export function withOutput<T>(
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

export async function openOutput(
  store: Store,
  id: RunId,
  checked: OutputName,
  options: WaitOptions,
): Promise<StoredBytes> {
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
  return { size: opened.size, read };
}

export async function listOutputs({ db }: Store, id: RunId, options: WaitOptions): Promise<OutputInfo[]> {
  const outputs = await db.read(options, (sql) => new Blobs(sql, db.schema, id).list(["output"]));
  return outputs.map(({ name, size }) => ({ name, bytes: size }));
}
