// A run as a row, and back. The columns hold the true times: those in `body` only keep their keys' places.

import { encodeRun, toJson } from "../model/encode.js";
import { quote, RunStoreError } from "../model/errors.js";
import { digest } from "../model/hash.js";
import type { RunId } from "../model/ids.js";
import { isRecord, parseJson, parseRecord } from "../model/json.js";
import { INDENTING_ALLOWANCE, MAX_RUN_BYTES } from "../model/limits.js";
import { applyPatches } from "../model/patch.js";
import { type CheckedRun, flawOf, type Run, type RunSummary, type Status } from "../model/run.js";

/** An index entry takes at most about 2,700 bytes. */
const MAX_KEY_LENGTH = 256;

/** Text as a column can hold and index it: with JSON's escapes, or as a hash if it is long. No two texts share a key. */
export function keyOf(text: string): string {
  const escaped = JSON.stringify(text).slice(1, -1);
  return escaped.length <= MAX_KEY_LENGTH ? escaped : `\\#${digest(escaped)}`;
}

export const labelKey = ([key, value]: readonly [string, string]): string => `${keyOf(key)}\t${keyOf(value)}`;

export interface EncodedRow {
  readonly run: CheckedRun;
  /** The first arguments of `save_run`. */
  readonly columns: readonly unknown[];
  readonly bodyLength: number;
}

/** What queries and listings read of a run: `run_id`, `flow`, `status`, `parent`, `labels` and `summary`. */
export function listedColumns(run: CheckedRun): unknown[] {
  const { runId, flowName, status } = run;
  // A run may say null for none, which a summary leaves out.
  const [parentRunId, labels, pinned] = [
    run.parentRunId ?? undefined,
    run.labels ?? undefined,
    run.pinned ?? undefined,
  ];
  return [
    runId,
    keyOf(flowName),
    status,
    parentRunId === undefined ? null : keyOf(parentRunId),
    labels ? Object.entries(labels).map(labelKey) : null,
    JSON.stringify({ flowName, parentRunId, labels, pinned }),
  ];
}

export function encodeRow(run: CheckedRun): EncodedRow {
  const body = toJson(run);
  // The limit is the file store's, which indents, so that every run can be copied back there.
  if (body.length * INDENTING_ALLOWANCE > MAX_RUN_BYTES) encodeRun(run);
  return { run, columns: [...listedColumns(run), body], bodyLength: body.length };
}

export const SUMMARY_COLUMNS = "run_id, status, created_at, updated_at, summary";
export type SummaryRow = readonly [string, Status, string, string, string, ...(string | null)[]];

export function decodeSummary([runId, status, createdAt, updatedAt, text]: SummaryRow): RunSummary {
  // A row that someone has spoilt by hand is still listed. `verify` reports it.
  const { flowName = "", parentRunId, labels, pinned } = (parseRecord(text) ?? {}) as Partial<Run>;
  const summary: Run = { runId, flowName, status, createdAt: Number(createdAt), updatedAt: Number(updatedAt) };
  if (parentRunId !== undefined) summary.parentRunId = parentRunId;
  if (labels !== undefined) summary.labels = labels;
  if (pinned !== undefined) summary.pinned = pinned;
  return summary;
}

/** For a select from `runs`. In one statement, so that a fold cannot come between the body and its patches. */
export const runColumns = (schema: string): string => `created_at, updated_at, body,
  (SELECT string_agg(lines, chr(10) ORDER BY number) FROM ${schema}.patches WHERE patches.run_id = runs.run_id)`;
export type RunRow = readonly [string, string, string, string | null, ...(string | null)[]];

/** For a select from `runs`: what a run takes with all that it has, before compression. No value is unpacked for it. */
export const bytesOfRun = (schema: string): string => `octet_length(body)
  + (SELECT coalesce(sum(octet_length(lines)), 0) FROM ${schema}.patches WHERE patches.run_id = runs.run_id)
  + (SELECT coalesce(sum(size), 0) FROM ${schema}.blobs WHERE blobs.run_id = runs.run_id)`;

export function decodeRun(id: RunId, [createdAt, updatedAt, body, patches]: RunRow): CheckedRun {
  const damaged = (detail: string): RunStoreError =>
    new RunStoreError("RUN_DAMAGED", `the row of the run ${quote(id)} is damaged: ${detail}`, { runId: id });
  const parsed = parseJson(body);
  if (!parsed.ok) throw damaged(parsed.detail);
  if (!isRecord(parsed.value) || parsed.value.runId !== id) throw damaged("its body is not this run");
  let run = parsed.value as CheckedRun;
  run.createdAt = Number(createdAt);
  run.updatedAt = Number(updatedAt);
  try {
    if (patches !== null) run = applyPatches(run, patches.split("\n"), run.updatedAt);
  } catch {
    throw damaged("one of its patches cannot be read");
  }
  const flaw = flawOf(run);
  if (flaw) throw damaged(flaw);
  return run;
}
