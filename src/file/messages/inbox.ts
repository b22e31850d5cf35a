// A run's inbox: a file of records, each with a checksum, that only grows until it is written anew.
//
//   I <nonce>               names this version of the file; always first
//   M <header>\t<payload>   a message. One that was consumed before the file was written anew has no payload.
//   C <positions>               the messages up to these numbers are consumed, whatever the run says
//
// Each record ends in the character RS, so that one which a crash cut off, and which was never acknowledged, can be
// told from one that was damaged later. Those of format 2 do not, and the next sender writes such an inbox anew.
//
// The run's own positions say what its owner has consumed, so consuming is part of the run's write and changes nothing here.

import { isFiniteNumber, parseJson, parseRecord } from "../../core/data/json.js";
import { NEWLINE } from "../../core/data/range-reads.js";
import { firstWhere } from "../../core/data/sorted-set.js";
import { KIB } from "../../core/index.js";
import { MAX_MESSAGE_BYTES, type StoredMessage } from "../../core/queue/messages.js";
import { isOrdinal, isText, type MessagePositions, numberIn, optional, shape } from "../../core/queue/state.js";
import { decodeRecord, encodeRecord, readAt } from "../fs/index.js";
import type { File, Op } from "../sys/index.js";

const END = "\x1e";
const record = (text: string): Buffer => encodeRecord(text + END);

export const nameRecord = (nonce: string): Buffer => record(`I ${nonce}`);
export const positionsRecord = (positions: MessagePositions): Buffer => record(`C ${JSON.stringify(positions)}`);

export function messageRecord({ number, name, sentAt, key, payload = "" }: StoredMessage): Buffer {
  return record(`M ${JSON.stringify({ number, name, sentAt, key })}\t${payload}`);
}

const isHeader = shape({ number: isOrdinal, name: isText, sentAt: isFiniteNumber, key: optional(isText) });
const RECORD_START = /^([0-9a-f]{0,8}$|[0-9a-f]{8} ([MC]( \{| ?$)|$))/;
const NAME_BYTES = 36;
const MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 4 * KIB;

/** -1 if the piece ends first. A record's last character ends it too, since a power cut can zero the next one's newline. */
function endOfLine(piece: Buffer, start: number): number {
  const newline = piece.indexOf(NEWLINE, start + 1);
  const last = piece.subarray(0, newline < 0 ? undefined : newline).indexOf(END.charCodeAt(0), start + 1);
  return last < 0 ? newline : last + 1;
}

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
  private damagedLines = 0;
  /** The same for the last line, which is read again as the file grows. */
  private isTailDamaged = false;
  /** Known once the first record has been read. */
  isFormat2?: boolean;
  /** Upper bounds of what is unread. */
  readonly total = { count: 0, bytes: 0 };
  /** The size at which a sender should next ask whether to write the inbox anew. */
  reviewAtBytes = 0;
  readonly keyed = new Map<string, Slot>();
  private readonly byName = new Map<string, Slot[]>();
  private readonly positions = new Map<string, number>();
  private offset = 0;

  private constructor(private readonly name: string) {}

  /** An inbox is made whole with its first record, so one that lacks it is damaged too. */
  get damaged(): number {
    return this.damagedLines + Number(this.isTailDamaged) || Number(this.isFormat2 === undefined);
  }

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

  /** The first message of this name that the positions do not cover. */
  next(name: string, positions: MessagePositions | undefined): Slot | undefined {
    const slots = this.byName.get(name) ?? [];
    return slots[this.consumedOf(name, slots, positions)];
  }

  unread(positions: MessagePositions | undefined): Slot[] {
    return [...this.byName].flatMap(([name, all]) => all.slice(this.consumedOf(name, all, positions)));
  }

  /** The bytes are those of the payloads. */
  countUnread(positions: MessagePositions | undefined): { count: number; bytes: number } {
    const total = { count: 0, bytes: 0 };
    for (const [name, slots] of this.byName) {
      const consumed = this.consumedOf(name, slots, positions);
      total.count += slots.length - consumed;
      total.bytes += (this.sums.get(slots.at(-1)) ?? 0) - (this.sums.get(slots[consumed - 1]) ?? 0);
    }
    return total;
  }

  /** For each message, the bytes of the payloads of its name up to and including it. */
  private readonly sums = new Map<Slot | undefined, number>();

  private consumedOf(name: string, slots: readonly Slot[], positions: MessagePositions | undefined): number {
    const position = Math.max(numberIn(positions, name) ?? 0, this.positions.get(name) ?? 0);
    return firstWhere(slots, ({ number }) => number > position);
  }

  /** False if nothing more can be taken for now. The last record may still be being written. */
  private take(piece: Buffer, isLast: boolean): boolean {
    const base = this.offset;
    for (let start = 0; start < piece.length; ) {
      const found = endOfLine(piece, start);
      const end = found < 0 ? piece.length : found;
      if (found < 0 && !isLast && start > 0) break;
      const line = piece.toString("utf8", start + 1, end);
      const text = decodeRecord(line);
      const isTail = text === undefined && found < 0 && isLast;
      this.isTailDamaged = isTail && !this.isCutOff(line);
      if (isTail) return false;
      if (text === undefined ? !this.isCutOff(line) : !this.apply(text, base + end)) this.damagedLines++;
      [start, this.offset] = [end, base + end];
    }
    return piece.length > 0;
  }

  /** Whether a line with a wrong checksum is the start of a record, as a crash leaves it. */
  private isCutOff(line: string): boolean {
    if (!RECORD_START.test(line) || line.includes("\0")) return false;
    if (!this.isFormat2) return !line.includes(END) && decodeRecord(line.slice(0, -1) + END) === undefined;
    // The start of a number is a number too.
    const payload = line.includes("\t") ? parseJson(line.slice(line.indexOf("\t") + 1)) : undefined;
    return !payload?.ok || typeof payload.value === "number";
  }

  private apply(whole: string, lineEnd: number): boolean {
    const text = whole.endsWith(END) ? whole.slice(0, -1) : whole;
    const end = lineEnd - (whole.length - text.length);
    if (text[0] === "I") this.isFormat2 = text === whole;
    if (text[0] === "I") return true;
    const cut = text[0] === "M" ? text.indexOf("\t") : text.length;
    const fields = parseRecord(text.slice(2, cut));
    if (text[0] === "C" && fields && Object.values(fields).every(isOrdinal)) {
      for (const [name, number] of Object.entries(fields as MessagePositions))
        this.positions.set(name, Math.max(number, this.positions.get(name) ?? 0));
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
    this.total.count++;
    this.total.bytes += bytes;
    const slots = this.byName.get(name) ?? [];
    this.sums.set(slot, (this.sums.get(slots.at(-1)) ?? 0) + bytes);
    slots.push(slot);
    this.byName.set(name, slots);
    return true;
  }
}
