import type { WaitOptions } from "../model/options.js";

/** Runs one run's writes in the order of their calls. Checkpoints that wait together are written, and synced, as one. */
export class Batcher<T> {
  private last: Promise<unknown> = Promise.resolve();
  private waiting?: { items: T[]; done: Promise<void> };

  constructor(private readonly write: (items: T[], options?: WaitOptions) => Promise<void>) {}

  add(item: T, options?: WaitOptions): Promise<void> {
    // One caller's signal or time limit must not fail another's checkpoint.
    if (options?.signal !== undefined || options?.timeoutMs !== undefined) {
      return this.after(() => this.write([item], options));
    }
    if (!this.waiting) {
      const items: T[] = [];
      const done = this.after(() => {
        if (this.waiting?.items === items) this.waiting = undefined;
        return this.write(items);
      });
      this.waiting = { items, done };
    }
    this.waiting.items.push(item);
    return this.waiting.done;
  }

  /** Runs `work` once all that was added before has ended, well or badly. */
  after<V>(work: () => Promise<V>): Promise<V> {
    this.waiting = undefined;
    const result = this.last.then(work, work);
    this.last = result;
    return result;
  }
}
