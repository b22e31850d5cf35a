// What a watcher has been told, and what it has yet to hear. Changes are noted by id and looked up when they are
// taken, so a slow consumer gets the latest state and the backlog never outgrows the number of runs.
import type { Entry } from "../catalog/entry.js";
import { STRIDE } from "../catalog/order.js";
import type { Table } from "../catalog/table.js";
import type { RunId } from "../model/ids.js";
import { matches, type RunChange, type Selection } from "../model/query.js";
import { summaryOf } from "../model/run.js";
import { type Op, sys } from "../sys/op.js";
import type { Store } from "./store.js";

function isSame(a: Entry, b: Entry): boolean {
  // Two checkpoints can share a millisecond. A log that has only just been started or removed is no news.
  const checkpointed = a.logBytes !== undefined && b.logBytes !== undefined && a.logBytes !== b.logBytes;
  return a.check === b.check && a.updatedAt === b.updatedAt && !checkpointed;
}

export class Feed {
  private readonly told = new Map<RunId, Entry>();
  private readonly changed = new Set<RunId>();
  /** One iterator for many takes: a new one would first step over every id that was taken before. */
  private queue = this.changed.values();
  private table?: Table;
  private anyMayHaveChanged = false;

  constructor(
    private readonly store: Store,
    private readonly selection: Selection,
  ) {
    store.catalog.beginListing();
    store.catalog.listeners.add(this.listener);
  }

  private readonly listener = (id?: RunId): void => {
    if (id === undefined) this.anyMayHaveChanged = true;
    else if (!this.table || this.anyMayHaveChanged) return;
    else if (this.told.has(id) || this.table.entries.has(id)) this.changed.add(id);
    // A run that came and went unseen is forgotten.
    else this.changed.delete(id);
  };

  close(): void {
    this.store.catalog.listeners.delete(this.listener);
    this.told.clear();
    this.changed.clear();
    this.table = undefined;
  }

  /** Catches up with the disk. */
  refresh(signal: AbortSignal): Op<void> {
    // Repairing the index at each change would write into a store that is being removed or restored.
    const lookOnly = this.table !== undefined;
    return this.store.catalog.use({ read: "all", lookOnly }, { signal }, ({ table }) => this.adopt(table));
  }

  private *adopt(table: Table): Op<void> {
    const first = !this.table;
    const compareAll = this.anyMayHaveChanged || table !== this.table;
    this.table = table;
    this.anyMayHaveChanged = false;
    if (!compareAll) return;
    let seen = 0;
    for (const entry of yield* table.select({ ...this.selection, after: undefined }, Infinity)) {
      const known = this.told.get(entry.runId);
      // Runs beyond the limit are left out of the first snapshot, and reported when they change.
      if (known ? isSame(known, entry) : first && seen >= this.selection.limit) this.told.set(entry.runId, entry);
      else this.changed.add(entry.runId);
      if (++seen % STRIDE === 0) yield* sys.breathe();
    }
    for (const [id, known] of this.told) {
      if (table.entries.get(id) !== known) this.changed.add(id);
      if (++seen % STRIDE === 0) yield* sys.breathe();
    }
  }

  take(): RunChange | undefined {
    while (this.changed.size > 0) {
      const next = this.queue.next();
      if (next.done) {
        this.queue = this.changed.values();
        continue;
      }
      const id = next.value;
      this.changed.delete(id);
      const [known, entry] = [this.told.get(id), this.table?.entries.get(id)];
      if (entry && matches(entry, this.selection)) {
        this.told.set(id, entry);
        if (!known || !isSame(known, entry)) return { type: "saved", run: summaryOf(entry) };
      } else if (known) {
        this.told.delete(id);
        return { type: "removed", run: summaryOf(entry ?? known) };
      }
    }
    return undefined;
  }
}
