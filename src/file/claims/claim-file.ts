// A claim gives one process the right to write a run. It has a lock's record and is judged like a lock, but it is only
// ever changed under the run's lock, and by a rename: no crash leaves a running run with no claim to show for it.
//
// To take a claim from an owner that is dead, or whose lease has run out:
//
// 1. Close its log. This is the commit: the owner checks the log's size after each append, so a checkpoint is either
//    ahead of the closing record, and kept, or behind it, and refused.
// 2. Replace the claim with one that names nobody.

import { quote, type RunId, RunStoreError } from "../../core/index.js";
import { type Context, ensureMetaFolder, hasMetaFolder } from "../context.js";
import { appendRecord, createFile, NOT_A_FILE, removeFile, retryOnBusy, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import {
  assertHeld,
  commit,
  commitWith,
  describeOwner,
  type LockHandle,
  newOwner,
  type Owner,
  readLock,
  type Verdict,
  verdictOn,
  writeOwner,
} from "../lock/index.js";
import { resourcePath } from "../resources.js";
import { ABSENT, type File, faultOf, type Op, sys, tolerate } from "../sys/index.js";
import { baseRecord, closedRecord } from "./log.js";

export interface ClaimState {
  readonly owner: Owner | undefined;
  readonly verdict: Verdict;
}

const NOBODY: ClaimState = { owner: undefined, verdict: { ownerIsGone: true, because: "is gone" } };

/** Undefined if the run has neither a claim nor a log. `verdict.ownerIsGone` means that its owner is gone. */
export function* claimOn(store: Context, id: RunId): Op<ClaimState | undefined> {
  const [claim, log] = yield* sys.lstatAll([resourcePath(store, "claim", id), resourcePath(store, "log", id)]);
  if ((!claim && !log) || !(yield* hasMetaFolder(store, "live"))) return undefined;
  const sighting = yield* readLock(resourcePath(store, "claim", id));
  // A claim is never seen half written, so one without a name has no owner to wait for.
  return sighting?.owner ? { owner: sighting.owner, verdict: yield* verdictOn(sighting, store.leaseMs) } : NOBODY;
}

export function claimed(id: RunId, { owner, verdict }: ClaimState): RunStoreError {
  const message = `the run ${quote(id)} is claimed by ${describeOwner(owner)}, which ${verdict.because}`;
  return new RunStoreError("RUN_CLAIMED", message, { runId: id });
}

export function* evict(store: Context, id: RunId, lock: LockHandle, state: ClaimState): Op<void> {
  yield* assertHeld(lock);
  yield* appendToLog(store, id, closedRecord());
  if (state.owner) yield* commit(lock, resourcePath(store, "claim", id), Buffer.from("{}"));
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

function* syncLiveFolder(store: Context): Op<void> {
  if (store.durable) yield* syncFolder(metaPath(store, "live"));
}

/** The caller must end the claim with `removeClaim` or `abandonClaim`. */
export function* writeClaim(store: Context, id: RunId, lock: LockHandle): Op<LockHandle> {
  yield* ensureMetaFolder(store, "live");
  if (store.durable) yield* syncFolder(metaPath(store));
  const owner = yield* newOwner();
  const path = resourcePath(store, "claim", id);
  const stat = yield* commitWith(lock, path, (stage) => writeOwner(stage, owner, store.durable));
  const claim = { path, owner, stat, stage: lock.stage };
  (yield* sys.self()).held.add(owner.token);
  const fault = yield* faultOf(syncLiveFolder(store));
  if (!fault) return claim;
  yield* abandonClaim(claim);
  throw fault;
}

/** Replaces the log with an empty one that extends the run file with this hash. */
export function* startLog(store: Context, id: RunId, lock: LockHandle, hash: string, time: number): Op<OpenLog> {
  const record = baseRecord(hash, time);
  // The first checkpoint's sync covers the content. A log that a power cut empties holds no checkpoint to lose.
  yield* commitWith(lock, resourcePath(store, "log", id), (stage) => createFile(stage, record));
  yield* syncLiveFolder(store);
  const file = yield* sys.open(resourcePath(store, "log", id), "extend");
  const fault = yield* faultOf(assertHeld(lock));
  if (!fault) return { file, bytes: record.length };
  // What we opened may be a successor's log.
  yield* faultOf(sys.close(file));
  throw fault;
}

export interface OpenLog {
  readonly file: File;
  bytes: number;
}

export function* removeLog(store: Context, id: RunId, lock: LockHandle): Op<void> {
  yield* assertHeld(lock);
  yield* removeFile(resourcePath(store, "log", id));
  yield* syncLiveFolder(store);
}

export function* removeClaim(store: Context, id: RunId, lock: LockHandle): Op<void> {
  yield* assertHeld(lock);
  yield* removeFile(resourcePath(store, "claim", id));
  yield* syncLiveFolder(store);
}

/** Gives a claim up when the run cannot be written. Emptying a file takes no space, and leaves the run to recovery. */
export function* abandonClaim(claim: LockHandle): Op<void> {
  yield* faultOf(emptyIfOwned(claim));
  (yield* sys.self()).held.delete(claim.owner.token);
}

function* emptyIfOwned({ path, owner }: LockHandle): Op<void> {
  const file = yield* sys.open(path, "update");
  try {
    if ((yield* sys.read(file, 0, 256)).includes(owner.token)) yield* sys.truncate(file, 0);
  } finally {
    yield* sys.close(file);
  }
}
