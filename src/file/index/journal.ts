// The journal: what has changed since `index.json` was written. Writers append to it without a lock.
//
//   A <nonce> <id> <dir>     a write to this run is about to commit, under the run lock in that folder
//   S <nonce> <log> <entry>  it did, and this is the run now; <log> is the size of its checkpoint log, or "-"
//   D <nonce> <id>           it did, and the run is gone
//   M <nonce> <journal>      a compaction's boundary, which names the journal that came before this one
//
// A writer announces, commits, then confirms. A crash in between leaves an announcement, and readers look at the
// run's file themselves. The journal is never synced: after a restart the index is checked against the files.

import { checksumHex } from "../../core/data/hash.js";
import { parseRecord } from "../../core/data/json.js";
import { FLAT, type FlowDir, isFlowDir, isRunId, MIB, type RunId } from "../../core/index.js";
import type { Context } from "../context.js";
import {
  appendRecord,
  cacheStat,
  decodeRecord,
  encodeRecord,
  NOT_A_FILE,
  readAt,
  readLines,
  removeFile,
  retryOnBusy,
  type StatCache,
  withFile,
} from "../fs/index.js";
import { metaPath } from "../layout.js";
import { quarantine } from "../runs/quarantine.js";
import { type File, faultOf, type Op, type Stat, sys, tolerate } from "../sys/index.js";
import { type Entry, encodeEntry, parseEntry } from "./entry.js";

export const journalPath = (store: Context): string => metaPath(store, "journal");
/** The journal that a compaction is working on. */
export const closingPath = (store: Context): string => metaPath(store, "journal.closing");
/** The last journal that was compacted, kept so that open stores can read its end. */
export const closedPath = (store: Context): string => metaPath(store, "journal.closed");

/** A journal is known by its first bytes, which hold its first record's nonce. Inodes are reused too soon for that. */
const NAME_BYTES = 36;
/** No compaction lets a journal grow to this. Of a larger one only the end is read, and the files are checked. */
const MAX_UNREAD_BYTES = 64 * MIB;

export type Change =
  | { kind: "announce"; nonce: string; id: RunId; dir: FlowDir }
  | { kind: "confirm"; nonce: string; id: RunId; entry: Entry | undefined }
  | { kind: "boundary"; nonce: string; previous: string }
  | { kind: "damage" };

export interface Announcement {
  readonly file: File;
  readonly nonce: string;
  readonly id: RunId;
  readonly journalBytes: number;
}

function* nameOf(file: File): Op<string> {
  const first = yield* readAt(file, 0, NAME_BYTES);
  return first.length < NAME_BYTES ? "" : checksumHex(first);
}

export function* journalName(path: string): Op<string> {
  const named = yield* withFile(path, function* (file) {
    return { name: yield* nameOf(file) };
  });
  return typeof named === "string" ? "" : named.name;
}

/** Our open descriptor keeps the inode from being reused, so an equal number proves that the file is the same. */
function* isCurrent(file: File, opened: Stat): Op<boolean> {
  if (opened.ino !== 0) return (yield* sys.lstat(file.path))?.ino === opened.ino;
  return (yield* withFile(file.path, nameOf)) === (yield* nameOf(file));
}

/** Appends to the current journal, and again if a compaction closed that one meanwhile. The caller closes the file. */
function* append(store: Context, text: string): Op<{ file: File; journalBytes: number }> {
  const path = journalPath(store);
  for (;;) {
    const opening = retryOnBusy(() => sys.open(path, "append"));
    const file = yield* tolerate(NOT_A_FILE, opening);
    let stat: Stat | undefined;
    try {
      stat = file && (yield* sys.fstat(file));
      if (file && stat?.kind === "file" && stat.nlink <= 1) {
        yield* appendRecord(file, encodeRecord(text));
        if (yield* isCurrent(file, stat)) return { file, journalBytes: stat.size };
      }
    } catch (error) {
      if (file) yield* faultOf(sys.close(file));
      throw error;
    }
    if (file) yield* sys.close(file);
    if (stat?.kind !== "file")
      yield* quarantine(store, { code: "INDEX_DAMAGED", message: "the journal is no file", path });
    // Appending would change the file's other name too, which may be a backup or lie outside the store.
    else if (stat.nlink > 1) yield* removeFile(path);
  }
}

