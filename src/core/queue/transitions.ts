// How a run moves between the queue, an owner and its end. Pure: a back end applies these under the run's lock.

import { quote, RunStoreError } from "../errors.js";
import { applyPatches } from "../runs/patch.js";
import type { CheckedRun } from "../runs/run.js";
import type { EnqueueRequest } from "./requests.js";
import { type QueueTerms, type StoreData, SUBSTATUSES, stateOf, type WakeConditions, withState } from "./state.js";

const DEFAULT_MAX_ATTEMPTS = 3;
const MAX_KEPT_ERRORS = 5;
const MAX_KEPT_ERROR_LENGTH = 1000;

/** How an owner ends its claim. `finish` has put the final status into a patch, and a release has not. */
export interface Ending {
  readonly requeue?: { readonly runAt?: number; readonly error?: string };
  readonly suspend?: WakeConditions;
  /** Whether the owner's signal had aborted when it made the call. */
  readonly sawCancel?: boolean;
}

/** A request to cancel a run. One that is `final` comes from `cancelRun`, and decides how the run ends. */
export interface CancelRequest {
  reason?: string;
  final?: boolean;
  requestedAt?: number;
}

const NOT_IN_QUEUE = { substatus: undefined, runAt: undefined, waitingFor: undefined } as const;

/** Undefined for a run that the queue has never had. */
export function groupOf(run: CheckedRun): string | undefined {
  const { queue } = stateOf(run);
  return queue && (queue.group ?? run.flowName);
}

/** A run that was due when it was queued stays due, whatever a clock says later. */
export const dueAt = (runAt: number | undefined, queuedAt: number): number =>
  runAt === undefined ? Infinity : runAt <= queuedAt ? -Infinity : runAt;

/** Whether the run is queued and due, or has waited until its time. */
export function isDue(run: CheckedRun, now: number): boolean {
  const { substatus, runAt, queue } = stateOf(run);
  if (!queue || (substatus !== "queued" && substatus !== "waiting")) return false;
  return dueAt(runAt ?? (substatus === "queued" ? queue.queuedAt : undefined), queue.queuedAt) <= now;
}

function place(run: CheckedRun, substatus: "queued" | "waiting", now: number, changes: StoreData): CheckedRun {
  const { queue, attempt = 1 } = stateOf(run);
  const terms = { priority: 0, serial: 0, maxAttempts: DEFAULT_MAX_ATTEMPTS, ...queue, queuedAt: now };
  const state = { ...NOT_IN_QUEUE, substatus, attempt, ...changes, queue: { ...terms, ...changes.queue } };
  return withState({ ...run, status: SUBSTATUSES[substatus] }, state);
}

export const queued = (run: CheckedRun, now: number, runAt = now): CheckedRun => place(run, "queued", now, { runAt });

/** Back into the queue at the place that it had. */
function returned(run: CheckedRun, now: number): CheckedRun {
  return queued(run, Math.min(now, stateOf(run).queue?.queuedAt ?? now));
}

export function waiting(run: CheckedRun, waitingFor: WakeConditions, now: number): CheckedRun {
  return place(run, "waiting", now, { waitingFor, runAt: waitingFor.until });
}

/** What `enqueue` writes, if anything: a run that is completed, or will go on by itself, is left as it is. */
export function enqueued(stored: CheckedRun | undefined, request: EnqueueRequest, now: number): CheckedRun | undefined {
  const { substatus, queue } = stateOf(stored);
  if (stored?.status === "completed" || substatus === "queued" || substatus === "waiting") return undefined;
  if (stored?.status === "running" && queue) return undefined;
  const { create, patch, terms, runAt = now } = request;
  if (stored && stored.flowName !== create.run.flowName) {
    const message = `the run ${quote(stored.runId)} exists already, in the flow ${quote(stored.flowName)}`;
    throw new RunStoreError("RUN_EXISTS", message);
  }
  const run = stored ? applyPatches(stored, [[patch, ["error"], []]], now) : { ...create.run, updatedAt: now };
  if (!stored && create.inheritCreatedAt) run.createdAt = now;
  const given = Object.fromEntries(Object.entries(terms).filter(([, value]) => value !== undefined));
  return place(run, "queued", now, { runAt, attempt: 1, queue: given as unknown as QueueTerms });
}

