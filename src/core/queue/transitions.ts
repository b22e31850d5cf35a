// The states that a run can move to, each as a function from the run before to the run after. `decisions.ts` chooses.

import { withoutUndefined } from "../data/json.js";
import { quote, RunStoreError } from "../errors.js";
import { applyPatches } from "../runs/patch.js";
import { type CheckedRun, hasRunEnded } from "../runs/run.js";
import type { EnqueueRequest } from "./requests.js";
import {
  mayBeSpared,
  type QueueTerms,
  type StoreData,
  SUBSTATUSES,
  stateOf,
  type WakeConditions,
  withState,
} from "./state.js";

const DEFAULT_MAX_ATTEMPTS = 3;
const MAX_KEPT_ERRORS = 5;
const MAX_KEPT_ERROR_LENGTH = 1000;
/** Far more than restarts and deploys cause, and few enough to end a worker's loop on a run that always throws. */
export const MAX_IDLE_RELEASES = 50;

/** How an owner ends its claim. With none of the first three it is `finish`, which has put the status into a patch. */
export interface Ending {
  readonly requeue?: { readonly runAt?: number; readonly error?: string; readonly keepPlace?: boolean };
  readonly suspend?: WakeConditions;
  readonly release?: { readonly madeProgress: boolean };
  /** Whether a cancel request had aborted the owner's signal when it made the call. */
  readonly sawCancel?: boolean;
}

/** A request to cancel a run. One that is `final` comes from `cancelRun`, and decides how the run ends. */
export interface CancelRequest {
  reason?: string;
  final?: boolean;
  /** The run's deadline has passed. */
  expired?: boolean;
  requestedAt?: number;
}

export const UNCLAIMED = { claimed: undefined, alone: undefined } as const;
const OUT_OF_QUEUE = { substatus: undefined, runAt: undefined, waitingFor: undefined, ...UNCLAIMED } as const;

/** A copy of a run of the queue with these terms replaced. `undefined` removes. */
export function withTerms(run: CheckedRun, changes: Partial<QueueTerms>): CheckedRun {
  const { queue } = stateOf(run);
  return queue ? withState(run, { queue: withoutUndefined({ ...queue, ...changes }) }) : run;
}

/** Undefined for a run that the queue has never had. */
export function groupOf(run: CheckedRun): string | undefined {
  const { queue } = stateOf(run);
  return queue && (queue.group ?? run.flowName);
}

/** Whether an owner is at work on the run, or was when it died. A checkpoint may have given it any status. */
export const isInAttempt = (run: CheckedRun): boolean => run.status === "running" || stateOf(run).claimed === true;

/** Whether the run has ended, and its owner has let go of it. */
export const isOver = (run: CheckedRun): boolean => hasRunEnded(run.status) && !stateOf(run).claimed;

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
  const earlier = { priority: 0, serial: 0, maxAttempts: DEFAULT_MAX_ATTEMPTS, ...queue };
  const terms = withoutUndefined({ ...earlier, queuedAt: now, dueAt: undefined, ...changes.queue });
  const state = { ...OUT_OF_QUEUE, substatus, attempt, ...changes, queue: terms };
  return withState({ ...run, status: SUBSTATUSES[substatus] }, state);
}

export const queued = (run: CheckedRun, now: number, runAt = now): CheckedRun => place(run, "queued", now, { runAt });

/** Back into the queue at the place that it had. */
function returned(run: CheckedRun, now: number): CheckedRun {
  const { queuedAt = now, dueAt: runAt = queuedAt } = stateOf(run).queue ?? {};
  return queued(run, Math.min(now, queuedAt), Math.min(now, runAt));
}

export function waiting(run: CheckedRun, waitingFor: WakeConditions, now: number): CheckedRun {
  return place(run, "waiting", now, { waitingFor: withoutUndefined(waitingFor), runAt: waitingFor.until });
}

