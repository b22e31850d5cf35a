// A thread's log: read from its end, and only as far back as a question needs. To append a record:
//
// 1. Append a large payload first, as parts. They mean nothing until a record names them.
// 2. Append the record after the newest one that we know of. This is the commit.
// 3. If another process came first, read what it added and go back to 2, unless that has outdated the record.
//
// A crash leaves unnamed parts or a torn line. Neither is a gap in the records' numbers, which only damage makes.

import { randomBytes } from "node:crypto";
import type { EventRecord, ReadEventsOptions, RunStore } from "../index.js";
import { damaged, Outdated, unless } from "./errors.js";
import { type Body, bytesOfPayload, type LogRecord, type Payload, payloadOf, seal } from "./records.js";
import type { ThreadRun } from "./run.js";
import { byRank, type Entry, rankOf, type Step, Window } from "./window.js";

const MAX_INLINE_BYTES = 256 * 1024;
/** Within the limit of an event even if every byte is escaped. */
const PART_BYTES = 2 * 1024 * 1024;
/** Likewise within the limit of one append. */
export const MAX_RECORDS_AT_ONCE = 32;

interface Change {
  readonly body: Body;
  /** What the record adds to `at`. */
  readonly changedBytes: number;
}

export interface Addition extends Change {
  readonly payload: Buffer;
  readonly isJson: boolean;
}

/** Called before each attempt to append, with the log as it is then known. It throws to call the append off. */
export type Guard = () => Promise<void>;

export class Log {
  window = new Window();
  /** False until the window has been read, or found to be empty. */
  isOpen = false;
  /** The cursors of the window's two ends. */
  private newestCursor?: string;
  private oldestCursor?: string;
  /** Neighbouring values lie in one payload. */
  private lastPayload?: { readonly record: LogRecord; readonly bytes: Buffer };

  constructor(
    private readonly store: RunStore,
    private readonly run: ThreadRun,
  ) {}

  get memoryBytes(): number {
    return this.window.memoryBytes + (this.lastPayload?.bytes.length ?? 0);
  }

  forget(): void {
    this.window = new Window();
    this.isOpen = false;
    this.newestCursor = this.oldestCursor = this.lastPayload = undefined;
  }

  /** Catches up with other processes. Returns whether there was anything new. */
  async refresh(): Promise<boolean> {
    if (this.newestCursor && (await this.first({ order: "desc" }))?.cursor === this.newestCursor) return false;
    // Before the events, so that it cannot tell of later ones than we then read.
    const mark = await this.run.load();
    const entries: Entry[] = [];
    let [newestCursor, oldestCursor, joins]: [string | undefined, string | undefined, boolean] = [
      undefined,
      undefined,
      false,
    ];
    for await (const { entry, cursor } of this.run.exists ? this.readBack() : []) {
      newestCursor ??= cursor;
      joins = cursor === this.newestCursor;
      if (joins) break;
      oldestCursor = cursor;
      if (entry && entries.push(entry) && (entry.record.kind === "index" || entry.record.seq === 1)) break;
    }
    const oldest = entries.at(-1)?.record;
    if (!joins) this.forget();
    const expected = (this.window.newest?.seq ?? 0) + 1;
    if (oldest && oldest.kind !== "index" && oldest.seq !== expected) throw missing(oldest.seq - 1);
    for (const entry of entries.reverse()) this.window.add(entry);
    const { newest } = this.window;
    if (mark && mark.id === (newest?.log ?? mark.id) && mark.length > (newest?.seq ?? 0)) throw missing(mark.length);
    this.oldestCursor ??= oldestCursor;
    this.newestCursor = newestCursor;
    this.isOpen = true;
    return true;
  }

  /** Reads further back, to an index. The window grows by half at least, so a long way takes few calls. */
  async extend(): Promise<void> {
    const { window } = this;
    const oldest = window.oldest as LogRecord;
    const wanted = window.entries.size / 2;
    const entries: Entry[] = [];
    for await (const { entry, cursor } of this.readBack(this.oldestCursor, oldest)) {
      if (!entry) continue;
      const { kind, seq } = entry.record;
      entries.push(entry);
      if (seq > window.floor && (kind !== "index" || entries.length < wanted)) continue;
      for (const each of entries) window.add(each);
      this.oldestCursor = cursor;
      return;
    }
    throw missing((entries.at(-1)?.record ?? oldest).seq - 1);
  }

