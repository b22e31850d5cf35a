// A run as JSON text, within the size limit.
import { messageOf, overLimit, RunStoreError } from "../errors.js";
import { MAX_RUN_BYTES, MIB } from "../limits.js";
import type { CheckedRun, StoredRun } from "./run.js";

function tooLarge(): RunStoreError {
  return overLimit(`the run would take over ${MAX_RUN_BYTES / MIB} MiB; keep large data in outputs`);
}

export function toJson(value: unknown, indent?: number): string {
  let text: string;
  try {
    text = JSON.stringify(value, null, indent);
  } catch (cause) {
    if (!(cause instanceof RangeError)) {
      throw new RunStoreError("INVALID_ARGUMENT", `the value cannot be stored as JSON: ${messageOf(cause)}`, { cause });
    }
    throw cause.message.includes("string length") ? tooLarge() : overLimit("the value is nested too deeply for JSON");
  }
  if (text.length > MAX_RUN_BYTES) throw tooLarge();
  return text;
}

/** The content of a run's file: indented JSON, as taskflow writes it. */
export function encodeRun(run: StoredRun): Buffer {
  const bytes = Buffer.from(toJson(run, 2));
  if (bytes.length > MAX_RUN_BYTES) throw tooLarge();
  return bytes;
}

/** How a top-level field starts in `encodeRun`'s output. No string can hold this, since its newline would be escaped. */
export function fieldText(field: string, value: unknown): string {
  return `\n  "${field}": ${JSON.stringify(value)}`;
}

export interface EncodedRun {
  readonly run: CheckedRun;
  bytes: Buffer;
}

/** Changes a time in a run that was encoded before its lock was taken, when the caller could not yet have changed it. */
export function restamp(encoded: EncodedRun, field: "createdAt" | "updatedAt", time: number): void {
  const { run, bytes } = encoded;
  if (run[field] === time) return;
  const [before, after] = [fieldText(field, run[field]), fieldText(field, time)];
  const at = bytes.indexOf(before);
  if (before.length === after.length) bytes.write(after, at);
  else encoded.bytes = Buffer.concat([bytes.subarray(0, at), Buffer.from(after), bytes.subarray(at + before.length)]);
  run[field] = time;
}
