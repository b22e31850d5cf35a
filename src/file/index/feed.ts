// Feeds a watcher from the index.

import type { RunId } from "../../core/index.js";
import { ChangeTracker } from "../../core/runs/change-tracker.js";
import type { RunChange, Selection } from "../../core/runs/query.js";
import { visitAll } from "../names.js";
import type { Op } from "../sys/index.js";
import type { Entry } from "./entry.js";
import type { RunIndex } from "./run-index.js";
import type { Table } from "./table.js";

function isSame(a: Entry, b: Entry): boolean {
  // Two checkpoints can share a millisecond. A log that has only just been started or removed is not a change.
  const checkpointed = a.logBytes !== undefined && b.logBytes !== undefined && a.logBytes !== b.logBytes;
  return a.check === b.check && a.updatedAt === b.updatedAt && !checkpointed;
}

export class IndexFeed {
  private readonly tracker: ChangeTracker<Entry>;
  private table?: Table;
  /** Whether `table` was compared whole, and every change since has been passed on. */
  private inStep = false;
  /** What the store's other calls see may be out of date by the next `take`, so it waits here for the next `refresh`. */
  private readonly changed = new Set<RunId>();

  constructor(
    private readonly index: RunIndex,
    selection: Selection,
  ) {
    this.tracker = new ChangeTracker(selection, isSame);
    index.listeners.add(this.listener);
  }

  private readonly listener = (id?: RunId): void => {
    if (id === undefined) this.inStep = false;
    else if (this.inStep && this.table?.entries.has(id)) this.changed.add(id);
    else if (this.inStep) {
      this.changed.delete(id);
      this.tracker.update(id, undefined);
    }
  };

  close(): void {
    this.index.listeners.delete(this.listener);
  }

  refresh(signal: AbortSignal): Op<void> {
    return this.index.listing({ signal }, ({ table }) => this.compare(table));
  }

  take(): RunChange | undefined {
    return this.tracker.take();
  }

  private *compare(table: Table): Op<void> {
    const { tracker } = this;
    const changed = [...this.changed];
    this.changed.clear();
    if (this.inStep && table === this.table)
      return yield* visitAll(changed, (id) => tracker.update(id, table.entries.get(id)));
    this.table = table;
    this.inStep = true;
    yield* visitAll(yield* table.select({ ...tracker.selection, after: undefined }, Infinity), (run) =>
      tracker.listed(run),
    );
    yield* visitAll(tracker.endListing(), (id) => tracker.update(id, table.entries.get(id as RunId)));
  }
}
