// Claiming a run, under its locks:
//
// 1. Refuse if it has a living owner. Take a dead one's claim away.
// 2. Write our claim.
// 3. Write the run as `running`, with any checkpoints folded in, and start its log.
//
// The claim comes first, so a crash leaves either the old state or a running run whose owner is provably dead.

import { consumeCancel, readCancel, taskflowCancelPath, writeCancel, writeTaskflowCancel } from "../live/cancel.js";
import { writeClaim } from "../live/claim.js";
import { livingWorkerOf } from "../live/detached.js";
import { Vigil } from "../live/vigil.js";
import { quote, RunStoreError, runNotFound } from "../model/errors.js";
import { checkRunId } from "../model/ids.js";
import { type ClaimOptions, canBeCancelled, checkReason, firstState, resumed } from "../model/live.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { checkFlowName } from "../model/run.js";
import { checkedRun, findRun } from "../runs/read.js";
import { ensureOwnFolder, waitFor } from "../runs/site.js";
import { faultOf } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { withRunLocked } from "./locking.js";
import { Session } from "./session.js";
import type { Store } from "./store.js";
import { afterWrite } from "./upkeep.js";
import { admitWriter } from "./write.js";

export function* claimRun(store: Store, runId: unknown, options: ClaimOptions = {}): Op<Session> {
  const id = checkRunId(runId);
  checkOptions(options, ["create"]);
  const first = options.create === undefined ? undefined : firstState(id, options.create, yield* sys.now());
  const ifMissing = (): never => {
    throw runNotFound(id);
  };
  const intent = first ? { target: checkFlowName(first.flowName) } : { ifMissing };
  const [session, written] = yield* withRunLocked(store, id, waitFor(store, options), intent, function* (held) {
    yield* admitWriter(held);
    const stored = checkedRun(id, yield* findRun(store, id));
    const worker = stored && (yield* livingWorkerOf(stored));
    if (worker !== undefined) {
      throw new RunStoreError("RUN_CLAIMED", `the run ${quote(id)} is driven by a detached worker with pid ${worker}`);
    }
    const run = resumed(stored ?? first ?? ifMissing(), yield* sys.now());
    held.folderFor(run.flowName);
    const request = yield* readCancel(store, id);
    if (request?.delivered && stored?.status !== "running") yield* consumeCancel(store, run);
    const taskflowCancel = yield* taskflowCancelPath(store, id, run);
    // Made now, so that the owner can watch it.
    yield* ensureOwnFolder(store, "cancel");
    const claim = yield* writeClaim(store, id, held.lock);
    const started = new Session(store, run, new Vigil(store, id, claim, taskflowCancel));
    const result = yield* started.begin(held);
    // Without this note, a crash just after the run's end would have the next attempt cancelled too.
    if (request && !request.delivered) yield* faultOf(writeCancel(store, id, { ...request, delivered: true }));
    return [started, result] as const;
  });
  yield* afterWrite(store, id, written);
  return session;
}

export function* requestCancel(store: Store, runId: unknown, reason?: unknown, options: WaitOptions = {}): Op<void> {
  const id = checkRunId(runId);
  const text = checkReason(reason);
  checkOptions(options);
  // Under the lock, so that the run cannot end between our look at it and the request.
  yield* withRunLocked(store, id, waitFor(store, options), {}, function* () {
    const reading = yield* findRun(store, id);
    const run = reading.state === "found" ? reading.run : undefined;
    if (!canBeCancelled(run)) return;
    yield* writeCancel(store, id, { reason: text, delivered: run?.status === "running" });
    const theirs = yield* taskflowCancelPath(store, id, run);
    if (theirs) yield* writeTaskflowCancel(theirs, text);
  });
}
