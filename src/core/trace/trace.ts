// The bytes of a run's events, whatever stores them. Positions count every byte ever appended, so that a cursor
// outlives the dropping of earlier events: a trace that has lost its start says how much in a header line.

import { checksumHex } from "../data/hash.js";
import { parseRecord } from "../data/json.js";
import { NEWLINE, type Reads } from "../data/range-reads.js";
import { invalid, RunStoreError } from "../errors.js";
import { KIB, MAX_EVENT_BYTES } from "../limits.js";

/** With a space, which `JSON.stringify` never writes, so that no event can pass for it. */
const HEADER = /^\{"droppedBytes": (\d{1,15})\}\n/;
const MAX_HEADER_BYTES = 34;

/** A cursor is a line's start and length, and a checksum of its first bytes, by which another file is told apart. */
const CURSOR = /^(\d{1,15})-(\d{1,8})-([0-9a-f]{8})$/;
const SIGNED_BYTES = 256;

/** Holds the last line of most traces. */
const GLANCE_BYTES = 4 * KIB;

export function checkCursor(what: string, value: unknown): string {
  if (typeof value === "string" && CURSOR.test(value)) return value;
  throw invalid(what, "a cursor that readEvents gave", value);
}

export function cursorOf(start: number, line: Buffer): string {
  return `${start}-${line.length}-${checksumHex(line.subarray(0, SIGNED_BYTES))}`;
}

export function parseCursor(cursor: string): { start: number; end: number; signature: string } {
  const [, start, length, signature] = CURSOR.exec(cursor) as RegExpExecArray;
  return { start: Number(start), end: Number(start) + Number(length), signature: signature as string };
}

export interface Line {
  readonly start: number;
  /** Missing if the line is past the limit of an event. */
  readonly bytes?: Buffer;
}

/** One version of a trace. */
export class Trace {
  readonly end: number;

  private constructor(
    /** The first position that is still stored. */
    readonly start: number,
    private readonly headerBytes: number,
    size: number,
  ) {
    this.end = start + size - headerBytes;
  }

  static *open(size: number): Reads<Trace> {
    const head = size === 0 ? "" : (yield [0, Math.min(size, MAX_HEADER_BYTES)]).toString("latin1");
    const [header = "", dropped = 0] = HEADER.exec(head) ?? [];
    return new Trace(Number(dropped), header.length, size);
  }

  offsetOf(position: number): number {
    return position - this.start + this.headerBytes;
  }

  *read(position: number, length: number): Reads<Buffer> {
    return length > 0 ? yield [this.offsetOf(position), length] : Buffer.alloc(0);
  }

  /** Runs an algorithm that knows nothing of the header: its byte 0 is the one at `start`. */
  *overLines<T>(reads: Reads<T>): Reads<T> {
    let step = reads.next();
    while (!step.done) step = reads.next(yield* this.read(this.start + step.value[0], step.value[1]));
    return step.value;
  }

  /** Where a cursor's line starts and ends. One that was dropped cannot be checked, and is believed. */
  *find(cursor: string): Reads<{ start: number; end: number }> {
    const line = parseCursor(cursor);
    if (line.end <= this.start && this.start > 0) return line;
    if (yield* this.holds(cursor)) return line;
    const message = `the cursor ${cursor} does not lie in this run's events: it is another run's, or they were replaced`;
    throw new RunStoreError("INVALID_ARGUMENT", message);
  }

  private *holds(cursor: string): Reads<boolean> {
    const { start, end, signature } = parseCursor(cursor);
    if (start < this.start || end > this.end) return false;
    return checksumHex(yield* this.read(start, Math.min(end - start, SIGNED_BYTES))) === signature;
  }

  /** The lines that begin in about `pieceBytes` before `end`, newest first. There is at least one. */
  *linesBefore(end: number, pieceBytes: number): Reads<Line[]> {
    const lines: Line[] = [];
    let lineEnd = end;
    let pieces: Buffer[] = [];
    for (let to = end; lines.length === 0; to -= pieceBytes) {
      const from = Math.max(this.start, to - pieceBytes);
      for (let rest = yield* this.read(from, to - from); ; ) {
        const at = rest.lastIndexOf(NEWLINE);
        const start = from + at + 1;
        const fits = lineEnd - start <= MAX_EVENT_BYTES;
        if (fits) pieces.push(rest.subarray(at + 1));
        if (at < 0 && from > this.start) break;
        lines.push({ start, bytes: fits ? Buffer.concat(pieces.reverse()) : undefined });
        if (at < 0) break;
        [lineEnd, pieces, rest] = [start - 1, [], rest.subarray(0, at)];
      }
    }
    return lines;
  }

  /** Whether the cursor is that of the newest event or, without one, whether there is no event. */
  *endsWith(cursor: string | undefined): Reads<boolean> {
    if (cursor !== undefined && parseCursor(cursor).end === this.end - 1) return yield* this.holds(cursor);
    for (let end = this.end; end > this.start; ) {
      for (const { start, bytes } of yield* this.linesBefore(end, GLANCE_BYTES)) {
        if (bytes?.length && parseRecord(bytes)) return cursorOf(start, bytes) === cursor;
        end = start - 1;
      }
    }
    return cursor === undefined;
  }
}

/** An append that goes ahead only if `after` is the newest event. */
export interface Condition {
  readonly after: string | undefined;
}

/** Returns the position of the trace's end. */
export function* checkCondition(size: number, { after }: Condition): Reads<number> {
  const trace = yield* Trace.open(size);
  if (yield* trace.endsWith(after)) return trace.end;
  const found = after === undefined ? "the run has events" : `the run's newest event is not the one at ${after}`;
  throw new RunStoreError("CONDITION_FAILED", `${found}, so nothing was appended; read the new events and try again`);
}

/** The cursor of the last of these lines, once they are appended at `position`. */
export function lastCursorOf(position: number, lines: Buffer): string {
  const start = lines.lastIndexOf(NEWLINE, -2) + 1;
  return cursorOf(position + start, lines.subarray(start, -1));
}

export const headerOf = (start: number): Buffer => Buffer.from(start > 0 ? `{"droppedBytes": ${start}}\n` : "");

/** What is left of a trace without its first events: the header, and then all from `offset` on. */
export interface TraceRest {
  readonly header: Buffer;
  readonly offset: number;
}

/** Undefined if the events up to this one are gone already. */
export function* planDrop(size: number, through: string): Reads<TraceRest | undefined> {
  const trace = yield* Trace.open(size);
  const start = Math.min(trace.end, (yield* trace.find(through)).end + 1);
  if (start <= trace.start) return undefined;
  return { header: headerOf(start), offset: trace.offsetOf(start) };
}
