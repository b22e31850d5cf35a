// A run as a row, and back. The columns hold the true times: those in `body` only keep their keys' places.

import { toJson, tooLarge } from "../core/data/encode.js";
import { digest } from "../core/data/hash.js";
import { isRecord, parseJson, parseRecord } from "../core/data/json.js";
import { MIB, quote, type RunId, RunStoreError } from "../core/index.js";
import { claim } from "../core/queue/decisions.js";
import { conclude } from "../core/queue/outcome.js";
import { keyHashOf } from "../core/queue/requests.js";
import { isRunUnderWay, type MessagePositions, stateOf } from "../core/queue/state.js";
import { dueAt, groupOf, isInAttempt, isOver } from "../core/queue/transitions.js";
import { measureRun, reviveRun, STORED_RUN } from "../core/runs/encode.js";
import { applyPatches } from "../core/runs/patch.js";
import { type CheckedRun, type Status, whyInvalid } from "../core/runs/run.js";
import { optionalFieldsOf, type RunSummary, textUpTo, withOptionalFields } from "../core/runs/summary.js";
import type { Sql } from "./connection/connection.js";

/** An index entry takes at most about 2,700 bytes. */
const MAX_KEY_LENGTH = 256;

/** Any text as a column can hold it. */
export const escaped = (text: string): string => JSON.stringify(text).slice(1, -1);
export const unescaped = (text: string): string => JSON.parse(`"${text}"`);

/** Text as a column can index it: escaped, or as a hash if it is long. No two texts share a key. */
export function columnKey(text: string): string {
  const key = escaped(text);
  return key.length <= MAX_KEY_LENGTH ? key : `\\#${digest(key)}`;
}

export const labelKey = ([key, value]: readonly [string, string]): string => `${columnKey(key)}\t${columnKey(value)}`;

export interface EncodedRow {
  readonly run: CheckedRun;
  readonly body: string;
  /** `listingOf` and `placeOf`, as JSON. */
  readonly listing: string;
  readonly place: string;
  /** What the run would take as a file. */
  readonly fileBytes: number;
}

/** The columns of `runs` that queries and listings read. */
export function listingOf(run: CheckedRun) {
  const summary = withOptionalFields({ flowName: run.flowName }, optionalFieldsOf(run));
  const { parentRunId, labels, substatus, attempt, group, metrics } = summary;
  const positions = Object.values(stateOf(run).consumed ?? {});
  return {
    flow: columnKey(run.flowName),
    grp: group === undefined ? undefined : columnKey(group),
    status: run.status,
    substatus,
    parent: parentRunId === undefined ? undefined : columnKey(parentRunId),
    labels: labels && Object.entries(labels).map(labelKey),
    attempt,
    metrics,
    last_consumed: positions.length > 0 ? positions.reduce((a, b) => Math.max(a, b)) : undefined,
    summary: JSON.stringify(summary),
  };
}

/** The run's rows in `keys`, `lines` and `queue`, as the routine `place_run` takes them. */
export function placeOf(run: CheckedRun) {
  const {
    queue,
    substatus,
    waitingFor,
    suspect,
    runAt = substatus === "queued" ? queue?.queuedAt : undefined,
  } = stateOf(run);
  const key = keyHashOf(run);
  if (!queue) return { key };
  const { exclusive, ticket = 0, order, holdsKey = false, replaces = false } = queue;
  const line =
    exclusive === undefined
      ? undefined
      : {
          run_id: run.runId,
          exclusive: columnKey(exclusive),
          ticket,
          rank: order,
          holds_key: holdsKey,
          replaces,
          // A run that someone has edited out of the queue will never start, so it has no turn unless it has the key.
          is_over: isOver(run) || !(holdsKey || isRunUnderWay(run)),
        };
  if (!isRunUnderWay(run)) return { key, line };
  const group = groupOf(run) as string;
  const { children, notBefore } = (substatus === "waiting" && waitingFor) || {};
  return {
    key,
    line,
    // Whether `onTake` would claim it without looking at anything that the routine `hand_out` does not check.
    isPlain: !line && !suspect && !(substatus === "queued" && waitingFor),
    queue: {
      flow: columnKey(run.flowName),
      grp: columnKey(group),
      group_name: escaped(group),
      state: isInAttempt(run) ? "running" : dueAt(runAt, queue.queuedAt) === -Infinity ? "due" : "later",
      priority: queue.priority,
      due_at: runAt,
      queued_at: queue.queuedAt,
      serial: queue.serial,
      deadline: queue.deadline,
      follows_parent: queue.cancelWithParent && true,
      waits_for_children: children !== undefined,
      awaited: children === true ? undefined : children?.map(columnKey),
      not_before: notBefore,
    },
  };
}

/** As the routine `consume_messages` takes them. The column `name` holds JSON. */
export const positionsColumn = (positions: MessagePositions | undefined): MessagePositions | undefined =>
  positions && Object.fromEntries(Object.entries(positions).map(([name, number]) => [toJson(name), number]));

