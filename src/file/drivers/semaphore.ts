// Bounds how many asynchronous operations work with files at once, so that any number of calls can share the process's
// descriptors and memory. An operation releases its permit whenever it waits for something other than the disk, so
// those that hold one always get done.
import { Queue } from "../../core/async/queue.js";

/** Several times what Node's thread pool can serve. An operation has up to five files open, its locks among them. */
const PERMITS = 16;

let free = PERMITS;
const newcomers = new Queue<() => void>();
const urgent = new Queue<() => void>();

export class Permit {
  private held = false;

  /** Heartbeats are urgent, and so is an operation that has had a permit before, since it may hold locks. */
  constructor(private isUrgent: boolean) {}

  /** Gives a promise only if there is a wait. */
  acquire(): Promise<void> | undefined {
    if (this.held) return undefined;
    const queue = this.isUrgent ? urgent : newcomers;
    this.isUrgent = true;
    this.held = free > 0;
    if (free > 0) return void free--;
    return new Promise((resolve) =>
      queue.push(() => {
        this.held = true;
        resolve();
      }),
    );
  }

  release(): void {
    if (!this.held) return;
    this.held = false;
    const next = urgent.shift() ?? newcomers.shift();
    if (next) next();
    else free++;
  }
}
