// What the index says, as far as one process has read it: the journals, and as much of the checkpoint as was needed.
import { isAtRest, isSameVersion, stampOf, withFile } from "../disk/read.js";
import type { FlowDir, RunId } from "../model/ids.js";
import { indexPath } from "../model/layout.js";
import { listRoot, type Site } from "../runs/site.js";
import type { Stat } from "../sys/calls.js";
import { tolerate } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { hasMore, newReader, readEntries } from "./checkpoint.js";
import type { Entry } from "./entry.js";
import { type Change, closedPath, closingPath, journalPath, newCursor, readChanges } from "./journal.js";
import { FolderNames, type Names } from "./names.js";
import { readSeal, type Seal } from "./seal.js";
import { Table } from "./table.js";

/** Failures that concern one file. Others, such as EMFILE, say nothing about it and fail the call. */
export const UNREADABLE = ["EACCES", "EPERM", "EIO", "EBUSY"] as const;

/** A run whose entry may be wrong until the write under the lock in `dir` has ended. */
export interface Doubt {
  readonly dir: FlowDir;
  readonly nonce?: string;
}

export class View {
  readonly table = new Table();
  readonly doubts = new Map<RunId, Doubt>();
  /** Runs that are gone although the unread part of the checkpoint may name them. */
  private readonly removed = new Set<RunId>();
  reader = newReader();
  cursor = newCursor();
  /** The marks in the current journal, each with the name of the journal before it. */
  marks = new Map<string, string>();
  index?: Stat;
  closing?: Stat;
  /** Present while checkpoint and journals are known to be ours and whole. */
  seal?: Seal;
  /** Whether every entry must be checked against its file before the view is used. */
  suspect = false;
  /** Whether the view knows better than the files of the index do. */
  unsaved = false;
  /** When this view was last checked against all run files, and how the folders looked then. */
  reconciled?: { at: number; folders: string };
  readonly folderNames = new FolderNames();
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
    else if (change.kind === "mark") this.marks.set(change.nonce, change.previous);
    else if (change.kind === "announce") this.doubts.set(change.id, change);
    else if (this.doubts.get(change.id)?.nonce === change.nonce) {
      this.doubts.delete(change.id);
      this.set(change.id, change.entry);
    } else if (!this.doubts.has(change.id)) {
      // A confirmation out of turn may be older than what we have.
      this.doubts.set(change.id, { dir: change.entry?.dir ?? ("" as FlowDir) });
    }
  };

  distrust(): void {
    this.suspect = true;
    this.unsaved = true;
  }
}

const OPEN_ATTEMPTS = 4;

export function* openView(site: Site): Op<View> {
  for (let attempt = 1; ; attempt++) {
    const view = new View();
    const { hasOwn } = yield* listRoot(site);
    const seal = hasOwn ? yield* tolerate(UNREADABLE, readSeal(site)) : undefined;
    const continued = hasOwn && (yield* tolerate(UNREADABLE, readJournals(site, view, seal)));
    view.index = yield* sys.lstat(indexPath(site));
    if (continued && seal?.index === stampOf(view.index) && seal.boot === (yield* sys.self()).bootMark) {
      view.seal = seal;
      return view;
    }
    view.suspect = true;
    if (!hasOwn || attempt === OPEN_ATTEMPTS) return view;
    // A compaction may have overtaken us. Its last steps take a moment, and checking every run takes much longer.
    const compacting = yield* sys.lstat(closingPath(site));
    if (!compacting && (yield* tolerate(UNREADABLE, readSeal(site)))?.mark === seal?.mark) return view;
    yield* sys.sleep(attempt);
  }
}

/** Applies what came after the sealed checkpoint. False if the journals do not continue it. */
function* readJournals(site: Site, view: View, seal: Seal | undefined): Op<boolean> {
  for (const [id, dir] of seal?.open ?? []) view.doubts.set(id, { dir });
  // The current journal is read first. The other way round, one that is closed in between would be missed.
  const current: Change[] = [];
  yield* readChanges(journalPath(site), view.cursor, (change) => current.push(change));
  let continued = current.some((change) => change.kind === "mark" && change.nonce === seal?.mark);
  view.closing = yield* sys.lstat(closingPath(site));
  if (!continued && view.closing) {
    const closing = newCursor();
    yield* readChanges(closingPath(site), closing, view.apply);
    continued = seal !== undefined && view.marks.has(seal.mark) && closing.name !== view.cursor.name;
    view.marks.clear();
  }
  current.forEach(view.apply);
  return continued;
}

/** Reads what was appended since the last call. False if the view cannot be carried on and must be opened again. */
export function* follow(site: Site, view: View): Op<boolean> {
  const [index, journal] = yield* sys.lstatAll([indexPath(site), journalPath(site)]);
  // Every new journal starts at the same size, and may get the inode and the tick of the one that we read.
  const idle = view.cursor.name !== "" && isAtRest(view.cursor.look, journal);
  if (!idle && !(yield* tolerate(UNREADABLE, followJournal(site, view)))) return false;
  const latest = idle ? index : yield* sys.lstat(indexPath(site));
  if (isSameVersion(latest, view.index)) return true;

  // A checkpoint that only folds journals that we have read tells a whole view nothing new.
  const seal = view.seal && !hasMore(view.reader) ? yield* tolerate(UNREADABLE, readSeal(site)) : undefined;
  if (seal?.index !== stampOf(latest) || !view.marks.has(seal.mark)) return false;
  if (seal.reconciledAt !== view.seal?.reconciledAt) return false;
  view.seal = seal;
  view.index = latest;
  return true;
}

function* followJournal(site: Site, view: View): Op<boolean> {
  const { cursor } = view;
  if (!(yield* listRoot(site)).hasOwn) return cursor.name === "";
  const wasEmpty = cursor.name === "";
  if (yield* readChanges(journalPath(site), cursor, view.apply)) {
    // With no name to go by, a whole journal may have come and gone.
    return !wasEmpty || isSameVersion(yield* sys.lstat(closingPath(site)), view.closing);
  }
  const finished =
    (yield* readChanges(closingPath(site), cursor, view.apply)) ||
    (yield* readChanges(closedPath(site), cursor, view.apply));
  if (!finished) return false;
  view.cursor = newCursor();
  view.marks = new Map();
  yield* readChanges(journalPath(site), view.cursor, view.apply);
  return [...view.marks.values()].includes(cursor.name);
}

/** Reads on in the checkpoint: one piece of `pieceBytes`, or all of it. False if it has been replaced. */
export function* readOn(site: Site, view: View, pieceBytes?: number): Op<boolean> {
  const { reader } = view;
  if (!hasMore(reader)) return true;
  const take = (entry: Entry): void => {
    if (!view.knows(entry.runId)) view.table.set(entry.runId, entry);
  };
  const reading = withFile(indexPath(site), function* (file, stat) {
    if (!isSameVersion(stat, view.index)) return false;
    do yield* readEntries(file, stat.size, reader, take, pieceBytes);
    while (hasMore(reader) && pieceBytes === undefined);
    return true;
  });
  const outcome = yield* tolerate(UNREADABLE, reading);
  // A suspect view uses the checkpoint only to save work, and can do without.
  if (outcome === false && !view.suspect) return false;
  if (outcome !== true) reader.state = "damaged";
  if (reader.state === "damaged") view.distrust();
  return true;
}
