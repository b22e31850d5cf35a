// What each event does to a run. A back end calls these through its `transition`, with the run locked. They do no I/O.

import { type Condition, checkCondition, NO_OWNER } from "../claims/rules.js";
import { isSameValue } from "../data/encode.js";
import { quote, RunStoreError, runNotFound } from "../errors.js";
import { isPid, type RunId } from "../ids.js";
import { type CheckedRun, hasRunEnded } from "../runs/run.js";
import type { Asking, Decision, Facts, Line } from "./facts.js";
import { waitsForMessage } from "./messages.js";
import type { EnqueueRequest } from "./requests.js";
import { awaitedNames, type StoreData, stateOf, withState } from "./state.js";
import {
  type CancelRequest,
  cancelledRun,
  type Ending,
  enqueued,
  isDue,
  isInAttempt,
  isOver,
  queued,
  recovered,
  resumed,
  servesCancel,
  stopped,
  UNCLAIMED,
  waiting,
  withTerms,
} from "./transitions.js";

type Stored = CheckedRun | undefined;

const NO_CHANGE: Decision = {};

/** `at` is the time of the call, so that calls in flight together keep their order. */
export function* onEnqueue(stored: Stored, facts: Facts, request: EnqueueRequest, at: number): Asking<Decision> {
  checkCondition(request.condition, stored);
  const run = enqueued(stored, request, at);
  if (!run || (stored && (yield* facts.owner())?.isAlive)) return NO_CHANGE;
  const restarts = stored !== undefined;
  const { exclusive, order, ticket = 0 } = stateOf(run).queue ?? {};
  if (exclusive === undefined) return { run, restarts };

  const { highest, lastTicket = 0 } = yield* facts.line(exclusive);
  if (highest && order !== undefined && highest.order > order) {
    return { run: cancelledRun(run, { reason: `the run ${quote(highest.runId)} has a higher order` }), restarts };
  }
  // Under the key's lock a ticket can be made the highest, whatever the clocks say.
  return { run: withTerms(run, { ticket: Math.max(ticket, lastTicket + 1) }), restarts };
}

export interface ClaimById {
  readonly id: RunId;
  /** The run to make if none is stored. */
  readonly first?: CheckedRun;
  readonly condition?: Condition;
}

/** `claimRun`. It passes over the run's time, its place and its group's limits, but not over its exclusive key. */
export function* onClaim(stored: Stored, facts: Facts, { id, first, condition }: ClaimById): Asking<Decision> {
  const owner = yield* facts.owner();
  if (owner?.isAlive) throw runClaimed(id, owner.description);
  if (stored) checkCondition(condition, stored);
  const from = stored ?? first;
  if (!from) throw runNotFound(id);
  const { exclusive, ticket = 0 } = stateOf(from).queue ?? {};
  const line: Line = exclusive === undefined ? {} : yield* facts.line(exclusive);
  const { stopping, holder = stopping, lastTicket = 0 } = line;
  // With its old ticket, a revived run would be cancelled again by the one that replaced it.
  const isRevived = exclusive !== undefined && isOver(from);
  const decision = claim(isRevived ? withTerms(from, { ticket: Math.max(ticket, lastTicket + 1) }) : from, facts.now);
  if (holder === undefined) return { ...decision, restarts: stored !== undefined };
  const message = `the run ${quote(holder)} holds the exclusive key ${quote(exclusive)} until it has ended`;
  throw new RunStoreError("RUN_CLAIMED", message, { runId: id });
}

export const runClaimed = (id: RunId, owner: string): RunStoreError =>
  new RunStoreError("RUN_CLAIMED", `the run ${quote(id)} is claimed by ${owner}`, { runId: id });

/** Needs no facts, so a back end may work it out again from the time of a claim. */
export function claim(from: CheckedRun, now: number): Decision {
  const run = resumed(from, now);
  return { run: stateOf(run).queue ? withState(run, { claimed: true }) : run, claims: true };
}

/** `claimNext`, for the run that an index has proposed. The run may turn out to need something else than an owner. */
export function* onTake(run: Stored, facts: Facts): Asking<Decision> {
  const { now } = facts;
  if (!run || !isDue(run, now)) return NO_CHANGE;
  const request = yield* facts.cancelRequest();
  const cancel = request?.final ? request : yield* reasonToCancel(run, facts);
  if (cancel) return yield* onCancel(run, facts, cancel);

  const { substatus, waitingFor, consumed, queue } = stateOf(run);
  // A sender that queued the run may have died before its message was stored.
  if (substatus === "queued" && waitingFor && (waitingFor.until ?? Infinity) > now) {
    const hasMessage = yield* facts.hasMessage(awaitedNames(waitingFor), consumed);
    if (!hasMessage) return { run: waiting(run, waitingFor, now) };
  }
  if (queue?.exclusive !== undefined) {
    const { stopping, holder = stopping, first = run.runId } = yield* facts.line(queue.exclusive);
    if (holder !== undefined || (!queue.holdsKey && first !== run.runId)) return NO_CHANGE;
  }
  return claim(run, now);
}

