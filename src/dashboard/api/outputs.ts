// A run's outputs, a page at a time. Following one is asking for its last page again.

import { hasCode } from "../../admin/errors.js";
import { inlineOutputs } from "../../admin/phases.js";
import type { OutputPage } from "../../index.js";
import { attachment, streamOf } from "../responses.js";
import type { Call } from "./call.js";
import { loadRun } from "./run.js";

const PAGE_BYTES = 64 * 1024;

export async function outputs(call: Call) {
  const inline = inlineOutputs(await loadRun(call));
  const stored = await call.store.listOutputs(call.params.text("id"), { signal: call.signal });
  for (const { name } of stored) inline.delete(name);
  return [...stored, ...[...inline].map(([name, text]) => ({ name, bytes: Buffer.byteLength(text) }))];
}

/** Taskflow keeps its outputs inside the run, under names that a stored output may not have. */
async function inlineAfter(error: unknown, call: Call): Promise<Buffer> {
  if (!hasCode(error, "OUTPUT_NOT_FOUND", "INVALID_ARGUMENT")) throw error;
  const text = inlineOutputs(await loadRun(call)).get(call.params.text("name"));
  if (text === undefined) throw error;
  return Buffer.from(text);
}

async function read(call: Call, offset: number): Promise<OutputPage> {
  const { store, params, signal } = call;
  try {
    return await store.readOutput(params.text("id"), params.text("name"), { offset, maxBytes: PAGE_BYTES, signal });
  } catch (error) {
    const bytes = await inlineAfter(error, call);
    const end = offset + PAGE_BYTES;
    return {
      text: bytes.toString("utf8", offset, end),
      size: bytes.length,
      nextOffset: end < bytes.length ? end : undefined,
    };
  }
}

/** The page at `offset`, or else the last. */
export async function output(call: Call) {
  const wanted = call.params.count("offset");
  const first = await read(call, wanted ?? 0);
  if (wanted !== undefined || first.nextOffset === undefined)
    return { ...first, offset: wanted ?? 0, pageBytes: PAGE_BYTES };
  // A page starts at the start of a character, which may be up to three bytes earlier.
  const offset = first.size - PAGE_BYTES + 3;
  return { ...(await read(call, offset)), offset, pageBytes: PAGE_BYTES };
}

export async function downloadOutput(call: Call): Promise<Response> {
  const { store, params, signal } = call;
  try {
    const bytes = await store.openOutput(params.text("id"), params.text("name"), { signal });
    return attachment(streamOf(bytes, () => bytes.destroy()));
  } catch (error) {
    return attachment((await inlineAfter(error, call)).toString());
  }
}
