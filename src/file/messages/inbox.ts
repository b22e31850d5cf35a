// A run's inbox: a file of records, each with a checksum, that only grows until it is written anew.
//
//   I <nonce>               names this version of the file; always first
//   M <header>\t<payload>   a message. One that was consumed before the file was written anew has no payload.
//   C <marks>               the messages up to these numbers are consumed, whatever the run says
//
// The run's own marks say what its owner has consumed, so consuming is part of the run's write and changes nothing here.

import { isFiniteNumber, parseRecord } from "../../core/data/json.js";
import { NEWLINE } from "../../core/data/range-reads.js";
import { firstWhere } from "../../core/data/sorted-set.js";
import { KIB } from "../../core/index.js";
import { MAX_MESSAGE_BYTES, type StoredMessage } from "../../core/queue/messages.js";
import {
  isOrdinal,
  isText,
  type MessageMarks,
  mergeNumbers,
  numberIn,
  optional,
  shape,
} from "../../core/queue/state.js";
import { decodeRecord, encodeRecord, readAt } from "../fs/index.js";
import type { File, Op } from "../sys/index.js";

export const nameRecord = (nonce: string): Buffer => encodeRecord(`I ${nonce}`);
export const marksRecord = (marks: MessageMarks): Buffer => encodeRecord(`C ${JSON.stringify(marks)}`);

export function messageRecord({ number, name, sentAt, key, payload = "" }: StoredMessage): Buffer {
  return encodeRecord(`M ${JSON.stringify({ number, name, sentAt, key })}\t${payload}`);
}

const isHeader = shape({ number: isOrdinal, name: isText, sentAt: isFiniteNumber, key: optional(isText) });
const NAME_BYTES = 36;
const MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 4 * KIB;

/** A message without its payload, and where that lies. */
export interface Slot extends StoredMessage {
  readonly at: number;
  readonly bytes: number;
}

/** What has been read of one inbox. It holds no payload, and reads only what was appended since. */
export class Inbox {
  size = 0;
  lastNumber = 0;
  /** Lines that are neither a record nor the start of one that a crash cut off. */
  damaged = 0;
  readonly keyed = new Map<string, Slot>();
  private readonly byName = new Map<string, Slot[]>();
  private marks: MessageMarks = {};
  private offset = 0;

  private constructor(private readonly name: string) {}

  /** Continues `known` if the file is still that version. */
  static *read(file: File, size: number, known?: Inbox): Op<Inbox> {
    const name = (yield* readAt(file, 0, NAME_BYTES)).toString("latin1");
    const inbox = known?.name === name && size >= known.size ? known : new Inbox(name);
    while (inbox.offset < size) {
      const piece = yield* readAt(file, inbox.offset, Math.min(2 * MAX_RECORD_BYTES, size - inbox.offset));
      if (!inbox.take(piece, inbox.offset + piece.length >= size)) break;
    }
    inbox.size = size;
    return inbox;
  }

  /** The first message of this name that the marks do not cover. */
  next(name: string, marks: MessageMarks | undefined): Slot | undefined {
    const slots = this.byName.get(name) ?? [];
    return slots[this.consumedOf(name, slots, marks)];
  }

  /** Oldest first. */
  unread(marks: MessageMarks | undefined): Slot[] {
    const slots = [...this.byName].flatMap(([name, all]) => all.slice(this.consumedOf(name, all, marks)));
    return this.byName.size > 1 ? slots.sort((a, b) => a.number - b.number) : slots;
  }

  /** The bytes are those of the payloads. */
  countUnread(marks: MessageMarks | undefined): { count: number; bytes: number } {
    const total = { count: 0, bytes: 0 };
    for (const [name, slots] of this.byName) {
      const consumed = this.consumedOf(name, slots, marks);
      total.count += slots.length - consumed;
      total.bytes += (this.sums.get(slots.at(-1)) ?? 0) - (this.sums.get(slots[consumed - 1]) ?? 0);
    }
    return total;
  }

  /** For each message, the bytes of the payloads of its name up to and including it. */
  private readonly sums = new Map<Slot | undefined, number>();

  private consumedOf(name: string, slots: readonly Slot[], marks: MessageMarks | undefined): number {
    const mark = Math.max(numberIn(marks, name) ?? 0, numberIn(this.marks, name) ?? 0);
    return firstWhere(slots, ({ number }) => number > mark);
  }

  /** False if nothing more can be taken for now. The last record has no newline, and may still be being written. */
  private take(piece: Buffer, isLast: boolean): boolean {
    const base = this.offset;
    for (let start = 0; start < piece.length; ) {
      const found = piece.indexOf(NEWLINE, start + 1);
      const end = found < 0 ? piece.length : found;
      if (found < 0 && !isLast && start > 0) break;
      const text = decodeRecord(piece.toString("utf8", start + 1, end));
      if (text === undefined && found < 0 && isLast) return false;
      if (text === undefined || !this.apply(text, base + end)) this.damaged++;
      [start, this.offset] = [end, base + end];
    }
    return piece.length > 0;
  }

  private apply(text: string, end: number): boolean {
    if (text[0] === "I") return true;
    const cut = text[0] === "M" ? text.indexOf("\t") : text.length;
    const fields = parseRecord(text.slice(2, cut));
    if (text[0] === "C" && fields && Object.values(fields).every(isOrdinal)) {
      this.marks = mergeNumbers(this.marks, fields as MessageMarks, Math.max);
      return true;
    }
    if (text[0] !== "M" || !isHeader(fields)) return false;
    const { number, name, sentAt, key } = fields as unknown as StoredMessage;
    // A short write is repeated whole, and its first try may have been complete but for the report.
    if (number <= this.lastNumber) return true;
    // A sender that has lost its lock can append after its rival has looked for the key.
    if (key !== undefined && this.keyed.has(key)) return true;
    const bytes = Buffer.byteLength(text.slice(cut + 1));
    const slot = { number, name, sentAt, key, at: end - bytes, bytes };
    this.lastNumber = number;
    if (key !== undefined) this.keyed.set(key, slot);
    if (bytes === 0) return true;
    const slots = this.byName.get(name) ?? [];
    this.sums.set(slot, (this.sums.get(slots.at(-1)) ?? 0) + bytes);
    slots.push(slot);
    this.byName.set(name, slots);
    return true;
  }
}