/** An owner's last write. `run` has all its patches. */
export function* onStop(run: CheckedRun, facts: Facts, ending: Ending): Asking<Decision> {
  const { now } = facts;
  const completes = run.status === "completed" && !ending.requeue && !ending.suspend;
  const cancel = completes ? undefined : yield* facts.cancelRequest();
  const names = awaitedNames(ending.suspend);
  const hasMessage = names.length > 0 && (yield* facts.hasMessage(names, stateOf(run).consumed));
  const last = withState(stopped(run, ending, { now, cancel, hasMessage }), UNCLAIMED);
  return { run: { ...last, updatedAt: now }, servesCancel: servesCancel(ending, cancel) };
}

export interface Recovery {
  /** Why the dead owner's processes could not be stopped. The run then waits. */
  readonly obstacle?: string;
  /** What became of an owner that had no claim. */
  readonly fate?: string;
}

/** For a run with a dead owner, or one that is running with no owner and that the back end has judged abandoned. */
export function* onRecover(run: Stored, facts: Facts, { obstacle, fate }: Recovery): Asking<Decision> {
  const owner = yield* facts.owner();
  if (!run || owner?.isAlive) return NO_CHANGE;
  if (obstacle !== undefined) {
    const error = `its owner died, and it waits because ${obstacle}`;
    return run.error === error ? NO_CHANGE : { run: { ...run, error }, keepsClaim: true };
  }
  if (hasRunEnded(run.status)) return { run: withState(run, UNCLAIMED) };
  const cancel = yield* facts.cancelRequest();
  // An owner that `cancelRun` has asked to stop may have left any status behind.
  if (!isInAttempt(run) && !cancel?.final) return { run };
  const next = recovered(run, fate ?? owner?.description ?? NO_OWNER, facts.now, cancel);
  return { run: next, servesCancel: cancel?.final };
}

export interface Cancellation extends Pick<CancelRequest, "reason" | "expired"> {
  readonly tree?: boolean;
  readonly condition?: Condition;
}

export function expiry(deadline: number): Cancellation {
  return { reason: `the deadline ${new Date(deadline).toISOString()} has passed`, expired: true, tree: true };
}

/** A run with a living owner is asked to stop. Any other that has not ended is written as cancelled. */
export function* onCancel(run: Stored, facts: Facts, cancellation: Cancellation): Asking<Decision> {
  const { reason, expired, condition } = cancellation;
  if (!run) return NO_CHANGE;
  checkCondition(condition, run);
  const tree = cancellation.tree ? { reason, expired } : undefined;
  if (run.status === "completed") return { tree };
  if ((yield* facts.owner())?.isAlive) return { tree, request: { reason, expired, final: true } };
  if (hasRunEnded(run.status)) return { tree };
  return { tree, run: { ...cancelledRun(run, cancellation), updatedAt: facts.now }, servesCancel: true };
}

/** A message of this name is about to be stored. The run keeps what it waits for, in case the message never arrives. */
// biome-ignore lint/correctness/useYield: every decision is a generator, and this one needs no facts.
export function* onMessage(run: Stored, { now }: Facts, name: string): Asking<Decision> {
  if (!run || !waitsForMessage(run, name)) return NO_CHANGE;
  return { run: withState({ ...queued(run, now), updatedAt: now }, { waitingFor: stateOf(run).waitingFor }) };
}

/** Does what time or other runs have made due: cancels the run, or wakes it for its children. Harmless for any run. */
export function* onReview(run: Stored, facts: Facts): Asking<Decision> {
  if (!run || hasRunEnded(run.status)) return NO_CHANGE;
  const cancel = yield* reasonToCancel(run, facts);
  if (cancel) {
    const isAsked = isInAttempt(run) && (yield* facts.cancelRequest())?.final;
    // An earlier request may have been for the run alone.
    const isDone = isAsked && (!cancel.tree || (yield* facts.cancelledTree()));
    return isDone ? NO_CHANGE : yield* onCancel(run, facts, cancel);
  }
  const { substatus, waitingFor: { children, notBefore = 0, ...others } = {} } = stateOf(run);
  if (substatus !== "waiting" || !children) return NO_CHANGE;
  const unfinished = yield* facts.unfinishedChildren(children === true ? undefined : children);
  if (unfinished >= (children === true ? 1 : children.length)) return NO_CHANGE;

  const { now } = facts;
  const until = Math.min(others.until ?? Infinity, unfinished > 0 ? Math.max(now, notBefore) : now);
  return {
    run: { ...(until > now ? waiting(run, { ...others, until }, now) : queued(run, now, until)), updatedAt: now },
  };
}

