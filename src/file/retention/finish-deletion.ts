// The second half of a deletion, which whoever next holds the id's lock does if the deleter died. See delete.ts.

import { claimOn } from "../claims/claim-file.js";
import { removeFile } from "../fs/index.js";
import { isBusy } from "../lock/index.js";
import { findRun } from "../runs/read.js";
import { clearLockedKey, isKeyHash, keyTarget, withKeyLocked } from "../state/keys.js";
import type { LockedId } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { type DeleteContext, type Folders, inspectFolders, removeResources } from "./remove-resources.js";
import { readTombstone, type Tombstone, tombstonePath } from "./tombstone.js";

/** Takes away what belonged to a run that is gone, and then its tombstone. */
export function* clearDeleted(held: LockedId, deleting: DeleteContext, tombstone: Tombstone, seen: Folders): Op<void> {
  const { store, id, idLock } = held;
  yield* removeResources(store, id, idLock, deleting, tombstone, seen);
  if (tombstone.key && isKeyHash(tombstone.key)) yield* removeKey(held, tombstone.key);
  yield* removeFile(tombstonePath(store, id));
}

/** A key's lock comes before a run's, so it is only tried. Whoever holds it is about to give the key to a new run. */
function* removeKey({ store, id }: LockedId, hash: string): Op<void> {
  const removing = withKeyLocked(store, hash, { timeoutMs: 0 }, function* (lock) {
    if ((yield* keyTarget(store, hash)) === id) yield* clearLockedKey(store, hash, lock);
  });
  const fault = yield* faultOf(removing);
  if (fault && !isBusy(fault)) throw fault;
}

/** Does nothing unless the run has a tombstone. The caller empties the trash. */
export function* finishDeletion(held: LockedId, deleting: DeleteContext): Op<void> {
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