  async readAll(): Promise<void> {
    while (this.window.mayLack(undefined, "")) await this.extend();
  }

  async step(ns: string, id: string): Promise<Step | undefined> {
    while (this.window.mayLack(ns, id)) await this.extend();
    return this.window.step(ns, id);
  }

  /** The checkpoint with the greatest rank, which need not be the last one written. */
  async latest(ns: string): Promise<Step | undefined> {
    for (; ; await this.extend()) {
      const latest = this.window.namespaces.get(ns)?.latest;
      // Its writes can precede it in the log, and are filed under its id.
      if (!this.window.mayLack(ns, latest ? rankOf(latest) : "")) return latest && this.step(ns, latest.id);
    }
  }

  /** The rank of the checkpoint with this id. An id that the namespace lacks is its own rank. */
  async rank(ns: string | undefined, id: string): Promise<string> {
    const step = await this.step(ns ?? "", id);
    return step ? rankOf(step) : id;
  }

  /** The next checkpoints below a rank, greatest first: those whose place in that order is sure. None at the end. */
  async stepsBefore(ns: string | undefined, before: string | undefined): Promise<Step[]> {
    for (const { window } = this; ; await this.extend()) {
      const steps = [...window.namespaces]
        .flatMap(([name, { steps }]) => (name === (ns ?? name) ? [...steps.values()] : []))
        .filter((step) => step.checkpoint && (before === undefined || rankOf(step) < before))
        .filter((step) => !window.mayLack(ns, rankOf(step)));
      if (steps.length > 0 || !window.mayLack(ns, "")) return steps.sort(byRank).reverse();
    }
  }

  async entry(seq: number): Promise<Entry> {
    while (!this.window.entries.has(seq) && this.window.mayLack(undefined, "")) await this.extend();
    const entry = this.window.entries.get(seq);
    if (!entry) throw missing(seq);
    return entry;
  }

  /** A range of a record's payload. */
  async read(record: LogRecord & Payload, from: number, length: number): Promise<Buffer> {
    if (!record.parts) return (await this.payload({ record, bytes: 0 })).subarray(from, from + length);
    const slices: Buffer[] = [];
    for (let start = from - (from % PART_BYTES); start < from + length; start += PART_BYTES) {
      const part = await this.payload(await this.entry(record.parts[start / PART_BYTES] as number));
      slices.push(part.subarray(Math.max(0, from - start), from + length - start));
    }
    return Buffer.concat(slices);
  }

  private async payload({ record, reread }: Entry): Promise<Buffer> {
    if (this.lastPayload?.record === record) return this.lastPayload.bytes;
    const event = reread && (await this.first(reread))?.event;
    const whole = reread ? event && this.check(event)?.record : record;
    if (whole?.seq !== record.seq || whole.log !== record.log) throw missing(record.seq);
    this.lastPayload = { record, bytes: bytesOfPayload(whole as Payload) };
    return this.lastPayload.bytes;
  }

  /** Appends the records in one call to the store, after their parts. */
  async appendAll(additions: readonly Addition[], guard?: Guard): Promise<LogRecord[]> {
    const changes: Change[] = [];
    for (const { body, payload, isJson, changedBytes } of additions) {
      changes.push({ body: { ...body, ...(await this.place(payload, isJson, guard)) }, changedBytes });
    }
    return this.commit(() => changes, guard);
  }

  /** `build` is given the number that the record is to have. */
  async append(build: (seq: number) => Body, guard?: Guard): Promise<LogRecord> {
    const [record] = await this.commit((seq) => [{ body: build(seq), changedBytes: 0 }], guard);
    return record as LogRecord;
  }

