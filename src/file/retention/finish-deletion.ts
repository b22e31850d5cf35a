// The second half of a deletion, which whoever next holds the id's lock does if the deleter died. See delete.ts.

import { claimOn } from "../claims/claim-file.js";
import { removeFile } from "../fs/index.js";
import type { ExclusiveRun } from "../runs/locked-run.js";
import { findRun } from "../runs/read.js";
import type { Op } from "../sys/index.js";
import { type DeleteContext, type Folders, inspectFolders, removeResources } from "./remove-resources.js";
import { readTombstone, type Tombstone, tombstonePath } from "./tombstone.js";

/** Takes away what belonged to a run that is gone, and then its tombstone. */
export function* clearDeleted(
  { store, id, idLock }: ExclusiveRun,
  deleting: DeleteContext,
  tombstone: Tombstone,
  seen: Folders,
): Op<void> {
  yield* removeResources(store, id, idLock, deleting, tombstone, seen);
  yield* removeFile(tombstonePath(store, id));
}

/** Does nothing unless the run has a tombstone. The caller empties the trash. */
export function* finishDeletion(held: ExclusiveRun, deleting: DeleteContext): Op<void> {
  const { store, id } = held;
  const tombstone = yield* readTombstone(store, id);
  if (!tombstone) return;
  const claim = yield* claimOn(store, id);
  if ((yield* findRun(store, id)).state !== "missing" || (claim && !claim.verdict.ownerIsGone)) {
    // The deletion never committed, or taskflow has saved the run again.
    return yield* removeFile(tombstonePath(store, id));
  }

  const seen = yield* inspectFolders(store, id, deleting);
  if (seen.refusal) {
    store.warn({ code: "LEFTOVER", message: `a deleted run's folder was kept: ${seen.refusal.detail}`, runId: id });
  }
  yield* clearDeleted(held, deleting, tombstone, seen);
}
