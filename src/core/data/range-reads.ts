// Algorithms over stored bytes that do no I/O themselves, so that every back end runs the same ones.
import { KIB } from "../limits.js";

export type Range = readonly [position: number, length: number];

/** Yields the ranges that it needs, and is given their bytes. */
export type Reads<T> = Generator<Range, T, Buffer>;

export const NEWLINE = 0x0a;
export const SCAN_BYTES = 256 * KIB;

/** Where line `number` starts, counting from 1. The end, if there are fewer lines. */
export function* startOfLine(size: number, number: number): Reads<number> {
  let left = number - 1;
  if (left === 0) return 0;
  for (let position = 0; position < size; position += SCAN_BYTES) {
    const piece = yield [position, Math.min(SCAN_BYTES, size - position)];
    for (let at = piece.indexOf(NEWLINE); at >= 0; at = piece.indexOf(NEWLINE, at + 1)) {
      if (--left === 0) return position + at + 1;
    }
  }
  return size;
}

export interface LineFilter {
  readonly maxBytes: number;
  accepts(line: Buffer): boolean;
}

/** Where the last `count` lines start, reading nothing before them. With a filter, only the lines it accepts count. */
export function* startOfLastLines(size: number, count: number, filter?: LineFilter): Reads<number> {
  if (count === 0) return size;
  let left = count;
  let lineEnd = size;
  for (let end = size; end > 0; end -= SCAN_BYTES) {
    const position = Math.max(0, end - SCAN_BYTES);
    const piece = yield [position, end - position];
    for (let at = piece.lastIndexOf(NEWLINE); at >= 0; at = at === 0 ? -1 : piece.lastIndexOf(NEWLINE, at - 1)) {
      const start = position + at + 1;
      const length = lineEnd - start;
      let counts = start < size && length <= (filter?.maxBytes ?? Infinity);
      if (counts && filter) {
        counts = filter.accepts(lineEnd <= end ? piece.subarray(at + 1, at + 1 + length) : yield [start, length]);
      }
      if (counts && --left === 0) return start;
      lineEnd = start - 1;
    }
  }
  return 0;
}