function withError(run: CheckedRun, message: string, at: number): CheckedRun {
  const { attempt = 1, errors = [] } = stateOf(run);
  const error = { attempt, at, message: message.slice(0, MAX_KEPT_ERROR_LENGTH) };
  return withState({ ...run, error: message }, { attempt, errors: [...errors, error].slice(-MAX_KEPT_ERRORS) });
}

/** Undefined if no attempt is left. */
function nextAttempt(run: CheckedRun): CheckedRun | undefined {
  const { attempt = 1, queue } = stateOf(run);
  return attempt < (queue?.maxAttempts ?? DEFAULT_MAX_ATTEMPTS) ? withState(run, { attempt: attempt + 1 }) : undefined;
}

function failed(run: CheckedRun, substatus?: "cancelled" | "crashed"): CheckedRun {
  return withState({ ...run, status: "failed" }, { ...NOT_IN_QUEUE, substatus });
}

export function cancelledRun(run: CheckedRun, { reason }: CancelRequest): CheckedRun {
  return failed({ ...run, error: reason === undefined ? "cancelled" : `cancelled: ${reason}` }, "cancelled");
}

/** The state that a claim starts from. A run that is still running has lost its owner, and that attempt with it. */
export function resumed(run: CheckedRun, now: number): CheckedRun {
  if (run.status === "completed") {
    const message = `the run ${quote(run.runId)} is completed; to run it again, save it with another status first`;
    throw new RunStoreError("RUN_COMPLETED", message, { runId: run.runId });
  }
  const { attempt } = stateOf(run);
  const isCrash = run.status === "running" && attempt !== undefined;
  const from = isCrash ? withState(withError(run, "its owner died", now), { attempt: attempt + 1 }) : run;
  const next: CheckedRun = withState({ ...from, status: "running", updatedAt: now }, NOT_IN_QUEUE);
  // An `error` belongs to the attempt that has ended.
  if (run.status !== "running" || isCrash) delete next.error;
  return next;
}

/** A running run whose owner is gone. `owner` says how that is known. */
export function recovered(stored: CheckedRun, owner: string, now: number, cancel?: CancelRequest): CheckedRun {
  const run = { ...stored, updatedAt: now };
  const error = `recovered after its owner died: ${owner}`;
  if (cancel?.final) return cancelledRun(run, cancel);
  if (!stateOf(run).queue) return failed({ ...run, error }, "crashed");
  const charged = withError(run, error, now);
  const again = nextAttempt(charged);
  return again ? returned(again, now) : failed(charged, "crashed");
}

export interface EndingFacts {
  readonly now: number;
  readonly cancel?: CancelRequest;
  /** Whether the message that the run is to wait for is there already. */
  readonly hasMessage?: boolean;
}

/** What an owner's last write stores, given the run with all its patches. */
export function stopped(
  run: CheckedRun,
  { requeue, suspend }: Ending,
  { now, cancel, hasMessage }: EndingFacts,
): CheckedRun {
  const goesOn = requeue !== undefined || suspend !== undefined;
  if (cancel?.final && (goesOn || run.status !== "completed")) return cancelledRun(run, cancel);
  if (suspend) return hasMessage || (suspend.until ?? Infinity) <= now ? queued(run, now) : waiting(run, suspend, now);
  if (requeue?.error !== undefined) {
    const charged = withError(run, requeue.error, now);
    const again = nextAttempt(charged);
    return again ? queued(again, now, requeue.runAt) : failed(charged);
  }
  if (requeue) return queued(run, now, requeue.runAt);
  if (run.status !== "running") return run;
  return stateOf(run).queue ? returned(run, now) : { ...run, status: "paused" };
}

/** Whether an ending serves the request. An owner that never saw a plain one leaves it to the next. */
export const servesCancel = (ending: Ending, cancel?: CancelRequest): boolean =>
  Boolean(ending.sawCancel || cancel?.final);