function withError(run: CheckedRun, message: string, at: number): CheckedRun {
  const { attempt = 1, errors = [] } = stateOf(run);
  const error = { attempt, at, message: message.slice(0, MAX_KEPT_ERROR_LENGTH) };
  return withState({ ...run, error: message }, { attempt, errors: [...errors, error].slice(-MAX_KEPT_ERRORS) });
}

/** A run that someone starts again by its id. It keeps why it failed, and drops the terms that would stop it again. */
function restarted(run: CheckedRun, now: number): CheckedRun {
  const { errors, queue, retries = 0 } = stateOf(run);
  const failure = run.status === "failed" && typeof run.error === "string" ? run.error : undefined;
  const isNew = failure !== undefined && errors?.at(-1)?.message !== failure.slice(0, MAX_KEPT_ERROR_LENGTH);
  const next = withState(isNew ? withError(run, failure, run.updatedAt) : run, {
    suspect: undefined,
    releases: undefined,
    retries: queue && retries + 1,
  });
  const deadline = (queue?.deadline ?? 0) > now ? queue?.deadline : undefined;
  return withTerms(next, { deadline, cancelWithParent: undefined, replaces: undefined });
}

/** What `enqueue` writes, if anything: a run that is completed, or will go on by itself, is left as it is. */
export function enqueued(stored: CheckedRun | undefined, request: EnqueueRequest, now: number): CheckedRun | undefined {
  const { substatus, queue } = stateOf(stored);
  if (stored?.status === "completed" || substatus === "queued" || substatus === "waiting") return undefined;
  if (stored && queue && isInAttempt(stored)) return undefined;
  const { create, patch, schedule, runAt = now } = request;
  if (stored && stored.flowName !== create.run.flowName) {
    const message = `the run ${quote(stored.runId)} exists already, in the flow ${quote(stored.flowName)}`;
    throw new RunStoreError("RUN_EXISTS", message);
  }
  const run = stored
    ? applyPatches(restarted(stored, now), [[patch, ["error"], []]], now)
    : { ...create.run, updatedAt: now };
  if (!stored && create.inheritCreatedAt) run.createdAt = now;
  const given = withoutUndefined({ key: stateOf(stored).key, ...withoutUndefined(request.terms) }) as QueueTerms;
  // An order belongs to the key that it was given with.
  const terms = given.exclusive === undefined ? given : { ...given, order: given.order };
  const next = place(run, "queued", now, {
    runAt,
    attempt: 1,
    key: undefined,
    queue: terms,
    ...(schedule && { schedule }),
  });
  const { exclusive } = stateOf(next).queue as QueueTerms;
  if (exclusive === undefined || (queue?.holdsKey && queue.exclusive === exclusive)) return next;
  return withTerms(next, { ticket: ticketAt(now), holdsKey: undefined });
}

let lastTicket = 0;

/** Follows the clock, so that the tickets of all processes compare, and never repeats within a process. */
function ticketAt(now: number): number {
  lastTicket = Math.max(lastTicket + 1, Math.floor(now) * 1000);
  return lastTicket;
}

/** Undefined if no attempt is left. */
function nextAttempt(run: CheckedRun): CheckedRun | undefined {
  const { attempt = 1, queue } = stateOf(run);
  return attempt < (queue?.maxAttempts ?? DEFAULT_MAX_ATTEMPTS) ? withState(run, { attempt: attempt + 1 }) : undefined;
}

function failed(run: CheckedRun, substatus?: "cancelled" | "expired" | "crashed"): CheckedRun {
  return withState({ ...run, status: "failed" }, { ...OUT_OF_QUEUE, substatus });
}

export function cancelledRun(run: CheckedRun, { reason, expired }: CancelRequest): CheckedRun {
  const substatus = expired ? "expired" : "cancelled";
  return failed({ ...run, error: reason === undefined ? substatus : `${substatus}: ${reason}` }, substatus);
}

