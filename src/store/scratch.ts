// A run's scratch folder. It is released, under the run's lock, once the run has ended and is quiet:
//
// 1. Snapshot the folder, read the run again, and ask the gate.
// 2. Move the folder into the trash. This is the commit.
// 3. Without the lock, empty the trash.
//
// The folder itself is the reminder, so whatever was not released is tried again by any later pass in any process.

import { judge } from "../artifacts/holdings.js";
import { emptyTrash, snapshotFolder } from "../artifacts/trash.js";
import { trashFolder } from "../artifacts/workspace.js";
import { ensureFolder } from "../disk/folders.js";
import { claimOn } from "../live/claim.js";
import { isStoreError } from "../model/errors.js";
import { checkRunId, keyOf, type RunId } from "../model/ids.js";
import { ownPath } from "../model/layout.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { hasRunEnded, SCRATCH, scratchNames } from "../model/spaces.js";
import { Census } from "../process/census.js";
import { findRun } from "../runs/read.js";
import { ensureOwnFolder } from "../runs/site.js";
import { type Fault, faultOf } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { withExistingRun } from "./existing.js";
import type { Store } from "./store.js";

/** How long a save waits for the lock again. A later pass does what it could not. */
const RELEASE_WAIT_MS = 250;

export function* scratchDir(store: Store, runId: unknown, options: WaitOptions = {}): Op<string> {
  const id = checkRunId(runId);
  checkOptions(options);
  const path = ownPath(store, SCRATCH, keyOf(id));
  yield* withExistingRun(store, id, options, function* () {
    yield* ensureOwnFolder(store, SCRATCH, 0o700);
    yield* ensureFolder(path, 0o700);
  });
  return path;
}

/** Whether the run has ended and nobody is writing it. */
export function* isOver(store: Store, id: RunId): Op<boolean> {
  const claim = yield* claimOn(store, id);
  if (claim && !claim.verdict.steal) return false;
  const reading = yield* findRun(store, id);
  return reading.state === "found" && hasRunEnded(reading.run.status);
}

/** Call under the run's lock. Returns what went into the trash. */
export function* releaseScratch(store: Store, id: RunId, census: Census): Op<string[]> {
  // Windows cannot list processes, so no run is ever known to be quiet there.
  if ((yield* sys.self()).platform === "win32") return [];
  const folder = yield* snapshotFolder(store, scratchNames(id));
  if (!folder || !(yield* isOver(store, id))) return [];
  if (yield* judge(store, id, [{ ...folder, needsQuiet: true }], census)) return [];
  const outcome = yield* trashFolder(store, folder);
  return Array.isArray(outcome) ? outcome : [];
}

/** A busy or deleted run is no fault. */
function warnNotReleased(store: Store, id: RunId, fault: Fault | undefined): void {
  if (!fault || isStoreError(fault, "LOCK_TIMEOUT", "LOCK_DEADLOCK", "RUN_NOT_FOUND")) return;
  const message = `what a run left behind could not be cleared: ${fault.message}`;
  store.warn({ code: "LEFTOVER", message, path: fault.path, runId: id });
}

/** For a write that ended the run. Costs one look if the run has no scratch folder. */
export function* releaseAfterEnd(store: Store, id: RunId): Op<void> {
  warnNotReleased(store, id, yield* faultOf(releaseIfThere(store, id)));
}

function* releaseIfThere(store: Store, id: RunId): Op<void> {
  if (!(yield* sys.lstat(ownPath(store, SCRATCH, keyOf(id))))) return;
  const wait = { timeoutMs: RELEASE_WAIT_MS };
  yield* emptyTrash(store, yield* withExistingRun(store, id, wait, () => releaseScratch(store, id, new Census())));
}
