// The second half of a deletion, which whoever next holds the id's lock does if the deleter died. See delete.ts.
import { removeFile } from "../disk/write.js";
import { claimOn } from "../live/claim.js";
import type { HeldLock } from "../lock/take.js";
import { Clearance, clearBelongings, type Folders, inspectFolders } from "../retention/belongings.js";
import { readTombstone, type Tombstone, tombstonePath } from "../retention/tombstone.js";
import { findRun } from "../runs/read.js";
import type { Op } from "../sys/op.js";
import type { HeldRun } from "./locking.js";

/** Takes away what belonged to a run that is gone, and then its tombstone. */
export function* bury({ store, id, idLock }: HeldRun, pass: Clearance, tombstone: Tombstone, seen: Folders): Op<void> {
  yield* clearBelongings(store, id, idLock as HeldLock, pass, tombstone, seen);
  yield* removeFile(tombstonePath(store, id));
}

/** Returns what went into the trash, if there was a deletion to finish. */
export function* finishDeletion(held: HeldRun): Op<readonly string[]> {
  const { store, id } = held;
  const tombstone = yield* readTombstone(store, id);
  if (!tombstone) return [];
  const claim = yield* claimOn(store, id);
  if ((yield* findRun(store, id)).state !== "missing" || (claim && !claim.verdict.steal)) {
    // The deletion never committed, or taskflow has saved the run again.
    yield* removeFile(tombstonePath(store, id));
    return [];
  }
  const pass = new Clearance();
  const seen = yield* inspectFolders(store, id, pass);
  if (seen.refusal) {
    store.warn({ code: "LEFTOVER", message: `a deleted run's folder was kept: ${seen.refusal.detail}`, runId: id });
  }
  yield* bury(held, pass, tombstone, seen);
  return pass.trash;
}
