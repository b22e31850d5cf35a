// A run as JSON text, within the size limit. Its types are stored in the store's own data, and are never in a loaded run.
import { type JsonTerms, type Measured, measure, toJson, tooLarge } from "../data/encode.js";
import { isRecord } from "../data/json.js";
import { revive } from "../data/typed-values.js";
import { ENDING_BYTES, MAX_RUN_BYTES } from "../limits.js";
import { STATE_KEY } from "../queue/state.js";
import type { CheckedRun, StoredRun } from "./run.js";

/** A run from a caller. On every back end the limit is on the indented text, so that any run can be copied to files. */
export const GIVEN_RUN: JsonTerms = { what: "the run", maxBytes: MAX_RUN_BYTES, indented: true };
/** A run that the store writes again. Another program may have nested it deeper than a caller may. */
export const STORED_RUN: JsonTerms = { ...GIVEN_RUN, maxDepth: Infinity };
/** The same, while it has an owner. */
export const CLAIMED_RUN: JsonTerms = { ...STORED_RUN, what: "a claimed run", maxBytes: MAX_RUN_BYTES - ENDING_BYTES };

/** A run from taskflow's drop-in, which is stored as taskflow would store it. */
export const TASKFLOW_RUN: JsonTerms = { ...GIVEN_RUN, jsonOnly: true };

/** Checks a run. Its `data` is the JSON to store, with the types in it. */
export function measureRun(run: StoredRun, terms: JsonTerms): Measured {
  const measured = measure(run, terms);
  if (!measured.types) return measured;
  const data = measured.data as StoredRun;
  data[STATE_KEY] = { ...(data[STATE_KEY] as object), types: measured.types };
  return measure(data, terms);
}

export function hasTypes(json: Record<string, unknown>): boolean {
  const state = json[STATE_KEY];
  return isRecord(state) && "types" in state;
}

/** Turns a run's parsed JSON into the run, in place. */
export function reviveRun<T extends Record<string, unknown>>(json: T): T {
  if (!hasTypes(json)) return json;
  const { types, ...state } = json[STATE_KEY] as Record<string, unknown>;
  if (Object.keys(state).length === 0) delete json[STATE_KEY];
  else Object.assign(json, { [STATE_KEY]: state });
  revive(json, types);
  return json;
}

/** The content of a run's file: indented JSON, as taskflow writes it. */
export function encodeRun(run: StoredRun, terms = STORED_RUN): Buffer {
  const bytes = Buffer.from(toJson(measureRun(run, terms).data, 2));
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
