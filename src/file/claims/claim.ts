// Claiming a run, under its locks:
//
// 1. Refuse if it has a living owner. Take a dead one's claim away.
// 2. Write our claim.
// 3. Write the run as `running`, with any checkpoints folded in, and start its log.
//
// The claim comes first, so a crash leaves either the old state or a running run whose owner is provably dead.

import { ClaimedRun } from "../../core/claims/claimed-run.js";
import { type ClaimRequest, canBeCancelled, resumed } from "../../core/claims/rules.js";
import { quote, type RunId, RunStoreError, runNotFound, type WaitOptions } from "../../core/index.js";
import { checkFlowName } from "../../core/runs/run.js";
import { ensureMetaFolder } from "../context.js";
import { controlCancelPath, livingWorkerOf, writeControlCancel } from "../interop/index.js";
import { RESOURCES } from "../resources.js";
import { withRunLocked } from "../runs/locking.js";
import { afterWrite } from "../runs/maintenance.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter } from "../runs/write.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { consumeCancel, isServed, readCancel, writeCancel } from "./cancel.js";
import { writeClaim } from "./claim-file.js";
import { Heartbeat } from "./heartbeat.js";
import { FileSession } from "./session.js";

export function* claimRun(store: Store, id: RunId, { create }: ClaimRequest, wait: WaitOptions): Op<FileSession> {
  const first = create?.inheritCreatedAt ? { ...create.run, createdAt: yield* sys.now() } : create?.run;
  const intent = first ? { target: checkFlowName(first.flowName) } : { mustExist: true };
  const [session, written] = yield* withRunLocked(store, id, wait, intent, function* (held) {
    yield* admitWriter(held);
    const stored = checkedRun(id, yield* held.read());
    const worker = stored && (yield* livingWorkerOf(stored));
    if (worker !== undefined) {
      throw new RunStoreError("RUN_CLAIMED", `the run ${quote(id)} is driven by a detached worker with pid ${worker}`);
    }
    const from = stored ?? first;
    if (!from) throw runNotFound(id);
    const run = resumed(from, yield* sys.now());
    const relock = held.relockFor(run.flowName);
    if (relock) return relock;
    const request = yield* readCancel(store, id);
    if (request && isServed(request, stored?.status)) yield* consumeCancel(store, run);
    const controlCancel = yield* controlCancelPath(store, id, run);
    // Made now, so that the owner can watch it.
    yield* ensureMetaFolder(store, RESOURCES.cancel.folder);
    const claim = yield* writeClaim(store, id, held.lock);
    const started = new FileSession(store, new Heartbeat(store, new ClaimedRun(run), claim, controlCancel));
    return [started, yield* started.begin(held)] as const;
  });
  yield* afterWrite(store, id, written);
  return session;
}

export function* requestCancel(store: Store, id: RunId, text: string | undefined, wait: WaitOptions): Op<void> {
  // Under the lock, so that the run cannot end between our look at it and the request.
  yield* withRunLocked(store, id, wait, {}, function* () {
    const reading = yield* findRun(store, id);
    const run = reading.state === "found" ? reading.run : undefined;
    if (!canBeCancelled(run)) return;
    yield* writeCancel(store, id, { reason: text });
    const theirs = yield* controlCancelPath(store, id, run);
    if (theirs) yield* writeControlCancel(theirs, text);
  });
}
