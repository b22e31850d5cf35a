// Folding the journal into `index.json`, under `index.json.lock`:
//
// 1. Bring a view up to date.
// 2. Rename the journal to `journal.closing`, and start the next one with a mark. A writer that finds the journal
//    renamed after its append appends again, so the closing one now holds all that it must.
// 3. Read the rest of it, and look at the runs that are still in doubt.
// 4. Replace `index.json`.
// 5. Replace the seal, naming the new checkpoint, the mark and the runs in doubt. This is the commit.
// 6. Rename `journal.closing` to `journal.closed`.
//
// After a crash before 4, readers go on from the old checkpoint through both journals. Between 4 and 5 the seal does
// not match, and they check every run. The next compaction finishes a closing journal before it closes another.
import { stampOf, withFile } from "../disk/read.js";
import { createWith, outdate, rename } from "../disk/write.js";
import { assertHeld, commitWith } from "../lock/fence.js";
import type { HeldLock } from "../lock/take.js";
import { RunStoreError } from "../model/errors.js";
import type { FlowDir, RunId } from "../model/ids.js";
import { indexPath } from "../model/layout.js";
import { EVERY_RUN } from "../model/query.js";
import { setAside } from "../runs/aside.js";
import type { Site } from "../runs/site.js";
import type { File } from "../sys/calls.js";
import { succeeds } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { hasMore, writeCheckpoint } from "./checkpoint.js";
import { closedPath, closingPath, journalPath, mark } from "./journal.js";
import { type Pass, settleDoubts } from "./reread.js";
import { type Seal, sealPath, writeSeal } from "./seal.js";
import { follow, type View } from "./view.js";

function overtaken(site: Site): RunStoreError {
  const message = "the index was changed by a program that does not take its lock";
  return new RunStoreError("LOCK_LOST", message, { path: indexPath(site) });
}

/** These renames are not fenced. One that comes too late breaks the chain of marks, and readers check every run. */
function* moveJournal(site: Site, lock: HeldLock, from: string, to: string): Op<void> {
  if (yield* succeeds("ENOENT", rename(from, to))) return;
  yield* assertHeld(lock);
  throw overtaken(site);
}

/** `catchUp` gives a current view that is not suspect. It need not have read its checkpoint. */
export function* compact(site: Site, lock: HeldLock, catchUp: () => Op<Pass>): Op<void> {
  const paths = [journalPath(site), closingPath(site), closedPath(site), sealPath(site)];
  const stats = yield* sys.lstatAll(paths);
  for (const [slot, stat] of stats.entries()) {
    const problem = { code: "INDEX_DAMAGED", message: "a file of the index is a folder", path: paths[slot] } as const;
    if (stat?.kind === "folder") yield* setAside(site, { ...problem, path: paths[slot] as string });
  }
  // A view can only follow a journal that has a name, which it gets from its first record.
  yield* mark(site, "");
  if (stats[1] && stats[1].kind !== "folder") yield* writeOut(yield* catchUp(), lock, yield* mark(site, ""));

  const pass = yield* catchUp();
  yield* moveJournal(site, lock, journalPath(site), closingPath(site));
  yield* writeOut(pass, lock, yield* mark(site, pass.view.cursor.name));
}

function* writeOut(pass: Pass, lock: HeldLock, nonce: string): Op<void> {
  const { site, view } = pass;
  if (!(yield* follow(site, view)) || (view.suspect && hasMore(view.reader))) throw overtaken(site);
  yield* settleDoubts(pass);
  const count = yield* commitWith(lock, indexPath(site), function* (stage) {
    const written = yield* createWith(stage, (out) => writeEntries(site, view, out));
    if (view.index) yield* outdate(stage, [view.index]);
    return written;
  });
  const index = yield* sys.lstat(indexPath(site));
  const open = new Map<RunId, FlowDir>();
  for (const id of view.table.live) open.set(id, view.table.entries.get(id)?.dir as FlowDir);
  for (const [id, { dir }] of view.doubts) open.set(id, dir);
  const seal: Seal = {
    index: stampOf(index),
    count,
    mark: nonce,
    // Damage in the journal's last records leaves the check to the next reader.
    boot: view.suspect ? "" : (yield* sys.self()).bootMark,
    reconciledAt: view.reconciled?.at ?? view.seal?.reconciledAt ?? 0,
    folders: view.reconciled?.folders ?? view.seal?.folders ?? "",
    open: [...open],
  };
  yield* writeSeal(site, seal);
  yield* moveJournal(site, lock, closingPath(site), closedPath(site));
  // A view with entries left in the old checkpoint finds it gone, and is opened again.
  if (!hasMore(view.reader)) Object.assign(view, { seal, index, reconciled: undefined });
  view.unsaved = false;
}

function* writeEntries(site: Site, view: View, out: File): Op<number> {
  const entries = yield* view.table.select(EVERY_RUN, Infinity);
  if (!hasMore(view.reader)) return yield* writeCheckpoint(out, entries);
  const count = yield* withFile(indexPath(site), function* (file, stat) {
    if (stampOf(stat) !== view.seal?.index) throw overtaken(site);
    const superseded = (id: RunId): boolean => view.knows(id);
    return yield* writeCheckpoint(out, entries, { file, offset: view.reader.offset, size: stat.size, superseded });
  });
  if (typeof count === "string") throw overtaken(site);
  return count;
}
