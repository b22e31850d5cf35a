// A run as a row, and back. The columns hold the true times: those in `body` only keep their keys' places.

import { toJson, tooLarge } from "../../core/data/encode.js";
import { digest } from "../../core/data/hash.js";
import { isRecord, parseJson, parseRecord } from "../../core/data/json.js";
import { quote, type RunId, RunStoreError } from "../../core/index.js";
import { keyHashOf } from "../../core/queue/requests.js";
import { isRunUnderWay, stateOf } from "../../core/queue/state.js";
import { dueAt, groupOf } from "../../core/queue/transitions.js";
import { measureRun, reviveRun, STORED_RUN } from "../../core/runs/encode.js";
import { applyPatches } from "../../core/runs/patch.js";
import { type CheckedRun, type Status, whyInvalid } from "../../core/runs/run.js";
import { optionalFieldsOf, type RunSummary, textUpTo, withOptionalFields } from "../../core/runs/summary.js";

/** An index entry takes at most about 2,700 bytes. */
const MAX_KEY_LENGTH = 256;

/** Text as a column can hold and index it: with JSON's escapes, or as a hash if it is long. No two texts share a key. */
export function columnKey(text: string): string {
  const escaped = JSON.stringify(text).slice(1, -1);
  return escaped.length <= MAX_KEY_LENGTH ? escaped : `\\#${digest(escaped)}`;
}

export const labelKey = ([key, value]: readonly [string, string]): string => `${columnKey(key)}\t${columnKey(value)}`;

export interface EncodedRow {
  readonly run: CheckedRun;
  /** The first arguments of `save_run`. */
  readonly columns: readonly unknown[];
  /** What the run would take as a file. */
  readonly fileBytes: number;
}

/** What queries and listings read of a run: `run_id`, `flow`, `status`, `parent`, `labels` and `summary`. */
export function listedColumns(run: CheckedRun): unknown[] {
  const { runId, flowName, status } = run;
  const fields = withOptionalFields({ flowName }, optionalFieldsOf(run));
  // The server finds the substatus at the start of the text and the metrics at its end, without parsing it.
  const summary = { substatus: undefined, ...fields };
  const { parentRunId, labels } = summary;
  return [
    runId,
    columnKey(flowName),
    status,
    parentRunId === undefined ? null : columnKey(parentRunId),
    labels ? Object.entries(labels).map(labelKey) : null,
    JSON.stringify(summary),
  ];
}

/** The names of messages, and for each the number up to which they are consumed. */
export function markColumns(run: CheckedRun): unknown[] {
  const { consumed } = stateOf(run);
  return consumed ? [Object.keys(consumed).map(toJson), Object.values(consumed)] : [null, null];
}

/** The run's key, and then its row in `queue`, if it has one: `grp`, `state`, `turn` and `waits_for_children`. */
export function queueColumns(run: CheckedRun): unknown[] {
  const { queue, substatus, waitingFor, runAt = substatus === "queued" ? queue?.queuedAt : undefined } = stateOf(run);
  const key = keyHashOf(run) ?? null;
  if (!queue || !isRunUnderWay(run)) return [key, null, null, null, null];
  const state = run.status === "running" ? "running" : dueAt(runAt, queue.queuedAt) === -Infinity ? "due" : "later";
  const turn = [-queue.priority, runAt ?? Infinity, queue.queuedAt, queue.serial].map(String);
  return [
    key,
    columnKey(groupOf(run) as string),
    state,
    turn,
    substatus === "waiting" && waitingFor?.children === true,
  ];
}

export function encodeRow(run: CheckedRun, terms = STORED_RUN): EncodedRow {
  const { data, padding } = measureRun(run, terms);
  const body = toJson(data);
  const fileBytes = Buffer.byteLength(body) + padding;
  if (fileBytes > terms.maxBytes) throw tooLarge(terms);
  return { run, columns: [...listedColumns(run), body], fileBytes };
}

export const SUMMARY_COLUMNS = "run_id, status, created_at, updated_at, summary";
export type SummaryRow = readonly [string, Status, string, string, string, ...(string | null)[]];

export function decodeSummary([runId, status, createdAt, updatedAt, text]: SummaryRow): RunSummary {
  // A row that someone has spoilt by hand is still listed. `verify` reports it.
  const fields = parseRecord(text) ?? {};
  const flowName = textUpTo(Infinity, fields.flowName) ?? "";
  return withOptionalFields(
    { runId, flowName, status, createdAt: Number(createdAt), updatedAt: Number(updatedAt) },
    fields,
  );
}

/** For a select from `runs`. In one statement, so that a fold cannot come between the body and its patches. */
export const runColumns = (schema: string): string => `created_at, updated_at, body,
  (SELECT string_agg(lines, chr(10) ORDER BY number) FROM ${schema}.patches WHERE patches.run_id = runs.run_id)`;
export type RunRow = readonly [string, string, string, string | null, ...(string | null)[]];

/** For a select from `runs`: what a run takes with all that it has, before compression. No value is unpacked for it. */
export const bytesOfRun = ({ schema, version }: { schema: string; version: number }): string => `octet_length(body)
  + ${version < 2 ? 0 : `(SELECT coalesce(sum(octet_length(payload)), 0) FROM ${schema}.messages WHERE messages.run_id = runs.run_id)`}
  + (SELECT coalesce(sum(octet_length(lines)), 0) FROM ${schema}.patches WHERE patches.run_id = runs.run_id)
  + (SELECT coalesce(sum(size), 0) FROM ${schema}.blobs WHERE blobs.run_id = runs.run_id)`;

export function decodeRun(id: RunId, [createdAt, updatedAt, body, patches]: RunRow): CheckedRun {
  const damaged = (detail: string): RunStoreError =>
    new RunStoreError("RUN_DAMAGED", `the row of the run ${quote(id)} is damaged: ${detail}`, { runId: id });
  const parsed = parseJson(body);
  if (!parsed.ok) throw damaged(parsed.detail);
  if (!isRecord(parsed.value) || parsed.value.runId !== id) throw damaged("its body is not this run");
  let run = reviveRun(parsed.value) as CheckedRun;
  run.createdAt = Number(createdAt);
  run.updatedAt = Number(updatedAt);
  try {
    if (patches !== null) run = applyPatches(run, patches.split("\n"), run.updatedAt);
  } catch {
    throw damaged("one of its patches cannot be read");
  }
  const flaw = whyInvalid(run);
  if (flaw) throw damaged(flaw);
  return run;
}