/** Why a run must not go on, if nobody has asked that of the run itself. */
function* reasonToCancel(run: CheckedRun, facts: Facts): Asking<Cancellation | undefined> {
  const { deadline = Infinity, exclusive, ticket = 0, cancelWithParent } = stateOf(run).queue ?? {};
  if (deadline <= facts.now) return expiry(deadline);
  const tree = yield* facts.cancelledTree();
  if (tree) return { reason: tree.reason };
  const replacer = exclusive === undefined ? undefined : (yield* facts.line(exclusive)).replacer;
  if (replacer && replacer.ticket > ticket) return { reason: `replaced by ${quote(replacer.runId)}`, tree: true };
  const parent = cancelWithParent ? yield* facts.parent() : undefined;
  if (parent?.status !== "failed") return undefined;
  if (parent.substatus === "cancelled" || parent.substatus === "expired")
    return { reason: "its parent was cancelled", tree: true };
  return cancelWithParent === "failed" ? { reason: "its parent failed" } : undefined;
}

/**
 * `saveRun`. Over a run of the queue it must be a copy of the stored state, since an older one would undo what workers
 * and people have decided since. `basedOn` is the `updatedAt` that the caller's copy had. Of `stored` this needs only
 * the flow, the status, `updatedAt` and the store's own data.
 */
export function saved(stored: Stored, given: CheckedRun, basedOn: unknown): Decision {
  const [was, is] = [stateOf(stored), stateOf(given)];
  // A program that has taken a run out of the queue goes on saving the copy that it loaded before.
  const hasLeft = stored && !was.queue && was.changedAt !== undefined && is.queue;
  const run = withKeyOf(stored, withMetricsOf(was, hasLeft ? outOfQueue(given) : given));
  if (!stored || !was.queue) return { run };
  const hasStamp = is.changedAt !== undefined && !isInAttempt(stored);
  // One of taskflow's detached workers saves the same object again and again.
  const isDriver = isDetached(stored) && stored.pid === run.pid;
  if (!isDriver && !(hasStamp ? is.changedAt === was.changedAt : basedOn === stored.updatedAt)) {
    const message = `the run ${quote(run.runId)} is of the queue, and this is not a copy of its latest state; use updateRun`;
    throw new RunStoreError("CONDITION_FAILED", message, { runId: run.runId });
  }
  return edited(stored, run);
}

/** What was spent stays spent, even if the saved run lacks it or is a copy from before an addition. */
function withMetricsOf({ metrics, metricsAdded }: StoreData, run: CheckedRun): CheckedRun {
  const is = stateOf(run);
  const isCurrent = !metrics || isSameValue([metrics, metricsAdded], [is.metrics, is.metricsAdded]);
  return isCurrent ? run : withState(run, { metrics, metricsAdded });
}

/** A copy that is saved without the store's data leaves the queue, but its key must go on making no second run. */
function withKeyOf(stored: Stored, run: CheckedRun): CheckedRun {
  const [{ queue, key = queue?.key }, is] = [stateOf(stored), stateOf(run)];
  const hasLost = key !== undefined && !is.queue && is.key === undefined && stored?.flowName === run.flowName;
  return hasLost ? withState(run, { key }) : run;
}

/** Such a worker holds no claim, but leaves its pid in the run, so the queue can tell when it has died. */
const isDetached = ({ status, detached, pid }: CheckedRun): boolean =>
  status === "running" && detached === true && isPid(pid);

/** The run keeps its key, so that enqueueing that again makes no second run. */
export function outOfQueue(run: CheckedRun): CheckedRun {
  const { queue, key = queue?.key } = stateOf(run);
  const gone = { queue: undefined, attempt: undefined, substatus: undefined, runAt: undefined, waitingFor: undefined };
  return withState(run, { ...gone, ...UNCLAIMED, key });
}

/** A caller's own version of a run, from `saveRun` or `updateRun`. The status that the caller gives it decides. */
export function edited(stored: CheckedRun, run: CheckedRun): Decision {
  const { queue } = stateOf(run);
  if (run.status === "running" && !isInAttempt(stored) && queue) {
    if (queue.exclusive !== undefined) {
      const message = `the run ${quote(run.runId)} has an exclusive key, so only claimRun or claimNext can set it running`;
      throw new RunStoreError("CONDITION_FAILED", message, { runId: run.runId });
    }
    // Whoever sets a run running without a claim drives it, and no worker may be handed it as well.
    if (!isDetached(run)) return { run: outOfQueue(run) };
  }
  if (stored.status === run.status || !stateOf(run).claimed) return { run, keepsClaim: isInAttempt(run) };
  return { run: withState(run, UNCLAIMED), keepsClaim: run.status === "running" };
}
