// A claimed run's checkpoint log. Its records, each with a checksum:
//
//   B <hash> <time>    the run file that the log extends; always first
//   P <patch> <time>   a checkpoint
//   T <nonce>          later checkpoints are also copied to the tail file, each with this nonce in front
//   X                  the claim was taken away, so later checkpoints were never acknowledged
//   F <hash>           a run file with this content is about to replace both the old one and the log
//
// A time stands last, between tabs. `claims/log-writer.ts` says how the log and its tail are written.

import { checksumHex } from "../../core/data/hash.js";
import { NEWLINE } from "../../core/data/range-reads.js";
import { MAX_RUN_BYTES, type RunId } from "../../core/index.js";
import { applyPatches, listedInTexts } from "../../core/runs/patch.js";
import type { StoredRun } from "../../core/runs/run.js";
import { type Context, hasMetaFolder } from "../context.js";
import { decodeRecord, encodeRecord, readAt, readFile, withFile } from "../fs/index.js";
import { resourcePath } from "../resources.js";
import { type Op, sys } from "../sys/index.js";

const TIME_AT_END = /\t(-?[\d.]{1,24})\t$/;
const LONGEST_TIME = 32;

export const contentHash = (bytes: Uint8Array): string => `${bytes.length}-${checksumHex(bytes)}`;

export const baseRecord = (hash: string, time: number): Buffer => encodeRecord(`B ${hash}\t${time}\t`);
export const patchText = (patch: string, time: number): string => `P ${patch}\t${time}\t`;
export const passText = (nonce: string): string => `T ${nonce}`;
export const closedRecord = (): Buffer => encodeRecord("X");
export const foldedRecord = (hash: string): Buffer => encodeRecord(`F ${hash}`);

/** A newline follows them, since the rest of the tail holds zeros or an earlier pass. */
export function tailRecords(nonce: string, texts: readonly string[]): Buffer {
  return Buffer.concat([...texts.map((text) => encodeRecord(nonce + text)), Buffer.of(NEWLINE)]);
}

/** A power cut can leave zeros in place of writes. They end the line before them, and count as a torn line themselves. */
function linesOf(bytes: Buffer): string[] {
  const text = bytes.toString();
  return (bytes.includes(0) ? text.replace(/\0+/g, "\n\n") : text).split("\n").slice(1);
}

export interface Log {
  base?: string;
  patches: string[];
  updatedAt: number;
  foldedInto: string[];
  bytes: number;
  /** The last pass over the tail, and how many checkpoints came before it. */
  pass?: { readonly nonce: string; readonly after: number };
}

export function* readLog(store: Context, id: RunId): Op<Log | undefined> {
  const path = resourcePath(store, "log", id);
  if (!(yield* sys.lstat(path)) || !(yield* hasMetaFolder(store, "live"))) return undefined;
  const content = yield* readFile(path, MAX_RUN_BYTES);
  if (content === "missing") return undefined;
  if (typeof content === "string") return { patches: [], updatedAt: 0, foldedInto: [], bytes: 0 };
  const log = parseLog(content.bytes);
  if (!log.pass) return log;

  // Add the checkpoints that a power cut has taken from the log.
  const { nonce, after } = log.pass;
  const tail = yield* readFile(resourcePath(store, "tail", id), MAX_RUN_BYTES);
  const copies = typeof tail === "string" ? [] : recordsOfPass(tail.bytes, nonce);
  for (const text of copies.slice(log.patches.length - after)) if (!take(log, text)) break;
  return log;
}

/** None once a later pass has overwritten the first, since nothing then says which checkpoints the others are. */
function recordsOfPass(tail: Buffer, nonce: string): string[] {
  const texts: string[] = [];
  for (const line of linesOf(tail)) {
    const text = decodeRecord(line);
    if (!text?.startsWith(nonce)) break;
    texts.push(text.slice(nonce.length));
  }
  return texts;
}

/** Adds a record to what has been read. False unless it is one that can come next. */
function take(log: Log, text: string): boolean {
  if (text[0] === "T") {
    log.pass = { nonce: text.slice(2), after: log.patches.length };
    return true;
  }
  const time = TIME_AT_END.exec(text.slice(-LONGEST_TIME));
  if (!time || text[0] !== (log.base === undefined ? "B" : "P")) return false;
  const body = text.slice(2, -time[0].length);
  if (log.base === undefined) log.base = body;
  else log.patches.push(body);
  log.updatedAt = Number(time[1]);
  return true;
}

/** With a `base`, the bytes start behind the log's first record. */
function parseLog(bytes: Buffer, base?: string): Log & { isWhole: boolean } {
  const log: Log = { base, patches: [], updatedAt: 0, foldedInto: [], bytes: bytes.length };
  let open = true;
  for (const line of linesOf(bytes)) {
    const text = decodeRecord(line) ?? "X";
    if (text[0] === "F") log.foldedInto.push(text.slice(2));
    // Checkpoints count up to the first gap: a later one may depend on the one that is missing.
    else open &&= take(log, text);
  }
  return { ...log, isWhole: open && log.foldedInto.length === 0 };
}

/** `spent` logs hold nothing that the file lacks. A `mismatched` one holds checkpoints of some other content. */
export type LogState = "applied" | "spent" | "mismatched";

export function applyLog(run: StoredRun, fileBytes: Uint8Array, log: Log): { run: StoredRun; state: LogState } {
  const hash = contentHash(fileBytes);
  if (log.foldedInto.includes(hash)) return { run, state: "spent" };
  if (log.patches.length === 0) return { run, state: log.base === hash ? "applied" : "spent" };
  if (log.base !== hash) return { run, state: "mismatched" };
  try {
    return { run: applyPatches(run, log.patches, log.updatedAt), state: "applied" };
  } catch {
    // A record with a good checksum and bad content was not written by us.
    return { run, state: "mismatched" };
  }
}

/** What the checkpoints from `offset` on change in a listing. Undefined unless there are some, and nothing else. */
export function* checkpointsAfter(store: Context, id: RunId, offset: number) {
  const bytes = yield* withFile(resourcePath(store, "log", id), (file, { size }) =>
    readAt(file, offset, Math.max(0, Math.min(size - offset, MAX_RUN_BYTES))),
  );
  if (typeof bytes === "string" || bytes[0] !== NEWLINE) return undefined;
  const { patches, updatedAt, isWhole } = parseLog(bytes, "");
  try {
    const listed = listedInTexts(patches);
    const hasListed = Object.keys(listed).length > 0;
    return isWhole ? { updatedAt, bytes: offset + bytes.length, listed: hasListed ? listed : undefined } : undefined;
  } catch {
    // A record with a good checksum and bad content was not written by us.
    return undefined;
  }
}
