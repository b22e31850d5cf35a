// What the queue needs of the index, kept up to date as its entries change. It only proposes: whoever acts on a run
// reads that run under its lock.

import { SortedSet } from "../../core/data/sorted-set.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import { hasRunEnded } from "../../core/runs/run.js";
import type { Entry } from "../index/entry.js";
import type { Table } from "../index/table.js";
import { visitAll } from "../names.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { byId, DueRuns, groupOfEntry, type Queued } from "./due-runs.js";
import { IndexedLine } from "./lines.js";

const hasPlace = (entry: Entry | undefined): entry is Queued => entry?.place !== undefined;
const isInQueue = ({ substatus }: Entry): boolean => substatus === "queued" || substatus === "waiting";
export const isClaimed = ({ status, place }: Entry): boolean => status === "running" || place?.claimed === true;
export const isOver = ({ status, place }: Entry): boolean => hasRunEnded(status) && !place?.claimed;
const byDeadline = (a: Queued, b: Queued): number => (a.place.deadline ?? 0) - (b.place.deadline ?? 0) || byId(a, b);

type Change = "add" | "delete";

/** Sets of runs by name. It keeps no empty set. */
class SetsByName extends Map<string, Set<RunId>> {
  change(name: string, id: RunId, how: Change): void {
    const set = this.get(name) ?? new Set();
    set[how](id);
    if (set.size > 0) this.set(name, set);
    else this.delete(name);
  }
}

export class QueueView {
  /** The runs that may be handed out once their time has come. Of a line, that is only the first. */
  readonly due = new DueRuns();
  /** The runs of the queue that are claimed, by group. */
  readonly claimed = new SetsByName();
  /** The runs of the queue that are not over. */
  readonly unfinished = new Set<RunId>();
  /** By parent. */
  readonly children = new SetsByName();
  readonly unfinishedChildren = new SetsByName();
  /** By exclusive key. */
  readonly lines = new Map<string, IndexedLine>();
  /** The runs for which `onReview` may have something to do. Whoever reviews one takes it out. */
  readonly toReview = new Set<RunId>();
  /** The claimed runs whose claims the rescuer has yet to read. */
  readonly newClaims = new Set<RunId>();
  private readonly deadlines = new SortedSet(byDeadline);

  constructor(readonly entries: ReadonlyMap<RunId, Entry>) {}

  get nextDeadline(): number {
    return this.deadlines.first?.place.deadline ?? Infinity;
  }

  /** Puts the runs whose deadlines have passed up for review. */
  expire(now: number): void {
    while (this.nextDeadline <= now) {
      const run = this.deadlines.first as Queued;
      this.deadlines.delete(run);
      this.toReview.add(run.runId);
    }
  }

  /** The run and its descendants, parents first. */
  treeOf(root: RunId): Entry[] {
    const members = new Set([root]);
    for (const id of members) for (const child of this.children.get(id) ?? []) members.add(child);
    return [...members].flatMap((id) => this.entries.get(id) ?? []);
  }

  update(old: Entry | undefined, entry: Entry | undefined): void {
    if (old) this.change(old, "delete");
    if (entry) this.change(entry, "add");
    if (old) this.toReview.delete(old.runId);
    if (entry) this.considerRun(entry);
    // A child that has ended, or is no longer this parent's, may be what the parent waits for.
    const goesOn = entry && !isOver(entry) && entry.parentRunId === old?.parentRunId;
    if (old && !isOver(old) && !goesOn) this.considerParent(old.parentRunId);
    if (entry?.status === "failed" && isOver(entry) && !(old?.status === "failed" && isOver(old)))
      for (const id of this.unfinishedChildren.get(entry.runId) ?? []) this.considerRun(this.entries.get(id));
  }

  /** Puts the run up for review if what the index says of it and of its family calls for that. */
  considerRun(entry: Entry | undefined): void {
    if (!hasPlace(entry) || hasRunEnded(entry.status)) return;
    const { runId, parentRunId, place } = entry;
    const hasLostParent = place.cancelWithParent && this.entries.get(parentRunId as RunId)?.status === "failed";
    const replacer = place.exclusive === undefined ? undefined : this.lines.get(place.exclusive)?.replacers.first;
    const isReplaced = (replacer?.place.ticket ?? -Infinity) > (place.ticket ?? 0);
    if (this.mayWake(entry) || hasLostParent || isReplaced) this.toReview.add(runId);
  }

  private considerParent(id: string | undefined): void {
    const parent = this.entries.get(id as RunId);
    if (parent && this.mayWake(parent)) this.toReview.add(parent.runId);
  }

  /** The index does not say which children a list names, and one of them may have ended or been deleted. */
  private mayWake({ runId, place }: Entry): boolean {
    return place?.children === true ? !this.unfinishedChildren.has(runId) : place?.children !== undefined;
  }

  private change(entry: Entry, how: Change): void {
    const { runId, parentRunId, status } = entry;
    if (parentRunId !== undefined) {
      this.children.change(parentRunId, runId, how);
      if (!isOver(entry)) this.unfinishedChildren.change(parentRunId, runId, how);
    }
    if (!hasPlace(entry)) return;
    const { deadline, exclusive } = entry.place;
    if (!isOver(entry)) this.unfinished[how](runId);
    if (deadline !== undefined && !hasRunEnded(status)) this.deadlines[how](entry);
    if (isClaimed(entry)) {
      this.claimed.change(groupOfEntry(entry), runId, how);
      this.newClaims[how](runId);
    }
    if (exclusive !== undefined) this.changeLine(entry, exclusive, how);
    if (isInQueue(entry) && (exclusive === undefined || entry.place.holdsKey)) this.due[how](entry);
  }

  private changeLine(entry: Queued, exclusive: string, how: Change): void {
    const line = this.lines.get(exclusive) ?? new IndexedLine();
    const before = line.members.first;
    // A run that someone has edited out of the queue will never start, so it has no turn unless it has the key.
    const isMember = !isOver(entry) && (isInQueue(entry) || isClaimed(entry) || entry.place.holdsKey === true);
    line.change(entry, isMember, how);
    const after = line.members.first;
    if (line.isEmpty) this.lines.delete(exclusive);
    else this.lines.set(exclusive, line);
    if (how === "add" && entry.place.replaces) for (const { runId } of line.replaced()) this.toReview.add(runId);
    if (before === after) return;
    if (before && isInQueue(before) && !before.place.holdsKey) this.due.delete(before);
    if (after && isInQueue(after) && !after.place.holdsKey) this.due.add(after);
  }
}

const views = new WeakMap<Table, QueueView>();

function* viewOf(table: Table): Op<QueueView> {
  const known = views.get(table);
  if (known) return known;
  const view = new QueueView(table.entries);
  yield* visitAll(table.entries.values(), (entry) => view.update(undefined, entry));
  // A parent that came before its children seemed to have none.
  const candidates = [...view.toReview];
  view.toReview.clear();
  yield* visitAll(candidates, (id) => view.considerRun(table.entries.get(id)));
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
