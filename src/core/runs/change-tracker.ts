import { Queue } from "../async/queue.js";
import { matches, type RunChange, type Selection } from "./query.js";
import { type RunSummary, summaryOf } from "./summary.js";

/**
 * What a watcher has been told, and what it has yet to hear. Only the latest state of a run waits here, so the backlog
 * of a slow consumer never outgrows the number of runs.
 */
export class ChangeTracker<T extends RunSummary> {
  private readonly told = new Map<string, T>();
  private readonly untold = new Map<string, T | undefined>();
  private readonly order = new Queue<string>();
  private started = false;

  constructor(
    readonly selection: Selection,
    private readonly isSame: (a: T, b: T) => boolean,
  ) {}

  /** Takes a run's current state. Undefined means that it is gone. */
  update(id: string, run: T | undefined): void {
    const known = this.told.get(id);
    const isSame = known && run && this.isSame(known, run);
    if (isSame) this.told.set(id, run);
    if (known ? !isSame : run && matches(run, this.selection)) {
      this.untold.set(id, run);
      this.order.push(id);
    } else if (this.untold.delete(id)) this.order.remove(id);
  }

  /** Takes one of all the matching runs, newest first. Those past the limit are reported only when they change. */
  listed(run: T): void {
    if (!this.started && this.untold.size >= this.selection.limit) this.told.set(run.runId, run);
    else this.update(run.runId, run);
  }

  /** Ends a listing, and returns the ids that the caller must still `update` if the listing lacked them. */
  endListing(): string[] {
    const wasStarted = this.started;
    this.started = true;
    return wasStarted ? [...this.told.keys(), ...this.untold.keys()] : [];
  }

  take(): RunChange | undefined {
    const id = this.order.shift();
    if (id === undefined) return undefined;
    const known = this.told.get(id);
    const run = this.untold.get(id);
    this.untold.delete(id);
    if (run && matches(run, this.selection)) {
      this.told.set(id, run);
      return { type: "saved", run: summaryOf(run) };
    }
    this.told.delete(id);
    return { type: "removed", run: summaryOf(run ?? (known as T)) };
  }
}
