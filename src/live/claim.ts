// A claim gives one process the right to write a run. It has a lock's record and is judged like a lock, but it is only
// ever changed under the run's lock, and by a rename: no crash leaves a running run with no claim to show for it.
//
// To take a claim from an owner that is dead, or whose lease has run out:
//
// 1. Close its log. This is the commit: the owner checks the log's size after each append, so a checkpoint is either
//    ahead of the closing record, and kept, or behind it, and refused.
// 2. Replace the claim with one that names nobody.
import { syncFolder } from "../disk/folders.js";
import { NOT_A_FILE } from "../disk/read.js";
import { appendRecord, createFile, patiently, removeFile } from "../disk/write.js";
import { assertHeld, commit, commitWith } from "../lock/fence.js";
import { type Holding, writeOwner } from "../lock/hold.js";
import { describeOwner, type Verdict, verdictOn } from "../lock/judge.js";
import { newOwner, type Owner, sight } from "../lock/record.js";
import { quote, RunStoreError } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import { claimPath, logPath, ownPath } from "../model/layout.js";
import { baseRecord, closedRecord } from "../runs/log.js";
import { ensureOwnFolder, hasOwnFolder, type Site } from "../runs/site.js";
import type { File } from "../sys/calls.js";
import { ABSENT, faultOf, tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";

export interface ClaimState {
  readonly owner: Owner | undefined;
  readonly verdict: Verdict;
}

const NOBODY: ClaimState = { owner: undefined, verdict: { steal: true, because: "is gone" } };

/** Undefined if the run has neither a claim nor a log. `verdict.steal` means that its owner is gone. */
export function* claimOn(site: Site, id: RunId): Op<ClaimState | undefined> {
  const [claim, log] = yield* sys.lstatAll([claimPath(site, id), logPath(site, id)]);
  if ((!claim && !log) || !(yield* hasOwnFolder(site, "live"))) return undefined;
  const sighting = yield* sight(claimPath(site, id));
  // A claim is never seen half written, so one without a name has no owner to wait for.
  return sighting?.owner ? { owner: sighting.owner, verdict: yield* verdictOn(sighting, site.leaseMs) } : NOBODY;
}

export function claimed(id: RunId, { owner, verdict }: ClaimState): RunStoreError {
  const message = `the run ${quote(id)} is claimed by ${describeOwner(owner)}, which ${verdict.because}`;
  return new RunStoreError("RUN_CLAIMED", message, { runId: id });
}

export function* evict(site: Site, id: RunId, lock: Holding, state: ClaimState): Op<void> {
  yield* assertHeld(lock);
  yield* appendToLog(site, id, closedRecord());
  if (state.owner) yield* commit(lock, claimPath(site, id), Buffer.from("{}"));
}

export function* appendToLog(site: Site, id: RunId, record: Buffer): Op<void> {
  const opening = patiently(() => sys.open(logPath(site, id), "extend"));
  const file = yield* tolerate([...ABSENT, ...NOT_A_FILE], opening);
  if (!file) return;
  try {
    if ((yield* sys.fstat(file)).kind !== "file") return;
    yield* appendRecord(file, record);
    if (site.durable) yield* sys.fsync(file);
  } finally {
    yield* sys.close(file);
  }
}

function* syncLiveFolder(site: Site): Op<void> {
  if (site.durable) yield* syncFolder(ownPath(site, "live"));
}

/** The caller must end the claim with `removeClaim` or `abandonClaim`. */
export function* writeClaim(site: Site, id: RunId, lock: Holding): Op<Holding> {
  yield* ensureOwnFolder(site, "live");
  if (site.durable) yield* syncFolder(ownPath(site));
  const owner = yield* newOwner();
  const path = claimPath(site, id);
  const stat = yield* commitWith(lock, path, (stage) => writeOwner(stage, owner, site.durable));
  const claim = { path, owner, stat, stage: lock.stage };
  (yield* sys.self()).held.add(owner.token);
  const fault = yield* faultOf(syncLiveFolder(site));
  if (!fault) return claim;
  yield* abandonClaim(claim);
  throw fault;
}

/** Replaces the log with an empty one that extends the run file with this hash. */
export function* startLog(site: Site, id: RunId, lock: Holding, hash: string, time: number): Op<OpenLog> {
  const record = baseRecord(hash, time);
  // The first checkpoint's sync covers the content. A log that a power cut empties holds no checkpoint to lose.
  yield* commitWith(lock, logPath(site, id), (stage) => createFile(stage, record));
  yield* syncLiveFolder(site);
  const file = yield* sys.open(logPath(site, id), "extend");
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

export function* removeLog(site: Site, id: RunId, lock: Holding): Op<void> {
  yield* assertHeld(lock);
  yield* removeFile(logPath(site, id));
  yield* syncLiveFolder(site);
}

export function* removeClaim(site: Site, id: RunId, lock: Holding): Op<void> {
  yield* assertHeld(lock);
  yield* removeFile(claimPath(site, id));
  yield* syncLiveFolder(site);
}

/** Gives a claim up when the run cannot be written. Emptying a file takes no space, and leaves the run to recovery. */
export function* abandonClaim(claim: Holding): Op<void> {
  yield* faultOf(emptyIfOwned(claim));
  (yield* sys.self()).held.delete(claim.owner.token);
}

function* emptyIfOwned({ path, owner }: Holding): Op<void> {
  const file = yield* sys.open(path, "update");
  try {
    if ((yield* sys.read(file, 0, 256)).includes(owner.token)) yield* sys.truncate(file, 0);
  } finally {
    yield* sys.close(file);
  }
}
