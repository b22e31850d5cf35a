// Who owns a run, and recovering those whose owners have died. Each is judged again under its lock, so only once.

import { type RecoverOptions, type RunOwner, recovered } from "../../core/claims/rules.js";
import { checkNotAborted, isStoreError, type RunId } from "../../core/index.js";
import { encodeRun } from "../../core/runs/encode.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { prepareToWrite } from "../context.js";
import { deadWorkerOf, otherWriterLives, workerOf, writerLives } from "../interop/index.js";
import { describeOwner } from "../lock/index.js";
import { runsWith } from "../resources.js";
import type { LockedRun, Relock } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { afterWrite } from "../runs/maintenance.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { failedWith, faultOf, type Op, sys } from "../sys/index.js";
import { claimOn, removeClaim, removeLog } from "./claim-file.js";

/** `fail` marks the run failed. `tidy` only clears a claim that outlived its purpose. */
type Recovery = { act: "fail"; run: CheckedRun; owner: string } | { act: "tidy"; run: CheckedRun | undefined };

export function* recoverRuns(store: Store, options: RecoverOptions): Op<{ recovered: string[] }> {
  const { dryRun } = options;
  if (store.readOnly && !dryRun) yield* prepareToWrite(store);
  const running = yield* store.index.select({ ...EVERY_RUN, statuses: ["running"] }, Infinity, options);
  const done: string[] = [];
  function* recover(id: RunId): Op<void> {
    const finding = yield* inspectOwner(store, id);
    if (finding?.act === "fail" && dryRun) done.push(id);
    if (!finding || dryRun) return;
    const outcome = yield* withRunLocked(store, id, options, {}, recoverLocked);
    if (outcome?.failed) done.push(id);
    if (outcome) yield* afterWrite(store, id, outcome.written);
  }
  for (const id of new Set([...(yield* runsWith(store, "claim", "log")), ...running.map((entry) => entry.runId)])) {
    checkNotAborted(options.signal);
    const fault = yield* faultOf(recover(id));
    if (!fault || isStoreError(fault, "RUN_CLAIMED")) continue;
    // What is wrong with one run must not keep the others from being recovered.
    const local = isStoreError(fault, "RUN_DAMAGED", "LIMIT_EXCEEDED", "NAME_CONFLICT", "LOCK_TIMEOUT");
    if (!local && !failedWith(fault, "EACCES")) throw fault;
    store.warn({ code: "NOT_RECOVERED", message: fault.message, path: fault.path, runId: id });
  }
  return { recovered: done.sort() };
}

export function* inspectOwner(store: Store, id: RunId): Op<Recovery | undefined> {
  const claim = yield* claimOn(store, id);
  if (claim && !claim.verdict.ownerIsGone) return undefined;
  const reading = yield* findRun(store, id);
  const run = checkedRun(id, reading);
  if (reading.state !== "found" || run?.status !== "running") return claim && { act: "tidy", run };

  const rewritten = reading.log?.state !== "applied";
  if (claim && rewritten && (yield* otherWriterLives(reading, claim.owner?.pid))) return undefined;
  if (claim?.owner) return { act: "fail", run, owner: `${describeOwner(claim.owner)} ${claim.verdict.because}` };
  if (claim) return { act: "fail", run, owner: "its claim was abandoned" };
  const pid = yield* deadWorkerOf(store, reading);
  return pid === undefined ? undefined : { act: "fail", run, owner: `the detached worker with pid ${pid} has ended` };
}

export function* recoverLocked(held: LockedRun): Op<{ failed: boolean; written: Written } | Relock | undefined> {
  const { store, id } = held;
  const finding = yield* inspectOwner(store, id);
  if (!finding) return undefined;
  const relock = finding.run && held.relockFor(finding.run.flowName);
  if (relock) return relock;
  yield* admitWriter(held);
  // An owner whose lease ran out may have got one more checkpoint in before its log was closed.
  const reading = yield* held.read();
  const run = checkedRun(id, reading);
  let outcome: { failed: boolean; written: Written } | undefined;
  if (run && (finding.act === "fail" || (reading.state === "found" && reading.log?.state === "applied"))) {
    const next = finding.act === "fail" ? recovered(run, finding.owner, yield* sys.now()) : run;
    outcome = {
      failed: finding.act === "fail",
      written: yield* writeRun(held, { run: next, bytes: encodeRun(next) }, { was: run.status }),
    };
  } else if (held.hasClaim) yield* removeLog(store, id, held.lock);
  if (held.hasClaim) yield* removeClaim(store, id, held.lock);
  return outcome;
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
