// Finalising runs whose owners have died. Each is judged again under its lock, so racing recoverers finalise it once.

import { claimOn, removeClaim, removeLog } from "../live/claim.js";
import { deadWorkerOf } from "../live/detached.js";
import { describeOwner } from "../lock/judge.js";
import { encodeRun } from "../model/encode.js";
import { checkNotAborted, isStoreError } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import { type RecoverOptions, recovered } from "../model/live.js";
import { checkFlag, checkOptions } from "../model/options.js";
import { isPid } from "../model/pid.js";
import { EVERY_RUN } from "../model/query.js";
import type { CheckedRun } from "../model/run.js";
import { liveRuns } from "../runs/log.js";
import { checkedRun, findRun } from "../runs/read.js";
import { prepareToWrite, waitFor } from "../runs/site.js";
import { failedWith, faultOf } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { type HeldRun, withRunLocked } from "./locking.js";
import type { Store } from "./store.js";
import { afterWrite } from "./upkeep.js";
import { admitWriter, type Written, writeRun } from "./write.js";

/** `fail` marks the run failed. `tidy` only clears a claim that outlived its purpose. */
type Finding = { act: "fail"; run: CheckedRun; owner: string } | { act: "tidy"; run: CheckedRun | undefined };

export function* recoverRuns(store: Store, options: RecoverOptions = {}): Op<{ recovered: string[] }> {
  checkOptions(options, ["dryRun"]);
  const dryRun = checkFlag("dryRun", options.dryRun);
  if (store.readOnly && !dryRun) yield* prepareToWrite(store);
  const running = yield* store.catalog.select({ ...EVERY_RUN, statuses: ["running"] }, Infinity, options);
  const done: string[] = [];
  function* recover(id: RunId): Op<void> {
    const finding = yield* examine(store, id);
    if (finding?.act === "fail" && dryRun) done.push(id);
    if (!finding || dryRun) return;
    const outcome = yield* withRunLocked(store, id, waitFor(store, options), {}, finalise);
    if (outcome?.failed) done.push(id);
    if (outcome) yield* afterWrite(store, id, outcome.written);
  }
  for (const id of new Set([...(yield* liveRuns(store, "claim", "log")), ...running.map((entry) => entry.runId)])) {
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

export function* examine(store: Store, id: RunId): Op<Finding | undefined> {
  const claim = yield* claimOn(store, id);
  if (claim && !claim.verdict.steal) return undefined;
  const reading = yield* findRun(store, id);
  const run = checkedRun(id, reading);
  if (run?.status !== "running") return claim && { act: "tidy", run };
  // A file that has changed under the log may be in the hands of taskflow, which knows nothing of claims.
  const rewritten = reading.state === "found" && reading.log?.state !== "applied";
  if (claim && rewritten && isPid(run.pid) && run.pid !== claim.owner?.pid) {
    if ((yield* sys.probe(run.pid)).state !== "dead") return undefined;
  }
  if (claim?.owner) return { act: "fail", run, owner: `${describeOwner(claim.owner)} ${claim.verdict.because}` };
  if (claim) return { act: "fail", run, owner: "its claim was abandoned" };
  const pid = yield* deadWorkerOf(store, run);
  return pid === undefined ? undefined : { act: "fail", run, owner: `the detached worker with pid ${pid} has ended` };
}

export function* finalise(held: HeldRun): Op<{ failed: boolean; written: Written } | undefined> {
  const { store, id } = held;
  const finding = yield* examine(store, id);
  if (!finding) return undefined;
  if (finding.run) held.folderFor(finding.run.flowName);
  yield* admitWriter(held);
  // An owner whose lease ran out may have got one more checkpoint in before its log was closed.
  const reading = yield* findRun(store, id);
  const run = checkedRun(id, reading);
  let outcome: { failed: boolean; written: Written } | undefined;
  if (run && (finding.act === "fail" || (reading.state === "found" && reading.log?.state === "applied"))) {
    const next = finding.act === "fail" ? recovered(run, finding.owner, yield* sys.now()) : run;
    outcome = { failed: finding.act === "fail", written: yield* writeRun(held, { run: next, bytes: encodeRun(next) }) };
  } else if (held.hasClaim) yield* removeLog(store, id, held.lock);
  if (held.hasClaim) yield* removeClaim(store, id, held.lock);
  return outcome;
}
