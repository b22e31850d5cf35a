// `index.json`: a JSON array that taskflow can read. We write it newest first, one entry a line.

import { parseRecord } from "../../core/data/json.js";
import { MAX_INDEX_ENTRY_BYTES, type RunId } from "../../core/index.js";
import { readLines, writeAll } from "../fs/index.js";
import type { File, Op } from "../sys/index.js";
import { type Entry, encodeEntry, parseEntry } from "./entry.js";
import { compareTo } from "./order.js";

/** A read in progress. It also follows taskflow's indented layout; any other counts as damage, and is rebuilt. */
export interface SnapshotReader {
  offset: number;
  state: "unopened" | "open" | "ended" | "damaged";
  /** The lines so far of an indented entry. */
  partial: string;
  /** In a snapshot of ours, every entry that is still unread is older than this one. */
  last?: Entry;
}

export const newReader = (): SnapshotReader => ({ offset: 0, state: "unopened", partial: "" });
export const hasMore = ({ state }: SnapshotReader): boolean => state === "unopened" || state === "open";

function takeLine(reader: SnapshotReader, line: string, take: (entry: Entry) => void): void {
  if (reader.state === "damaged") return;
  let text = line;
  if (reader.state !== "open" || line[0] !== "{") {
    const trimmed = line.trim();
    if (trimmed === "") return;
    if (reader.state === "unopened") reader.state = trimmed === "[" ? "open" : trimmed === "[]" ? "ended" : "damaged";
    else if (reader.state === "ended" || reader.partial.length > MAX_INDEX_ENTRY_BYTES) reader.state = "damaged";
    else if (trimmed === "]" && reader.partial === "") reader.state = "ended";
    else reader.partial += trimmed;
    if (reader.state !== "open" || !line.startsWith("  }")) return;
    text = reader.partial;
    reader.partial = "";
  }
  text = text.trimEnd();
  const entry = parseEntry(parseRecord(text.endsWith(",") ? text.slice(0, -1) : text));
  if (!entry) reader.state = "damaged";
  else take(entry);
  reader.last = entry;
}

/** Reads one more piece of the file. */
export function* readEntries(
  file: File,
  size: number,
  reader: SnapshotReader,
  take: (entry: Entry) => void,
  pieceBytes?: number,
): Op<void> {
  const piece = yield* readLines(file, reader.offset, size, pieceBytes);
  for (const line of piece.lines) takeLine(reader, line, take);
  reader.offset = piece.next;
  if (piece.rest !== undefined) takeLine(reader, piece.rest, take);
  if (piece.rest === undefined ? reader.state === "ended" : reader.state !== "ended") reader.state = "damaged";
}

/** The unread part of our own last snapshot, to be copied but for the runs that have changed. */
export interface Remainder {
  readonly file: File;
  readonly offset: number;
  readonly size: number;
  superseded(id: RunId): boolean;
}

const LINE_START = /^\{"runId":"([^"]+)","updatedAt":([^,]+),/;
const LINES_PER_WRITE = 1024;

/** Merges `entries`, newest first, with the remainder into `out`, in constant memory. Returns the number of runs. */
export function* writeSnapshot(out: File, entries: readonly Entry[], remainder?: Remainder): Op<number> {
  let lines: string[] = [];
  let count = 0;
  let next = 0;
  function* flush(): Op<void> {
    if (lines.length === 0) return;
    yield* writeAll(out, Buffer.from((count === 0 ? "[\n" : ",\n") + lines.join(",\n")));
    count += lines.length;
    lines = [];
  }

  for (let offset = remainder?.offset ?? 0; remainder; ) {
    const piece = yield* readLines(remainder.file, offset, remainder.size);
    for (const line of piece.lines) {
      const start = LINE_START.exec(line);
      const id = start?.[1] as RunId;
      if (!start || remainder.superseded(id)) continue;
      const time = Number(start[2]);
      while (next < entries.length && compareTo(entries[next] as Entry, "updatedAt", time, id) > 0) {
        if (lines.push(encodeEntry(entries[next++] as Entry)) >= LINES_PER_WRITE) yield* flush();
      }
      lines.push(line.endsWith(",") ? line.slice(0, -1) : line);
    }
    yield* flush();
    if (piece.rest !== undefined) break;
    offset = piece.next;
  }
  while (next < entries.length) {
    if (lines.push(encodeEntry(entries[next++] as Entry)) >= LINES_PER_WRITE) yield* flush();
  }
  yield* flush();
  yield* writeAll(out, Buffer.from(count === 0 ? "[]\n" : "\n]\n"));
  return count;
}
