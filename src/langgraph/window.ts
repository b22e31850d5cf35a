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
  /** The checkpoint with the greatest rank. */
  latest?: Step;
}

/** A first read goes back at least to the newest index. */
const INDEX_EVERY_BYTES = 8 * 1024;
/** An index grows with the namespaces, so it then comes less often, and stays this small a share of the log. */
const LOG_TO_INDEX = 8;
/** What an entry takes in memory beside its text. */
const ENTRY_BYTES = 600;

/** Checkpoints are ordered by this. It is never less than the id. */
export const rankOf = ({ id, checkpoint }: Step): string => checkpoint?.rank ?? id;

const compare = (a: string, b: string): number => (a < b ? -1 : Number(a > b));
export const byRank = (a: Step, b: Step): number => compare(rankOf(a), rankOf(b)) || compare(a.id, b.id);

const RANK_DIGITS = 12;

/** A rank just after that of `earlier`, for a checkpoint whose id is not greater. */
export function rankAfter(earlier: Step | undefined, id: string): string | undefined {
  if (!earlier || id > rankOf(earlier)) return undefined;
  const rank = earlier.checkpoint?.rank;
  const [stem, count] = rank ? [rank.slice(0, -RANK_DIGITS), Number(rank.slice(-RANK_DIGITS))] : [`${earlier.id}+`, 0];
  return stem + String(count + 1).padStart(RANK_DIGITS, "0");
}

/** The order in which records were first written. */
export const orderOf = (record: Stored): number => record.was ?? record.seq;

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

  /** Whether the unread part of the log may have records about a checkpoint with this id or rank, or a greater one. */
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
      if (!namespace.latest || byRank(step, namespace.latest) > 0) namespace.latest = step;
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
      const rank = (record.kind === "checkpoint" && record.rank) || record.id;
      if (rank > top) top = rank;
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
