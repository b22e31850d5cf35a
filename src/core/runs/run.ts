import type { JsonTerms } from "../data/encode.js";
import { errorText, isError } from "../data/error-data.js";
import { isFields, isFiniteNumber, isRecord } from "../data/json.js";
import { invalid, overLimit, quote, RunStoreError } from "../errors.js";
import { checkRunId, type FlowDir, newRunId, type RunId, safeFlowDirName } from "../ids.js";
import { MAX_INDEXED_TEXT_LENGTH, MAX_LABELS, MAX_LABELS_BYTES, MAX_NAME_BYTES } from "../limits.js";
import { checkFlag, isThenable, type WaitOptions } from "../options.js";
import type { MetricOptions } from "../queue/metrics.js";
import { withAddition } from "../queue/metrics-history.js";
import { type Metrics, STATE_KEY, type StoreData, stateFlaw, stateOf, withState } from "../queue/state.js";

export const STATUSES = ["running", "completed", "failed", "paused", "blocked"] as const;
export type Status = (typeof STATUSES)[number];

/** The state of one run. Extend it: fields that the store does not know are kept as they are. */
export interface Run {
  runId: string;
  flowName: string;
  status: Status;
  createdAt: number;
  /** Stamped by the store at each write. */
  updatedAt: number;
  phases?: Record<string, unknown>;
  parentRunId?: string;
  labels?: Record<string, string>;
  /** Retention never removes a pinned run. */
  pinned?: boolean;
  error?: string;
}

type Filled = "runId" | "createdAt" | "updatedAt";

/** A run to save. The store fills in a missing id and missing times. */
export type RunInput<R extends Run> = { [K in keyof R as K extends Filled ? never : K]: R[K] } & Partial<
  Pick<R, Filled>
>;

type WithoutStatus<T> = { [K in keyof T as K extends "status" ? never : K]: T[K] };

/** A run to create or enqueue, whose status the store sets. Of a union of runs, any one member. */
export type NewRun<R extends Run> = WithoutStatus<RunInput<R>> & { status?: Status };

type SomePhases<P> = { [Name in keyof P]?: P[Name] | undefined };

type Changes<R> = {
  [K in keyof R]?: (K extends "phases" ? SomePhases<R[K]> : R[K]) | (undefined extends R[K] ? undefined : never);
};

/** What a checkpoint changes: some fields and some phases, with `undefined` for those to remove. */
export type RunPatch<R extends Run> = Partial<R> | Changes<R>;

/** A run as a file holds it. Nothing but its id has been checked. */
export type StoredRun = { runId: RunId } & Record<string, unknown>;

/** A run whose required fields have the right types. */
export type CheckedRun = StoredRun & Omit<Run, "runId">;

function isStatus(value: unknown): value is Status {
  return STATUSES.includes(value as Status);
}

export function checkStatus(what: string, value: unknown): Status {
  if (isStatus(value)) return value;
  throw invalid(what, `one of ${STATUSES.join(", ")}`, value);
}

/** Why a stored run is not a `Run`, if it is not. */
export function whyInvalid(run: StoredRun): string | undefined {
  for (const field of ["flowName", "status"]) {
    if (typeof run[field] !== "string") return `its ${field} is ${quote(run[field])}, not a string`;
  }
  for (const field of ["createdAt", "updatedAt"]) {
    if (!isFiniteNumber(run[field])) return `its ${field} is ${quote(run[field])}, not a number of milliseconds`;
  }
  const flaw = stateFlaw(run[STATE_KEY]);
  return flaw && `its ${flaw}`;
}

/** The folder for a flow's runs, or undefined if the layout has no room for that name. */
export function flowDirOf(flowName: string): FlowDir | undefined {
  const name = safeFlowDirName(flowName);
  return name.length > MAX_NAME_BYTES || /^index\.json(\.|$)/i.test(name) ? undefined : (name as FlowDir);
}

export function checkText(what: string, value: unknown): string {
  if (typeof value !== "string") throw invalid(what, "a string", value);
  if (value.length <= MAX_INDEXED_TEXT_LENGTH) return value;
  throw overLimit(`${what} has ${value.length} characters; the limit is ${MAX_INDEXED_TEXT_LENGTH}`);
}

