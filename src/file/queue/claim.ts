// Claiming a run, under its locks, once a decision has allowed it:
//
// 1. Write our claim.
// 2. Write the run as `running`, with any checkpoints folded in, and start its log.
//
// The claim comes first, so a crash leaves either the old state or a running run whose owner is provably dead.

import { ClaimedRun } from "../../core/claims/claimed-run.js";
import { type ClaimRequest, canBeCancelled } from "../../core/claims/rules.js";
import { hashOfText } from "../../core/data/hash.js";
import { assert, type RunId, type WaitOptions } from "../../core/index.js";
import { onClaim } from "../../core/queue/decisions.js";
import { type CancelRequest, groupOf } from "../../core/queue/transitions.js";
import { type CheckedRun, checkFlowName } from "../../core/runs/run.js";
import { isServed, readCancel, writeRequests } from "../claims/cancel.js";
import { writeClaim } from "../claims/claim-file.js";
import { Heartbeat } from "../claims/heartbeat.js";
import type { LockHandle } from "../lock/index.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { withRunLocked } from "../run-locks/locking.js";
import { findRun } from "../runs/read.js";
import { transition } from "../state/transition.js";
import type { Written } from "../state/write.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { FileSession } from "./session.js";

export function* claimRun(store: Store, id: RunId, request: ClaimRequest, wait: WaitOptions): Op<FileSession> {
  const { create, condition } = request;
  const first = create?.inheritCreatedAt ? { ...create.run, createdAt: yield* sys.now() } : create?.run;
  let session: FileSession | undefined;
  yield* transition(store, id, (run, facts) => onClaim(run, facts, { id, first, condition }), {
    wait,
    ...(first ? { target: checkFlowName(first.flowName) } : { mustExist: true }),
    write: (held, run) => claimUnlimited(held, run, (started) => (session = started)),
  });
  assert(session, "a claim by id either succeeds or throws");
  return session;
}

function* claimUnlimited(held: LockedRun, run: CheckedRun, onStart: (session: FileSession) => unknown): Op<Written> {
  const group = groupOf(run);
  const claim = yield* writeClaim(held.store, held.id, held.lock, group === undefined ? undefined : hashOfText(group));
  const { session, written } = yield* startSession(held, run, claim);
  onStart(session);
  return written;
}

/** Step 2. On failure the claim is given up. */
export function* startSession(
  held: LockedRun,
  run: CheckedRun,
  claim: LockHandle,
): Op<{ session: FileSession; written: Written }> {
  const session = new FileSession(held.store, new Heartbeat(held.store, new ClaimedRun(run), claim));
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
  const { reason, final, requestedAt, expired } = stored;
  return { reason, final: final === true, requestedAt, ...(expired && { expired }) };
}
