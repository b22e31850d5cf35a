// What a pass does, in order.

import { namesIn } from "../../disk/folders.js";
import { consumeCancel, readCancel } from "../../live/cancel.js";
import type { RunId } from "../../model/ids.js";
import { ownPath } from "../../model/layout.js";
import type { StoredRun } from "../../model/run.js";
import { OUTPUTS, type Way } from "../../retention/belongings.js";
import { findTransients, isLock, judgeTransient, uploadsAmong } from "../../retention/leftovers.js";
import { ownNames } from "../../retention/names.js";
import { runIdOfTombstone } from "../../retention/tombstone.js";
import { findRun } from "../../runs/read.js";
import { type Op, sys } from "../../sys/op.js";
import type { Store } from "../store.js";
import { clearOrphans, runIdIn } from "./orphans.js";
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
  clearServedCancels,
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
  const { store } = sweep;
  function* clear(way: Way): Op<void> {
    const leftover = yield* judgeTransient(store, way, sweep);
    if (leftover?.clear) yield* leftover.clear();
  }
  function* clearUploads(key: string): Op<void> {
    if ((yield* sys.lstat(ownPath(store, OUTPUTS, key)))?.kind !== "folder") return;
    for (const way of uploadsAmong(key, yield* namesIn(ownPath(store, OUTPUTS, key)))) yield* clear(way);
  }
  // Taking a dead deleter's lock renames its bin, so the locks go last.
  const ways = yield* findTransients(store);
  for (const way of ways.sort((a, b) => Number(isLock(a)) - Number(isLock(b)))) yield* sweep.tidy(clear(way));
  for (const key of yield* sweep.share(yield* ownNames(store, OUTPUTS))) yield* sweep.tidy(clearUploads(key));
}

/** The run, if it has a cancel request that only a crash kept from being removed once it was served. */
export function* withServedCancel(store: Store, id: RunId): Op<StoredRun | undefined> {
  const reading = (yield* readCancel(store, id))?.delivered ? yield* findRun(store, id) : undefined;
  return reading?.state === "found" && reading.run.status !== "running" ? reading.run : undefined;
}

export function clearServedCancel(sweep: Sweep, id: RunId): Op<void> {
  return sweep.locked(id, function* () {
    const run = yield* withServedCancel(sweep.store, id);
    if (run) yield* consumeCancel(sweep.store, run);
  });
}

function* clearServedCancels(sweep: Sweep): Op<void> {
  function* clear(id: RunId): Op<void> {
    if (yield* withServedCancel(sweep.store, id)) yield* clearServedCancel(sweep, id);
  }
  const ids = (yield* ownNames(sweep.store, "cancel")).flatMap((name) => runIdIn("cancel", name) ?? []);
  for (const id of yield* sweep.share(ids)) yield* sweep.tidy(clear(id), id);
}

/** Taking an id's lock finishes its deletion. */
export const finishDeletionOf = (sweep: Sweep, id: RunId): Op<void> => sweep.locked(id, () => sys.breathe());

function* finishDeletions(sweep: Sweep): Op<void> {
  for (const id of (yield* ownNames(sweep.store)).flatMap((name) => runIdOfTombstone(name) ?? [])) {
    yield* sweep.tidy(finishDeletionOf(sweep, id), id);
  }
}
