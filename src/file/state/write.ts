// Writing a run's file, with its locks held:
//
// 1. Set aside a file at that name that cannot be read. Refuse if it holds another run.
// 2. Note in a cancel request whether this write serves it, and in the log which content is about to replace it.
// 3. Announce the write in the journal. If the run has copies in other folders, count a move.
// 4. Stage the file and rename it into place. This is the commit. In "power" mode, sync the file and then its folder.
// 5. For each other copy, count a move again, bring the trace along, and remove the copy.
// 6. Remove the log's tail. Start a new log, or remove the old one and the claim. Remove a cancel request that is served.
// 7. Confirm in the journal.
//
// A crash after 3 leaves an announcement, so readers look at the file. One during 5 leaves two copies: the newer wins,
// and the next write removes the other.

import { assert, type FlowDir, quote, RunStoreError } from "../../core/index.js";
import { stateOf } from "../../core/queue/state.js";
import type { EncodedRun } from "../../core/runs/encode.js";
import { consumeCancel, prepareCancel } from "../claims/cancel.js";
import {
  appendToLog,
  claimed,
  evict,
  removeClaim,
  removeLog,
  removeTail,
  syncLiveFolder,
} from "../claims/claim-file.js";
import { syncRoot } from "../context.js";
import { bumpMtime, createFile, freeingLater, removeFile, syncFolder, syncName } from "../fs/index.js";
import { type Entry, entryOf, noteWriter } from "../index/entry.js";
import { announce, confirm, endAnnouncement } from "../index/journal.js";
import { flowPath, runPath, tracePath } from "../layout.js";
import { assertHeld, type ClaimState, commitWith, type HeldLock, removeUnder, renameUnder } from "../lock/index.js";
import { resourcePath } from "../resources.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { type Copy, noteMove } from "../runs/locate.js";
import { contentHash, foldedRecord } from "../runs/log.js";
import { damageOf, quarantine, quarantineLog } from "../runs/quarantine.js";
import { type Damaged, describeDamage, logMismatch } from "../runs/read.js";
import type { Store } from "../store.js";
import { faultOf, type Op, type Stat, succeeds, sys, tolerate } from "../sys/index.js";

/** Throws RUN_CLAIMED if the run has a living owner. A dead one's claim is taken away, and its checkpoints stay. */
export function* takeOver(held: LockedRun, state: ClaimState): Op<void> {
  const { store, id } = held;
  if (!state.verdict.ownerIsGone) throw claimed(id, state);
  yield* evict(store, id, held.lock, state);
  held.hasClaim = true;
  const reading = yield* held.read();
  if (reading.state !== "found" || reading.log?.state === "mismatched")
    yield* quarantineLog(store, logMismatch(store, id));
}

export interface Written {
  readonly entry: Entry | undefined;
  readonly path: string;
  readonly stat: Stat | undefined;
  readonly journalBytes: number;
  readonly isClean: boolean;
}

export interface WriteTerms {
  /** The run's status until now. */
  readonly was: unknown;
  /** Whether an owner that knew of a cancel request ends the run. */
  readonly servesCancel?: boolean;
  /** The `contentHash` of the new file, if the caller has it. */
  readonly hash?: string;
  /** What becomes of a claim when no log is started. The default removes it, and `try` does not fail if it cannot. */
  readonly claim?: "keep" | "try";
  /** Syncs the run's file even in a store that otherwise does not. */
  readonly durable?: boolean;
  /** The caller syncs the folder and the root, once for many new runs. */
  readonly syncsLater?: boolean;
  /** A lock to commit under in place of the run's own, whose theft must stop the write. */
  readonly fence?: HeldLock;
  /** An empty log needs no record of what replaces it, and does no harm if a power cut brings it back. */
  readonly logIsEmpty?: boolean;
  /** Starts the log that will extend the new file, and returns its size. */
  readonly startLog?: (lock: HeldLock) => Op<number>;
}

