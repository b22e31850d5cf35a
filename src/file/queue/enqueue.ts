// Putting a run into the queue is one ordinary write of the run, under the lock of its key if it has one.

import { hashOfText } from "../../core/data/hash.js";
import type { WaitOptions } from "../../core/index.js";
import { type Enqueued, type EnqueueRequest, keyHashOf } from "../../core/queue/requests.js";
import { enqueued } from "../../core/queue/transitions.js";
import { CLAIMED_RUN, encodeRun } from "../../core/runs/encode.js";
import { type CheckedRun, checkFlowName } from "../../core/runs/run.js";
import { clearEarlierCancel } from "../claims/cancel.js";
import { hasLivingOwner } from "../claims/claim-file.js";
import { prepareToWrite } from "../context.js";
import { assertHeld, type HeldLock } from "../lock/index.js";
import type { LockedRun } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import { syncRun } from "../runs/sync.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { faultOf, type Op, sys } from "../sys/index.js";
import { afterRunWrite } from "./follow-up.js";
import { clearKey, clearLockedKey, ensureKeys, holderOfKey, pointKey, withKeyLocked } from "./keys.js";

export function* enqueue(store: Store, request: EnqueueRequest, wait: WaitOptions): Op<Enqueued> {
  // Taken before any waiting, so that calls in flight together keep their order.
  const now = yield* sys.now();
  const { runId, flowName } = request.create.run;
  const { key } = request.terms;
  yield* prepareToWrite(store);
  yield* ensureKeys(store, wait);

  const write = (keyLock?: HeldLock) =>
    withRunLocked(store, runId, wait, { target: checkFlowName(flowName) }, function* (held) {
      if (keyLock) yield* assertHeld(keyLock);
      return yield* enqueueLocked(held, request, now);
    });
  const hash = key === undefined ? undefined : hashOfText(flowName, key);
  const { written, formerKey, ...result } = yield* hash === undefined
    ? write()
    : withKeyLocked(store, hash, wait, function* (lock): Op<Outcome> {
        const run = yield* holderOfKey(store, hash, wait);
        if (run) return { run, created: false };
        yield* pointKey(store, hash, runId, lock);
        let outcome: Outcome | undefined;
        try {
          outcome = yield* write(lock);
          return outcome;
        } finally {
          if (!outcome?.written) yield* faultOf(clearLockedKey(store, hash, lock));
        }
      });
  yield* written ? afterRunWrite(store, runId, written) : syncRun(store, result.run.runId);
  if (formerKey && formerKey !== keyHashOf(result.run)) yield* faultOf(clearKey(store, formerKey, wait));
  return result;
}

type Outcome = Enqueued & { written?: Written; formerKey?: string };

function* enqueueLocked(held: LockedRun, request: EnqueueRequest, now: number): Op<Outcome> {
  const { store, id } = held;
  const seen = held.copies.length > 0 ? checkedRun(id, yield* findRun(store, id)) : undefined;
  if (seen && (!enqueued(seen, request, now) || (yield* hasLivingOwner(store, seen))))
    return { run: seen, created: false };
  yield* admitWriter(held);
  const stored = checkedRun(id, yield* held.read());
  const run = enqueued(stored, request, now);
  if (!run) return { run: stored as CheckedRun, created: false };
  if (stored) yield* clearEarlierCancel(held, stored);
  const written = yield* writeRun(held, { run, bytes: encodeRun(run, CLAIMED_RUN) }, { was: stored?.status });
  return { run, created: !stored, written, formerKey: stored && keyHashOf(stored) };
}
