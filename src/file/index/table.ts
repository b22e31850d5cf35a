// The summaries in memory. Each shape of query gets an index on first use, so that a page costs its own size.

import type { RunId } from "../../core/index.js";
import type { OrderBy, Selection } from "../../core/runs/query.js";
import type { RunSummary } from "../../core/runs/summary.js";
import { visitAll } from "../names.js";
import type { Op } from "../sys/index.js";
import type { Entry } from "./entry.js";
import { merge, rankOf, sorted } from "./order.js";

/** An index takes 8 bytes a run. */
const MAX_INDEXES = 12;
/** After this many changes without a query, building the indexes again is cheaper than keeping them current. */
const MAX_UPDATES = 512;

type Facets = Pick<RunSummary, "flowName" | "group" | "parentRunId" | "labels"> & {
  status?: string;
  substatus?: string;
};

interface Index {
  readonly orderBy: OrderBy;
  groupOf(run: Facets): string | undefined;
  readonly groups: Map<string, Entry[]>;
}

function shapeOf({ orderBy, flowName, group, statuses, substatuses, parentRunId, labels }: Selection): string {
  const keys = labels.length === 0 ? "" : JSON.stringify(labels.map(([key]) => key));
  const parent = parentRunId === undefined ? "" : parentRunId === null ? "N" : "P";
  return `${orderBy}${flowName === undefined ? "" : "F"}${group === undefined ? "" : "G"}${statuses ? "S" : ""}${substatuses ? "U" : ""}${parent}${keys}`;
}

/** Runs that agree in all the fields that the selection filters by share a group. */
function grouping({
  flowName,
  group: queueGroup,
  statuses,
  substatuses,
  parentRunId,
  labels,
}: Selection): Index["groupOf"] {
  const facets: ((run: Facets) => unknown)[] = labels.map(
    ([key]) =>
      (run) =>
        run.labels?.[key],
  );
  if (flowName !== undefined) facets.push((run) => run.flowName);
  if (queueGroup !== undefined) facets.push((run) => run.group);
  if (parentRunId === null) facets.push((run) => (run.parentRunId === undefined ? "" : undefined));
  else if (parentRunId !== undefined) facets.push((run) => run.parentRunId);
  if (substatuses) facets.push((run) => run.substatus);
  if (statuses) facets.push((run) => run.status);
  return (run) => {
    let group = "";
    for (const facet of facets) {
      const value = facet(run);
      if (typeof value !== "string") return undefined;
      group += `${value.length}:${value}`;
    }
    return group;
  };
}

function listFor(index: Index, entry: Entry): Entry[] | undefined {
  const group = index.groupOf(entry);
  if (group === undefined) return undefined;
  let list = index.groups.get(group);
  if (!list) {
    list = [];
    index.groups.set(group, list);
  }
  return list;
}

export class Table {
  readonly entries = new Map<RunId, Entry>();
  /** The runs that have a checkpoint log. */
  readonly live = new Set<RunId>();
  /** Each is told of every change, once `entries` has it. */
  readonly listeners: ((id: RunId, old: Entry | undefined, entry: Entry | undefined) => void)[] = [];
  private readonly indexes = new Map<string, Index>();
  private lastUsed?: Index;
  private updates = 0;

  /** Replaces a run's entry, or removes it. */
  set(id: RunId, entry: Entry | undefined): void {
    const old = this.entries.get(id);
    if (old === entry) return;
    if (entry) this.entries.set(entry.runId, entry);
    else this.entries.delete(id);
    if (entry?.logBytes !== undefined) this.live.add(id);
    else if (old) this.live.delete(id);
    for (const listener of this.listeners) listener(id, old, entry);

    if (this.indexes.size === 0) return;
    if (++this.updates > MAX_UPDATES) this.indexes.clear();
    for (const index of this.indexes.values()) {
      const { orderBy } = index;
      const from = old && listFor(index, old);
      from?.splice(rankOf(from, orderBy, { time: (old as Entry)[orderBy], runId: id }), 1);
      if (old && from?.length === 0) index.groups.delete(index.groupOf(old) as string);
      const to = entry && listFor(index, entry);
      to?.splice(rankOf(to, orderBy, { time: (entry as Entry)[orderBy], runId: id }), 0, entry as Entry);
    }
  }

  /** The first `count` selected entries, in the selection's order. */
  *select(selection: Selection, count: number): Op<Entry[]> {
    let found: Entry[] = [];
    for (const list of listsOf(yield* this.indexFor(selection), selection)) {
      const [start, end] = rangeOf(list, selection);
      const part = selection.ascending
        ? list.slice(start, Math.min(end, start + count))
        : list.slice(Math.max(start, end - count), end);
      found = found.length === 0 ? part : yield* merge(found, part, selection.orderBy);
    }
    if (selection.ascending) return found.slice(0, count);
    return (found.length > count ? found.slice(-count) : found).reverse();
  }

  *count(selection: Selection): Op<number> {
    let total = 0;
    for (const list of listsOf(yield* this.indexFor(selection), selection)) {
      const [start, end] = rangeOf(list, selection);
      total += Math.max(0, end - start);
    }
    return total;
  }

  private *indexFor(selection: Selection): Op<Index> {
    const shape = shapeOf(selection);
    const index = this.indexes.get(shape) ?? (yield* this.build(selection, shape));
    this.updates = 0;
    if (index === this.lastUsed) return index;
    this.lastUsed = index;
    // A Map remembers insertion order, so its first key is the least recently used.
    this.indexes.delete(shape);
    this.indexes.set(shape, index);
    if (this.indexes.size > MAX_INDEXES) this.indexes.delete(this.indexes.keys().next().value as string);
    return index;
  }

  private *build(selection: Selection, shape: string): Op<Index> {
    const { orderBy } = selection;
    const index: Index = { orderBy, groupOf: grouping(selection), groups: new Map() };
    if (shape === orderBy) {
      index.groups.set("", yield* sorted([...this.entries.values()], orderBy));
      return index;
    }
    const everything = yield* this.indexFor({ labels: [], since: 0, until: 0, limit: 0, orderBy });
    yield* visitAll(everything.groups.get("") ?? [], (entry) => listFor(index, entry)?.push(entry));
    return index;
  }
}

/** One list for each selected status or substatus. */
function listsOf({ groups, groupOf }: Index, selection: Selection): Entry[][] {
  const { flowName = "", group, statuses, substatuses } = selection;
  const parentRunId = selection.parentRunId ?? undefined;
  const labels = selection.labels.length === 0 ? undefined : Object.fromEntries(selection.labels);
  const listOf = (state?: string): Entry[] =>
    groups.get(groupOf({ flowName, group, parentRunId, labels, status: state, substatus: state }) as string) ?? [];
  return (substatuses ?? statuses)?.map(listOf) ?? [listOf()];
}

function rangeOf(list: readonly Entry[], { orderBy, since, until, after, ascending }: Selection): [number, number] {
  const start = since === -Infinity ? 0 : rankOf(list, orderBy, { time: since, runId: "" });
  const end = until === Infinity ? list.length : rankOf(list, orderBy, { time: until, runId: "" });
  if (!after) return [start, end];
  // No id has a NUL, so this is the first place behind the cursor's run.
  if (ascending) return [Math.max(start, rankOf(list, orderBy, { ...after, runId: `${after.runId}\0` })), end];
  return [start, Math.min(end, rankOf(list, orderBy, after))];
}
