import type { CutReader, StoredBytes } from "../../api/backend.js";
import { digest } from "../../core/data/hash.js";
import { quote, type RunId, RunStoreError, runNotFound, type WaitOptions } from "../../core/index.js";
import {
  DEFAULT_OUTPUT_LIMITS,
  type OutputInfo,
  type OutputName,
  outputNotFound,
  outputRemoval,
} from "../../core/outputs/rules.js";
import { parseLimits } from "../../core/outputs/truncate.js";
import type { Removal } from "../../core/retention/refusals.js";
import { type Blob, Blobs } from "../blobs.js";
import type { Sql } from "../connection/connection.js";
import { type Store, withRunLocked } from "../store/store.js";
import { readNotes } from "./notes.js";

/** A stream holds no connection, so only what is read when it opens is safe from the output being replaced. */
const READ_AHEAD_BYTES = DEFAULT_OUTPUT_LIMITS.maxOutputBytes;

/** Names an output in a notification, which has no room for many ids and names. */
export const outputKey = (id: RunId, name: OutputName): string => digest(id, name).slice(0, 16);

export function withOutput<T>(
  { db }: Store,
  id: RunId,
  name: string,
  options: WaitOptions,
  body: (blobs: Blobs, output: Blob, sql: Sql) => Promise<T>,
): Promise<T> {
  return db.snapshot(options, async (sql) => {
    const blobs = new Blobs(sql, db.schema, id);
    const [output] = await blobs.list(["output"], name);
    if (!output) throw outputNotFound(id, name);
    return body(blobs, output, sql);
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

export function pollOutput<T>(store: Store, id: RunId, name: OutputName, read: CutReader<T>, wait: WaitOptions) {
  return withOutput(store, id, name, wait, async (blobs, output, sql) => {
    const notes = await readNotes(sql, store.db.schema, id);
    return blobs.readWith(output, read(output.size, parseLimits(notes.limits)));
  });
}

export function deleteOutput(store: Store, id: RunId, name: OutputName, wait: WaitOptions): Promise<Removal> {
  const { schema } = store.db;
  return withRunLocked(store, id, wait, async (sql, status) => {
    if (status === undefined) throw runNotFound(id);
    const text = `DELETE FROM ${schema}.blobs WHERE run_id = $1 AND kind = 'output' AND name = $2 RETURNING blob`;
    return outputRemoval(id, name, (await sql(text, [id, name])).length > 0);
  });
}

export async function listOutputs({ db }: Store, id: RunId, options: WaitOptions): Promise<OutputInfo[]> {
  const outputs = await db.read(options, (sql) => new Blobs(sql, db.schema, id).list(["output"]));
  return outputs.map(({ name, size }) => ({ name, bytes: size }));
}
