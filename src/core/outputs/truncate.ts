// Keeping an output within its limit: its head, a mark that counts the bytes left out, and its tail.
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

export const resultOf = ({ keep, add, truncated }: Edit): OutputResult => ({ bytes: keep + add.length, truncated });

const markOf = (omitted: number): Buffer => Buffer.from(`\n[... ${omitted} bytes omitted ...]\n`);
const MARK = /\n\[\.\.\. (\d{1,16}) bytes omitted \.\.\.\]\n/;
const LONGEST_MARK = markOf(Number.MAX_SAFE_INTEGER).length;
/** The tail waits in memory until the stream ends, so it does not grow with the limit for ever. */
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

/** Takes an output piece by piece. Until the limit is passed, all of it may be needed. */
export class Truncator {
  private total = 0;
  private readonly seam = Buffer.alloc(MAX_CONTINUATION_BYTES + 1);
  /** A ring, in which byte n of the output lies at n modulo its length. */
  private last?: Buffer;

  constructor(private readonly limit: number) {}

  /** Returns the part of `piece` to store for now. */
  push(piece: Buffer): Buffer {
    const { limit, total } = this;
    this.total += piece.length;
    if (limit === Infinity) return piece;
    const toSeam = seamAt(limit) - total;
    if (toSeam < piece.length && toSeam > -this.seam.length) {
      piece.copy(this.seam, Math.max(0, -toSeam), Math.max(0, toSeam));
    }
    const ringBytes = tailBytes(limit) + MAX_CONTINUATION_BYTES;
    if (this.total > limit - ringBytes) {
      this.last ??= Buffer.allocUnsafe(ringBytes);
      const from = Math.max(0, piece.length - ringBytes);
      piece.copy(this.last, 0, from + piece.copy(this.last, (total + from) % ringBytes, from));
    }
    return piece.subarray(0, Math.max(0, limit - total));
  }

  /** What turns the parts that `push` returned into the output. */
  finish(): Edit {
    const { limit, total, last } = this;
    if (total <= limit || !last) return { keep: total, add: Buffer.alloc(0), truncated: false };
    const keep = endOfHead(limit, this.seam);
    const turn = total % last.length;
    const inOrder = Buffer.concat([last.subarray(turn), last.subarray(0, turn)]);
    return { keep, add: Buffer.concat(ending(inOrder, total - keep)), truncated: true };
  }
}

/** A whole output. The result shares no memory with `data`. */
export function truncate(data: Buffer, limit: number): Edit {
  const truncator = new Truncator(limit);
  truncator.push(data);
  const { keep, add, truncated } = truncator.finish();
  return { keep: 0, add: Buffer.concat([data.subarray(0, keep), add]), truncated };
}

/**
 * Appends to an output of `size` bytes. At the limit the tail is cut to half its length, so that a quarter of the limit
 * can be appended before the next cut, and the cost stays linear.
 */
export function* planAppend(size: number, data: Buffer, limit: number): Reads<Edit> {
  const total = size + data.length;
  const head = headBytes(limit);
  if (total <= limit && size <= head) return { keep: size, add: data, truncated: false };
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
