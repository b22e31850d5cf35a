// What callers may ask of the queue, and the checked form that a back end gets.

import { types } from "node:util";
import { type Condition, checkConditionOption, detached } from "../claims/rules.js";
import { hashOfText } from "../data/hash.js";
import { isFiniteNumber, isRecord } from "../data/json.js";
import { invalid, quote, RunStoreError } from "../errors.js";
import { checkRunId } from "../ids.js";
import { checkCount, checkFlag, checkKeys, type WaitOptions } from "../options.js";
import {
  asData,
  type CheckedRun,
  checkText,
  type Run,
  type SaveRequest,
  type StoredRun,
  saveRequest,
} from "../runs/run.js";
import { checkMessageName } from "./messages.js";
import type { MetricOptions } from "./metrics.js";
import {
  type Metrics,
  numberIn,
  type QueueTerms,
  STATE_KEY,
  type StoreData,
  stateOf,
  type WakeConditions,
} from "./state.js";

/** How a run is to be queued. */
export interface QueueOptions {
  /** While a run of this flow with this key is stored, `enqueue` returns that run. Any text. */
  key?: string;
  /** The run is not handed out before this time. The default is now. */
  runAt?: number | Date;
  /** Higher goes first. The default is 0. */
  priority?: number;
  /** What `concurrency` counts the run under. The default is its flow. */
  group?: string;
  /** A crash, or a `requeue` with an error, uses up one. The default is 3. */
  maxAttempts?: number;
  /** Runs with the same text go one at a time, in the order of enqueueing. Each keeps the key until it has ended. */
  exclusive?: string;
  /** Cancels the unfinished runs of the exclusive key. With `order`, the highest wins in whatever order they arrive. */
  replace?: boolean | { order: number };
  /** A run that has not ended by this time is cancelled with its tree, as `expired`. */
  deadline?: number | Date;
  /** Cancels the run when its parent fails in any way, or only when its parent is cancelled or expires. */
  cancelWithParent?: "failed" | "cancelled";
}

export interface EnqueueOptions<R extends Run = Run> extends QueueOptions, WaitOptions {
  /** Sees the stored run of this id, if any, under its lock. Unless it returns true, the call fails with CONDITION_FAILED. */
  if?(run: R | undefined): boolean;
}

export const QUEUE_OPTIONS = [
  "key",
  "runAt",
  "priority",
  "group",
  "maxAttempts",
  "exclusive",
  "replace",
  "deadline",
  "cancelWithParent",
] satisfies (keyof QueueOptions)[];

export interface ClaimNextOptions extends WaitOptions {
  /** Only runs of these flows. The default is all. */
  flows?: string | readonly string[];
  /** The most runs of one group that living owners may hold, over all processes. A record limits only those it names. */
  concurrency?: number | Readonly<Record<string, number>>;
  /** Waits for a run, until `signal` aborts, `timeoutMs` has passed or the store is closed. Each of those throws. */
  wait?: boolean;
}

export interface RequeueOptions<P = object> extends WaitOptions, MetricOptions {
  runAt?: number | Date;
  /** Makes this a retry, which uses up an attempt. Without it, this is a sleep. */
  error?: unknown;
  /** Puts the run where it stood in the queue, and not behind the others that are due. Excludes `runAt`. */
  keepPlace?: boolean;
  patch?: P;
}

export interface SuspendOptions<P = object, Name extends string = string> extends WaitOptions, MetricOptions {
  /** Wakes the run when it has an unconsumed message of this name, or of any of these. */
  message?: Name | readonly Name[];
  /**
   * `true` wakes the run when none of its children is unfinished, and `runIds` when any of those children has ended or
   * is gone. While others of them go on, that is put off until `notBefore`, so that many endings share one wake-up.
   */
  children?: boolean | { runIds: readonly string[]; notBefore?: number | Date };
  until?: number | Date;
  patch?: P;
}

export interface CancelOptions<R extends Run = Run> extends WaitOptions {
  reason?: string;
  /** Takes in all descendants, those that are created meanwhile too. */
  tree?: boolean;
  /** Sees the stored run under its lock. Unless it returns true, the call fails with CONDITION_FAILED. */
  if?(run: R): boolean;
}

export interface CancelResult {
  /** The runs that have ended as cancelled. */
  cancelled: string[];
  /** The runs whose owners were asked to stop. Each ends as cancelled unless it completes. */
  requested: string[];
}

export interface EnqueueRequest {
  /** Shares nothing with the caller's objects. */
  readonly create: SaveRequest;
  /** The fields that the caller gave, for a run that exists. */
  readonly patch: Record<string, unknown>;
  readonly terms: Partial<Omit<QueueTerms, "queuedAt" | "serial">> & { readonly serial: number };
  readonly runAt?: number;
  readonly condition?: Condition;
  /** The run has neither an id nor a key from the caller, so no other call can be for the same run. */
  readonly isAnonymous: boolean;
  readonly schedule?: StoreData["schedule"];
}

export interface Enqueued {
  run: CheckedRun;
  created: boolean;
}

export interface NextRequest {
  readonly flows?: readonly string[];
  readonly concurrency?: number | Metrics;
  /** The caller is waiting, and will soon ask again without this. So the answer "none" need not be sure. */
  readonly isQuick?: boolean;
}

/** The years 1973 and 5138. A time outside them is a delay, or is in seconds, microseconds or nanoseconds. */
const EARLIEST_TIME = 1e11;
const LATEST_TIME = 1e14;

