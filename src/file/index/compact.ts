// Folding the journal into `index.json`, under `index.json.lock`:
//
// 1. Bring a view up to date.
// 2. Rename the journal to `journal.closing`, and start the next one with a mark. A writer that finds the journal
//    renamed after its append appends again, so the closing one now holds all that it must.
// 3. Read the rest of it, and look at the runs with pending writes.
// 4. Replace `index.json`.
// 5. Replace the manifest, naming the new snapshot, the mark and the runs with pending writes. This is the commit.
// 6. Rename `journal.closing` to `journal.closed`.
//
// After a crash before 4, readers go on from the old snapshot through both journals. Between 4 and 5 the manifest does
// not match, and they check every run. The next compaction finishes a closing journal before it closes another.

import { type FlowDir, type RunId, RunStoreError } from "../../core/index.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import type { Context } from "../context.js";
import { bumpMtime, createWith, rename, stampOf, withFile } from "../fs/index.js";
import { indexPath } from "../layout.js";
import { assertHeld, commitWith, type HeldLock } from "../lock/index.js";
import { quarantine } from "../runs/quarantine.js";
import { type File, type Op, type Stat, succeeds, sys } from "../sys/index.js";
import { closedPath, closingPath, journalPath, mark } from "./journal.js";
import { type Manifest, manifestPath, writeManifest } from "./manifest.js";
import { type IndexState, resolvePending } from "./reread.js";
import { hasMore, writeSnapshot } from "./snapshot.js";
import { follow, type View } from "./view.js";

function overtaken(store: Context): RunStoreError {
  const message = "the index was changed by a program that does not take its lock";
  return new RunStoreError("LOCK_LOST", message, { path: indexPath(store) });
}

/** These renames are not fenced. One that comes too late breaks the chain of marks, and readers check every run. */
export function* moveJournal(store: Context, lock: HeldLock, from: string, to: string): Op<void> {
  if (yield* succeeds("ENOENT", rename(from, to))) return;
  yield* assertHeld(lock);
  throw overtaken(store);
}

/** Sets aside the folders that stand in the place of the index's files. Returns the closing journal, if there is one. */
export function* clearTheWay(store: Context): Op<Stat | undefined> {
  const paths = [journalPath(store), closingPath(store), closedPath(store), manifestPath(store)];
  const stats = yield* sys.lstatAll(paths);
  for (const [slot, stat] of stats.entries()) {
    const problem = { code: "INDEX_DAMAGED", message: "a file of the index is a folder", path: paths[slot] } as const;
    if (stat?.kind === "folder") yield* quarantine(store, { ...problem, path: paths[slot] as string });
  }
  return stats[1]?.kind === "folder" ? undefined : stats[1];
}

/** `refresh` gives a current view that is not suspect. It need not have read its snapshot. */
export function* compact(store: Context, lock: HeldLock, refresh: () => Op<IndexState>): Op<void> {
  const closing = yield* clearTheWay(store);
  // A view can only follow a journal that has a name, which it gets from its first record.
  yield* mark(store, "");
  if (closing) yield* writeOut(yield* refresh(), lock, yield* mark(store, ""));

  const pass = yield* refresh();
  yield* moveJournal(store, lock, journalPath(store), closingPath(store));
  yield* writeOut(pass, lock, yield* mark(store, pass.view.cursor.name));
}

function* writeOut(pass: IndexState, lock: HeldLock, nonce: string): Op<void> {
  const { store, view } = pass;
  const isInStep = (yield* follow(store, view)) && view.marks.has(nonce);
  if (!isInStep || (view.suspect && hasMore(view.reader))) throw overtaken(store);
  yield* resolvePending(pass);
  yield* publish(store, view, lock, nonce, (stage) => createWith(stage, (out) => writeEntries(store, view, out)));
}

/** Steps 4 to 6. `create` makes the snapshot at the path that it is given, and returns its number of runs. */
export function* publish(
  store: Context,
  view: View,
  lock: HeldLock,
  nonce: string,
  create: (stage: string) => Op<number>,
): Op<void> {
  const count = yield* commitWith(lock, indexPath(store), function* (stage) {
    const written = yield* create(stage);
    if (view.snapshot) yield* bumpMtime(stage, [view.snapshot]);
    return written;
  });
  const index = yield* sys.lstat(indexPath(store));
  const open = new Map<RunId, FlowDir>();
  for (const id of view.table.live) open.set(id, view.table.entries.get(id)?.dir as FlowDir);
  for (const [id, { dir }] of view.pending) open.set(id, dir);
  const manifest: Manifest = {
    index: stampOf(index),
    count,
    mark: nonce,
    // Damage in the journal's last records leaves the check to the next reader.
    boot: view.suspect ? "" : (yield* sys.self()).bootMark,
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

export function* writeEntries(store: Context, view: View, out: File): Op<number> {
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
