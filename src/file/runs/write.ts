// Writing a run's file, with its locks held:
//
// 1. Set aside a file at that name that cannot be read. Refuse if it holds another run.
// 2. If the run has a log, note there which content is about to replace it.
// 3. Announce the write in the journal.
// 4. Stage the file and rename it into place. This is the commit. In "power" mode, sync the file and then its folder.
// 5. If the run has copies in other folders, count a move, bring the trace along, and remove them.
// 6. Start a new log or remove the old one, and consume a cancel request if the run has stopped running.
// 7. Confirm in the journal.
//
// A crash after 3 leaves an announcement, so readers look at the file. One during 5 leaves two copies: the newer wins,
// and the next write removes the other.

import { assert, type FlowDir, quote, RunStoreError } from "../../core/index.js";
import type { EncodedRun } from "../../core/runs/encode.js";
import { consumeCancel } from "../claims/cancel.js";
import { appendToLog, claimed, claimOn, evict, removeLog } from "../claims/claim-file.js";
import { contentHash, foldedRecord } from "../claims/log.js";
import { syncRoot } from "../context.js";
import { bumpMtime, createFile, removeFile, rename, syncFolder } from "../fs/index.js";
import { type Entry, entryOf } from "../index/entry.js";
import { announce, confirm, endAnnouncement } from "../index/journal.js";
import { flowPath, runPath, tracePath } from "../layout.js";
import { assertHeld, commitWith, type HeldLock } from "../lock/index.js";
import { resourcePath } from "../resources.js";
import { ABSENT, faultOf, type Op, sys, tolerate } from "../sys/index.js";
import { type Copy, noteMove } from "./locate.js";
import type { LockedRun } from "./locked-run.js";
import { damageOf, quarantine } from "./quarantine.js";
import { type Damaged, describeDamage, findRun, logMismatch, type Reading } from "./read.js";

/** Throws RUN_CLAIMED if the run has a living owner. A dead one's claim is taken away, and its checkpoints stay. */
export function* admitWriter(held: LockedRun): Op<void> {
  const { store, id } = held;
  const state = yield* claimOn(store, id);
  if (!state) return;
  if (!state.verdict.ownerIsGone) throw claimed(id, state);
  yield* evict(store, id, held.lock, state);
  held.hasClaim = true;
  yield* keepMismatchedLog(held, yield* findRun(store, id));
}

function* keepMismatchedLog({ store, id }: LockedRun, reading: Reading): Op<void> {
  if (reading.state === "found" && reading.log?.state !== "mismatched") return;
  yield* quarantine(store, logMismatch(store, id));
}

export interface Written {
  readonly entry: Entry | undefined;
  readonly journalBytes: number;
}

/** Starts the log that will extend the new file, and returns its size. */
export type StartLog = (hash: string, lock: HeldLock) => Op<number>;

export function* writeRun(held: LockedRun, { run, bytes }: EncodedRun, startLog?: StartLog): Op<Written> {
  const { store, id } = held;
  assert(held.target && !held.relockFor(run.flowName), "a run is written only with its flow's folder locked");
  const { dir } = held.target;
  const lock = held.lockIn(dir);
  const path = runPath(store, dir, id);
  const replaced = held.copies.find((copy) => copy.dir === dir);
  if (replaced) yield* checkReplaceable(held, replaced);
  const stopsRunning = run.status !== "running" && (held.hasClaim || (yield* isRunningWithCancel(held)));

  const hash = held.hasClaim || startLog ? contentHash(bytes) : "";
  if (held.hasClaim) yield* appendToLog(store, id, foldedRecord(hash));
  const announcement = yield* announce(store, id, dir);
  try {
    yield* commitWith(lock, path, (stage) => stageRun(held, stage, bytes));
    store.hasWritten = true;
    if (store.durable) {
      yield* syncFolder(flowPath(store, dir));
      yield* syncRoot(store);
    }
    for (const copy of held.copies) if (copy.dir !== dir) yield* removeOldCopy(held, copy, dir);
    const logBytes = startLog && (yield* startLog(hash, lock));
    if (held.hasClaim && !startLog) yield* removeLog(store, id, lock);
    // The run is saved, and a request that stays is recognised as served when the run is next claimed.
    if (stopsRunning) yield* faultOf(consumeCancel(store, run));
    const entry = entryOf(run, dir, yield* tolerate("EIO", sys.lstat(path)), logBytes);
    yield* confirm(announcement, entry);
    return { entry, journalBytes: announcement.journalBytes };
  } finally {
    yield* endAnnouncement(announcement);
  }
}

function* stageRun({ store, copies }: LockedRun, stage: string, bytes: Buffer): Op<void> {
  const replaced = copies.map((copy) => copy.stat);
  yield* createFile(stage, bytes, store);
  yield* bumpMtime(stage, replaced);
}

function* isRunningWithCancel({ store, id }: LockedRun): Op<boolean> {
  if (!(yield* sys.lstat(resourcePath(store, "cancel", id)))) return false;
  const reading = yield* findRun(store, id);
  return reading.state === "found" && reading.run.status === "running";
}

function quarantineDamaged({ store, id }: LockedRun, damage: Damaged): Op<void> {
  return quarantine(store, { code: "DAMAGED_RUN", message: describeDamage(damage), path: damage.path, runId: id });
}

function* checkReplaceable(held: LockedRun, copy: Copy): Op<void> {
  const damage = yield* damageOf(held.id, copy);
  if (damage?.cause === "other-id") {
    const message = `${quote(copy.path)} holds the run ${quote(damage.otherId)}; move that file or use another id`;
    throw new RunStoreError("NAME_CONFLICT", message, { path: copy.path });
  }
  if (damage) yield* quarantineDamaged(held, damage);
}

/** Removes a copy that has lost to the one in `newDir`. */
export function* removeOldCopy(held: LockedRun, copy: Copy, newDir: FlowDir): Op<void> {
  const { store, id } = held;
  const damage = yield* damageOf(id, copy);
  if (damage?.cause === "other-id") return;
  yield* noteMove(store);
  yield* assertHeld(held.lockIn(copy.dir));
  const [from, to] = [tracePath(store, copy.dir, id), tracePath(store, newDir, id)];
  if (yield* sys.lstat(from)) {
    const message = `the run ${quote(id)} has a trace in two folders`;
    if (yield* sys.lstat(to)) yield* quarantine(store, { code: "DUPLICATE_RUN", message, path: from, runId: id });
    else yield* tolerate(ABSENT, rename(from, to));
    if (store.durable) yield* syncFolder(flowPath(store, newDir));
  }
  yield* damage ? quarantineDamaged(held, damage) : removeFile(copy.path);
  // A copy that came back after a power cut could carry a later time than the new one, and win.
  if (store.durable) yield* syncFolder(flowPath(store, copy.dir));
}
