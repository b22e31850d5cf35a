import { parseRecord } from "../data/json.js";
import { type LineFilter, NEWLINE, type Reads, SCAN_BYTES, startOfLastLines } from "../data/range-reads.js";
import { invalid } from "../errors.js";
import { decodeEvent } from "../events.js";
import { KIB, MAX_EVENT_BYTES, MIB } from "../limits.js";
import { checkCount, checkFlag, checkOptions, type WaitOptions } from "../options.js";
import { checkCursor, cursorOf, type Line, Trace } from "./trace.js";

export interface ReadEventsOptions extends WaitOptions {
  /** Only the events that follow, in the order of reading, the one that came with this cursor. */
  after?: string;
  /** Only the last so many events, found without reading the earlier ones. */
  tail?: number;
  /** Wait for more, until the signal aborts, the run is deleted or the store is closed. */
  follow?: boolean;
  /** `desc` gives the newest first, and reads only as far back as the loop goes. */
  order?: "asc" | "desc";
}

export interface EventRecord<E = Record<string, unknown>> {
  event: E;
  cursor: string;
  /** Set if events just before this one were dropped before the reader got to them. */
  skippedBytes?: number;
}

const EVENT_LINES: LineFilter = { maxBytes: MAX_EVENT_BYTES, accepts: (line) => parseRecord(line) !== undefined };
/** A reader that goes backward often wants only a few events, so its pages start small. */
const FIRST_BACKWARD_BYTES = 8 * KIB;

/** One pass over a run's events. It holds nothing open, so the file may move or lose its start between two pages. */
export class EventReader {
  readonly follow: boolean;
  /** Whether the last page reached the end. */
  caughtUp = false;
  private readonly tail: number | undefined;
  private readonly backward: boolean;
  private cursor: string | undefined;
  /** Where the next page begins. */
  private position?: number;
  /** The trace's end when the last page was read. Without `follow` it stays what it was at the first. */
  private end?: number;
  private skippedBytes = 0;
  private backwardBytes = FIRST_BACKWARD_BYTES;

  private onTorn: (message: string) => void = () => undefined;

  constructor(options: ReadEventsOptions) {
    checkOptions(options, ["after", "tail", "follow", "order"]);
    const { after, order = "asc" } = options;
    this.cursor = after === undefined ? undefined : checkCursor("after", after);
    this.tail = checkCount("tail", options.tail);
    this.follow = checkFlag("follow", options.follow);
    if (order !== "asc" && order !== "desc") throw invalid("order", '"asc" or "desc"', order);
    this.backward = order === "desc";
    if (this.backward && (this.follow || this.tail !== undefined)) {
      throw invalid("order", '"asc" with tail or follow', order);
    }
  }

  /** `onTorn` hears of each line that is skipped. A page that is abandoned at one of its reads can be begun again. */
  *page(size: number, onTorn: (message: string) => void): Reads<EventRecord[]> {
    this.onTorn = onTorn;
    const trace = yield* Trace.open(size);
    const last = this.cursor === undefined ? undefined : yield* trace.find(this.cursor);
    if (this.backward) return yield* this.pageBackward(trace, this.position ?? last?.start ?? trace.end);
    if (this.caughtUp && trace.end === this.end) return [];
    this.caughtUp = false;
    this.position ??= Math.max(last?.end ?? 0, yield* this.startOfTail(trace));
    if (this.position < trace.start) {
      // The newline of a line that was read is no loss.
      this.skippedBytes += trace.start - this.position - Number(this.position === last?.end);
    }
    this.end = this.follow ? trace.end : Math.min(trace.end, this.end ?? trace.end);
    return yield* this.pageForward(trace, Math.max(this.position, trace.start), this.end);
  }

  private *startOfTail(trace: Trace): Reads<number> {
    if (this.tail === undefined) return 0;
    return trace.start + (yield* trace.overLines(startOfLastLines(trace.end - trace.start, this.tail, EVENT_LINES)));
  }

  private *pageForward(trace: Trace, from: number, end: number): Reads<EventRecord[]> {
    const records: EventRecord[] = [];
    this.position = from;
    const piece = yield* trace.read(from, Math.min(SCAN_BYTES, end - from));
    let start = 0;
    for (let stop = piece.indexOf(NEWLINE); stop >= 0; stop = piece.indexOf(NEWLINE, start)) {
      this.take({ start: from + start, bytes: piece.subarray(start, stop) }, true, records);
      start = stop + 1;
    }
    this.position = from + start;
    this.caughtUp = this.position >= end;
    if (start === 0 && !this.caughtUp) yield* this.takeLongLine(trace, piece, from, end, records);
    return records;
  }

  /** A line that is longer than a piece, or is the last and has no newline. */
  private *takeLongLine(trace: Trace, first: Buffer, from: number, end: number, records: EventRecord[]): Reads<void> {
    const pieces = [first];
    let length = first.length;
    let ended = false;
    while (!ended && from + length < end) {
      const piece = yield* trace.read(from + length, Math.min(SCAN_BYTES, end - from - length));
      const stop = piece.indexOf(NEWLINE);
      if (piece.length === 0) break;
      ended = stop >= 0;
      length += ended ? stop : piece.length;
      if (length <= MAX_EVENT_BYTES) pieces.push(piece);
    }
    const bytes = length <= MAX_EVENT_BYTES ? Buffer.concat(pieces, length) : undefined;
    if (this.take({ start: from, bytes }, ended, records)) this.position = from + length;
    this.caughtUp = !ended;
  }

  private *pageBackward(trace: Trace, from: number): Reads<EventRecord[]> {
    const records: EventRecord[] = [];
    const lines = from > trace.start ? yield* trace.linesBefore(Math.min(from, trace.end), this.backwardBytes) : [];
    for (const line of lines) this.take(line, true, records);
    this.position = (lines.at(-1)?.start ?? 0) - 1;
    this.caughtUp = this.position <= trace.start;
    this.backwardBytes = Math.min(SCAN_BYTES, this.backwardBytes * 2);
    return records;
  }

  /** False if the line may still be being written. No part of a JSON object is one, so one that parses is whole. */
  private take({ start, bytes }: Line, ended: boolean, records: EventRecord[]): boolean {
    const event = bytes && bytes.length > 1 ? decodeEvent(bytes) : undefined;
    if (!bytes) this.onTorn(`the line at byte ${start} is over ${MAX_EVENT_BYTES / MIB} MiB, and was skipped`);
    else if (event) {
      const { skippedBytes } = this;
      this.cursor = cursorOf(start, bytes);
      records.push({ event, cursor: this.cursor, ...(skippedBytes > 0 && { skippedBytes }) });
      this.skippedBytes = 0;
    } else if (!ended && this.follow) return false;
    else if (bytes.toString().trim() !== "") {
      this.onTorn(`the line at byte ${start} is not a whole JSON object, and was skipped`);
    }
    return true;
  }
}
