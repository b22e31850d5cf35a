// What the queue needs of the index, kept current as its entries change.

import type { RunId, WaitOptions } from "../../core/index.js";
import { hasRunEnded } from "../../core/runs/run.js";
import type { Entry } from "../index/entry.js";
import type { Table } from "../index/table.js";
import { visitAll } from "../names.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { DueRuns, type Queued } from "./due-runs.js";

const isQueued = (entry: Entry): entry is Queued =>
  entry.place !== undefined && (entry.substatus === "queued" || entry.substatus === "waiting");

export class QueueView {
  readonly due = new DueRuns();
  /** The runs of the queue that are running. */
  readonly running = new Set<RunId>();
  /** The runs that wait for their children, and have none that is unfinished. */
  readonly wakeable = new Set<RunId>();
  readonly children = new Map<string, Set<RunId>>();
  private readonly unfinished = new Map<string, number>();

  constructor(readonly entries: ReadonlyMap<RunId, Entry>) {}

  hasUnfinishedChildren(id: RunId): boolean {
    return this.unfinished.has(id);
  }

  /** The run and its ancestors, nearest first. */
  lineOf(id: RunId): Set<string> {
    const line = new Set<string>();
    for (
      let next: string | undefined = id;
      next !== undefined && !line.has(next);
      next = this.entries.get(next as RunId)?.parentRunId
    )
      line.add(next);
    return line;
  }

  /** The run and its descendants, parents first. */
  treeOf(root: RunId): Entry[] {
    const members = new Set([root]);
    for (const id of members) for (const child of this.children.get(id) ?? []) members.add(child);
    return [...members].flatMap((id) => this.entries.get(id) ?? []);
  }

  update(old: Entry | undefined, entry: Entry | undefined): void {
    if (old) this.count(old, -1);
    if (entry) this.count(entry, 1);
  }

  private count(entry: Entry, sign: 1 | -1): void {
    const { runId, parentRunId, status } = entry;
    const how = sign > 0 ? "add" : "delete";
    if (isQueued(entry)) this.due[how](entry);
    if (status === "running" && entry.attempt !== undefined) this.running[how](runId);
    if (entry.place?.children) this.review(runId);
    if (parentRunId === undefined) return;

    const siblings = this.children.get(parentRunId) ?? new Set();
    siblings[how](runId);
    if (siblings.size > 0) this.children.set(parentRunId, siblings);
    else this.children.delete(parentRunId);
    if (hasRunEnded(status)) return;
    const left = (this.unfinished.get(parentRunId) ?? 0) + sign;
    if (left > 0) this.unfinished.set(parentRunId, left);
    else this.unfinished.delete(parentRunId);
    this.review(parentRunId as RunId);
  }

  private review(id: RunId): void {
    if (this.entries.get(id)?.place?.children && !this.unfinished.has(id)) this.wakeable.add(id);
    else this.wakeable.delete(id);
  }
}

const views = new WeakMap<Table, QueueView>();

function* viewOf(table: Table): Op<QueueView> {
  const known = views.get(table);
  if (known) return known;
  const view = new QueueView(table.entries);
  yield* visitAll(table.entries.values(), (entry) => view.update(undefined, entry));
  table.listeners.push((_, old, entry) => view.update(old, entry));
  views.set(table, view);
  return view;
}

/** Cheap, but may miss writes that are under way. */
export function hintedQueue(store: Store, wait: WaitOptions): Op<QueueView> {
  return store.index.hint(wait, ({ table }) => viewOf(table));
}

/** Shows every write that was committed before the call. */
export function currentQueue(store: Store, wait: WaitOptions): Op<QueueView> {
  return store.index.current(wait, ({ table }) => viewOf(table));
}
