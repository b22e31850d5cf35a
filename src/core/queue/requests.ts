// What callers may ask of the queue, and the checked form that a back end gets.

import { types } from "node:util";
import { detached } from "../claims/rules.js";
import { hashOfText } from "../data/hash.js";
import { isFiniteNumber, isRecord } from "../data/json.js";
import { invalid, quote, RunStoreError } from "../errors.js";
import { checkCount, checkFlag, type WaitOptions } from "../options.js";
import { asData, type CheckedRun, checkText, type SaveRequest, type StoredRun, saveRequest } from "../runs/run.js";
import { checkMessageName } from "./messages.js";
import type { MetricOptions } from "./metrics.js";
import { type Metrics, numberIn, type QueueTerms, STATE_KEY, stateOf, type WakeConditions } from "./state.js";

export interface EnqueueOptions extends WaitOptions {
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
}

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
  patch?: P;
}

export interface SuspendOptions<P = object, Name extends string = string> extends WaitOptions, MetricOptions {
  /** Wakes the run when it has an unconsumed message of this name. */
  message?: Name;
  /** Wakes the run when none of its children is unfinished. */
  children?: boolean;
  until?: number | Date;
  patch?: P;
}

export interface CancelOptions extends WaitOptions {
  reason?: string;
  /** Takes in all descendants, those that are created meanwhile too. */
  tree?: boolean;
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
}

export interface Enqueued {
  run: CheckedRun;
  created: boolean;
}

export interface NextRequest {
  readonly flows?: readonly string[];
  readonly concurrency?: number | Metrics;
}

export function checkTimePoint(what: string, value: unknown): number | undefined {
  const time = types.isDate(value) ? value.getTime() : value;
  if (time === undefined || isFiniteNumber(time)) return time;
  throw invalid(what, "a valid Date, or a number of milliseconds since 1970", value);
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
  const key = stateOf(run).queue?.key;
  return key === undefined ? undefined : hashOfText(String(run.flowName), key);
}

let lastSerial = 0;

export function enqueueRequest(input: unknown, options: EnqueueOptions): EnqueueRequest {
  const given = asData(input);
  if (!isRecord(given)) throw invalid("a run", "an object", given);
  const { priority, group, maxAttempts } = options;
  if (priority !== undefined && !isFiniteNumber(priority)) throw invalid("priority", "a finite number", priority);
  if (group !== undefined) checkText("group", group);
  const attempts = checkCount("maxAttempts", maxAttempts, 1);
  const terms = {
    priority,
    group,
    key: checkKey(options.key),
    maxAttempts: attempts && Math.min(attempts, Number.MAX_SAFE_INTEGER),
    serial: ++lastSerial,
  };
  // A loaded run may be passed as it is. What the store knows of it is not the caller's to set.
  const { [STATE_KEY]: _, ...fields } = given;
  const request = saveRequest({ ...fields, status: "paused" }, {});
  const create = detached(request);
  const { runId, flowName, status, createdAt, updatedAt, ...patch } = create.run;
  return { create, patch, terms, runAt: checkTimePoint("runAt", options.runAt) };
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

export function wakeConditions({ message, children, until }: SuspendOptions): WakeConditions {
  const conditions = {
    message: message === undefined ? undefined : checkMessageName(message),
    children: checkFlag("children", children) || undefined,
    until: checkTimePoint("until", until),
  };
  if (Object.values(conditions).some((value) => value !== undefined)) return conditions;
  const advice = 'give message, children or until, or use finish("blocked")';
  throw new RunStoreError("INVALID_ARGUMENT", `nothing would wake the run; ${advice}`);
}
