// Reading an output while it grows and is cut. A cursor counts the bytes that were ever written, and the marks of the
// cuts turn it into a place in what is stored.

import { type Reads, SCAN_BYTES, startOfLastLines } from "../data/range-reads.js";
import { endOfWholeCharacters } from "../data/utf8.js";
import { invalid } from "../errors.js";
import { KIB } from "../limits.js";
import { checkCount, checkOptions, type WaitOptions } from "../options.js";
import { findMarks, type Mark } from "./truncate.js";

export interface FollowOutputOptions extends WaitOptions {
  /** Resumes after the chunk that had this cursor. */
  after?: number;
  /** Starts this many lines before the present end, or at `after` if that is later. */
  tail?: number;
}

export interface OutputChunk {
  text: string;
  /** How many bytes had been written to the output where `text` ends. */
  cursor: number;
  /** What a cut took away between the previous chunk and `text`. */
  skippedBytes: number;
  /** The output is no longer the one that was being read, so this chunk starts again at its beginning. */
  replaced?: true;
}

/** Bytes that were read earlier. If other bytes now have their place, the output was replaced. */
interface Sample {
  readonly cursor: number;
  readonly bytes: Buffer;
}

const SAMPLE_BYTES = KIB;

/** Stored bytes with no mark among them. */
interface Stretch {
  readonly cursor: number;
  readonly position: number;
  readonly length: number;
}

function stretchesOf(size: number, marks: readonly Mark[]): Stretch[] {
  const stretches: Stretch[] = [];
  let cursor = 0;
  let position = 0;
  for (const mark of marks) {
    stretches.push({ cursor, position, length: mark.position - position });
    cursor += mark.position - position + mark.omitted;
    position = mark.position + mark.length;
  }
  return [...stretches, { cursor, position, length: size - position }];
}

const endOf = ({ cursor, length }: Stretch): number => cursor + length;

/** A place inside a mark stands for the start of its gap. */
function cursorAt(stretches: readonly Stretch[], position: number): number {
  const stretch = stretches.findLast((each) => each.position <= position) as Stretch;
  return stretch.cursor + Math.min(stretch.length, position - stretch.position);
}

/** Compares as much of the sample as no cut has taken. */
function* isIntact(stretches: readonly Stretch[], { cursor, bytes }: Sample): Reads<boolean> {
  for (const stretch of stretches) {
    const from = Math.max(cursor, stretch.cursor);
    const to = Math.min(cursor + bytes.length, endOf(stretch));
    if (from >= to) continue;
    const stored = yield [stretch.position + from - stretch.cursor, to - from];
    if (!stored.equals(bytes.subarray(from - cursor, to - cursor))) return false;
  }
  return true;
}

export class OutputFollower {
  private cursor: number;
  private tail: number | undefined;
  private first?: Sample;
  private last?: Sample;

  constructor(options: FollowOutputOptions) {
    checkOptions(options, ["after", "tail"]);
    const { after = 0 } = options;
    if (!Number.isSafeInteger(after) || after < 0) throw invalid("after", "a cursor that followOutput gave", after);
    this.cursor = after;
    this.tail = checkCount("tail", options.tail);
  }

  /** There is no output now, so all that it ever gets is new. */
  missed(): void {
    this.tail = undefined;
  }

  /**
   * What follows the cursor in one version of the output, if anything. It changes nothing, so a back end may run it
   * again; `take` moves on. `limits` are those under which the output may have been cut. Unless `isFinal`, the start of
   * a character waits for its rest.
   */
  *look(size: number, limits: readonly number[], isFinal: boolean): Reads<Finding> {
    const stretches = stretchesOf(size, yield* findMarks(size, limits));
    const end = stretches.at(-1) as Stretch;
    let replaced = this.cursor > endOf(end);
    for (const sample of new Set([this.first, this.last])) {
      replaced ||= sample !== undefined && !(yield* isIntact(stretches, sample));
    }
    const tailAt = this.tail === undefined ? 0 : cursorAt(stretches, yield* startOfLastLines(size, this.tail));
    const wanted = Math.max(replaced ? 0 : this.cursor, tailAt);

    const stretch = stretches.find((each) => wanted < endOf(each)) ?? end;
    const cursor = Math.max(wanted, stretch.cursor);
    const left = endOf(stretch) - cursor;
    const length = Math.min(left, SCAN_BYTES);
    const read = length > 0 ? yield [stretch.position + cursor - stretch.cursor, length] : Buffer.alloc(0);
    const mayGoOn = length < left || (stretch === end && !isFinal);
    const bytes = mayGoOn ? read.subarray(0, endOfWholeCharacters(read)) : read;
    return { cursor, bytes, skippedBytes: cursor - wanted, replaced, caughtUp: stretch === end && length === left };
  }

  /** Undefined if there is nothing to tell. */
  take({ cursor, bytes, skippedBytes, replaced }: Finding): OutputChunk | undefined {
    this.cursor = cursor + bytes.length;
    this.tail = undefined;
    if (replaced) this.first = this.last = undefined;
    if (bytes.length > 0) {
      const earlier = this.last && skippedBytes === 0 ? [this.last.bytes] : [];
      const recent = Buffer.concat([...earlier, bytes.subarray(-SAMPLE_BYTES)]).subarray(-SAMPLE_BYTES);
      this.last = { cursor: this.cursor - recent.length, bytes: recent };
      this.first ??= { cursor, bytes: Buffer.from(bytes.subarray(0, SAMPLE_BYTES)) };
    }
    const chunk = { text: bytes.toString(), cursor: this.cursor, skippedBytes };
    if (replaced) return { ...chunk, replaced };
    return bytes.length + skippedBytes > 0 ? chunk : undefined;
  }
}

export interface Finding extends Sample {
  readonly skippedBytes: number;
  readonly replaced: boolean;
  /** Whether the output had nothing more. */
  readonly caughtUp: boolean;
}
