import { NEWLINE } from "../../core/data/range-reads.js";
import { KIB } from "../../core/index.js";
import type { File, Op } from "../sys/index.js";
import { readAt } from "./read.js";

/** About a millisecond of parsing, after which the event loop or a waiting save can get its turn. */
const PIECE_BYTES = 32 * KIB;
const MAX_LINE_BYTES = 256 * KIB;

export interface Lines {
  /** The lines that a newline has ended. */
  lines: string[];
  /** Where to go on reading. */
  next: number;
  /** What follows the last newline, given once the end is reached. */
  rest?: string;
}

/**
 * Reads the next piece of a file of lines, and more if no line ends in it. A line over `MAX_LINE_BYTES` comes back in
 * fragments, which the caller's own checks reject.
 */
export function* readLines(file: File, position: number, end: number, pieceBytes = PIECE_BYTES): Op<Lines> {
  const wanted = Math.max(0, Math.min(pieceBytes, end - position));
  const bytes = yield* readAt(file, position, wanted);
  const whole = bytes.lastIndexOf(NEWLINE) + 1;
  const lines = whole === 0 ? [] : bytes.toString("utf8", 0, whole - 1).split("\n");
  if (bytes.length < wanted || position + wanted >= end) {
    return { lines, next: position + whole, rest: bytes.toString("utf8", whole) };
  }
  if (whole > 0) return { lines, next: position + whole };
  if (wanted < MAX_LINE_BYTES) return yield* readLines(file, position, end, MAX_LINE_BYTES);
  return { lines: [bytes.toString()], next: position + wanted };
}