/** Call under the run lock in `dir`, before the commit. Follow with `endAnnouncement`, whatever happens. */
export function* announce(store: Context, id: RunId, dir: FlowDir): Op<Announcement> {
  const nonce = yield* sys.random();
  const { file, journalBytes } = yield* append(store, `A ${nonce} ${id} ${dir}`);
  return { file, nonce, id, journalBytes };
}

/** `entry` is undefined for a deletion. A confirmation that fails or comes late only costs readers a look at the file. */
export function* confirm({ file, nonce, id }: Announcement, entry: Entry | undefined): Op<void> {
  const text = entry ? `S ${nonce} ${entry.logBytes ?? "-"} ${encodeEntry(entry)}` : `D ${nonce} ${id}`;
  yield* faultOf(appendRecord(file, encodeRecord(text)));
}

export function* endAnnouncement({ file }: Announcement): Op<void> {
  yield* faultOf(sys.close(file));
}

/** Returns the boundary's nonce. */
export function* appendBoundary(store: Context, previous: string): Op<string> {
  const nonce = yield* sys.random();
  yield* sys.close((yield* append(store, `M ${nonce} ${previous}`)).file);
  return nonce;
}

const DAMAGE: Change = { kind: "damage" };

function parseChange(line: string): Change {
  const text = decodeRecord(line) ?? "";
  const [kind, nonce = "", first = "", dir = ""] = text.split(" ", text[0] === "S" ? 3 : 4);
  if (kind === "M") return { kind: "boundary", nonce, previous: first };
  if (kind === "S") {
    const entry = parseEntry(parseRecord(text.slice(nonce.length + first.length + 4)));
    if (entry && first !== "-") entry.logBytes = Number(first);
    return entry ? { kind: "confirm", nonce, id: entry.runId, entry } : DAMAGE;
  }
  if (!isRunId(first)) return DAMAGE;
  if (kind === "D") return { kind: "confirm", nonce, id: first, entry: undefined };
  if (kind !== "A" || (dir !== FLAT && !isFlowDir(dir))) return DAMAGE;
  return { kind: "announce", nonce, id: first, dir: dir as FlowDir };
}

/** How far one journal has been read. An empty name stands for a journal that has no record yet. */
export interface Cursor {
  name: string;
  offset: number;
  cached?: StatCache;
}

export const newCursor = (): Cursor => ({ name: "", offset: 0 });

/** Passes on the changes after `cursor`. False if `path` is not, or no longer, the cursor's journal. */
export function* readChanges(path: string, cursor: Cursor, apply: (change: Change) => void): Op<boolean> {
  const outcome = yield* withFile(path, function* (file, stat) {
    const cached = yield* cacheStat(cursor.cached, stat);
    const name = yield* nameOf(file);
    if ((cursor.name !== "" && name !== cursor.name) || stat.size < cursor.offset) return false;
    cursor.name = name;
    if (stat.size - cursor.offset > MAX_UNREAD_BYTES) {
      apply(DAMAGE);
      cursor.offset = stat.size - MIB;
    }
    while (name !== "") {
      const { lines, next, rest } = yield* readLines(file, cursor.offset, stat.size);
      for (const line of lines) if (line !== "") apply(parseChange(line));
      cursor.offset = next;
      if (rest === undefined) continue;
      // The last record has no newline after it. If it is not whole, its writer may still be at work.
      if (decodeRecord(rest) === undefined) break;
      apply(parseChange(rest));
      cursor.offset = stat.size;
      break;
    }
    cursor.cached = cached;
    return true;
  });
  return typeof outcome === "string" ? cursor.name === "" : outcome;
}
