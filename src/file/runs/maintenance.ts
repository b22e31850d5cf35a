// What a write does once it has succeeded and its locks are released. None of it can fail the write.

import { KIB, type RunId } from "../../core/index.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { listRoot, lockWait } from "../context.js";
import { compactUnlocked } from "../index/compact-unlocked.js";
import type { Entry } from "../index/entry.js";
import { journalPath } from "../index/journal.js";
import { readManifest } from "../index/manifest.js";
import { RunIndex, warnNotWritten } from "../index/run-index.js";
import { indexPath } from "../layout.js";
import { isBusy } from "../lock/index.js";
import { keepReserve } from "../reserve.js";
import { sweepIfDue } from "../retention/sweep/in-save.js";
import type { PolicyChoice } from "../retention/sweep/sweep.js";
import type { Store, WriteReport } from "../store.js";
import { faultOf, isFault, type Op, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { releaseAfterEnd } from "../workspaces/scratch.js";
import { isLarge } from "./upkeep.js";

/** About 400 saves. */
const MIN_JOURNAL_BYTES = 128 * KIB;
/** A new process reads the whole journal, and a compaction copies the whole snapshot. This ratio keeps both small. */
const SNAPSHOT_TO_JOURNAL = 32;
const MIRROR_WAIT_MS = 2000;
/** Closing a store of up to this many runs updates `index.json` for taskflow. In a larger one it would not be quick. */
const CLOSING_COMPACTION_RUNS = 10_000;

/** `retention` is the drop-in's choice of a policy, and false for none. */
export function* afterWrite(store: Store, id: RunId, written: WriteReport, retention?: PolicyChoice | false): Op<void> {
  if (!store.hasReserve) yield* keepReserve(store);
  if (hasRunEnded(written.entry?.status)) yield* releaseAfterEnd(store, id);
  const removed = retention === false ? [] : yield* sweepIfDue(store, id, afterRemovals, retention);
  if (store.mirror) yield* mirrorChange(store, id, written.entry);
  if (removed.length > 0) yield* afterRemovals(store, removed);
  else if (written.journalBytes >= store.compactAtBytes) yield* considerCompacting(store, written.journalBytes);
  if (!store.upkeep.isIdle) yield* store.upkeep.afterWrite();
}

export function* afterRemovals(store: Store, removed: readonly RunId[]): Op<void> {
  const last = removed.at(-1);
  if (last === undefined) return;
  if (store.mirror) yield* mirrorChange(store, last, undefined);
  const journal = yield* tolerate(UNREADABLE, sys.lstat(journalPath(store)));
  if (journal && journal.size >= store.compactAtBytes) yield* considerCompacting(store, journal.size);
}

function* considerCompacting(store: Store, journalBytes: number): Op<void> {
  if (!store.upkeep.has("compaction")) yield* backOffUnless(compactIfDue(store, journalBytes), store, journalBytes);
}

function* backOffUnless(compaction: Op<boolean>, store: Store, journalBytes: number): Op<void> {
  try {
    if (yield* compaction) return;
  } catch (error) {
    if (!isFault(error)) throw error;
    if (!isBusy(error)) {
      store.compactAtBytes = journalBytes * 2;
      return warnNotWritten(store, error);
    }
  }
  store.compactAtBytes = journalBytes + MIN_JOURNAL_BYTES / 4;
}

/** Makes taskflow's listing show a change, in a small store that the drop-in writes to. No entry means removed. */
function* mirrorChange(store: Store, id: RunId, entry: Entry | undefined): Op<void> {
  const fault = yield* faultOf(mirror(store, id, entry));
  if (fault) warnNotWritten(store, fault);
}

function* mirror(store: Store, id: RunId, entry: Entry | undefined): Op<void> {
  if (!store.mirror || !(yield* store.mirror.lags(store, id, entry))) return;
  yield* store.index.compact({ read: "all" }, lockWait(store, { timeoutMs: MIRROR_WAIT_MS }));
}

function* compactIfDue(store: Store, journalBytes: number): Op<boolean> {
  const snapshotBytes = (yield* sys.lstat(indexPath(store)))?.size ?? 0;
  store.compactAtBytes = Math.max(MIN_JOURNAL_BYTES, snapshotBytes / SNAPSHOT_TO_JOURNAL);
  if (journalBytes < store.compactAtBytes) return true;
  if (yield* isLarge(store)) {
    const op = backOffUnless(compactUnlocked(store, new RunIndex(store)), store, journalBytes);
    yield* store.upkeep.start("compaction", { op });
  } else yield* compactInPassing(store, 0);
  return true;
}

/** Uses an index of its own that streams the snapshot, so that a process that only saves holds no summaries. */
function compactInPassing(store: Store, timeoutMs: number): Op<void> {
  return new RunIndex(store).compact({ read: "journal" }, lockWait(store, { timeoutMs }));
}

export function* beforeClose(store: Store): Op<void> {
  yield* store.upkeep.finish();
  if (!store.hasWritten) return;
  const fault = yield* faultOf(compactIfQuick(store));
  if (fault && !isBusy(fault)) warnNotWritten(store, fault);
}

function* compactIfQuick(store: Store): Op<void> {
  // A store that was removed while open is not brought back.
  if (!(yield* listRoot(store)).hasMeta) return;
  if (((yield* readManifest(store))?.count ?? 0) <= CLOSING_COMPACTION_RUNS)
    yield* compactInPassing(store, MIRROR_WAIT_MS);
}
