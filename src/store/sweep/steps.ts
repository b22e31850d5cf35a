// What a pass does, in order.

import type { RunId } from "../../model/ids.js";
import type { Way } from "../../retention/belongings.js";
import { findTransients, judgeTransient } from "../../retention/leftovers.js";
import { ownNames } from "../../retention/names.js";
import { runIdOfTombstone } from "../../retention/tombstone.js";
import { type Op, sys } from "../../sys/op.js";
import { clearOrphans } from "./orphans.js";
import { removeExpiredOutputs, removeExpiredRuns, resumeBacklog } from "./runs.js";
import { followProcesses, forgetRemovedWorkspaces, releaseEndedScratch } from "./spaces.js";
import type { Sweep } from "./sweep.js";

/**
 * A step asks `sweep.mayDelete()` before each deletion, takes locks with `sweep.locked`, and wraps the work on each
 * thing in `sweep.tidy`. What frees room comes before `removeExpiredRuns`, so that `maxBytes` does not count it.
 */
const STEPS: readonly ((sweep: Sweep) => Op<void>)[] = [
  resumeBacklog,
  clearLeftovers,
  finishDeletions,
  clearOrphans,
  releaseEndedScratch,
  followProcesses,
  forgetRemovedWorkspaces,
  removeExpiredOutputs,
  removeExpiredRuns,
];

export function* runSteps(sweep: Sweep): Op<void> {
  if (sweep.settings.dryRun) return yield* removeExpiredRuns(sweep);
  try {
    for (const step of STEPS) if (!sweep.ranOut) yield* step(sweep);
  } finally {
    yield* sweep.removeEmptyFolders();
  }
}

function* clearLeftovers(sweep: Sweep): Op<void> {
  function* clear(way: Way): Op<void> {
    const leftover = yield* judgeTransient(sweep.store, way, sweep.signal);
    if (leftover) yield* leftover.clear();
  }
  for (const way of yield* findTransients(sweep.store)) yield* sweep.tidy(clear(way));
}

/** Taking an id's lock finishes its deletion. */
export const finishDeletionOf = (sweep: Sweep, id: RunId): Op<void> => sweep.locked(id, () => sys.breathe());

function* finishDeletions(sweep: Sweep): Op<void> {
  for (const id of (yield* ownNames(sweep.store)).flatMap((name) => runIdOfTombstone(name) ?? [])) {
    yield* sweep.tidy(finishDeletionOf(sweep, id), id);
  }
}
