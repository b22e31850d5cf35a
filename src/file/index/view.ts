// What the index says, as far as one process has read it: the journals, and as much of the snapshot as was needed.

import { sep } from "node:path";
import type { FlowDir, RunId } from "../../core/index.js";
import { type Context, listRoot } from "../context.js";
import { FORMAT_VERSION } from "../format.js";
import { cacheStat, isSameVersion, isUnchanged, namesIn, type StatCache, stampOf, withFile } from "../fs/index.js";
import { indexPath } from "../layout.js";
import { type Manifest, readManifest } from "../manifest.js";
import { type Op, type Stat, sys, tolerate, UNREADABLE } from "../sys/index.js";
import type { Entry } from "./entry.js";
import { type Change, closedPath, closingPath, journalName, journalPath, newCursor, readChanges } from "./journal.js";
import { hasMore, newReader, readEntries } from "./snapshot.js";
import { Table } from "./table.js";

/** A run whose entry may be wrong until the write under the lock in `dir` has ended. */
export interface PendingWrite {
  readonly dir: FlowDir;
  readonly nonce?: string;
  /** Set where the entry has been found wrong, so that its checksum proves nothing. */
  readonly mustRead?: boolean;
}

export class View {
  readonly table = new Table();
  readonly pending = new Map<RunId, PendingWrite>();
  /** Runs that are gone although the unread part of the snapshot may name them. */
  private readonly removed = new Set<RunId>();
  reader = newReader();
  cursor = newCursor();
  /** The boundaries in the current journal, each with the name of the journal before it. */
  boundaries = new Map<string, string>();
  snapshot?: Stat;
  closing?: Stat;
  /** Present while the snapshot and the journals are known to be complete, and written by runstore. */
  manifest?: Manifest;
  /** Whether every entry must be checked against its file before the view is used. */
  suspect = false;
  /** Whether the view has corrections that `index.json` and the journal lack. */
  unsaved = false;
  /** When this view was last checked against all run files, and how the folders looked then. */
  reconciled?: { at: number; folders: string };
  readonly folderNames = new FolderCache();
  /** The names in each folder, while they are known to be exactly the table's runs. */
  agreesWith?: readonly Names[];

  knows(id: RunId): boolean {
    return this.table.entries.has(id) || this.removed.has(id);
  }

  set(id: RunId, entry: Entry | undefined): void {
    if (!entry && hasMore(this.reader)) this.removed.add(id);
    if (this.agreesWith && entry?.dir !== this.table.entries.get(id)?.dir) this.agreesWith = undefined;
    this.table.set(id, entry);
  }

  readonly apply = (change: Change): void => {
    if (change.kind === "damage") this.distrust();
    else if (change.kind === "boundary") this.boundaries.set(change.nonce, change.previous);
    else if (change.kind === "announce") this.pending.set(change.id, change);
    else if (this.pending.get(change.id)?.nonce === change.nonce) {
      this.pending.delete(change.id);
      this.set(change.id, change.entry);
    } else if (!this.pending.has(change.id)) {
      // A confirmation without its announcement may be older than our entry, so the file decides.
      this.pending.set(change.id, { dir: change.entry?.dir ?? ("" as FlowDir) });
    }
  };

  distrust(): void {
    this.suspect = true;
    this.unsaved = true;
  }
}

const OPEN_ATTEMPTS = 4;
/** The pauses in which a reader waits for the manifest of a snapshot that a compaction has just put in place. */
const MANIFEST_PAUSES_MS = [1, 2, 4, 8, 16, 32];

export function* openView(store: Context): Op<View> {
  for (let attempt = 1; ; attempt++) {
    const view = new View();
    const { hasMeta } = yield* listRoot(store);
    const manifest = hasMeta ? yield* tolerate(UNREADABLE, readManifest(store)) : undefined;
    const continued = hasMeta && (yield* tolerate(UNREADABLE, readJournals(store, view, manifest)));
    view.snapshot = yield* sys.lstat(indexPath(store));
    const isOurs = manifest?.format === FORMAT_VERSION && manifest.boot === (yield* sys.self()).bootId;
    if (continued && isOurs && manifest.index === stampOf(view.snapshot)) {
      view.manifest = manifest;
      return view;
    }
    view.suspect = true;
    if (!hasMeta || attempt === OPEN_ATTEMPTS) return view;
    // A compaction may have overtaken us. Its last steps take a moment, and checking every run takes much longer.
    const compacting = yield* sys.lstat(closingPath(store));
    if (!compacting && (yield* tolerate(UNREADABLE, readManifest(store)))?.mark === manifest?.mark) return view;
    yield* sys.sleep(attempt);
  }
}

