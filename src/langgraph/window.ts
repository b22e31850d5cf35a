// The newest records of a thread's log, as far back as they have been read, arranged for look-ups.

import { compareWritesSortKeys, WRITES_IDX_MAP, type WritesSortKey } from "@langchain/langgraph-checkpoint";
import type { ReadEventsOptions } from "../index.js";
import {
  type AncestryHead,
  type CheckpointHead,
  hashOfNamespace,
  type Index,
  type LogRecord,
  type Ref,
  type Stored,
  type WritesHead,
} from "./records.js";

export interface Entry {
  readonly record: LogRecord;
  /** The event's size. */
  readonly bytes: number;
  /** For a part whose payload is not kept: the reading that gives it first. */
  readonly reread?: ReadEventsOptions;
}

/** The records about one checkpoint. Its writes may come before it. */
export interface Step {
  readonly ns: string;
  readonly id: string;
  checkpoint?: Stored<CheckpointHead>;
  ancestry?: Stored<AncestryHead>;
  readonly writes: Map<number, Stored<WritesHead>>;
}

export interface Write {
  readonly task: string;
  readonly channel: string;
  readonly ref: Ref;
}

interface Namespace {
  readonly steps: Map<string, Step>;
  latest?: string;
}

/** A first read goes back at least to the newest index. */
const INDEX_EVERY_BYTES = 8 * 1024;
/** An index grows with the namespaces, so it then comes less often, and stays this small a share of the log. */
const LOG_TO_INDEX = 8;
/** What an entry takes in memory beside its text. */
const ENTRY_BYTES = 600;

export const byId = (a: Step, b: Step): number => (a.id < b.id ? -1 : Number(a.id > b.id));

const orderOf = (record: Stored): number => record.was ?? record.seq;

const supersedes = (record: Stored, other: Stored | undefined): boolean =>
  !other || (orderOf(record) - orderOf(other) || record.seq - other.seq) > 0;

export class Window {
  readonly entries = new Map<number, Entry>();
  readonly namespaces = new Map<string, Namespace>();
  /** Each channel's value in the newest checkpoint of any namespace that has one. */
  readonly newestValues = new Map<string, Ref>();
  newest?: LogRecord;
  /** An index, or the first record that is not pruned. */
  oldest?: LogRecord;
  /** The newest one. */
  index?: Index & LogRecord;
  memoryBytes = 0;
  private bytesSinceIndex = 0;

  get floor(): number {
    return this.index?.floor ?? 1;
  }

  get cut(): number {
    return this.index?.cut ?? 1;
  }

  get isIndexDue(): boolean {
    return this.bytesSinceIndex >= Math.max(INDEX_EVERY_BYTES, LOG_TO_INDEX * (this.index?.namespaces.length ?? 0));
  }

  /** Whether the unread part of the log may have records about a checkpoint with this id or a greater one. */
  mayLack(ns: string | undefined, id: string): boolean {
    const { oldest } = this;
    if (oldest?.kind !== "index" || oldest.seq <= this.floor || oldest.top < id) return false;
    return ns === undefined || oldest.namespaces.includes(hashOfNamespace(ns));
  }

  step(ns: string, id: string | undefined): Step | undefined {
    return id === undefined ? undefined : this.namespaces.get(ns)?.steps.get(id);
  }

  /** Takes entries at either end. */
  add(entry: Entry): void {
    const { record, bytes } = entry;
    this.entries.set(record.seq, entry);
    this.memoryBytes += ENTRY_BYTES + (entry.reread ? 0 : bytes);
    if (record.seq < (this.oldest?.seq ?? Infinity)) this.oldest = record;
    if (record.seq > (this.newest?.seq ?? 0)) {
      this.newest = record;
      this.bytesSinceIndex = record.kind === "index" ? 0 : this.bytesSinceIndex + bytes;
      if (record.kind === "index") this.index = record;
    }
    if (record.kind !== "index" && record.kind !== "part") this.file(record);
  }

  private file(record: Stored): void {
    const { ns, id, seq } = record;
    const namespace: Namespace = this.namespaces.get(ns) ?? { steps: new Map() };
    const step: Step = namespace.steps.get(id) ?? { ns, id, writes: new Map() };
    this.namespaces.set(ns, namespace);
    namespace.steps.set(id, step);
    if (record.kind === "writes") {
      if (supersedes(record, step.writes.get(orderOf(record)))) step.writes.set(orderOf(record), record);
    } else if (record.kind === "ancestry") {
      if (supersedes(record, step.ancestry)) step.ancestry = record;
    } else {
      if (supersedes(record, step.checkpoint)) step.checkpoint = record;
      if (id >= (namespace.latest ?? "")) namespace.latest = id;
      for (const [slot, { name }] of record.values.entries()) {
        if (seq > (this.newestValues.get(name)?.[0] ?? 0)) this.newestValues.set(name, [seq, slot]);
      }
    }
  }

  /** An index for the whole log, or for what stays of it above a new `floor`. */
  nextIndex(floor = this.floor, cut = this.cut): Index {
    const inherited = floor > this.floor && this.entries.has(floor) ? undefined : this.index;
    const hashes = new Set(inherited?.namespaces.match(/\w+/g));
    let top = inherited?.top ?? "";
    for (let seq = inherited?.seq ?? floor; this.entries.has(seq); seq++) {
      const { record } = this.entries.get(seq) as Entry;
      if (record.kind === "index" || record.kind === "part") continue;
      hashes.add(hashOfNamespace(record.ns));
      if (record.id > top) top = record.id;
    }
    return { kind: "index", top, namespaces: [...hashes].join(" "), floor, cut };
  }
}

/** In the order in which LangGraph applies them. A task's first write to a place stands, but its last error or interrupt. */
export function writesOf(step: Step | undefined): Write[] {
  const places = new Map<string, Write & { key: WritesSortKey }>();
  for (const { seq, task, path = "", values } of [...(step?.writes.values() ?? [])].sort(
    (a, b) => orderOf(a) - orderOf(b),
  )) {
    for (const [slot, { name }] of values.entries()) {
      const index = Object.hasOwn(WRITES_IDX_MAP, name) ? (WRITES_IDX_MAP[name] as number) : slot;
      const place = `${index} ${task}`;
      if (index >= 0 && places.has(place)) continue;
      places.set(place, { task, channel: name, ref: [seq, slot], key: [path, task, index] });
    }
  }
  return [...places.values()].sort((a, b) => compareWritesSortKeys(a.key, b.key));
}
