// Outputs and events belong to a run that exists. It need not be readable, and it may be claimed by anyone.

import { FENCE, type RunId, runNotFound, type WriteOptions } from "../../core/index.js";
import { listRoot } from "../context.js";
import { type Copy, countMoves, currentLocations, lookUp } from "../runs/locate.js";
import { otherRunIn } from "../runs/quarantine.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import type { LockedRun } from "./locked-run.js";
import { withRunLocked } from "./locking.js";

/** On a case-blind disk the file of "job" answers to "Job" too. */
function* ownCopies(store: Store, id: RunId, copies: readonly Copy[]): Op<Copy[]> {
  const own: Copy[] = [];
  for (const copy of copies) {
    if (!store.known.isOwn(id, copy.stat)) {
      if ((yield* otherRunIn(id, copy)) !== undefined) continue;
      store.known.noteOwn(id, copy.stat);
    }
    own.push(copy);
  }
  return own;
}

/** The run's files, without a lock. Throws if it has none. */
export function* requireRun(store: Store, id: RunId): Op<Copy[]> {
  for (;;) {
    const listing = yield* listRoot(store);
    const locations = yield* currentLocations(store, listing);
    const { copies, denied } = yield* lookUp(store, id, listing, locations);
    const own = yield* ownCopies(store, id, copies);
    if (own.length > 0) return own;
    if (denied) throw denied;
    if ((yield* countMoves(store)) === locations.moves) throw runNotFound(id);
  }
}

/** What a session gives as the option `FENCE`. */
export interface Fence {
  readonly id: RunId;
  /** Throws unless the session still has its claim. Under the run's lock, the answer holds until that is released. */
  checkClaim(): Op<void>;
}

/** Runs `body` while the run can be neither deleted nor moved, nor change its owner. */
export function withExistingRun<T>(
  store: Store,
  id: RunId,
  options: WriteOptions,
  body: (held: LockedRun, copies: readonly Copy[]) => Op<T>,
  withTraceLock = false,
): Op<T> {
  const fence = options[FENCE] as Fence | undefined;
  return withRunLocked(store, id, options, { mustExist: true, withTraceLock }, (held) => ifExists(held, body, fence));
}

function* ifExists<T>(
  held: LockedRun,
  body: (held: LockedRun, copies: readonly Copy[]) => Op<T>,
  fence?: Fence,
): Op<T> {
  const { store, id } = held;
  if (fence) yield* fence.checkClaim();
  const own = yield* ownCopies(store, id, held.copies);
  return yield* body(held, own.length > 0 ? own : yield* requireRun(store, id));
}