  /** Step 1. */
  private async place(payload: Buffer, isJson: boolean, guard?: Guard): Promise<Payload> {
    if (payload.length <= MAX_INLINE_BYTES) return payloadOf(payload, isJson);
    const parts: number[] = [];
    for (let start = 0; start < payload.length; start += PART_BYTES) {
      const part: Body = { kind: "part", ...payloadOf(payload.subarray(start, start + PART_BYTES), isJson) };
      parts.push((await this.append(() => part, guard)).seq);
    }
    return { parts };
  }

  /** Steps 2 and 3. */
  private async commit(build: (seq: number) => readonly Change[], guard?: Guard): Promise<LogRecord[]> {
    const { cut } = this.window;
    const logId = this.window.newest?.log;
    for (;;) {
      await guard?.();
      await this.run.create();
      const { window, newestCursor: after } = this;
      const log = window.newest?.log ?? randomBytes(4).toString("hex");
      if (window.cut !== cut || log !== (logId ?? log)) throw new Outdated();
      let { seq = 0, at = 0 } = window.newest ?? {};
      const changes = build(seq + 1);
      const needsIndex = window.isIndexDue && changes.some(({ body }) => "values" in body);
      const index = needsIndex ? [{ body: window.nextIndex(), changedBytes: 0 }] : [];
      const sealed = [...index, ...changes].map(({ body, changedBytes }) => {
        at += changedBytes;
        const record: LogRecord = { log, seq: ++seq, at, ...body };
        return { record, ...seal(this.run.id, record) };
      });
      const events = sealed.map(({ crc, record }) => ({ crc, ...record }));
      const cursor = await unless(["CONDITION_FAILED"], this.store.appendEventsAfter(this.run.id, after, events));
      if (cursor === undefined) {
        await this.refresh();
        continue;
      }
      for (const entry of sealed) window.add(withoutPart(entry, { after }));
      this.newestCursor = cursor;
      return sealed.slice(index.length).map(({ record }) => record);
    }
  }

  /** Frees the room of the records below the floor. */
  async dropPruned(): Promise<void> {
    this.forget();
    await this.refresh();
    await this.readAll();
    const last = this.window.floor > 1 && (await this.first({ order: "desc", after: this.oldestCursor }));
    if (last) await this.store.dropEvents(this.run.id, last.cursor);
  }

  /** Works on a damaged log too. */
  async dropAll(): Promise<void> {
    const last = await this.first({ order: "desc" });
    if (last) await this.store.dropEvents(this.run.id, last.cursor);
    this.forget();
  }

  private async first(options: ReadEventsOptions): Promise<EventRecord | undefined> {
    for await (const found of this.store.readEvents(this.run.id, options)) return found;
    return undefined;
  }

  /** Newest first. An event that someone else has added to the run comes without an entry. */
  private async *readBack(start?: string, newer?: LogRecord): AsyncGenerator<{ entry?: Entry; cursor: string }> {
    let after = start;
    let previous = newer;
    for await (const { event, cursor } of this.store.readEvents(this.run.id, { order: "desc", after })) {
      const entry = this.check(event);
      if (entry && previous && (entry.record.seq !== previous.seq - 1 || entry.record.log !== previous.log)) {
        throw missing(previous.seq - 1);
      }
      yield { entry: entry && after ? withoutPart(entry, { order: "desc", after }) : entry, cursor };
      [after, previous] = [cursor, entry?.record ?? previous];
    }
  }

  private check({ crc, ...record }: Record<string, unknown>): Entry | undefined {
    if (record.log === undefined || (crc === undefined && record.seq === undefined)) return undefined;
    const { crc: actual, bytes } = seal(this.run.id, record);
    if (crc !== actual) throw damaged(`record ${Number(record.seq)} of its log fails its checksum`);
    return { record: record as unknown as LogRecord, bytes };
  }
}

const missing = (seq: number): Error => damaged(`record ${seq} of its log is missing or unreadable`);

/** A long history of large values must not be held in memory. */
function withoutPart(entry: Entry, reread: ReadEventsOptions): Entry {
  const { kind, log, seq, at } = entry.record;
  return kind === "part" ? { record: { kind, log, seq, at }, bytes: entry.bytes, reread } : entry;
}
