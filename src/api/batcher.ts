import { lockKey } from "../core/async/keyed-mutex.js";
import { aborted, timedOut, type WaitOptions } from "../core/index.js";

/** Runs one run's writes in the order of their calls. Checkpoints that wait together are written, and synced, as one. */
export class Batcher<T> {
  private waiting?: { items: T[]; options: WaitOptions; done: Promise<void> };

  constructor(private readonly write: (items: T[], options: WaitOptions) => Promise<void>) {}

  add(item: T, options: WaitOptions): Promise<void> {
    // One caller's signal or time limit must not fail another's checkpoint.
    if (options.timeoutMs !== undefined) return this.after(() => this.write([item], options), options);
    if (!this.waiting || this.waiting.options.signal !== options.signal) {
      const items: T[] = [];
      const write = (): Promise<void> => {
        if (this.waiting?.items === items) this.waiting = undefined;
        return this.write(items, options);
      };
      const done = this.after(write, options);
      this.waiting = { items, options, done };
    }
    this.waiting.items.push(item);
    return this.waiting.done;
  }

  /** Runs `work` once all that was added before has ended, well or badly. */
  async after<V>(work: () => Promise<V>, { timeoutMs = Infinity, signal }: WaitOptions = {}): Promise<V> {
    this.waiting = undefined;
    const leave = await lockKey(this, timeoutMs, signal);
    if (!leave) throw signal?.aborted ? aborted(signal) : timedOut(timeoutMs, "the run's earlier writes");
    try {
      return await work();
    } finally {
      leave();
    }
  }
}
