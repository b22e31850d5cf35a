// Claiming a run, under its locks:
//
// 1. Refuse if it has a living owner, or fails the caller's condition. Take a dead owner's claim away.
// 2. Write our claim.
// 3. Write the run as `running`, with any checkpoints folded in, and start its log.
//
// The claim comes first, so a crash leaves either the old state or a running run whose owner is provably dead.

import { ClaimedRun } from "../../core/claims/claimed-run.js";
import { type ClaimRequest, canBeCancelled, checkClaimCondition } from "../../core/claims/rules.js";
import { assert, quote, type RunId, RunStoreError, runNotFound, type WaitOptions } from "../../core/index.js";
import { type CancelRequest, groupOf, resumed } from "../../core/queue/transitions.js";
import { type CheckedRun, checkFlowName } from "../../core/runs/run.js";
import { ensureMetaFolder } from "../context.js";
import { controlCancelPath, livingWorkerOf } from "../interop/index.js";
import { afterRunWrite } from "../queue/follow-up.js";
import { claimWithin } from "../queue/groups.js";
import { RESOURCES } from "../resources.js";
import type { LockedRun } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter, type Written } from "../runs/write.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { clearEarlierCancel, isServed, readCancel, writeRequests } from "./cancel.js";
import { claimOn, writeClaim } from "./claim-file.js";
import { Heartbeat } from "./heartbeat.js";
import { FileSession } from "./session.js";

export function* claimRun(store: Store, id: RunId, request: ClaimRequest, wait: WaitOptions): Op<FileSession> {
  const { create, condition } = request;
  const first = create?.inheritCreatedAt ? { ...create.run, createdAt: yield* sys.now() } : create?.run;
  const intent = first ? { target: checkFlowName(first.flowName) } : { mustExist: true };

  const started = yield* withRunLocked(store, id, wait, intent, function* (held) {
    const claim = condition && (yield* claimOn(store, id));
    if (claim?.verdict.ownerIsGone) checkClaimCondition(request, checkedRun(id, yield* findRun(store, id)));
    yield* admitWriter(held);
    // An owner whose lease ran out may have got one more checkpoint in, so the condition is asked again.
    if (condition) checkClaimCondition(request, checkedRun(id, yield* held.read()));
    const stored = checkedRun(id, yield* held.read());
    const worker = stored && (yield* livingWorkerOf(stored));
    if (worker !== undefined) {
      throw new RunStoreError("RUN_CLAIMED", `the run ${quote(id)} is driven by a detached worker with pid ${worker}`);
    }
    const from = stored ?? first;
    if (!from) throw runNotFound(id);
    const run = resumed(from, yield* sys.now());
    return held.relockFor(run.flowName) ?? (yield* startSession(held, stored, run, Infinity, wait));
  });
  assert(started, "a claim without a limit is never refused for its group");
  yield* afterRunWrite(store, id, started.written);
  return started.session;
}

/** Steps 2 and 3. Undefined if living owners hold `limit` runs of its group already. */
export function* startSession(
  held: LockedRun,
  stored: CheckedRun | undefined,
  run: CheckedRun,
  limit: number,
  wait: WaitOptions,
): Op<{ session: FileSession; written: Written } | undefined> {
  const { store, id } = held;
  if (stored) yield* clearEarlierCancel(held, stored);
  const controlCancel = yield* controlCancelPath(store, id, run);
  // Made now, so that the owner can watch it.
  yield* ensureMetaFolder(store, RESOURCES.cancel.folder);
  const group = groupOf(run);
  const claim = yield* group === undefined ? writeClaim(store, id, held.lock) : claimWithin(held, group, limit, wait);
  if (!claim) return undefined;
  const session = new FileSession(store, new Heartbeat(store, new ClaimedRun(run), claim, controlCancel));
  return { session, written: yield* session.begin(held) };
}

export function* requestCancel(store: Store, id: RunId, reason: string | undefined, wait: WaitOptions): Op<void> {
  // Under the lock, so that the run cannot end between our reading it and the request.
  yield* withRunLocked(store, id, wait, {}, function* () {
    const reading = yield* findRun(store, id);
    const run = reading.state === "found" ? reading.run : undefined;
    if (canBeCancelled(run)) yield* writeRequests(store, id, run, { reason });
  });
}

export function* getCancelRequest(store: Store, id: RunId): Op<CancelRequest | undefined> {
  const stored = yield* readCancel(store, id);
  const reading = stored && (yield* findRun(store, id));
  if (!stored || isServed(stored, reading?.state === "found" ? reading.run.status : undefined)) return undefined;
  return { reason: stored.reason, final: stored.final === true, requestedAt: stored.requestedAt };
}
