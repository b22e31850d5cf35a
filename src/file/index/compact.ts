// Compaction: merging the journal into a new `index.json`.
//
// 1. Under `index.json.lock`, rename the journal to `journal.closing`, and start the next one with a boundary record.
//    A writer that finds the journal renamed after its append appends again, so the closing one is complete. If there
//    is a closing journal already, take over its compaction instead, and only append the boundary.
// 2. Bring a view up to date, and write it to a draft. This needs no lock: what the draft lacks is in the new journal.
// 3. Under the lock, give up if `index.json` has changed since step 1. Otherwise rename the draft onto it.
// 4. Replace the manifest, naming the new snapshot, the boundary and the runs with pending writes. This is the commit.
// 5. Rename `journal.closing` to `journal.closed`.
//
// After a crash before 3, readers go on from the old snapshot through both journals. Between 3 and 4 the manifest does
// not match, and they check every run. So they do if the journal with the boundary is lost.

import { type FlowDir, MIB, type RunId, RunStoreError } from "../../core/index.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import { type Context, listRoot, lockWait, prepareToWrite } from "../context.js";
import { FORMAT_VERSION } from "../format.js";
import { bumpMtime, createWith, discard, freeingLater, newTempPath, rename, stampOf, withFile } from "../fs/index.js";
import { indexPath } from "../layout.js";
import { assertHeld, commitWith, type HeldLock, type LockWait, underLock } from "../lock/index.js";
import { type Manifest, manifestPath, writeManifest } from "../manifest.js";
import { quarantine } from "../runs/quarantine.js";
import { type File, intercept, type Op, perform, type Stat, succeeds, sys } from "../sys/index.js";
import { appendBoundary, closedPath, closingPath, journalName, journalPath } from "./journal.js";
import type { RunIndex } from "./run-index.js";
import { hasMore, writeSnapshot } from "./snapshot.js";
import type { View } from "./view.js";

/** Many times what a compaction takes. */
const TAKE_OVER_AFTER_MS = 10_000;
/** A save's own rename can wait for the disk, and should find no more than this much of a draft ahead of it. */
const MAX_UNSYNCED_BYTES = MIB;

type Locked = <T>(body: (lock: HeldLock) => Op<T>) => Op<T | undefined>;

/** Holds the lock only for the first and last steps. False if it met another compaction, or the store is gone. */
export function tryCompact(store: Context, index: RunIndex): Op<boolean> {
  return runSteps(store, index, TAKE_OVER_AFTER_MS, function* (body) {
    if (!(yield* listRoot(store)).hasMeta) return undefined;
    return yield* withIndexLock(store, lockWait(store, { timeoutMs: 0 }), body);
  });
}

/** For a caller that needs the result. It holds the lock throughout, and takes over a compaction that is under way. */
export function compact(store: Context, index: RunIndex, wait: LockWait): Op<void> {
  return withIndexLock(store, wait, function* (lock) {
    // A view that was opened after step 1 would wait for the manifest of our own compaction.
    yield* index.changes(wait, () => assertHeld(lock));
    if (!(yield* runSteps(store, index, 0, (body) => body(lock)))) throw overtaken(store);
  });
}

function* withIndexLock<T>(store: Context, wait: LockWait, body: (lock: HeldLock) => Op<T>): Op<T> {
  yield* prepareToWrite(store);
  return yield* underLock(`${indexPath(store)}.lock`, wait, body);
}

function* runSteps(store: Context, index: RunIndex, takeOverAfterMs: number, locked: Locked): Op<boolean> {
  const begun = yield* locked((lock) => begin(store, lock, takeOverAfterMs));
  if (!begun) return false;
  const draft = yield* newTempPath(indexPath(store));
  try {
    return yield* index.changes({}, function* (view) {
      // The journal with the boundary is lost, or another compaction has closed it.
      if (!view.boundaries.has(begun.nonce)) return false;
      const count = yield* createWith(draft, (out) => syncingAsItGoes(out, writeEntries(store, view, out)));
      const published = yield* locked(function* (lock) {
        if (stampOf(yield* sys.lstat(indexPath(store))) !== begun.replaces) return false;
        yield* freeingLater(indexPath(store), publish(store, view, lock, { draft, count, nonce: begun.nonce }));
        return true;
      });
      return published === true;
    });
  } finally {
    yield* discard(draft);
  }
}

