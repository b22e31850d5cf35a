// What every change of state has in common: the record of time that it leaves in the run, and its effects.

import { isRunId } from "../ids.js";
import { type CheckedRun, hasRunEnded } from "../runs/run.js";
import type { Asking, Decide, Decision, Effect, Facts, Outcome } from "./facts.js";
import { keyHashOf } from "./requests.js";
import { STATE_KEY, stateOf, type TimeSpent, withState } from "./state.js";
import { isInAttempt, isOver, withTerms } from "./transitions.js";

/** How a back end calls a decision. */
export function* outcomeOf(decide: Decide, stored: CheckedRun | undefined, facts: Facts): Asking<Outcome> {
  return conclude(stored, yield* decide(stored, facts), facts.now);
}

/** For a fast path that has made its decision without facts. Of `stored` it needs the status and the store's data. */
export function conclude(stored: CheckedRun | undefined, decision: Decision, now: number): Outcome {
  const run = decision.run && stamped(stored, decision.run, now);
  const effects = run ? effectsOf(stored, run) : [];
  if (decision.tree && !effects.some(({ kind }) => kind === "continue tree")) effects.push({ kind: "continue tree" });
  // In this order, since V8 takes microseconds to add a field to a literal that starts with a spread.
  return { effects, ...decision, run };
}

function activityOf(run: CheckedRun): keyof TimeSpent | undefined {
  const { substatus } = stateOf(run);
  return substatus === "queued" || substatus === "waiting" ? substatus : isInAttempt(run) ? "running" : undefined;
}

/** The time that a run of the queue has spent in each state up to `now`. */
export function timeSpent(run: CheckedRun, now: number): TimeSpent | undefined {
  const { times, changedAt = now } = stateOf(run);
  const activity = activityOf(run);
  return activity ? { ...times, [activity]: (times?.[activity] ?? 0) + Math.max(0, now - changedAt) } : times;
}

/** Returns `next` itself unless it is of the queue and its state has changed. */
function stamped(stored: CheckedRun | undefined, next: CheckedRun, now: number): CheckedRun {
  if (!(STATE_KEY in next)) return next;
  const [was, is] = [stateOf(stored), stateOf(next)];
  // A run that arrives with a history, as a copy does, keeps it.
  if (!is.queue || (is.changedAt !== undefined && is.changedAt !== was.changedAt)) return next;
  if (stored?.status === next.status && was.substatus === is.substatus && was.claimed === is.claimed) return next;
  return withState(is.queue.holdsKey && isOver(next) ? withTerms(next, { holdsKey: undefined }) : next, {
    changedAt: Math.max(now, (was.changedAt ?? -Infinity) + 1),
    startedAt: is.startedAt ?? (is.claimed ? now : undefined),
    times: stored && was.queue && timeSpent(stored, now),
  });
}

function effectsOf(stored: CheckedRun | undefined, run: CheckedRun): Effect[] {
  const effects: Effect[] = [];
  const { runId, parentRunId, status } = run;
  const { substatus, waitingFor, queue, claimed } = stateOf(run);
  const earlier = stateOf(stored).queue;
  // A running run may be a new child in a tree that is being cancelled.
  if ((stored && status !== "running") || parentRunId !== undefined) effects.push({ kind: "continue tree" });
  if (hasRunEnded(status) && isRunId(parentRunId)) effects.push({ kind: "review", runId: parentRunId });
  // A child may have ended just before the wait was written.
  if (substatus === "waiting" && waitingFor?.children) effects.push({ kind: "review", runId });
  if (status === "failed" && queue && !claimed) effects.push({ kind: "review children" });
  if (queue?.replaces && queue.exclusive !== undefined && queue.ticket !== earlier?.ticket)
    effects.push({ kind: "review line", exclusive: queue.exclusive });
  if (earlier?.holdsKey && earlier.exclusive !== undefined && !queue?.holdsKey)
    effects.push({ kind: "free exclusive", exclusive: earlier.exclusive });
  const hash = stored && keyHashOf(stored);
  if (hash !== undefined && hash !== keyHashOf(run)) effects.push({ kind: "free key", hash });
  return effects;
}
