// A claim gives one process the right to write a run. It has a lock's record and is judged like a lock, but it is only
// ever changed under the run's lock, and by a rename: no crash leaves a running run with no claim to show for it.
//
// To take a claim from an owner that is dead, or whose lease has run out:
//
// 1. Close its log. This is the commit: the owner checks the log's size after each append, so a checkpoint is either
//    ahead of the closing record, and kept, or behind it, and refused.
// 2. Replace the claim with one that names nobody.

import { parseRecord } from "../../core/data/json.js";
import { assert, quote, type RunId, RunStoreError } from "../../core/index.js";
import { type Context, ensureDurableFolder, hasMetaFolder } from "../context.js";
import { FORMAT_VERSION } from "../format.js";
import {
  appendRecord,
  createFile,
  IN_USE,
  NOT_A_FILE,
  onWindows,
  rename,
  retryOnBusy,
  syncFolder,
  syncName,
  vacate,
} from "../fs/index.js";
import { metaPath, SPARE_BIN } from "../layout.js";
import {
  assertHeld,
  type ClaimState,
  closeHandle,
  commitWith,
  createOpen,
  describeOwner,
  encodeOwner,
  fileId,
  judgeClaim,
  type LockHandle,
  newOwner,
  readLock,
  removeUnder,
  writeRecord,
} from "../lock/index.js";
import { RESOURCES, resourcePath } from "../resources.js";
import { closedRecord } from "../runs/log.js";
import { ABSENT, type File, failedWith, faultOf, type Op, type Stat, sys, tolerate } from "../sys/index.js";

/** Undefined if the run has neither a claim nor a log. `verdict.ownerIsGone` means that its owner is gone. */
export function* claimOn(store: Context, id: RunId, hasNoLog = false): Op<ClaimState | undefined> {
  const path = resourcePath(store, "claim", id);
  const exists = (yield* sys.lstat(path)) ?? (!hasNoLog && (yield* sys.lstat(resourcePath(store, "log", id))));
  if (!exists || !(yield* hasMetaFolder(store, RESOURCES.claim.folder))) return undefined;
  const claim = yield* readLock(path);
  return { ...(yield* judgeClaim(store, claim)), group: claim?.record?.group };
}

export function claimed(id: RunId, { owner, verdict }: ClaimState): RunStoreError {
  const message = `the run ${quote(id)} is claimed by ${describeOwner(owner)}, which ${verdict.because}`;
  return new RunStoreError("RUN_CLAIMED", message, { runId: id });
}

/**
 * An owner whose lease has run out still has its claim and its log open, and Windows replaces no such file. So the name
 * is free for a moment, which is safe: each of the two marks the run as claimed, and a log goes only once it is folded.
 */
export function* displace(lock: LockHandle, target: string): Op<void> {
  try {
    yield* rename(lock.stage, target);
  } catch (error) {
    if (!failedWith(error, IN_USE) || !(yield* onWindows())) throw error;
    yield* assertHeld(lock);
    yield* vacate(target, lock.path);
    yield* rename(lock.stage, target);
  }
}

export function* evict(store: Context, id: RunId, lock: LockHandle, state: ClaimState): Op<void> {
  yield* assertHeld(lock);
  yield* appendToLog(store, id, closedRecord());
  // It keeps the run's place in its group.
  const nobody = (stage: string) => createFile(stage, Buffer.from(JSON.stringify({ group: state.group })));
  if (state.owner || !state.group) yield* commitWith(lock, resourcePath(store, "claim", id), nobody, displace);
}

export function* appendToLog(store: Context, id: RunId, record: Buffer): Op<void> {
  const opening = retryOnBusy(() => sys.open(resourcePath(store, "log", id), "extend"));
  const file = yield* tolerate([...ABSENT, ...NOT_A_FILE], opening);
  if (!file) return;
  try {
    if ((yield* sys.fstat(file)).kind !== "file") return;
    yield* appendRecord(file, record);
    if (store.durable) yield* sys.fsync(file);
  } finally {
    yield* sys.close(file);
  }
}

export function* syncLiveFolder(store: Context): Op<void> {
  if (store.durable) yield* syncFolder(metaPath(store, "live"));
}

/**
 * Its content is not synced: after a power cut an empty claim says as much. Nor is its name if it has a `group`, since a
 * run of the queue says itself that it was claimed. The caller must end with `abandonClaim`.
 */
export function* writeClaim(store: Context, id: RunId, lock: LockHandle, group?: string): Op<LockHandle> {
  const folder = yield* ensureDurableFolder(store, RESOURCES.claim.folder);
  const owner = yield* newOwner();
  const { held, platform } = yield* sys.self();
  // Elsewhere a rename or a renewal can change the birth time.
  const withBirth = platform === "linux" && Boolean(folder?.birthtimeMs) && folder?.birthtimeMs !== folder?.ctimeMs;
  const encode = (file?: string) =>
    Buffer.from(JSON.stringify({ ...parseRecord(encodeOwner(owner)), group, format: FORMAT_VERSION, file }));

  function* fill(file: File): Op<Stat> {
    const empty = yield* sys.fstat(file);
    const stat = yield* writeRecord(file, encode(fileId(empty, withBirth)));
    // On FAT a file gets its number with its first byte.
    if (stat.ino === empty.ino) return stat;
    yield* sys.truncate(file, 0);
    return yield* writeRecord(file, encode());
  }

  const path = resourcePath(store, "claim", id);
  let claim: LockHandle | undefined;
  held.add(owner.token);
  try {
    yield* commitWith(lock, path, function* (stage) {
      claim = { path, owner, stage, ...(yield* createOpen(stage, fill)) };
    });
    if (store.durable && group === undefined) yield* syncName(path);
  } catch (error) {
    held.delete(owner.token);
    if (claim) yield* abandonClaim(claim);
    throw error;
  }
  assert(claim, "a claim that was committed was made");
  return claim;
}

/** Call it once the run's file has every checkpoint, and before the log goes: nothing looks for a tail without a log. */
export function* removeTail(store: Context, id: RunId, lock: LockHandle): Op<void> {
  const path = resourcePath(store, "tail", id);
  if ((yield* sys.lstat(path)) && (yield* removeUnder(lock, path))) yield* syncLiveFolder(store);
}

export function* removeLog(store: Context, id: RunId, lock: LockHandle): Op<void> {
  yield* removeUnder(lock, resourcePath(store, "log", id), undefined, metaPath(store, SPARE_BIN));
}

/** The sync also covers the removal of the log. */
export function* removeClaim(store: Context, id: RunId, lock: LockHandle, mustSync = true): Op<void> {
  yield* assertHeld(lock);
  yield* vacate(resourcePath(store, "claim", id), lock.path);
  if (mustSync) yield* syncLiveFolder(store);
}

/**
 * Empties the claim's file, wherever it now is: it may have moved with its store, or have a second name in a backup.
 * That takes no space, and leaves a run that could not be written to recovery.
 */
export function* abandonClaim(claim: LockHandle): Op<void> {
  if (claim.file) yield* faultOf(sys.truncate(claim.file, 0));
  yield* closeHandle(claim);
  (yield* sys.self()).held.delete(claim.owner.token);
}