/** Applies what came after the manifest's snapshot. False if the journals do not continue it. */
function* readJournals(store: Context, view: View, manifest: Manifest | undefined): Op<boolean> {
  for (const [id, dir] of manifest?.open ?? []) view.pending.set(id, { dir });
  // The current journal is read first. The other way round, one that is closed in between would be missed.
  const current: Change[] = [];
  yield* readChanges(journalPath(store), view.cursor, (change) => current.push(change));
  let continued = current.some((change) => change.kind === "boundary" && change.nonce === manifest?.mark);
  view.closing = yield* sys.lstat(closingPath(store));
  if (!continued && view.closing) {
    const closing = newCursor();
    yield* readChanges(closingPath(store), closing, view.apply);
    continued = manifest !== undefined && view.boundaries.has(manifest.mark) && closing.name !== view.cursor.name;
    view.boundaries.clear();
  }
  current.forEach(view.apply);
  return continued;
}

/**
 * Reads what was appended since the last call. False if the view cannot be carried on and must be opened again.
 * A hint is carried on even if the snapshot has been replaced by an unknown one.
 */
export function* follow(store: Context, view: View, isHint = false): Op<boolean> {
  const [index, journal] = yield* sys.lstatAll([indexPath(store), journalPath(store)]);
  // Every new journal starts at the same size, and may get the inode and the timestamp of the one that we read.
  const idle = view.cursor.name !== "" && isUnchanged(view.cursor.cached, journal);
  if (!idle && !(yield* tolerate(UNREADABLE, followJournal(store, view)))) return false;
  const latest = idle || isHint ? index : yield* sys.lstat(indexPath(store));
  if (isSameVersion(latest, view.snapshot)) return true;

  // A fully loaded view can adopt a snapshot that only merges journals which it has read.
  if (!view.manifest || hasMore(view.reader)) return false;
  for (const pauseMs of MANIFEST_PAUSES_MS) {
    const isCompacting = yield* sys.lstat(closingPath(store));
    const manifest = yield* tolerate(UNREADABLE, readManifest(store));
    if (manifest?.index === stampOf(latest) && view.boundaries.has(manifest.mark)) {
      if (manifest.reconciledAt !== view.manifest.reconciledAt) return false;
      view.manifest = manifest;
      view.snapshot = latest;
      return true;
    }
    if (isHint || !isCompacting) break;
    yield* sys.sleep(pauseMs);
  }
  return isHint;
}

function* followJournal(store: Context, view: View): Op<boolean> {
  const { cursor } = view;
  if (!(yield* listRoot(store)).hasMeta) return cursor.name === "";
  const wasEmpty = cursor.name === "";
  if (yield* readChanges(journalPath(store), cursor, view.apply)) {
    // The journal had no record when we last read it, so a whole one may have been written and closed since.
    return !wasEmpty || isSameVersion(yield* sys.lstat(closingPath(store)), view.closing);
  }
  const finished =
    (yield* readChanges(closingPath(store), cursor, view.apply)) ||
    (yield* readChanges(closedPath(store), cursor, view.apply));
  if (!finished) return false;
  view.cursor = newCursor();
  view.boundaries = new Map();
  yield* readChanges(journalPath(store), view.cursor, view.apply);
  if ([...view.boundaries.values()].includes(cursor.name)) return true;
  // The boundary is not written yet. While our old journal is still the closing one, we cannot have missed a journal.
  view.closing = yield* sys.lstat(closingPath(store));
  return !wasEmpty && (yield* journalName(closingPath(store))) === cursor.name;
}

/** Continues reading the snapshot: one piece of `pieceBytes`, or all of it. False if it has been replaced. */
export function* readSnapshot(store: Context, view: View, pieceBytes?: number): Op<boolean> {
  const { reader } = view;
  if (!hasMore(reader)) return true;
  const take = (entry: Entry): void => {
    if (!view.knows(entry.runId)) view.table.set(entry.runId, entry);
  };
  const reading = withFile(indexPath(store), function* (file, stat) {
    if (!isSameVersion(stat, view.snapshot)) return false;
    do yield* readEntries(file, stat.size, reader, take, pieceBytes);
    while (hasMore(reader) && pieceBytes === undefined);
    return true;
  });
  const outcome = yield* tolerate(UNREADABLE, reading);
  // A suspect view uses the snapshot only to save work, and can do without.
  if (outcome === false && !view.suspect) return false;
  if (outcome !== true) reader.state = "damaged";
  if (reader.state === "damaged") view.distrust();
  return true;
}

export type Names = readonly string[];

interface Seen extends StatCache {
  readonly names: Names;
}

export const areSame = <T>(a: readonly T[], b: readonly T[] | undefined): boolean =>
  a.length === b?.length && a.every((item, slot) => item === b[slot]);

export class FolderCache {
  private readonly seen = new Map<string, Seen>();

  /** The names in a folder: the very same array for as long as they stay the same. */
  *in(path: string): Op<Names> {
    // The dot leads through a root that is a symlink.
    const stat = yield* sys.lstat(`${path}${sep}.`);
    const known = this.seen.get(path);
    if (known && isUnchanged(known, stat)) return known.names;
    const cached = yield* cacheStat(known, stat);
    const found = yield* namesIn(path);
    const names = known && areSame(found, known.names) ? known.names : found;
    this.seen.set(path, { ...cached, names });
    return names;
  }

  /** Forgets every folder once more are known than exist. */
  keepTo(count: number): void {
    if (this.seen.size > count) this.seen.clear();
  }
}
