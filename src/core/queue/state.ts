// The store's own data about a run. It lies in the run under one reserved key, so the run stays the whole truth.

import { isFiniteNumber, isRecord, withoutUndefined } from "../data/json.js";
import { quote } from "../errors.js";
import { MAX_INDEXED_TEXT_LENGTH } from "../limits.js";

export const STATE_KEY = "$runstore";

/** Each substatus refines one status, and counts only beside it. */
export const SUBSTATUSES = {
  queued: "paused",
  waiting: "blocked",
  cancelled: "failed",
  expired: "failed",
  crashed: "failed",
} as const;
export type Substatus = keyof typeof SUBSTATUSES;

export type Metrics = Readonly<Record<string, number>>;

/** For each name of message, the number of the last one that has been consumed. */
export type MessagePositions = Readonly<Record<string, number>>;

/** A run that has this goes back into the queue when its owner dies or releases it. */
export interface QueueTerms {
  readonly priority: number;
  /** With `serial`, which counts one process's calls, the run's place among those that are due at one time. */
  readonly queuedAt: number;
  readonly serial: number;
  /** While the run is claimed, the `runAt` that it had, so that it can be given back in its place. */
  readonly dueAt?: number;
  readonly maxAttempts: number;
  /** The default is the flow. */
  readonly group?: string;
  readonly key?: string;
  readonly deadline?: number;
  readonly cancelWithParent?: "failed" | "cancelled";
  /** The runs with one exclusive key form a line, in the order of their tickets. */
  readonly exclusive?: string;
  readonly ticket?: number;
  /** Set from the run's first claim until its end. No other run of the line starts meanwhile. */
  readonly holdsKey?: true;
  /** The runs that are ahead of this one in its line are to be cancelled. */
  readonly replaces?: true;
  readonly order?: number;
}

/** The run wakes as soon as one of these holds. */
export interface WakeConditions {
  readonly message?: string | readonly string[];
  /** `true` holds once all its children have ended, and a list once any of those has. */
  readonly children?: true | readonly string[];
  /** Puts off a wake-up for a list of children while some of them are unfinished. */
  readonly notBefore?: number;
  readonly until?: number;
}

/** The milliseconds that a run of the queue has spent in each state, up to its last change of state. */
export interface TimeSpent {
  readonly queued?: number;
  readonly running?: number;
  readonly waiting?: number;
}

/** The error that used up an attempt. */
export interface AttemptError {
  readonly attempt: number;
  readonly at: number;
  readonly message: string;
}

/** When a run's metrics were added. `metricsOverTime` reads it. */
export interface MetricsAdded {
  /** The time of the last addition. */
  readonly at: number;
  /** The metrics as they stood at earlier times, oldest first. */
  readonly earlier?: readonly { readonly at: number; readonly totals: Metrics }[];
}

export interface StoreData {
  readonly substatus?: Substatus;
  readonly runAt?: number;
  /** The attempt that is under way or comes next. Of a run that has ended, the last. */
  readonly attempt?: number;
  readonly queue?: QueueTerms;
  /** Stays on a run that a message is waking, until a worker has seen that the message arrived. */
  readonly waitingFor?: WakeConditions;
  readonly errors?: readonly AttemptError[];
  readonly consumed?: MessagePositions;
  readonly metrics?: Metrics;
  readonly metricsAdded?: MetricsAdded;
  /** Set while a run of the queue is claimed, whatever status its checkpoints give it. */
  readonly claimed?: true;
  /** An owner has died with it, so it may be what kills them. */
  readonly suspect?: true;
  /** Set during an attempt for which `mayBeSpared` holds, while its store holds no other run. */
  readonly alone?: true;
  /** How often in a row it was released without progress. */
  readonly releases?: number;
  /** How often it was started again by its id. */
  readonly retries?: number;
  readonly startedAt?: number;
  /** When a run of the queue last changed state. It always rises, and so tells a stale copy from a fresh one. */
  readonly changedAt?: number;
  readonly times?: TimeSpent;
  /** The key of a run that a save has taken out of the queue. */
  readonly key?: string;
  /** The schedule that made the run, and the tick for which it did. */
  readonly schedule?: { readonly name: string; readonly tick: number };
}

/** Metrics are copied into the index. */
export const MAX_METRICS = 64;
/** `MetricsAdded` is in the index and in each checkpoint that adds, so it holds only so many amounts in all. */
export const MAX_HISTORY_AMOUNTS = 96;
export const METRIC_NAME = /^[^\p{Cc}\p{Cs}]{1,64}$/u;

type Test = (value: unknown) => boolean;

export const isSubstatus = (value: unknown): value is Substatus =>
  typeof value === "string" && Object.hasOwn(SUBSTATUSES, value);
export const isOrdinal = (value: unknown): value is number => Number.isSafeInteger(value) && (value as number) >= 1;
export const isText: Test = (value) => typeof value === "string" && value.length <= MAX_INDEXED_TEXT_LENGTH;
export const optional =
  (test: Test): Test =>
  (value) =>
    value === undefined || test(value);

export function isMetrics(value: unknown): value is Metrics {
  const names = isRecord(value) ? Object.keys(value) : undefined;
  if (!names || names.length > MAX_METRICS) return false;
  return names.every((name) => METRIC_NAME.test(name) && isFiniteNumber((value as Metrics)[name]));
}

/** Fields that it does not name may be a later version's, and are let through. */
export function shape(tests: Record<string, Test>): Test {
  const fields = Object.entries(tests);
  return (value) => isRecord(value) && fields.every(([field, test]) => test(value[field]));
}