export function encodeRow(run: CheckedRun, terms = STORED_RUN): EncodedRow {
  const { data, padding } = measureRun(run, terms);
  const body = toJson(data);
  const fileBytes = Buffer.byteLength(body) + padding;
  if (fileBytes > terms.maxBytes) throw tooLarge(terms);
  return { run, body, listing: JSON.stringify(listingOf(run)), place: JSON.stringify(placeOf(run)), fileBytes };
}

export const SUMMARY_COLUMNS = "run_id, status, created_at, updated_at, summary, handed_out_at";
/** A statement may select more columns after those of the summary. */
export type SummaryRow = readonly [string, Status, string, string, string, ...(string | null)[]];

export function decodeSummary([runId, status, createdAt, updatedAt, text, handedOutAt]: SummaryRow): RunSummary {
  // A row that someone has spoilt by hand is still listed. `verify` reports it.
  let fields = parseRecord(text) ?? {};
  // The text may still be that of the run while it was queued.
  if (handedOutAt) fields = { startedAt: Number(handedOutAt), ...fields, substatus: undefined, runAt: undefined };
  const flowName = textUpTo(Infinity, fields.flowName) ?? "";
  return withOptionalFields(
    { runId, flowName, status, createdAt: Number(createdAt), updatedAt: Number(updatedAt) },
    fields,
  );
}

/** For a select from `runs`. In one statement, so that a fold cannot come between the body and its patches. */
export const runColumns = (schema: string): string => `created_at, updated_at, body,
  (SELECT string_agg(lines, chr(10) ORDER BY number) FROM ${schema}.patches WHERE patches.run_id = runs.run_id),
  handed_out_at`;
export const RUN_COLUMN_COUNT = 5;
export type RunRow = readonly [string, string, string, string | null, string | null, ...(string | null)[]];

const BATCH_RUNS = 1024;
const BATCH_BYTES = 16 * MIB;

/** The runs that meet a condition, in batches of bounded size. `more` are columns, of which the first is `run_id`. */
export async function* batchesOfRuns(
  sql: Sql,
  schema: string,
  more: string,
  condition = "true",
): AsyncGenerator<RunRow[]> {
  const batch = `SELECT ${runColumns(schema)}, ${more}
    FROM (SELECT *, sum(octet_length(body)) OVER (ORDER BY run_id) - octet_length(body) AS bytes_before
      FROM ${schema}.runs WHERE run_id > $1 AND (${condition}) ORDER BY run_id LIMIT ${BATCH_RUNS}) runs
    WHERE bytes_before < ${BATCH_BYTES} ORDER BY run_id`;
  let rows = await sql<RunRow>(batch, [""]);
  for (; rows.length > 0; rows = await sql<RunRow>(batch, [rows.at(-1)?.[RUN_COLUMN_COUNT]])) yield rows;
}

/** For a select from `runs`: what a run takes with all that it has, before compression. No value is unpacked for it. */
export const bytesOfRun = (schema: string): string => `octet_length(body)
  + (SELECT coalesce(sum(octet_length(payload)), 0) FROM ${schema}.messages WHERE messages.run_id = runs.run_id)
  + (SELECT coalesce(sum(octet_length(lines)), 0) FROM ${schema}.patches WHERE patches.run_id = runs.run_id)
  + (SELECT coalesce(sum(size), 0) FROM ${schema}.blobs WHERE blobs.run_id = runs.run_id)`;

export function decodeRun(id: RunId, [createdAt, updatedAt, body, patches, handedOutAt]: RunRow): CheckedRun {
  const damaged = (detail: string): RunStoreError =>
    new RunStoreError("RUN_DAMAGED", `the row of the run ${quote(id)} is damaged: ${detail}`, { runId: id });
  const parsed = parseJson(body);
  if (!parsed.ok) throw damaged(parsed.detail);
  if (!isRecord(parsed.value) || parsed.value.runId !== id) throw damaged("its body is not this run");
  let run = reviveRun(parsed.value) as CheckedRun;
  run.createdAt = Number(createdAt);
  try {
    if (handedOutAt !== null)
      run = conclude(run, claim(run, Number(handedOutAt)), Number(handedOutAt)).run as CheckedRun;
    run.updatedAt = Number(updatedAt);
    if (patches !== null) run = applyPatches(run, patches.split("\n"), run.updatedAt);
  } catch {
    throw damaged("its claim or one of its patches cannot be applied");
  }
  const flaw = whyInvalid(run);
  if (flaw) throw damaged(flaw);
  return run;
}

/** The reason for a cancellation is stored as JSON, unless someone has inserted the request by hand. */
export function reasonOf(stored: unknown): string | undefined {
  if (typeof stored !== "string") return undefined;
  const parsed = parseJson(stored);
  return parsed.ok && typeof parsed.value === "string" ? parsed.value : stored;
}
