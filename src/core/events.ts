// A run's events: one JSON object a line, as in taskflow's trace file.

import { checksumHex } from "./data/hash.js";
import { parseRecord } from "./data/json.js";
import { type LineFilter, NEWLINE, type Reads, SCAN_BYTES, startOfLastLines } from "./data/range-reads.js";
import { invalid, overLimit, RunStoreError } from "./errors.js";
import { MAX_EVENT_BATCH_BYTES, MAX_EVENT_BYTES, MIB } from "./limits.js";
import { checkCount, checkFlag, checkOptions, type WaitOptions } from "./options.js";
import { toJson } from "./runs/encode.js";

export interface ReadEventsOptions extends WaitOptions {
  /** Only the events after the one that came with this cursor. */
  after?: string;
  /** Only the last so many events, found without reading the earlier ones. */
  tail?: number;
  /** Wait for more, until the signal aborts, the run is deleted or the store is closed. */
  follow?: boolean;
}

export interface EventRecord {
  event: Record<string, unknown>;
  cursor: string;
}

export function encodeEvents(events: unknown): Buffer {
  if (!Array.isArray(events)) throw invalid("events", "an array of objects", events);
  let total = 0;
  const lines = Array.from(events, (event, slot) => {
    // In an array, what JSON cannot hold becomes null.
    const line = toJson([event]).slice(1, -1);
    if (!line.startsWith("{")) throw invalid(`events[${slot}]`, "an object", event);
    const bytes = Buffer.byteLength(line);
    total += bytes;
    if (bytes > MAX_EVENT_BYTES) throw tooLarge(`events[${slot}] takes`, MAX_EVENT_BYTES);
    if (total > MAX_EVENT_BATCH_BYTES) throw tooLarge("the events of this call take", MAX_EVENT_BATCH_BYTES);
    return `${line}\n`;
  });
  return Buffer.from(lines.join(""));
}

function tooLarge(what: string, limit: number): RunStoreError {
  return overLimit(`${what} over ${limit / MIB} MiB; keep large data in outputs`);
}

/** A cursor is a line's start and length, and a checksum of its first bytes, by which another file is told apart. */
const CURSOR = /^(\d{1,15})-(\d{1,8})-([0-9a-f]{8})$/;
const SIGNED_BYTES = 256;
const EVENT_LINES: LineFilter = { maxBytes: MAX_EVENT_BYTES, accepts: (line) => parseRecord(line) !== undefined };

/** One pass over a run's events. It holds nothing open, so the file may move between two pages. */
export class EventReader {
  readonly follow: boolean;
  /** Whether the last page reached the end. */
  caughtUp = false;
  private readonly tail: number | undefined;
  private cursor: string | undefined;
  private position = 0;
  /** The size when the last page was read. Without `follow` it stays what it was at the first. */
  private end?: number;

  private onTorn: (message: string) => void = () => undefined;

  constructor(options: ReadEventsOptions) {
    checkOptions(options, ["after", "tail", "follow"]);
    const { after } = options;
    if (after !== undefined && (typeof after !== "string" || !CURSOR.test(after))) {
      throw invalid("after", "a cursor that readEvents gave", after);
    }
    this.cursor = after;
    this.tail = checkCount("tail", options.tail);
    this.follow = checkFlag("follow", options.follow);
  }

  /** `onTorn` hears of each line that is skipped. */
  *page(size: number, onTorn: (message: string) => void): Reads<EventRecord[]> {
    this.onTorn = onTorn;
    const resumeAt = yield* this.endOfCursor(size);
    if (this.caughtUp && size === this.end) return [];
    if (this.end === undefined) {
      const tailAt = this.tail === undefined ? 0 : yield* startOfLastLines(size, this.tail, EVENT_LINES);
      this.position = Math.max(resumeAt, tailAt);
    }
    const end = this.follow ? size : Math.min(size, this.end ?? size);
    this.end = end;
    const records: EventRecord[] = [];
    const from = this.position;
    const piece = from < end ? yield [from, Math.min(SCAN_BYTES, end - from)] : Buffer.alloc(0);
    let start = 0;
    for (let stop = piece.indexOf(NEWLINE); stop >= 0; stop = piece.indexOf(NEWLINE, start)) {
      this.take(piece.subarray(start, stop), from + start, true, records);
      start = stop + 1;
    }
    this.position = from + start;
    this.caughtUp = this.position >= end;
    if (start === 0 && !this.caughtUp) yield* this.takeLongLine(piece, end, records);
    return records;
  }

  /** A line that is longer than a piece, or is the last and has no newline. */
  private *takeLongLine(first: Buffer, end: number, records: EventRecord[]): Reads<void> {
    const from = this.position;
    const pieces = [first];
    let [length, ended] = [first.length, false];
    while (!ended && from + length < end) {
      const piece = yield [from + length, Math.min(SCAN_BYTES, end - from - length)];
      const stop = piece.indexOf(NEWLINE);
      if (piece.length === 0) break;
      ended = stop >= 0;
      length += ended ? stop : piece.length;
      if (length <= MAX_EVENT_BYTES) pieces.push(piece);
    }
    let passed = true;
    if (length <= MAX_EVENT_BYTES) passed = this.take(Buffer.concat(pieces, length), from, ended, records);
    else this.onTorn(`the line at byte ${from} is over ${MAX_EVENT_BYTES / MIB} MiB, and was skipped`);
    if (passed) this.position = from + length;
    this.caughtUp = !ended;
  }

  /** False if the line may still be being written. No part of a JSON object is one, so one that parses is whole. */
  private take(line: Buffer, start: number, ended: boolean, records: EventRecord[]): boolean {
    const event = line.length > 1 ? parseRecord(line) : undefined;
    if (event) {
      this.cursor = `${start}-${line.length}-${checksumHex(line.subarray(0, SIGNED_BYTES))}`;
      records.push({ event, cursor: this.cursor });
    } else if (!ended && this.follow) return false;
    else if (line.toString().trim() !== "") {
      this.onTorn(`the line at byte ${start} is not a whole JSON object, and was skipped`);
    }
    return true;
  }

  private *endOfCursor(size: number): Reads<number> {
    if (this.cursor === undefined) return 0;
    const [, start, length, signature] = CURSOR.exec(this.cursor) as RegExpExecArray;
    const end = Number(start) + Number(length);
    if (end <= size && checksumHex(yield [Number(start), Math.min(Number(length), SIGNED_BYTES)]) === signature) {
      return end;
    }
    const message = `the cursor ${this.cursor} does not lie in this run's events: it is another run's, or they were replaced`;
    throw new RunStoreError("INVALID_ARGUMENT", message);
  }
}
