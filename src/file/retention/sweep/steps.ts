// What a sweep does, in order.

import type { RunId } from "../../../core/index.js";
import type { StoredRun } from "../../../core/runs/run.js";
import { consumeCancel, isServed, readCancel } from "../../claims/cancel.js";
import { namesIn } from "../../fs/index.js";
import { metaPath, type PathSegments } from "../../layout.js";
import { metaNames } from "../../names.js";
import { clearHandOuts, RATES } from "../../queue/groups.js";
import { withReserve } from "../../reserve.js";
import { RESOURCES, type ResourceName, runsWith } from "../../resources.js";
import { findRun } from "../../runs/read.js";
import { clearExclusive, EXCLUSIVE, isPointerUsed } from "../../state/exclusive.js";
import { isKeyHash } from "../../state/keys.js";
import type { Store } from "../../store.js";
import { type Op, sys } from "../../sys/index.js";
import { listedWorkspaces } from "../../workspaces/holders.js";
import { identifyExactly } from "../../workspaces/inspect.js";
import { workspaceSegments } from "../../workspaces/names.js";
import { isOver, releaseScratch } from "../../workspaces/scratch.js";
import { readSidecar } from "../../workspaces/sidecars.js";
import { checkTracked, readTracked } from "../../workspaces/tracked.js";
import { forgetRemoved } from "../../workspaces/workspace.js";
import { checkTransient, findTransients, isLock, uploadsAmong } from "../leftovers.js";
import { runIdOfTombstone } from "../tombstone.js";
import { clearOrphans } from "./orphans.js";
import { removeExpiredOutputs, removeExpiredRuns } from "./runs.js";
import type { Sweep } from "./sweep.js";

/**
 * A step asks `sweep.mayDelete()` before each deletion, takes locks with `sweep.locked`, and wraps the work on each
 * thing in `sweep.tidy`. What frees room comes before `removeExpiredRuns`, so that `maxBytes` does not count it.
 */
const STEPS: readonly ((sweep: Sweep) => Op<void>)[] = [
  clearLeftovers,
  finishDeletions,
  clearOrphans,
  forRunsWith("cancel", withServedCancel, clearServedCancel),
  clearQueueRecords,
  releaseEndedScratch,
  forRunsWith("tracked", hasOwnProcesses, followProcesses),
  forRunsWith("spaces", listsRemoved, ({ store }, id) => forgetRemoved(store, id)),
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

/** A step that looks at a sample of the runs with this resource, and locks only those in which there is work to do. */
function forRunsWith(
  name: ResourceName,
  hasWork: (store: Store, id: RunId) => Op<unknown>,
  work: (sweep: Sweep, id: RunId) => Op<void>,
) {
  function* visit(sweep: Sweep, id: RunId): Op<void> {
    if (yield* hasWork(sweep.store, id)) yield* sweep.locked(id, () => work(sweep, id));
  }
  return function* (sweep: Sweep): Op<void> {
    for (const id of yield* sweep.sample(yield* runsWith(sweep.store, name))) yield* sweep.tidy(visit(sweep, id), id);
  };
}

function* clearLeftovers(sweep: Sweep): Op<void> {
  const { store } = sweep;
  function* clear(segments: PathSegments): Op<void> {
    const leftover = yield* checkTransient(store, segments, sweep);
    if (leftover?.clear) yield* withReserve(store, leftover.clear());
  }
  function* clearUploads(key: string): Op<void> {
    if ((yield* sys.lstat(metaPath(store, RESOURCES.outputs.folder, key)))?.kind !== "folder") return;
    for (const segments of uploadsAmong(key, yield* namesIn(metaPath(store, RESOURCES.outputs.folder, key))))
      yield* clear(segments);
  }
  // Taking a dead process's lock renames the folder of files that it was deleting, so the locks go last.
  const found = yield* findTransients(store);
  for (const segments of found.sort((a, b) => Number(isLock(a)) - Number(isLock(b))))
    yield* sweep.tidy(clear(segments));
  for (const key of yield* sweep.sample(yield* metaNames(store, RESOURCES.outputs.folder)))
    yield* sweep.tidy(clearUploads(key));
}

/** The run, if it has a cancel request that only a crash kept from being removed once it was served. */
export function* withServedCancel(store: Store, id: RunId): Op<StoredRun | undefined> {
  const request = yield* readCancel(store, id);
  const reading = request && (yield* findRun(store, id));
  return request && reading?.state === "found" && isServed(request, reading.run.status) ? reading.run : undefined;
}

/** Call under the run's lock. */
export function* clearServedCancel({ store }: Sweep, id: RunId): Op<void> {
  const run = yield* withServedCancel(store, id);
  if (run) yield* consumeCancel(store, run);
}

/** The pointers of exclusive keys that no run holds, and the hand-outs that no rate counts any more. */
function* clearQueueRecords(sweep: Sweep): Op<void> {
  const { store } = sweep;
  const wait = { signal: sweep.signal, timeoutMs: 0 };
  function* clearPointer(hash: string): Op<void> {
    if (!(yield* isPointerUsed(store, hash))) yield* clearExclusive(store, hash, wait);
  }
  for (const hash of yield* sweep.sample((yield* metaNames(store, EXCLUSIVE)).filter(isKeyHash)))
    yield* sweep.tidy(clearPointer(hash));
  for (const hash of yield* sweep.sample((yield* metaNames(store, RATES)).filter(isKeyHash)))
    yield* sweep.tidy(clearHandOuts(store, hash, wait));
}

function* finishDeletions(sweep: Sweep): Op<void> {
  for (const id of (yield* metaNames(sweep.store)).flatMap((name) => runIdOfTombstone(name) ?? [])) {
    yield* sweep.tidy(sweep.finishDeletion(id), id);
  }
}

function* releaseEndedScratch(sweep: Sweep): Op<void> {
  const { store } = sweep;
  function* release(id: RunId): Op<void> {
    if (!(yield* isOver(store, id)) || !sweep.mayDelete()) return;
    yield* sweep.locked(id, function* () {
      const items = yield* releaseScratch(store, id, sweep.processes);
      sweep.trash.push(...items);
      sweep.deletionsLeft -= items.length;
    });
  }
  for (const id of yield* runsWith(store, "scratch")) {
    if (!sweep.ranOut) yield* sweep.tidy(release(id), id);
  }
}

function* hasOwnProcesses(store: Store, id: RunId): Op<boolean> {
  return (yield* readTracked(store, id)).own !== undefined;
}

/** Records the descendants of tracked processes before their parents exit, and forgets those that have ended. */
function* followProcesses({ store, processes }: Sweep, id: RunId): Op<void> {
  yield* checkTracked(store, id, yield* readTracked(store, id), yield* processes.take(false));
}

/** Whether the run's sidecar is empty, or lists a workspace whose folder is gone. One that cannot be understood stays. */
export function* listsRemoved(store: Store, id: RunId): Op<boolean> {
  const sidecar = yield* readSidecar(store, "spaces", id);
  if (sidecar && !Array.isArray(sidecar.workspaces)) return false;
  const listed = yield* listedWorkspaces(store, id);
  for (const workspace of listed) if (!(yield* identifyExactly(store, workspaceSegments(workspace)))) return true;
  return listed.length === 0;
}
