// Who owns a run, and recovering those whose owners have died. Each is judged again under its lock, so only once.

import { NO_OWNER, type RecoverRequest, type RunOwner } from "../../core/claims/rules.js";
import { checkNotAborted, isStoreError, type RunId } from "../../core/index.js";
import { stateOf } from "../../core/queue/state.js";
import { recovered } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import { type CheckedRun, hasRunEnded } from "../../core/runs/run.js";
import { prepareToWrite } from "../context.js";
import { isFormatCurrent } from "../format.js";
import { deadWorkerOf, livingWorkerOf, otherWriterLives, workerOf, writerLives } from "../interop/index.js";
import { describeOwner } from "../lock/index.js";
import { afterRunWrite, finishQueueWork } from "../queue/follow-up.js";
import { currentQueue } from "../queue/view.js";
import { runsWith } from "../resources.js";
import type { LockedRun, Relock } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { type Fault, failedWith, faultOf, type Op, sys } from "../sys/index.js";
import { pendingCancel } from "./cancel.js";
import { claimOn, removeClaim, removeLog } from "./claim-file.js";

/** `fail` ends the attempt. `tidy` only clears a claim that outlived its purpose. */
type Recovery = { act: "fail"; run: CheckedRun; owner: string } | { act: "tidy"; run: CheckedRun | undefined };

export function* recoverRuns(store: Store, options: RecoverRequest): Op<{ recovered: string[] }> {
  if (store.readOnly && !options.dryRun) yield* prepareToWrite(store);
  const running = yield* store.index.select({ ...EVERY_RUN, statuses: ["running"] }, Infinity, options);
  const done: string[] = [];
  function* recover(id: RunId): Op<void> {
    if (yield* recoverRun(store, id, options)) done.push(id);
  }

  for (const id of new Set([...(yield* runsWith(store, "claim", "log")), ...running.map((entry) => entry.runId)])) {
    checkNotAborted(options.signal);
    const fault = yield* faultOf(recover(id));
    if (!fault || isStoreError(fault, "RUN_CLAIMED")) continue;
    // What is wrong with one run must not keep the others from being recovered.
    if (!concernsOneRun(fault)) throw fault;
    store.warn({ code: "NOT_RECOVERED", message: fault.message, path: fault.path, runId: id });
  }
  if (!options.dryRun && !(yield* faultOf(isFormatCurrent(store)))) {
    yield* finishQueueWork(store, yield* currentQueue(store, options), options);
  }
  return { recovered: done.sort() };
}

export function concernsOneRun(error: unknown): error is Fault {
  return (
    isStoreError(error, "RUN_DAMAGED", "LIMIT_EXCEEDED", "NAME_CONFLICT", "LOCK_TIMEOUT") || failedWith(error, "EACCES")
  );
}

/** Whether the run was running without an owner. */
export function* recoverRun(store: Store, id: RunId, request: RecoverRequest): Op<boolean> {
  const finding = yield* inspectOwner(store, id, request.unownedForMs);
  if (!finding || request.dryRun) return finding?.act === "fail";
  const outcome = yield* withRunLocked(store, id, request, {}, (held) => recoverLocked(held, request.unownedForMs));
  if (outcome) yield* afterRunWrite(store, id, outcome.written);
  return outcome?.failed === true;
}

export function* inspectOwner(store: Store, id: RunId, unownedForMs = Infinity): Op<Recovery | undefined> {
  const claim = yield* claimOn(store, id);
  if (claim && !claim.verdict.ownerIsGone) return undefined;
  const reading = yield* findRun(store, id);
  const run = checkedRun(id, reading);
  if (reading.state !== "found" || run?.status !== "running") return claim && { act: "tidy", run };

  const rewritten = reading.log?.state !== "applied";
  if (claim && rewritten && (yield* otherWriterLives(reading, claim.owner?.pid))) return undefined;
  if (claim?.owner) return { act: "fail", run, owner: `${describeOwner(claim.owner)} ${claim.verdict.because}` };
  if (claim) return { act: "fail", run, owner: "its claim was abandoned" };
  // Only taskflow drives a run of the queue without a claim, and only its detached workers can be seen doing so.
  if (stateOf(run).queue && (yield* livingWorkerOf(run)) === undefined) return { act: "fail", run, owner: NO_OWNER };
  const pid = yield* deadWorkerOf(store, reading);
  if (pid !== undefined) return { act: "fail", run, owner: `the detached worker with pid ${pid} has ended` };
  const isIdle = (yield* sys.now()) - run.updatedAt >= unownedForMs && (yield* livingWorkerOf(run)) === undefined;
  return isIdle ? { act: "fail", run, owner: NO_OWNER } : undefined;
}

export function* recoverLocked(
  held: LockedRun,
  unownedForMs?: number,
): Op<{ failed: boolean; written: Written } | Relock | undefined> {
  const { store, id } = held;
  const finding = yield* inspectOwner(store, id, unownedForMs);
  if (!finding) return undefined;
  const relock = finding.run && held.relockFor(finding.run.flowName);
  if (relock) return relock;
  yield* admitWriter(held);
  // An owner whose lease ran out may have got one more checkpoint in before its log was closed.
  const reading = yield* held.read();
  const run = checkedRun(id, reading);
  const cancel = run && !hasRunEnded(run.status) ? yield* pendingCancel(store, id, run.status) : undefined;
  // An owner that was asked by `cancelRun` may have left any status behind.
  const fails = run?.status === "running" ? finding.act === "fail" : cancel?.final === true;
  if (run && (fails || (reading.state === "found" && reading.log?.state === "applied"))) {
    const next = fails
      ? recovered(run, finding.act === "fail" ? finding.owner : NO_OWNER, yield* sys.now(), cancel)
      : run;
    const terms = { was: run.status, servesCancel: fails && cancel?.final };
    return { failed: fails, written: yield* writeRun(held, { run: next, bytes: encodeRun(next) }, terms) };
  }
  if (!held.hasClaim) return undefined;
  yield* removeLog(store, id, held.lock);
  yield* removeClaim(store, id, held.lock);
  return undefined;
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
