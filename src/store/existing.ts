// Outputs and events belong to a run that exists. It need not be readable, and it may be claimed by anyone.
import { runNotFound } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import type { WaitOptions } from "../model/options.js";
import { damageOf } from "../runs/aside.js";
import { type Copy, countMoves, locate } from "../runs/locate.js";
import { waitFor } from "../runs/site.js";
import type { Op } from "../sys/op.js";
import { type HeldRun, withRunLocked } from "./locking.js";
import type { Store } from "./store.js";

/** On a case-blind disk the file of "job" answers to "Job" too. */
function* ownCopies(id: RunId, copies: readonly Copy[]): Op<Copy[]> {
  const own: Copy[] = [];
  for (const copy of copies) if ((yield* damageOf(id, copy))?.cause !== "other-id") own.push(copy);
  return own;
}

/** The run's files, without a lock. Throws if it has none. */
export function* requireRun(store: Store, id: RunId): Op<Copy[]> {
  for (let movesBefore = 0; ; ) {
    const { copies, denied } = yield* locate(store, id);
    const own = yield* ownCopies(id, copies);
    if (own.length > 0) return own;
    if (denied) throw denied;
    const moves = yield* countMoves(store);
    if (moves === movesBefore) throw runNotFound(id);
    movesBefore = moves;
  }
}

/** Runs `body` while the run can be neither deleted nor moved. */
export function withExistingRun<T>(
  store: Store,
  id: RunId,
  options: WaitOptions,
  body: (held: HeldRun, copies: readonly Copy[]) => Op<T>,
): Op<T> {
  const ifMissing = (): never => {
    throw runNotFound(id);
  };
  return withRunLocked(store, id, waitFor(store, options), { ifMissing }, function* (held) {
    const own = yield* ownCopies(id, held.copies);
    return yield* body(held, own.length > 0 ? own : yield* requireRun(store, id));
  });
}