const isTrue: Test = (value) => value === true;
const isTextList: Test = (value) => Array.isArray(value) && value.every(isText);
const maybeNumber = optional(isFiniteNumber);
const isAttemptError = shape({ attempt: isOrdinal, at: isFiniteNumber, message: isText });
const isEarlierMetrics = shape({ at: isFiniteNumber, totals: isMetrics });
const amountsIn = (earlier: readonly { totals: Metrics }[]): number =>
  earlier.reduce((sum, { totals }) => sum + Math.max(1, Object.keys(totals).length), 0);
export const isMetricsAdded = shape({
  at: isFiniteNumber,
  earlier: optional(
    (value) => Array.isArray(value) && value.every(isEarlierMetrics) && amountsIn(value) <= MAX_HISTORY_AMOUNTS,
  ),
});

const FIELDS: Record<keyof StoreData, Test> = {
  substatus: isSubstatus,
  runAt: isFiniteNumber,
  attempt: isOrdinal,
  queue: shape({
    priority: isFiniteNumber,
    queuedAt: isFiniteNumber,
    serial: isFiniteNumber,
    maxAttempts: isOrdinal,
    group: optional(isText),
    key: optional(isText),
    dueAt: maybeNumber,
    deadline: maybeNumber,
    cancelWithParent: optional((value) => value === "failed" || value === "cancelled"),
    exclusive: optional(isText),
    ticket: maybeNumber,
    holdsKey: optional(isTrue),
    replaces: optional(isTrue),
    order: maybeNumber,
  }),
  waitingFor: shape({
    message: optional((value) => isText(value) || isTextList(value)),
    children: optional((value) => isTrue(value) || isTextList(value)),
    notBefore: maybeNumber,
    until: maybeNumber,
  }),
  errors: (value) => Array.isArray(value) && value.every(isAttemptError),
  consumed: (value) => isRecord(value) && Object.values(value).every(isOrdinal),
  metrics: isMetrics,
  metricsAdded: isMetricsAdded,
  claimed: isTrue,
  suspect: isTrue,
  alone: isTrue,
  releases: isOrdinal,
  retries: isOrdinal,
  startedAt: isFiniteNumber,
  changedAt: isFiniteNumber,
  times: shape({ queued: maybeNumber, running: maybeNumber, waiting: maybeNumber }),
  key: isText,
  schedule: shape({ name: isText, tick: isFiniteNumber }),
};

/** What is wrong with the value under the reserved key, if anything. */
export function stateFlaw(value: unknown): string | undefined {
  if (value === undefined || value === null) return undefined;
  if (!isRecord(value)) return `${STATE_KEY} is ${quote(value)}, not an object`;
  for (const field in value) {
    if (Object.hasOwn(FIELDS, field) && value[field] !== undefined && !FIELDS[field as keyof StoreData](value[field])) {
      return `${STATE_KEY}.${field} is not what the store keeps there`;
    }
  }
  const needsTerms = value.substatus === "queued" || value.substatus === "waiting";
  return needsTerms && !value.queue ? `${STATE_KEY}.queue is missing` : undefined;
}

const NONE: StoreData = Object.freeze({});
/** A decision reads one state many times in a row, and never changes it in place. */
let lastSound: unknown;

/** Empty if the run has none or a flawed one. A substatus that another writer's status has overtaken is left out. */
export function stateOf(run: object | undefined): StoreData {
  const { [STATE_KEY]: given, status } = (run ?? NONE) as Record<string, unknown>;
  if (!given || (given !== lastSound && stateFlaw(given))) return NONE;
  lastSound = given;
  const state: StoreData = given;
  if (!state.substatus || SUBSTATUSES[state.substatus] === status) return state;
  return { ...state, substatus: undefined, runAt: undefined, waitingFor: undefined };
}

/** A copy of the run with these fields of its state replaced. `undefined` removes. */
export function withState<T extends object>(run: T, changes: StoreData = NONE): T {
  const state = withoutUndefined({ ...stateOf(run), ...changes });
  const next: Record<string, unknown> = { ...(run as object) };
  if (Object.keys(state).length > 0) next[STATE_KEY] = state;
  else delete next[STATE_KEY];
  return next as T;
}

/** Whether the run will go on without anyone asking. No policy removes such a run, or any of its descendants. */
export const isUnderWay = (run: { status?: unknown; substatus?: Substatus }): boolean =>
  run.status === "running" || run.substatus === "queued" || run.substatus === "waiting";

export function isRunUnderWay(run: { status?: unknown }): boolean {
  const { substatus, claimed } = stateOf(run);
  return claimed === true || isUnderWay({ status: run.status, substatus });
}

/** Whether a death would end a run that has been in one before. A process holds such a run beside no other suspect. */
export const isLastChance = ({ suspect, attempt = 1, queue }: StoreData): boolean =>
  suspect === true && attempt >= (queue?.maxAttempts ?? Infinity);

/** Whether a death would be the run's first, on its last attempt. Unless it was `alone`, it gets that attempt again. */
export const mayBeSpared = ({ suspect, attempt = 1, queue }: StoreData): boolean =>
  !suspect && queue !== undefined && queue.maxAttempts > 1 && attempt >= queue.maxAttempts;

/** The names of the messages that would wake a run. */
export const awaitedNames = (conditions: WakeConditions | undefined): readonly string[] =>
  [conditions?.message ?? []].flat();

/** The record's own value, since a name such as "constructor" is the user's text too. */
export const numberIn = (record: Metrics | undefined, name: string): number | undefined =>
  record && Object.hasOwn(record, name) ? record[name] : undefined;

export function mergeNumbers(a: Metrics | undefined, b: Metrics, merge: (a: number, b: number) => number): Metrics {
  let merged = a ?? {};
  for (const name of Object.keys(b))
    merged = { ...merged, [name]: merge(numberIn(merged, name) ?? 0, b[name] as number) };
  return merged;
}
