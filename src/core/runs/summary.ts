// What a listing shows of a run.

import { isFiniteNumber, isRecord } from "../data/json.js";
import { MAX_INDEXED_TEXT_LENGTH } from "../limits.js";
import {
  isLastChance,
  isMetrics,
  isMetricsAdded,
  isOrdinal,
  isSubstatus,
  type Metrics,
  type MetricsAdded,
  type QueueTerms,
  STATE_KEY,
  type StoreData,
  type Substatus,
  stateOf,
} from "../queue/state.js";
import { hasRunEnded, labelsError, type Run } from "./run.js";

type Always = "runId" | "flowName" | "status" | "createdAt" | "updatedAt";

/** What workers need to know of a run of the queue without reading it. Only the file store's index keeps it. */
export interface QueuePlace extends Omit<QueueTerms, "maxAttempts" | "group" | "key" | "dueAt"> {
  /** `true` if it waits for all its children, and otherwise how many it has listed. */
  readonly children?: true | number;
  readonly claimed?: true;
  /** `last` if its next death would end it. */
  readonly suspect?: true | "last";
}

const numberOf = (value: unknown): number | undefined => (isFiniteNumber(value) ? value : undefined);
const flagOf = (value: unknown): true | undefined => value === true || undefined;

function placeFrom(value: unknown): QueuePlace | undefined {
  if (!isRecord(value)) return undefined;
  const { priority, queuedAt, serial, children, suspect, cancelWithParent: link } = value;
  if (!isFiniteNumber(priority) || !isFiniteNumber(queuedAt) || !isFiniteNumber(serial)) return undefined;
  return {
    priority,
    queuedAt,
    serial,
    children: flagOf(children) ?? numberOf(children),
    claimed: flagOf(value.claimed),
    suspect: suspect === "last" ? suspect : flagOf(suspect),
    deadline: numberOf(value.deadline),
    cancelWithParent: link === "failed" || link === "cancelled" ? link : undefined,
    exclusive: textUpTo(MAX_INDEXED_TEXT_LENGTH, value.exclusive),
    ticket: numberOf(value.ticket),
    holdsKey: flagOf(value.holdsKey),
    replaces: flagOf(value.replaces),
    order: numberOf(value.order),
  };
}

/** A run that is over has a place only if its order still counts against later ones. */
function placeOf(status: unknown, state: StoreData): object | undefined {
  const { queue, claimed, suspect, substatus, waitingFor } = state;
  if (!queue || (hasRunEnded(status) && !claimed && queue.order === undefined)) return undefined;
  const children = substatus === "waiting" ? waitingFor?.children : undefined;
  return {
    ...queue,
    claimed,
    children: children === true || children?.length,
    suspect: isLastChance(state) ? "last" : suspect,
  };
}

/** Frozen, because the summaries that callers get share it with the index. */
function frozenCopy({ at, earlier }: MetricsAdded): MetricsAdded {
  const copies = earlier?.map((each) => Object.freeze({ at: each.at, totals: Object.freeze({ ...each.totals }) }));
  return copies ? { at, earlier: Object.freeze(copies) } : { at };
}

/**
 * The fields that a summary has only where the run sets them. This table drives summaries, index entries and their
 * checksums, and PostgreSQL's `summary` column. Each function takes a value that anyone may have written, and returns
 * a copy, or undefined for what cannot be listed.
 */
const OPTIONAL = {
  parentRunId: (value: unknown) => textUpTo(MAX_INDEXED_TEXT_LENGTH, value),
  labels: (value: unknown) => (value && !labelsError(value) ? { ...(value as Record<string, string>) } : undefined),
  // A pin typed as "yes" or 1 still protects its run.
  pinned: (value: unknown) => (value === null ? undefined : Boolean(value)),
  substatus: (value: unknown) => (isSubstatus(value) ? value : undefined),
  runAt: numberOf,
  attempt: (value: unknown) => (isOrdinal(value) ? value : undefined),
  group: (value: unknown) => textUpTo(MAX_INDEXED_TEXT_LENGTH, value),
  startedAt: numberOf,
  place: placeFrom,
  hasKey: flagOf,
  metricsAdded: (value: unknown) => (isMetricsAdded(value) ? frozenCopy(value as MetricsAdded) : undefined),
  metrics: (value: unknown) => (isMetrics(value) ? { ...value } : undefined),
};

