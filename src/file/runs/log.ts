// A claimed run's checkpoint log. Its records, each with a checksum:
//
//   B <hash> <time>    the run file that the log extends; always first
//   P <patch> <time>   a checkpoint
//   X                  the claim was taken away, so later checkpoints were never acknowledged
//   F <hash>           a run file with this content is about to replace both the old one and the log
//
// A time stands last, between tabs.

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
export const patchRecord = (text: string, time: number): Buffer => encodeRecord(`P ${text}\t${time}\t`);
export const closedRecord = (): Buffer => encodeRecord("X");
export const foldedRecord = (hash: string): Buffer => encodeRecord(`F ${hash}`);

export interface Log {
  base?: string;
  patches: string[];
  updatedAt: number;
  foldedInto: string[];
  bytes: number;
}

export function* readLog(store: Context, id: RunId): Op<Log | undefined> {
  const path = resourcePath(store, "log", id);
  if (!(yield* sys.lstat(path)) || !(yield* hasMetaFolder(store, "live"))) return undefined;
  const content = yield* readFile(path, MAX_RUN_BYTES);
  if (content === "missing") return undefined;
  return typeof content === "string"
    ? { patches: [], updatedAt: 0, foldedInto: [], bytes: 0 }
    : parseLog(content.bytes);
}

/** With a `base`, the bytes start behind the log's first record. */
function parseLog(bytes: Buffer, base?: string): Log & { isWhole: boolean } {
  const log: Log = { base, patches: [], updatedAt: 0, foldedInto: [], bytes: bytes.length };
  let open = true;
  for (const line of bytes.toString().split("\n").slice(1)) {
    const text = decodeRecord(line) ?? "X";
    if (text[0] === "F") {
      log.foldedInto.push(text.slice(2));
      continue;
    }
    // Checkpoints count up to the first gap: a later one may depend on the one that is missing.
    const time = TIME_AT_END.exec(text.slice(-LONGEST_TIME));
    open &&= time !== null && text[0] === (log.base === undefined ? "B" : "P");
    if (!open || !time) continue;
    const body = text.slice(2, -time[0].length);
    if (log.base === undefined) log.base = body;
    else log.patches.push(body);
    log.updatedAt = Number(time[1]);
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
