// Reading an output as pages of text.

import { type Reads, startOfLastLines, startOfLine } from "../data/range-reads.js";
import { MAX_CONTINUATION_BYTES, nextCharacter, startOfCharacter } from "../data/utf8.js";
import { RunStoreError } from "../errors.js";
import { MIB } from "../limits.js";
import { checkCount, checkOptions, type WaitOptions } from "../options.js";

/** At most one of `offset`, `line` and `tail` says where the page starts. */
export interface ReadOutputOptions extends WaitOptions {
  /** In bytes. One that falls inside a character stands for the start of it. */
  offset?: number;
  /** The first line is 1. */
  line?: number;
  /** Start this many lines before the end. */
  tail?: number;
  /** The default, and the most that a page holds, is 1 MiB. A page has room for one character in any case. */
  maxBytes?: number;
}

export interface OutputPage {
  text: string;
  /** The `offset` of the next page. Absent at the end. */
  nextOffset?: number;
  /** The size of the whole output, in bytes. */
  size: number;
}

const MAX_PAGE_BYTES = MIB;

/** Checks the options, and returns what reads that page from an output of a given size. */
export function pageReader(options: ReadOutputOptions): (size: number) => Reads<OutputPage> {
  checkOptions(options, ["offset", "line", "tail", "maxBytes"]);
  const offset = checkCount("offset", options.offset);
  const line = checkCount("line", options.line, 1);
  const tail = checkCount("tail", options.tail);
  if ([offset, line, tail].filter((given) => given !== undefined).length > 1) {
    throw new RunStoreError("INVALID_ARGUMENT", "give only one of offset, line and tail");
  }
  const maxBytes = Math.min(checkCount("maxBytes", options.maxBytes) || Infinity, MAX_PAGE_BYTES);

  return function* (size) {
    const wanted = offset ?? (yield* tail === undefined ? startOfLine(size, line ?? 1) : startOfLastLines(size, tail));
    if (wanted >= size) return { text: "", size };
    const from = Math.max(0, wanted - MAX_CONTINUATION_BYTES);
    const bytes = yield [from, Math.min(size, wanted + maxBytes + MAX_CONTINUATION_BYTES) - from];
    const start = startOfCharacter(bytes, wanted - from);
    const fitting = startOfCharacter(bytes, start + maxBytes);
    const end = fitting > start ? fitting : nextCharacter(bytes, start + 1);
    const text = bytes.toString("utf8", start, end);
    return from + end < size ? { text, nextOffset: from + end, size } : { text, size };
  };
}