export function checkFlowName(value: unknown): FlowDir {
  const name = checkText("flowName", value);
  const dir = flowDirOf(name);
  if (dir !== undefined) return dir;
  if (name.length > MAX_NAME_BYTES) {
    throw overLimit(`flowName ${quote(name)} needs a folder name of over ${MAX_NAME_BYTES} characters`);
  }
  throw new RunStoreError("NAME_CONFLICT", `flowName ${quote(name)} would take the place of the store's index`);
}

/** What is wrong with a run's labels, if anything. */
export function labelsError(labels: unknown): RunStoreError | undefined {
  if (!isFields(labels)) return invalid("labels", "a plain object of strings", labels);
  const entries = Object.entries(labels);
  if (entries.length > MAX_LABELS) return overLimit(`there are ${entries.length} labels; the limit is ${MAX_LABELS}`);
  let bytes = 0;
  for (const [key, value] of entries) {
    if (typeof value !== "string") return invalid(`label ${quote(key)}`, "a string", value);
    bytes += Buffer.byteLength(key) + Buffer.byteLength(value);
  }
  return bytes > MAX_LABELS_BYTES
    ? overLimit(`labels take ${bytes} bytes; the limit is ${MAX_LABELS_BYTES}`)
    : undefined;
}

/** Checks the optional fields that the store knows, where null means none. `fields` is a copy, which this may change. */
export function normalizeOptionalFields(fields: Record<string, unknown>): void {
  const { labels, pinned, parentRunId, phases, error } = fields;
  if (labels !== undefined && labels !== null) fields.labels = checkLabels(labels);
  checkFlag("pinned", pinned ?? undefined);
  checkText("parentRunId", parentRunId ?? "");
  // Patches merge into it by key.
  if (isRecord(phases) && !isFields(phases)) throw invalid("phases", "a plain object", phases);
  if (error !== undefined) fields.error = errorField(error);
}

/** A run's `error` is text, unless the error's class says otherwise. */
export const errorField = (error: unknown): unknown =>
  isError(error) && !("toJSON" in error) ? errorText(error) : error;

/** Returns a copy, without the labels that are undefined. */
function checkLabels(given: unknown): unknown {
  const labels = isFields(given)
    ? Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined))
    : given;
  const fault = labelsError(labels);
  if (fault) throw fault;
  return labels;
}

/** What JSON would take for the value: a copy of a class's instance loses its `toJSON`. */
export function asData(value: unknown): unknown {
  return isRecord(value) && typeof value.toJSON === "function" ? value.toJSON() : value;
}

export interface UpdateOptions extends WaitOptions, MetricOptions {
  /** Keep the run's own `updatedAt`, and so its age and its place in listings, as a copy or a pin wants. */
  keepUpdatedAt?: boolean;
}

export interface SaveOptions extends Omit<UpdateOptions, "add"> {
  /** Fail with RUN_EXISTS instead of replacing a run. */
  ifAbsent?: boolean;
}

/**
 * The option by which `copyRuns` marks its saves and updates. Such a write takes the store's own data as it is given,
 * and wakes no parent, whose own later state may be yet to arrive. A symbol passes through a program's wrappers.
 */
export const AS_COPY = Symbol.for("runstore.asCopy");

export const isCopy = (options: object | undefined): boolean => options !== undefined && AS_COPY in options;

/** A checked run, and how a back end is to write it. */
export interface SaveRequest {
  readonly run: CheckedRun;
  /** The default is `GIVEN_RUN`. */
  readonly terms?: JsonTerms;
  /** The `updatedAt` that the caller's run had. */
  readonly basedOn?: unknown;
  readonly ifAbsent?: boolean;
  /** Otherwise the back end stamps the run as it writes. */
  readonly keepUpdatedAt?: boolean;
  /** Takes the time from the stored run, or for a new run from `updatedAt`. */
  readonly inheritCreatedAt?: boolean;
  readonly isCopy?: boolean;
}

