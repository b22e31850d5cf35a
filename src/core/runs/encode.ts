// A run as JSON text, within the size limit.
import { type JsonTerms, measure, type OnLoss, toJson, tooLarge } from "../data/encode.js";
import { ENDING_BYTES, MAX_RUN_BYTES } from "../limits.js";
import type { CheckedRun, StoredRun } from "./run.js";

/** A run from a caller. On every back end the limit is on the indented text, so that any run can be copied to files. */
export const GIVEN_RUN: JsonTerms = { what: "the run", maxBytes: MAX_RUN_BYTES, indented: true };
/** A run that the store writes again. Another program may have nested it deeper than a caller may. */
export const STORED_RUN: JsonTerms = { ...GIVEN_RUN, maxDepth: Infinity };
/** The same, while it has an owner. */
export const CLAIMED_RUN: JsonTerms = { ...STORED_RUN, what: "a claimed run", maxBytes: MAX_RUN_BYTES - ENDING_BYTES };

/** The content of a run's file: indented JSON, as taskflow writes it. */
export function encodeRun(run: StoredRun, terms = STORED_RUN, onLoss?: OnLoss): Buffer {
  const bytes = Buffer.from(toJson(measure(run, terms, onLoss).data, 2));
  // A getter can give JSON more than it showed when it was measured.
  if (bytes.length > terms.maxBytes) throw tooLarge(terms);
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
  const before = fieldText(field, run[field]);
  const after = fieldText(field, time);
  const at = bytes.indexOf(before);
  if (before.length === after.length) bytes.write(after, at);
  else encoded.bytes = Buffer.concat([bytes.subarray(0, at), Buffer.from(after), bytes.subarray(at + before.length)]);
  run[field] = time;
}
