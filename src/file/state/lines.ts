// The runs of the index that share an exclusive key. A hint: `exclusive.ts` decides who holds a key.

import { SortedSet } from "../../core/data/sorted-set.js";
import { byId, type Queued } from "./due-runs.js";

const byTicket = (a: Queued, b: Queued): number => (a.place.ticket ?? 0) - (b.place.ticket ?? 0) || byId(a, b);
const holderFirst = (a: Queued, b: Queued): number =>
  Number(b.place.holdsKey ?? false) - Number(a.place.holdsKey ?? false) || byTicket(a, b);
const highestOrderFirst = (a: Queued, b: Queued): number => (b.place.order ?? 0) - (a.place.order ?? 0) || byId(a, b);

export class IndexedLine {
  /** The runs that are not over: the one that holds the key, and then the others by their tickets. */
  readonly members = new SortedSet(holderFirst);
  /** The members that replace those ahead of them, the latest first. */
  readonly replacers = new SortedSet<Queued>((a, b) => byTicket(b, a));
  /** The runs that have an order, in any status. */
  readonly ordered = new SortedSet(highestOrderFirst);

  get isEmpty(): boolean {
    return !this.members.first && !this.ordered.first;
  }

  get lastTicket(): number {
    return Math.max(this.members.first?.place.ticket ?? 0, this.members.last?.place.ticket ?? 0);
  }

  /** The members that a later one replaces. */
  replaced(): Queued[] {
    const replacer = this.replacers.first;
    const found: Queued[] = [];
    for (const member of replacer ? this.members : []) {
      if (byTicket(member, replacer as Queued) < 0) found.push(member);
      else if (!member.place.holdsKey) break;
    }
    return found;
  }

  change(run: Queued, isMember: boolean, how: "add" | "delete"): void {
    if (run.place.order !== undefined) this.ordered[how](run);
    if (!isMember) return;
    this.members[how](run);
    if (run.place.replaces) this.replacers[how](run);
  }
}