/** Step 1. Gives the stamp of `index.json` and the boundary's nonce, unless another compaction began recently. */
function* begin(
  store: Context,
  lock: HeldLock,
  takeOverAfterMs: number,
): Op<{ replaces: string; nonce: string } | undefined> {
  const closing = yield* clearTheWay(store);
  if (closing && Math.abs((yield* sys.realNow()) - closing.ctimeMs) < takeOverAfterMs) return undefined;
  const replaces = stampOf(yield* sys.lstat(indexPath(store)));
  // A reader can only follow a journal that has a name, which it gets from its first record.
  const nonce = yield* appendBoundary(store, "");
  if (closing) return { replaces, nonce };
  const name = yield* journalName(journalPath(store));
  yield* moveJournal(store, lock, journalPath(store), closingPath(store));
  return { replaces, nonce: yield* appendBoundary(store, name) };
}

function overtaken(store: Context): RunStoreError {
  const message = "the index was changed by a program that does not take its lock";
  return new RunStoreError("LOCK_LOST", message, { path: indexPath(store) });
}

/** These renames are not fenced. One that comes too late breaks the chain of boundaries, and readers check every run. */
function* moveJournal(store: Context, lock: HeldLock, from: string, to: string): Op<void> {
  if (yield* succeeds("ENOENT", rename(from, to))) return;
  yield* assertHeld(lock);
  throw overtaken(store);
}

/** Sets aside the folders that stand in the place of the index's files. Returns the closing journal, if there is one. */
function* clearTheWay(store: Context): Op<Stat | undefined> {
  const paths = [journalPath(store), closingPath(store), closedPath(store), manifestPath(store)];
  const stats = yield* sys.lstatAll(paths);
  for (const [slot, stat] of stats.entries()) {
    const problem = { code: "INDEX_DAMAGED", message: "a file of the index is a folder", path: paths[slot] } as const;
    if (stat?.kind === "folder") yield* quarantine(store, { ...problem, path: paths[slot] as string });
  }
  return stats[1]?.kind === "folder" ? undefined : stats[1];
}

interface Draft {
  readonly draft: string;
  readonly count: number;
  readonly nonce: string;
}

/** The rename of step 3, and steps 4 and 5. */
function* publish(store: Context, view: View, lock: HeldLock, { draft, count, nonce }: Draft): Op<void> {
  yield* commitWith(lock, indexPath(store), function* (stage) {
    yield* rename(draft, stage);
    if (view.snapshot) yield* bumpMtime(stage, [view.snapshot]);
  });
  const index = yield* sys.lstat(indexPath(store));
  const open = new Map<RunId, FlowDir>();
  for (const id of view.table.live) open.set(id, view.table.entries.get(id)?.dir as FlowDir);
  for (const [id, { dir }] of view.pending) open.set(id, dir);
  const manifest: Manifest = {
    index: stampOf(index),
    format: FORMAT_VERSION,
    count,
    mark: nonce,
    // Damage in the journal's last records leaves the check to the next reader.
    boot: view.suspect ? "" : (yield* sys.self()).bootId,
    reconciledAt: view.reconciled?.at ?? view.manifest?.reconciledAt ?? 0,
    folders: view.reconciled?.folders ?? view.manifest?.folders ?? "",
    open: [...open],
  };
  yield* writeManifest(store, manifest);
  yield* moveJournal(store, lock, closingPath(store), closedPath(store));
  // A view with entries left in the old snapshot finds it gone, and is opened again.
  if (!hasMore(view.reader)) Object.assign(view, { manifest, snapshot: index, reconciled: undefined });
  view.unsaved = false;
}

function* writeEntries(store: Context, view: View, out: File): Op<number> {
  const entries = yield* view.table.select(EVERY_RUN, Infinity);
  if (!hasMore(view.reader)) return yield* writeSnapshot(out, entries);
  const count = yield* withFile(indexPath(store), function* (file, stat) {
    if (stampOf(stat) !== view.manifest?.index) throw overtaken(store);
    const superseded = (id: RunId): boolean => view.knows(id);
    return yield* writeSnapshot(out, entries, { file, offset: view.reader.offset, size: stat.size, superseded });
  });
  if (typeof count === "string") throw overtaken(store);
  return count;
}

function syncingAsItGoes<T>(out: File, writing: Op<T>): Op<T> {
  let unsynced = 0;
  return intercept(writing, function* (call) {
    if (call.name !== "write") return yield* perform(call);
    if (unsynced >= MAX_UNSYNCED_BYTES) {
      yield* sys.fsync(out);
      unsynced = 0;
    }
    unsynced += call.args[1].length;
    return yield* perform(call);
  });
}