export const SUMMARY_FIELDS = Object.keys(OPTIONAL) as (keyof typeof OPTIONAL)[];
const PUBLIC_FIELDS = SUMMARY_FIELDS.filter((field) => field !== "place" && field !== "hasKey");

export type OptionalFields = { [Field in keyof typeof OPTIONAL]?: ReturnType<(typeof OPTIONAL)[Field]> };

/** The fields of a run from which the optional ones come. */
export const LISTED_FIELDS = ["parentRunId", "labels", "pinned", STATE_KEY];

/** The optional fields, unchecked. A run's own `attempt` or `metrics` is the user's, and not one of them. */
export function optionalFieldsOf(run: object): object {
  const { flowName, status, parentRunId, labels, pinned } = run as Run;
  const state = stateOf(run);
  const { substatus, runAt, attempt, queue, startedAt, metrics, metricsAdded } = state;
  return {
    parentRunId,
    labels,
    pinned,
    substatus,
    runAt: runAt ?? (substatus === "queued" ? queue?.queuedAt : undefined),
    attempt,
    group: queue && (queue.group ?? flowName),
    startedAt,
    place: placeOf(status, state),
    // Of a run that has left the queue, so that lost keys can be made again without reading every run.
    hasKey: state.key === undefined ? undefined : true,
    metrics,
    metricsAdded,
  };
}

export interface RunSummary extends Readonly<Pick<Run, Always | "parentRunId" | "labels" | "pinned">> {
  /** Refines `status`. */
  readonly substatus?: Substatus;
  /** When a queued or waiting run is due. */
  readonly runAt?: number;
  /** Of a run of the queue: the attempt that is under way or comes next, from 1. */
  readonly attempt?: number;
  /** Of a run of the queue: what limits count it under, and when it was first claimed. */
  readonly group?: string;
  readonly startedAt?: number;
  readonly metrics?: Metrics;
  readonly metricsAdded?: MetricsAdded;
}

export function textUpTo(maxLength: number, value: unknown): string | undefined {
  return typeof value === "string" && value.length <= maxLength ? value : undefined;
}

/** Adds to `target` the optional fields that a summary, an index entry or `optionalFieldsOf` sets. */
export function withOptionalFields<T extends object>(
  target: T,
  run: object,
  fields: readonly (keyof OptionalFields)[] = PUBLIC_FIELDS,
): T & OptionalFields {
  for (const field of fields) {
    const given = (run as Record<string, unknown>)[field];
    const value = given === undefined ? undefined : OPTIONAL[field](given);
    if (value !== undefined) (target as Record<string, unknown>)[field] = value;
  }
  return target;
}

/** A copy of a checked summary that a caller may keep, without what a back end has added. */
export function summaryOf(run: RunSummary): RunSummary {
  const { runId, flowName, status, createdAt, updatedAt } = run;
  const summary: RunSummary & Record<string, unknown> = { runId, flowName, status, createdAt, updatedAt };
  // Most runs set none, and reading the fields through the table would be half the cost of a page.
  const any =
    run.parentRunId ??
    run.labels ??
    run.pinned ??
    run.substatus ??
    run.runAt ??
    run.attempt ??
    run.metrics ??
    run.metricsAdded ??
    run.group ??
    run.startedAt;
  if (any === undefined) return summary;
  for (const field of PUBLIC_FIELDS) {
    const value = run[field];
    if (value !== undefined) summary[field as string] = typeof value === "object" ? { ...value } : value;
  }
  return summary;
}

export function summaryOfRun(run: Pick<Run, Always>): RunSummary {
  const { runId, flowName, status, createdAt, updatedAt } = run;
  return withOptionalFields({ runId, flowName, status, createdAt, updatedAt }, optionalFieldsOf(run));
}
