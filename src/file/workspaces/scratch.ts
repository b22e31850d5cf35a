// A run's scratch folder. It is released, under the run's lock, once the run has ended and is quiet:
//
// 1. Identify the folder, read the run again, and ask `canRemove`.
// 2. Move the folder into the trash. This is the commit.
// 3. Without the lock, empty the trash.
//
// The folder itself is the reminder, so whatever was not released is tried again by any later sweep in any process.

import { isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import { DAY_MS } from "../../core/retention/policy.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { claimOn } from "../claims/claim-file.js";
import { ensureMetaFolder } from "../context.js";
import { checkUsableNames, ensureFolder } from "../fs/index.js";
import { cannotList, ProcessCache } from "../process/listing.js";
import { RESOURCES, resourcePath, resourceSegments } from "../resources.js";
import { withExistingRun } from "../run-locks/existing.js";
import { findRun } from "../runs/read.js";
import type { Store } from "../store.js";
import { type Fault, faultOf, type Op, sys } from "../sys/index.js";
import { emptyTrash, identifyFolder, trashFolder } from "../trash.js";
import { whyFoldersStay } from "./inspect.js";

/** How long a save waits for the lock again. A later sweep does what it could not. */
const RELEASE_WAIT_MS = 250;

export function* scratchDir(store: Store, id: RunId, options: WaitOptions): Op<string> {
  const path = resourcePath(store, "scratch", id);
  yield* checkUsableNames(resourceSegments("scratch", id));
  yield* withExistingRun(store, id, options, function* () {
    yield* ensureMetaFolder(store, RESOURCES.scratch.folder, 0o700);
    yield* ensureFolder(path, 0o700);
  });
  return path;
}

/** Whether the run has ended and nobody is writing it. */
export function* isOver(store: Store, id: RunId): Op<boolean> {
  const claim = yield* claimOn(store, id);
  if (claim && !claim.verdict.ownerIsGone) return false;
  const reading = yield* findRun(store, id);
  return reading.state === "found" && hasRunEnded(reading.run.status);
}

/** Without a listing only the tracked pids can be probed, so their descendants are assumed to end within a day. */
function* endedLongAgo(store: Store, id: RunId): Op<boolean> {
  const reading = yield* findRun(store, id);
  return reading.state === "found" && (yield* sys.now()) - Number(reading.run.updatedAt) > DAY_MS;
}

/** Call under the run's lock. Returns what went into the trash. */
export function* releaseScratch(store: Store, id: RunId, processes: ProcessCache): Op<string[]> {
  const folder = yield* identifyFolder(store, resourceSegments("scratch", id));
  if (!folder || !(yield* isOver(store, id))) return [];
  const needsNoListing = cannotList(yield* processes.take(true));
  if (needsNoListing && !(yield* endedLongAgo(store, id))) return [];
  if (yield* whyFoldersStay(store, id, [{ ...folder, needsQuiet: true, needsNoListing }], processes)) return [];
  const outcome = yield* trashFolder(store, folder);
  return Array.isArray(outcome) ? outcome : [];
}

/** A locked or deleted run is not worth a warning. */
function warnNotReleased(store: Store, id: RunId, fault: Fault | undefined): void {
  if (!fault || isStoreError(fault, "LOCK_TIMEOUT", "LOCK_DEADLOCK", "RUN_NOT_FOUND")) return;
  const message = `what a run left behind could not be cleared: ${fault.message}`;
  store.warn({ code: "LEFTOVER", message, path: fault.path, runId: id });
}

/** For a write that ended the run. Costs one `lstat` if the run has no scratch folder. */
export function* releaseAfterEnd(store: Store, id: RunId): Op<void> {
  warnNotReleased(store, id, yield* faultOf(releaseIfThere(store, id)));
}

function* releaseIfThere(store: Store, id: RunId): Op<void> {
  if (!(yield* sys.lstat(resourcePath(store, "scratch", id)))) return;
  const wait = { timeoutMs: RELEASE_WAIT_MS };
  yield* emptyTrash(
    store,
    yield* withExistingRun(store, id, wait, () => releaseScratch(store, id, new ProcessCache())),
  );
}
