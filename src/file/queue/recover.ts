// Who owns a run, and recovering those whose owners have died. Each is judged again under its lock, so only once.

import type { RecoverRequest, RunOwner } from "../../core/claims/rules.js";
import { isStoreError, type RunId } from "../../core/index.js";
import { onRecover } from "../../core/queue/decisions.js";
import type { Asking, Decision, Facts } from "../../core/queue/facts.js";
import { stateOf } from "../../core/queue/state.js";
import { isInAttempt } from "../../core/queue/transitions.js";
import { type CheckedRun, hasRunEnded } from "../../core/runs/run.js";
import { claimOn, removeClaim } from "../claims/claim-file.js";
import { deadWorkerOf, livingWorkerOf, otherWriterLives, workerOf, writerLives } from "../interop/index.js";
import { checkedRun, findRun } from "../runs/read.js";
import type { FileFacts } from "../state/facts.js";
import { transition } from "../state/transition.js";
import type { Store } from "../store.js";
import { type Fault, failedWith, type Op, sys } from "../sys/index.js";

/** A run to recover. `isInAttempt` is false for a claim that has only outlived its run's last write. */
interface Abandoned {
  readonly isInAttempt: boolean;
  readonly run: CheckedRun | undefined;
  /** What became of an owner that had no claim. */
  readonly fate?: string;
}

export function concernsOneRun(error: unknown): error is Fault {
  return (
    isStoreError(error, "RUN_DAMAGED", "LIMIT_EXCEEDED", "NAME_CONFLICT", "LOCK_TIMEOUT") || failedWith(error, "EACCES")
  );
}

/** Whether it ended an attempt. With `onlyStale` it only clears a claim that has outlived its run's last write. */
export function* recoverRun(store: Store, id: RunId, request: RecoverRequest, { onlyStale = false } = {}): Op<boolean> {
  let found = yield* inspectOwner(store, id, request.unownedForMs);
  if (!found || request.dryRun) return found?.isInAttempt === true;

  function* decide(run: CheckedRun | undefined, facts: Facts): Asking<Decision> {
    const { obstacle } = facts as FileFacts;
    return found && !(onlyStale && found.isInAttempt)
      ? yield* onRecover(run, facts, { obstacle, fate: found.fate })
      : {};
  }
  const { stored, outcome, written } = yield* transition(store, id, decide, {
    wait: request,
    *before() {
      found = yield* inspectOwner(store, id, request.unownedForMs);
    },
    *after({ lock }) {
      // A run's file may be away only for a while. Its log stays, and counts as a claim that takes no place in a group.
      if (found && !found.run) yield* removeClaim(store, id, lock);
    },
  });
  const error = outcome.run?.error;
  if (written && outcome.keepsClaim) store.warn({ code: "NOT_RECOVERED", message: String(error), runId: id });
  const hasMoved = found?.isInAttempt || outcome.run?.status !== stored?.status;
  return written !== undefined && !outcome.keepsClaim && hasMoved;
}

export function* inspectOwner(store: Store, id: RunId, unownedForMs = Infinity): Op<Abandoned | undefined> {
  const claim = yield* claimOn(store, id);
  if (claim && !claim.verdict.ownerIsGone) return undefined;
  const reading = yield* findRun(store, id);
  const run = checkedRun(id, reading);
  if (reading.state !== "found" || !run || !isInAttempt(run)) return claim && { isInAttempt: false, run };

  const abandoned = { isInAttempt: !hasRunEnded(run.status), run };
  const rewritten = reading.log?.state !== "applied";
  if (claim) return rewritten && (yield* otherWriterLives(reading, claim.owner?.pid)) ? undefined : abandoned;
  if ((yield* livingWorkerOf(run)) !== undefined) return undefined;
  // A run of the queue is only ever driven under a claim, or by one of taskflow's detached workers.
  if (stateOf(run).queue) return abandoned;
  const pid = yield* deadWorkerOf(store, reading);
  if (pid !== undefined) return { ...abandoned, fate: `the detached worker with pid ${pid} has ended` };
  return (yield* sys.now()) - run.updatedAt >= unownedForMs ? abandoned : undefined;
}

export function* getOwner(store: Store, id: RunId): Op<RunOwner | undefined> {
  const claim = yield* claimOn(store, id);
  if (claim?.owner) {
    const { pid, identity, ts } = claim.owner;
    return { pid, host: identity?.host, claimedAt: ts, alive: !claim.verdict.ownerIsGone };
  }
  // Taskflow's detached workers hold no claim, and leave their pid in the run.
  const reading = yield* findRun(store, id);
  if (reading.state !== "found") return undefined;
  const pid = workerOf(reading.run);
  return pid === undefined ? undefined : { pid, alive: yield* writerLives(pid, reading) };
}
