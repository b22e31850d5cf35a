// Keeping an output that is appended to within its limit: its head, a mark that counts the bytes left out, and its tail.
//
// The mark is the only record of a cut. It starts at a place that follows from the limit, so an append finds it again,
// in a copy of the output too, and what is stored is exactly what readers get. Text that looks like a mark anywhere
// else is only text.

import type { Reads } from "../data/range-reads.js";
import { MAX_CONTINUATION_BYTES, nextCharacter, startOfCharacter } from "../data/utf8.js";
import { MIB } from "../limits.js";
import { DEFAULT_OUTPUT_LIMITS, MIN_OUTPUT_BYTES, type OutputResult } from "./rules.js";

/** A change to stored bytes: keep this many, then add these. */
export interface Edit {
  readonly keep: number;
  readonly add: Buffer;
  readonly truncated: boolean;
}

/** The edit that adds bytes behind the first `size`, and leaves none out. */
export const addition = (size: number, add: Buffer): Edit => ({ keep: size, add, truncated: false });

export const resultOf = ({ keep, add, truncated }: Edit): OutputResult => ({ bytes: keep + add.length, truncated });

const markOf = (omitted: number): Buffer => Buffer.from(`\n[... ${omitted} bytes omitted ...]\n`);
const MARK = /\n\[\.\.\. (\d{1,16}) bytes omitted \.\.\.\]\n/;
const LONGEST_MARK = markOf(Number.MAX_SAFE_INTEGER).length;
/** A cut holds the tail in memory, so the tail does not grow with the limit for ever. */
const MAX_TAIL_BYTES = 8 * MIB;

const headBytes = (limit: number): number => Math.floor((limit - LONGEST_MARK) / 2);
const tailBytes = (limit: number): number => Math.min(headBytes(limit), MAX_TAIL_BYTES);

export interface Mark {
  readonly position: number;
  readonly length: number;
  readonly omitted: number;
}

/** A seam starts `MAX_CONTINUATION_BYTES` before the head's greatest length. */
const seamAt = (limit: number): number => headBytes(limit) - MAX_CONTINUATION_BYTES;

function markIn(limit: number, seam: Buffer): Mark | undefined {
  const found = MARK.exec(seam.toString("latin1"));
  if (!found || found.index > MAX_CONTINUATION_BYTES) return undefined;
  return { position: seamAt(limit) + found.index, length: found[0].length, omitted: Number(found[1]) };
}

/** The marks of the cuts that were made under any of these limits, in order. */
export function* findMarks(size: number, limits: readonly number[]): Reads<Mark[]> {
  const marks: Mark[] = [];
  for (const limit of [...new Set(limits)].sort((a, b) => a - b)) {
    const from = seamAt(limit);
    if (from >= size) break;
    const mark = markIn(limit, yield [from, Math.min(size - from, MAX_CONTINUATION_BYTES + LONGEST_MARK)]);
    const last = marks.at(-1);
    if (mark && (!last || mark.position >= last.position + last.length)) marks.push(mark);
  }
  return marks;
}

const MAX_RECORDED_LIMITS = 16;

/** The record of a run's limits with one more. Undefined if readers try that one already. */
export function withLimit(recorded: readonly number[], limit: number): string | undefined {
  if (limit === DEFAULT_OUTPUT_LIMITS.maxOutputBytes || recorded.includes(limit)) return undefined;
  return [...recorded, limit].slice(-MAX_RECORDED_LIMITS).join(" ");
}

export function parseLimits(record = ""): number[] {
  return record
    .split(" ")
    .map(Number)
    .filter((limit) => Number.isSafeInteger(limit) && limit >= MIN_OUTPUT_BYTES);
}

const endOfHead = (limit: number, seam: Buffer): number =>
  seamAt(limit) + startOfCharacter(seam, MAX_CONTINUATION_BYTES);

/** `last` holds the tail and `MAX_CONTINUATION_BYTES` bytes before it, of `total` bytes that are not part of the head. */
function ending(last: Buffer, total: number): Buffer[] {
  const tail = last.subarray(nextCharacter(last, MAX_CONTINUATION_BYTES));
  return [markOf(total - tail.length), tail];
}

/**
 * Appends to an output of `size` bytes. At the limit the tail is cut to half its length, so that a quarter of the limit
 * can be appended before the next cut, and the cost stays linear.
 */
export function* planAppend(size: number, data: Buffer, limit: number): Reads<Edit> {
  const total = size + data.length;
  const head = headBytes(limit);
  if (total <= limit && size <= head) return addition(size, data);
  function* read(from: number, to: number): Reads<Buffer> {
    const added = data.subarray(Math.max(0, from - size), Math.max(0, to - size));
    return from >= size ? added : Buffer.concat([yield [from, Math.min(to, size) - from], added]);
  }
  const seam = yield* read(seamAt(limit), head + LONGEST_MARK);
  const mark = markIn(limit, seam);
  if (total <= limit) return { keep: size, add: data, truncated: mark !== undefined };

  const headEnd = mark?.position ?? endOfHead(limit, seam);
  const behindHead = total - headEnd + (mark ? mark.omitted - mark.length : 0);
  const last = yield* read(total - Math.floor(tailBytes(limit) / 2) - MAX_CONTINUATION_BYTES, total);
  const add = Buffer.concat([data.subarray(0, Math.max(0, headEnd - size)), ...ending(last, behindHead)]);
  return { keep: Math.min(size, headEnd), add, truncated: true };
}
