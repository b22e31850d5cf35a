// The queued runs of the index in the order in which they are handed out. A hint: each is checked under its lock.

import { SortedSet } from "../../core/data/sorted-set.js";
import { dueAt } from "../../core/queue/transitions.js";
import type { QueuePlace } from "../../core/runs/summary.js";
import type { Entry } from "../index/entry.js";

export type Queued = Entry & { readonly place: QueuePlace };

export const byId = (a: Entry, b: Entry): number => (a.runId < b.runId ? -1 : Number(a.runId > b.runId));
const byTime = (a: Queued, b: Queued): number => (a.runAt ?? 0) - (b.runAt ?? 0);
const byDueTime = (a: Queued, b: Queued): number => byTime(a, b) || byId(a, b);

function byPlace(a: Queued, b: Queued): number {
  const x = a.place;
  const y = b.place;
  return y.priority - x.priority || byTime(a, b) || x.queuedAt - y.queuedAt || x.serial - y.serial || byId(a, b);
}

export const isAhead = (a: Queued, b: Queued): boolean => byPlace(a, b) < 0;

export const groupOfEntry = ({ group, flowName }: Queued): string => group ?? flowName;

/** The due runs of one flow, by group, and the first of each group. A full group is passed over in one step. */
interface Flow {
  readonly groups: Map<string, SortedSet<Queued>>;
  readonly heads: SortedSet<Queued>;
}

export interface Filter {
  readonly flows?: readonly string[];
  isFull(group: string): boolean;
  isSkipped(run: Queued): boolean;
}

/** `best`, or the first of these runs that is not skipped if that is ahead of it. */
function earlier(
  best: Queued | undefined,
  runs: Iterable<Queued> = [],
  isSkipped: Filter["isSkipped"],
): Queued | undefined {
  for (const run of runs) if (!isSkipped(run)) return best && isAhead(best, run) ? best : run;
  return best;
}

export class DueRuns {
  private readonly delayed = new SortedSet(byDueTime);
  private readonly flows = new Map<string, Flow>();

  add(run: Queued): void {
    const time = dueAt(run.runAt, run.place.queuedAt);
    if (time === -Infinity) this.change(run, "add");
    else if (time < Infinity) this.delayed.add(run);
  }

  delete(run: Queued): void {
    this.delayed.delete(run);
    this.change(run, "delete");
  }

  /** When the next run falls due. */
  get nextDueAt(): number {
    return this.delayed.first?.runAt ?? Infinity;
  }

  /** Makes up to `count` runs due. False if there are more. */
  advance(now: number, count: number): boolean {
    for (let left = count; this.nextDueAt <= now; left--) {
      if (left === 0) return false;
      const run = this.delayed.first as Queued;
      this.delayed.delete(run);
      this.change(run, "add");
    }
    return true;
  }

  first({ flows = [...this.flows.keys()], isFull, isSkipped }: Filter): Queued | undefined {
    let best: Queued | undefined;
    for (const name of flows) {
      const flow = this.flows.get(name);
      for (const head of flow?.heads ?? []) {
        if (best && byPlace(best, head) < 0) break;
        if (isFull(groupOfEntry(head))) continue;
        best = earlier(best, flow?.groups.get(groupOfEntry(head)), isSkipped);
      }
    }
    return best;
  }

  firstOfGroup(group: string, flows: Filter["flows"], isSkipped: Filter["isSkipped"]): Queued | undefined {
    let best: Queued | undefined;
    for (const name of flows ?? this.flows.keys())
      best = earlier(best, this.flows.get(name)?.groups.get(group), isSkipped);
    return best;
  }

  private change(run: Queued, how: "add" | "delete"): void {
    const flow = this.flows.get(run.flowName) ?? { groups: new Map(), heads: new SortedSet(byPlace) };
    const group: SortedSet<Queued> = flow.groups.get(groupOfEntry(run)) ?? new SortedSet(byPlace);
    const before = group.first;
    group[how](run);
    const { first } = group;
    if (first === before) return;
    if (before) flow.heads.delete(before);
    if (first) flow.heads.add(first);
    if (first) flow.groups.set(groupOfEntry(run), group);
    else flow.groups.delete(groupOfEntry(run));
    if (flow.groups.size > 0) this.flows.set(run.flowName, flow);
    else this.flows.delete(run.flowName);
  }
}