/** For a time at which something is to happen. 0 is at once. */
export function checkTimePoint(what: string, value: unknown): number | undefined {
  const time = types.isDate(value) ? value.getTime() : value;
  if (time === undefined || time === 0) return time;
  if (!isFiniteNumber(time)) throw invalid(what, "a valid Date, or a number of milliseconds since 1970", value);
  // A test's fake clock may itself stand in 1970.
  if (time < EARLIEST_TIME && Date.now() >= 2 * EARLIEST_TIME)
    throw invalid(what, "milliseconds since 1970, such as Date.now() + 60_000, and not seconds or a delay", time);
  if (time < LATEST_TIME) return time;
  throw invalid(what, "milliseconds since 1970, and not microseconds or nanoseconds", time);
}

const MAX_PLAIN_KEY_LENGTH = 256;

/** A long key is kept as a hash. No short one can be taken for that, since the result is longer than any. */
export function checkKey(key: unknown): string | undefined {
  if (key !== undefined && typeof key !== "string") throw invalid("key", "a string", key);
  if (key === undefined || key.length <= MAX_PLAIN_KEY_LENGTH) return key;
  return `${key.slice(0, MAX_PLAIN_KEY_LENGTH)}#${hashOfText(key)}`;
}

/** What a key is looked up by. */
export function keyHashOf(run: StoredRun): string | undefined {
  const { queue, key = queue?.key } = stateOf(run);
  return key === undefined ? undefined : hashOfText(String(run.flowName), key);
}

let lastSerial = 0;

export function enqueueRequest(input: unknown, options: EnqueueOptions): EnqueueRequest {
  const given = asData(input);
  if (!isRecord(given)) throw invalid("a run", "an object", given);
  const { priority, group, maxAttempts, cancelWithParent } = options;
  if (cancelWithParent !== undefined && cancelWithParent !== "failed" && cancelWithParent !== "cancelled")
    throw invalid("cancelWithParent", '"failed" or "cancelled"', cancelWithParent);
  if (priority !== undefined && !isFiniteNumber(priority)) throw invalid("priority", "a finite number", priority);
  if (group !== undefined) checkText("group", group);
  const attempts = checkCount("maxAttempts", maxAttempts, 1);
  const terms = {
    priority,
    group,
    key: checkKey(options.key),
    maxAttempts: attempts && Math.min(attempts, Number.MAX_SAFE_INTEGER),
    deadline: checkTimePoint("deadline", options.deadline),
    cancelWithParent,
    ...exclusiveTerms(options),
    serial: ++lastSerial,
  };
  // A loaded run may be passed as it is. What the store knows of it is not the caller's to set.
  const { [STATE_KEY]: _, ...fields } = given;
  const request = saveRequest({ ...fields, status: "paused" }, {});
  const create = detached(request);
  const { runId, flowName, status, createdAt, updatedAt, ...patch } = create.run;
  const runAt = checkTimePoint("runAt", options.runAt);
  const isAnonymous = fields.runId === undefined && terms.key === undefined;
  return { create, patch, terms, runAt, isAnonymous, condition: checkConditionOption(options.if) };
}

function exclusiveTerms({ exclusive, replace = false }: QueueOptions): Partial<QueueTerms> {
  if (exclusive !== undefined) checkText("exclusive", exclusive);
  if (replace === false) return { exclusive };
  if (exclusive === undefined) throw invalid("exclusive", "given with replace, to say what is replaced", exclusive);
  if (replace === true) return { exclusive, replaces: true };
  checkKeys("replace", replace, ["order"]);
  if (!isFiniteNumber(replace.order)) throw invalid("replace.order", "a finite number", replace.order);
  return { exclusive, replaces: true, order: replace.order };
}

export function nextRequest({ flows, concurrency }: ClaimNextOptions): NextRequest {
  const names = flows === undefined ? undefined : [...new Set([flows].flat())];
  if (names?.some((name) => typeof name !== "string"))
    throw invalid("flows", "a flow's name or an array of them", flows);
  if (!isRecord(concurrency)) return { flows: names, concurrency: checkCount("concurrency", concurrency) };
  if (types.isMap(concurrency)) throw invalid("concurrency", "a number or a plain object", concurrency);
  for (const group of Object.keys(concurrency)) checkCount(`the concurrency of ${quote(group)}`, concurrency[group]);
  return { flows: names, concurrency: { ...concurrency } };
}

export function limitOf({ concurrency }: NextRequest, group: string): number {
  return (typeof concurrency === "object" ? numberIn(concurrency, group) : concurrency) ?? Infinity;
}

const MAX_AWAITED = 100_000;

function checkList(what: string, given: unknown, check: (item: unknown) => string): string[] | undefined {
  if (!Array.isArray(given) || given.length > MAX_AWAITED)
    throw invalid(what, `an array of up to ${MAX_AWAITED}`, given);
  return given.length > 0 ? [...new Set(given.map(check))] : undefined;
}

function childConditions(children: SuspendOptions["children"]): Pick<WakeConditions, "children" | "notBefore"> {
  if (!isRecord(children)) return { children: checkFlag("children", children) || undefined };
  checkKeys("children", children, ["runIds", "notBefore"]);
  const runIds = checkList("children.runIds", children.runIds, checkRunId);
  return { children: runIds, notBefore: runIds && checkTimePoint("children.notBefore", children.notBefore) };
}

export function wakeConditions({ message, children, until }: SuspendOptions): WakeConditions {
  const names = message === undefined ? undefined : checkList("message", [message].flat(), checkMessageName);
  const conditions = {
    message: names?.length === 1 ? names[0] : names,
    ...childConditions(children),
    until: checkTimePoint("until", until),
  };
  if (Object.values(conditions).some((value) => value !== undefined)) return conditions;
  const advice = 'give message, children or until, or use finish("blocked")';
  throw new RunStoreError("INVALID_ARGUMENT", `nothing would wake the run; ${advice}`);
}