export function* writeRun(held: LockedRun, { run, bytes }: EncodedRun, terms: WriteTerms): Op<Written> {
  const { store, id, copies } = held;
  const { startLog } = terms;
  const durable = store.durable || terms.durable === true;
  assert(held.target && !held.relockFor(run.flowName), "a run is written only with its flow's folder locked");
  const { dir } = held.target;
  const lock = held.lockIn(dir);
  const path = runPath(store, dir, id);
  const replaced = copies.find((copy) => copy.dir === dir);
  const others = copies.filter((copy) => copy !== replaced);
  if (replaced) yield* checkReplaceable(held, replaced);

  const mayStop = run.status !== "running" && (held.hasClaim || terms.was !== run.status);
  const serves = mayStop && !held.isNew && (yield* prepareCancel(store, run, terms));
  const mayHaveCheckpoints = held.hasClaim && !terms.logIsEmpty;
  if (mayHaveCheckpoints) yield* appendToLog(store, id, foldedRecord(terms.hash ?? contentHash(bytes)));
  const announcement = yield* announce(store, id, held.home ?? dir);
  try {
    if (others.length > 0) yield* noteMove(store);
    yield* freeing(store, replaced?.path, commitRun(held, terms.fence ?? held.lock, lock, path, bytes, durable));
    held.writtenTo = dir;
    store.hasWritten = true;
    if (durable && !terms.syncsLater) {
      yield* syncName(path);
      // A folder that held the run before is no newer than the last sync of the root.
      if (!replaced || !store.listing?.synced) yield* syncRoot(store);
    }
    for (const copy of others) yield* removeOldCopy(held, copy, dir);

    if (mayHaveCheckpoints) yield* removeTail(store, id, lock);
    // A log needs the stage free, which only a commit through it proves.
    if (startLog && (!replaced || others.length > 0)) yield* removeFile(lock.stage);
    const logBytes = startLog && (yield* startLog(lock));
    if (held.hasClaim && !startLog) {
      const log = mayHaveCheckpoints ? resourcePath(store, "log", id) : undefined;
      yield* freeing(store, log, removeLog(store, id, lock));
      // A claim that a power cut brings back makes a running run look abandoned. Only in the queue is that sure to be true.
      const mustSync = mayHaveCheckpoints || !stateOf(run).queue;
      const ending = terms.claim === "keep" ? syncLiveFolder(store) : removeClaim(store, id, lock, mustSync);
      yield* terms.claim === "try" ? faultOf(ending) : ending;
    }
    // The run is saved, and a request that stays is recognised as served.
    if (serves) yield* faultOf(consumeCancel(store, run, held.hasClaim));
    const stat = yield* tolerate("EIO", sys.lstat(path));
    if (stat?.size === bytes.length) store.known.noteSound(run, stat, !startLog && !held.hasClaim);
    if (others.length === 0) held.locations?.set(id, dir);
    const entry = entryOf(run, dir, stat, logBytes);
    if (entry) noteWriter(entry, store.isTaskflows === true);
    yield* confirm(announcement, entry);
    return { entry, path, stat, journalBytes: announcement.journalBytes, isClean: held.isClean };
  } finally {
    yield* endAnnouncement(announcement);
  }
}

/** A file that was synced has blocks to free, and nobody should wait for that. */
function freeing(store: Store, path: string | undefined, removing: Op<void>): Op<void> {
  return path && store.durable ? freeingLater(path, removing) : removing;
}

/** `lock` is the one beside `path`. While the run is new or moving, a rival need not take it, so it is no fence. */
function* commitRun(
  held: LockedRun,
  fence: HeldLock,
  lock: HeldLock,
  path: string,
  bytes: Buffer,
  durable: boolean,
): Op<void> {
  const create = (stage: string) => stageRun(held, stage, bytes, durable);
  if (fence !== lock) {
    yield* assertHeld(lock);
    // Nothing can be renamed into a flow folder that is a mount of its own.
    if (yield* succeeds("EXDEV", commitWith(fence, path, create))) return;
  }
  yield* commitWith(lock, path, create);
}

function* stageRun({ copies }: LockedRun, stage: string, bytes: Buffer, durable: boolean): Op<void> {
  const replaced = copies.map((copy) => copy.stat);
  yield* createFile(stage, bytes, { durable });
  yield* bumpMtime(stage, replaced);
}

function quarantineDamaged({ store, id }: LockedRun, damage: Damaged): Op<void> {
  return quarantine(store, { code: "DAMAGED_RUN", message: describeDamage(damage), path: damage.path, runId: id });
}

function* checkReplaceable(held: LockedRun, copy: Copy): Op<void> {
  const damage = yield* damageOf(held.store, held.id, copy);
  if (damage?.cause === "other-id") {
    const message = `${quote(copy.path)} holds the run ${quote(damage.otherId)}; move that file or use another id`;
    throw new RunStoreError("NAME_CONFLICT", message, { path: copy.path });
  }
  if (damage) yield* quarantineDamaged(held, damage);
}

/** Removes a copy that has lost to the one in `newDir`. */
export function* removeOldCopy(held: LockedRun, copy: Copy, newDir: FlowDir): Op<void> {
  const { store, id } = held;
  const damage = yield* damageOf(store, id, copy);
  if (damage?.cause === "other-id") return;
  yield* noteMove(store);
  const lock = held.lockIn(copy.dir);
  yield* assertHeld(lock);

  const from = tracePath(store, copy.dir, id);
  const to = tracePath(store, newDir, id);
  if (yield* sys.lstat(from)) {
    const message = `the run ${quote(id)} has a trace in two folders`;
    if (yield* sys.lstat(to)) yield* quarantine(store, { code: "DUPLICATE_RUN", message, path: from, runId: id });
    else yield* renameUnder(lock, from, to);
    if (store.durable) yield* syncFolder(flowPath(store, newDir));
  }
  yield* damage ? quarantineDamaged(held, damage) : removeUnder(lock, copy.path, copy.stat);
  // A copy that came back after a power cut could carry a later time than the new one, and win.
  if (store.durable) yield* syncFolder(flowPath(store, copy.dir));
}
