// One run at a time for each exclusive key. A file in `.runstore/exclusive` points to the run that last started under
// the key, and is believed only if that run says that it holds the key. To start a run, with that run's lock held:
//
// 1. Take the key's lock.
// 2. If the key points to another run, read that run under its own lock, which fences off a worker that has outslept
//    the key's. Stop if it holds the key, or if its lock is busy. Otherwise sync it, so that its end cannot be undone.
// 3. Point the key to our run.
// 4. Write the run as the key's holder. This is the commit. A crash before it leaves a pointer that means nothing.
//
// The index orders the runs that have not started, and stands in for a pointer that is lost or damaged. After a power
// cut the index is checked against the runs, so the pointer needs no sync.

import { hashOfText } from "../../core/data/hash.js";
import { isRunId, KIB, type RunId, type WaitOptions } from "../../core/index.js";
import type { Line } from "../../core/queue/facts.js";
import { stateOf } from "../../core/queue/state.js";
import { isOver } from "../../core/queue/transitions.js";
import { claimOn } from "../claims/claim-file.js";
import { type Context, ensureMetaFolder, lockWait } from "../context.js";
import { decodeRecord, encodeRecord, readFile } from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { metaPath } from "../layout.js";
import { commit, type HeldLock, isBusy, removeUnder, takeLock } from "../lock/index.js";
import { withRunLocked } from "../run-locks/locking.js";
import { findHead } from "../runs/read.js";
import { syncRun } from "../runs/sync.js";
import type { Store } from "../store.js";
import { isFault, type Op } from "../sys/index.js";
import { cancelledRoots } from "./trees.js";
import { currentQueue, isClaimed, type QueueView } from "./view.js";

export const EXCLUSIVE = "exclusive";

const pointerPath = (store: Context, hash: string): string => metaPath(store, EXCLUSIVE, hash);

export const exclusiveLockPath = (store: Context, hash: string): string => metaPath(store, `exclusive.${hash}.lock`);

export function lockExclusive(store: Context, hash: string, wait: WaitOptions): Op<HeldLock> {
  return takeLock(exclusiveLockPath(store, hash), { ...lockWait(store, wait), brief: true });
}

function* pointerOf(store: Context, hash: string): Op<RunId | undefined> {
  const content = yield* readFile(pointerPath(store, hash), KIB);
  const id = typeof content === "string" ? undefined : decodeRecord(content.bytes.toString().trim());
  return isRunId(id) ? id : undefined;
}

function* holds(store: Context, id: RunId, hash: string): Op<boolean> {
  const run = yield* findHead(store, id);
  // An owner whose file has been moved away writes it again with its next checkpoint.
  if (!run) return (yield* claimOn(store, id))?.verdict.ownerIsGone === false;
  const { exclusive, holdsKey } = stateOf(run).queue ?? {};
  return holdsKey === true && !isOver(run) && hashOfText(exclusive ?? "") === hash;
}

/** Step 2. It waits for no lock, since a key's comes after a run's in the order of locks. */
function* mayHold(store: Store, id: RunId, hash: string): Op<boolean> {
  try {
    const look = () => holds(store, id, hash);
    if ((yield* look()) || (yield* withRunLocked(store, id, { timeoutMs: 0 }, {}, look))) return true;
  } catch (error) {
    if (isFault(error) && isBusy(error)) return true;
    throw error;
  }
  yield* syncRun(store, id);
  return false;
}

/** A run that still has an owner, in the cancelled tree of a run with this key. No other run of that tree can start. */
function* stillStopping(store: Store, self: RunId, exclusive: string, view: QueueView): Op<RunId | undefined> {
  for (const root of yield* cancelledRoots(store)) {
    if (root === self || stateOf(yield* findHead(store, root)).queue?.exclusive !== exclusive) continue;
    const member = view.treeOf(root).find((entry) => entry.place && isClaimed(entry));
    if (member) return member.runId;
  }
  return undefined;
}

/** The line as the run `self` sees it. Without the key's lock, it only describes and fences nobody off. */
export function* readLine(store: Store, self: RunId, exclusive: string, wait: WaitOptions, lock?: HeldLock): Op<Line> {
  const hash = hashOfText(exclusive);
  const pointed = yield* pointerOf(store, hash);
  const isHeld = pointed && (yield* (lock && pointed !== self ? mayHold : holds)(store, pointed, hash));
  const view = yield* currentQueue(store, wait);
  const line = view.lines.get(exclusive);
  const first = line?.members.first;
  const holder = isHeld ? pointed : first?.place.holdsKey ? first.runId : undefined;
  const [highest, second] = line?.ordered ?? [];

  /** A run is cancelled on the word of these two, so the index's is not enough. */
  function* confirmed(entry: Entry | undefined) {
    const run = entry && (yield* findHead(store, entry.runId));
    const queue = stateOf(run).queue;
    return run && queue?.exclusive === exclusive ? { ...queue, runId: run.runId, isOver: isOver(run) } : undefined;
  }
  const replacer = yield* confirmed(line?.replacers.first);
  const rival = yield* confirmed(highest?.runId === self ? second : highest);
  return {
    holder: holder === self ? undefined : holder,
    stopping: holder === undefined ? yield* stillStopping(store, self, exclusive, view) : undefined,
    first: first?.runId,
    replacer:
      replacer?.replaces && !replacer.isOver ? { runId: replacer.runId, ticket: replacer.ticket ?? 0 } : undefined,
    highest: rival?.order === undefined ? undefined : { runId: rival.runId, order: rival.order },
    lastTicket: line?.lastTicket,
  };
}

/** Step 3. */
export function* pointExclusive(store: Context, exclusive: string, id: RunId, lock: HeldLock): Op<void> {
  const hash = hashOfText(exclusive);
  if ((yield* pointerOf(store, hash)) === id) return;
  yield* ensureMetaFolder(store, EXCLUSIVE);
  yield* commit(lock, pointerPath(store, hash), encodeRecord(id));
}

export function* isPointerUsed(store: Context, hash: string): Op<boolean> {
  const id = yield* pointerOf(store, hash);
  return id !== undefined && (yield* holds(store, id, hash));
}

/** Removes a pointer that means nothing. */
export function* clearExclusive(store: Store, hash: string, wait: WaitOptions): Op<void> {
  const lock = yield* lockExclusive(store, hash, wait);
  try {
    const id = yield* pointerOf(store, hash);
    if (!id || !(yield* mayHold(store, id, hash))) yield* removeUnder(lock, pointerPath(store, hash));
  } finally {
    yield* lock.release();
  }
}