/** The state that a claim starts from. A run that is still in an attempt has lost its owner, and that attempt with it. */
export function resumed(run: CheckedRun, now: number): CheckedRun {
  if (run.status === "completed") {
    const message = `the run ${quote(run.runId)} is completed; to run it again, save it with another status first`;
    throw new RunStoreError("RUN_COMPLETED", message, { runId: run.runId });
  }
  const { attempt, runAt, queue } = stateOf(run);
  const isCrash = isInAttempt(run) && attempt !== undefined;
  let from = run;
  if (isCrash) from = withState(withError(run, "its owner died", now), { attempt: attempt + 1 });
  else if (run.status === "failed" && queue) from = restarted(run, now);
  const next: CheckedRun = withState({ ...from, status: "running", updatedAt: now }, OUT_OF_QUEUE);
  // An `error` belongs to the attempt that has ended.
  if (run.status !== "running" || isCrash) delete next.error;
  if (!queue) return next;
  const holdsKey = queue.exclusive === undefined ? undefined : true;
  return withTerms(next, { dueAt: runAt === queue.queuedAt ? undefined : (runAt ?? queue.dueAt), holdsKey });
}

/** A run whose owner died during an attempt. `owner` says how that is known. */
export function recovered(stored: CheckedRun, owner: string, now: number, cancel?: CancelRequest): CheckedRun {
  const run = { ...stored, updatedAt: now };
  const error = `recovered after its owner died: ${owner}`;
  const state = stateOf(run);
  if (cancel?.final) return cancelledRun(run, cancel);
  if (!state.queue) return failed({ ...run, error }, "crashed");
  const charged = withState(withError(run, error, now), { suspect: true });
  // Another run of the same process may be to blame, so this one gets its last attempt again, apart from other suspects.
  const isSpared = mayBeSpared(state) && !state.alone;
  const again = nextAttempt(charged) ?? (isSpared ? charged : undefined);
  return again ? returned(again, now) : failed(charged, "crashed");
}

function released(run: CheckedRun, madeProgress: boolean, now: number): CheckedRun {
  const { queue, releases: earlier = 0 } = stateOf(run);
  if (hasRunEnded(run.status) || !isInAttempt(run)) return run;
  if (!queue) return { ...run, status: "paused" };
  const releases = madeProgress ? undefined : earlier + 1;
  if ((releases ?? 0) < MAX_IDLE_RELEASES) return returned(withState(run, { releases }), now);
  const error = `released ${releases} times in a row without progress; to retry after an error, pass it to requeue`;
  return failed(withError(run, error, now));
}

export interface EndingFacts {
  readonly now: number;
  /** Left out if the owner completes the run, which no request prevents. */
  readonly cancel?: CancelRequest;
  /** Whether a message that the run is to wait for is there already. */
  readonly hasMessage?: boolean;
}

/** What an owner's last write stores, given the run with all its patches. */
export function stopped(given: CheckedRun, ending: Ending, { now, cancel, hasMessage }: EndingFacts): CheckedRun {
  const { requeue, suspend, release } = ending;
  const goesOn = requeue !== undefined || suspend !== undefined;
  if (cancel?.final) return cancelledRun(given, cancel);
  if (release || (!goesOn && given.status === "running")) return released(given, release?.madeProgress ?? true, now);
  const run = withState(given, { releases: undefined });
  if (suspend) return hasMessage || (suspend.until ?? Infinity) <= now ? queued(run, now) : waiting(run, suspend, now);
  if (!requeue) return run;
  const charged = requeue.error === undefined ? run : withError(run, requeue.error, now);
  const again = requeue.error === undefined ? run : nextAttempt(charged);
  if (!again) return failed(charged);
  return requeue.keepPlace ? returned(again, now) : queued(again, now, requeue.runAt);
}

/** Whether an ending serves the request. An owner that never saw a plain one leaves it to the next. */
export const servesCancel = (ending: Ending, cancel?: CancelRequest): boolean =>
  Boolean(ending.sawCancel || cancel?.final);
