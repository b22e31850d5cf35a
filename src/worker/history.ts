// The records of one claimed run, and every write of them. Only the run's loop writes, so writes never overlap.

import { createHash } from "node:crypto";
import type { LiveRun, RunPatch } from "../index.js";
import { misuse } from "./checks.js";
import { failed, isRefusal } from "./errors.js";
import type { Isolation } from "./isolation.js";
import type { AnyFlow, AnyStore, FlowRun, PhaseRecord } from "./types.js";

/** A note waits this long for a write to join. A step that ends sooner is never stored as running. */
const NOTE_DELAY_MS = 100;

/** What a worker's runs share. */
export interface WorkerScope {
  readonly store: AnyStore;
  readonly isolation: Isolation;
  /** Repeats a call of the store for as long as the disk or the database fails. */
  readonly persist: <T>(call: () => Promise<T>) => Promise<T>;
  readonly report: (error: unknown) => void;
}

/** What the steps, waits and children of one claimed run share. */
export interface RunScope extends WorkerScope {
  readonly live: LiveRun<FlowRun>;
  readonly flow: AnyFlow;
  readonly history: History;
  /** Says that the run's loop has something new to look at. */
  readonly wake: () => void;
}

/** Something that happened `at` a time, as a record, with the metrics that it adds and the message that it consumes. */
export interface Entry {
  readonly name: string;
  readonly record: PhaseRecord;
  readonly at?: number;
  readonly add?: readonly [metric: string, amount: number][];
  readonly consume?: string;
}

export const hasEnded = ({ status }: { status: string }): boolean => status === "completed" || status === "failed";

export class History {
  readonly version: FlowRun["version"];
  /** When the notes are to be written at the latest. */
  writeAt = Infinity;
  private readonly notes = new Map<string, PhaseRecord>();
  private lastOrder: number;

  constructor(
    private readonly live: LiveRun<FlowRun>,
    flow: AnyFlow,
    private readonly persist: WorkerScope["persist"],
  ) {
    const records = Object.values(live.run.phases ?? {});
    this.lastOrder = records.reduce((last, record) => Math.max(last, record?.order ?? 0), 0);
    this.version = live.run.version ?? (records.length === 0 ? flow.options.version : undefined);
  }

  stored(name: string): PhaseRecord | undefined {
    const { phases } = this.live.run;
    return phases && Object.hasOwn(phases, name) ? phases[name] : undefined;
  }

  /** The stored record of a phase that is under way. After a retry of the run, every such phase starts afresh. */
  current(name: string): PhaseRecord | undefined {
    const record = this.stored(name);
    const isOpen = record?.status === "running" || record?.status === "waiting";
    return isOpen && record.retries === this.live.run.$runstore?.retries ? record : undefined;
  }

  fresh(kind: PhaseRecord["kind"]): PhaseRecord {
    return { kind, status: "waiting", startedAt: Date.now(), retries: this.live.run.$runstore?.retries };
  }

  /** Stands for one phase of this run. A later run that reuses the id gets another. */
  keyOf(name: string): string {
    const { runId, createdAt } = this.live.run;
    return createHash("sha256").update(`${runId} ${createdAt} ${name}`).digest("hex").slice(0, 32);
  }

  /** Has a record stored with the next write. */
  note(name: string, record: PhaseRecord): void {
    this.notes.set(name, record);
    this.writeAt = Math.min(this.writeAt, Date.now() + NOTE_DELAY_MS);
  }

  /** Stores the notes and the entries. A value that the store refuses becomes its phase's error. */
  async write(entries: readonly Entry[] = [], isError = false): Promise<void> {
    const records = new Map(this.notes);
    const sums = new Map<string, number>();
    for (const { name, record, add = [] } of entries) {
      records.set(name, hasEnded(record) ? { ...record, order: ++this.lastOrder } : record);
      for (const [metric, amount] of add) sums.set(metric, (sums.get(metric) ?? 0) + amount);
    }
    const consume = entries.find((entry) => entry.consume !== undefined)?.consume;
    // Each write is either progress, or charges a death to the steps that were running.
    const options = { add: sums.size === 0 ? undefined : Object.fromEntries(sums), consume, resetAttempts: true };
    try {
      await this.persist(() => this.live.checkpoint(this.patch(records), options));
    } catch (error) {
      const [first, second] = entries;
      if (!isRefusal(error) || !first || isError) throw error;
      const refusal = misuse(`the result of ${JSON.stringify(first.name)} cannot be stored: ${error.message}`);
      if (second) for (const entry of entries) await this.write([entry]);
      else await this.write([{ name: first.name, record: failed(first.record, refusal) }], true);
    }
    for (const name of records.keys()) this.notes.delete(name);
    if (this.notes.size === 0) this.writeAt = Infinity;
  }

  /** The patch that stores the notes. The failure that a retried run still has goes with it. */
  patch(records: Iterable<[string, PhaseRecord]> = this.notes): RunPatch<FlowRun> {
    const { version, failure } = this.live.run;
    const patch: RunPatch<FlowRun> = { phases: Object.fromEntries(records) };
    if (version !== this.version) patch.version = this.version;
    if (failure) patch.failure = undefined;
    return patch;
  }
}