export function saveRequest(input: unknown, options: SaveOptions): SaveRequest {
  const { ifAbsent, keepUpdatedAt } = options;
  const given = copyOfRun(asData(input));
  const kept = checkFlag("keepUpdatedAt", keepUpdatedAt) && given.updatedAt !== undefined;
  const inheritCreatedAt = given.createdAt === undefined;
  const basedOn = given.updatedAt;
  const run = prepareRun(given, Date.now(), kept);
  return {
    run,
    basedOn,
    ifAbsent: checkFlag("ifAbsent", ifAbsent),
    keepUpdatedAt: kept,
    inheritCreatedAt,
    isCopy: isCopy(options),
  };
}

/** A shallow copy, checked only for what any stored run needs. */
export function copyOfRun(input: unknown): Record<string, unknown> {
  if (!isRecord(input)) throw invalid("a run", "an object", input);
  const run = { ...input };
  if (typeof run.toJSON === "function") throw invalid("a run's toJSON", "absent", run.toJSON);
  checkFlowName(run.flowName);
  return run;
}

/** Checks a copy of what a caller wants saved, and puts its id and times in place. */
function prepareRun(run: Record<string, unknown>, now: number, keepUpdatedAt = false): CheckedRun {
  if (!keepUpdatedAt) run.updatedAt = now;
  checkStatus("status", run.status);
  normalizeOptionalFields(run);
  if (STATE_KEY in run) normalizeState(run);
  if (run.createdAt === undefined) run.createdAt = run.updatedAt;
  for (const field of ["updatedAt", "createdAt"]) {
    if (!isFiniteNumber(run[field])) throw invalid(field, "a number of milliseconds since 1970", run[field]);
  }
  if (run.runId !== undefined) {
    checkRunId(run.runId);
    return run as CheckedRun;
  }
  const runId = newRunId(run.flowName as string);
  return Object.assign({ runId, ...run }, { runId }) as CheckedRun;
}

/** The status that a caller saves decides, and a substatus that does not fit it goes. */
function normalizeState(run: Record<string, unknown>): void {
  const flaw = stateFlaw(run[STATE_KEY]);
  if (flaw) throw new RunStoreError("INVALID_ARGUMENT", `${flaw}; that key is the store's own`);
  // Types are noted anew from the values at each write.
  const { [STATE_KEY]: state } = withState(run, { types: undefined } as StoreData);
  if (state) run[STATE_KEY] = state;
  else delete run[STATE_KEY];
}

export interface UpdateRequest extends WaitOptions {
  readonly keepUpdatedAt?: boolean;
  readonly add?: Metrics;
  readonly isCopy?: boolean;
}

/** Calls `updateRun`'s function, and checks what it returns. */
export function applyChange(
  current: CheckedRun,
  change: (run: CheckedRun) => unknown,
  now: number,
  { keepUpdatedAt, add, isCopy }: UpdateRequest,
): CheckedRun {
  const { runId, createdAt, updatedAt, [STATE_KEY]: state } = current;
  const { consumed } = stateOf(current);
  const next = asData(change(current));
  if (isThenable(next)) throw new RunStoreError("INVALID_ARGUMENT", "change must return the run, not a promise");
  if (!isRecord(next)) throw invalid("what change returns", "the run", next);
  if (next.runId !== runId) throw invalid("the changed run's runId", quote(runId), next.runId);
  if (isCopy) return prepareRun(copyOfRun(next), now, keepUpdatedAt);
  const kept = { createdAt: next.createdAt ?? createdAt, updatedAt: next.updatedAt ?? updatedAt };
  const run = prepareRun(copyOfRun({ ...next, ...kept, [STATE_KEY]: next[STATE_KEY] ?? state }), now, keepUpdatedAt);
  if (!consumed && !add) return run;
  return withState(run, { consumed, ...(add && withAddition(stateOf(run), add, run.updatedAt, run.createdAt)) });
}

export function runExists(runId: string, path?: string): RunStoreError {
  return new RunStoreError("RUN_EXISTS", `the run ${quote(runId)} exists already`, { path });
}

/** A paused or blocked run may go on, and then needs its scratch folder. */
export const hasRunEnded = (status: unknown): boolean => status === "completed" || status === "failed";
