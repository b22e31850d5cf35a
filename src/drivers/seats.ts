// Bounds how many asynchronous operations work with files at once, so that any number of calls can share the process's
// descriptors. An operation gives its seat up whenever it waits for something other than the disk, so those who are
// seated always get done.
import { Line } from "./line.js";

/** Several times what Node's thread pool can serve. An operation has up to three files open. */
const SEATS = 32;

let free = SEATS;
const newcomers = new Line<() => void>();
const urgent = new Line<() => void>();

export class Seat {
  private taken = false;

  /** Heartbeats are urgent, and so is an operation that has had a seat before, since it may hold locks. */
  constructor(private isUrgent: boolean) {}

  /** Gives a promise only if there is a wait. */
  take(): Promise<void> | undefined {
    if (this.taken) return undefined;
    const line = this.isUrgent ? urgent : newcomers;
    this.taken = true;
    this.isUrgent = true;
    if (free === 0) return new Promise((resolve) => line.join(resolve));
    free--;
    return undefined;
  }

  leave(): void {
    if (!this.taken) return;
    this.taken = false;
    const next = urgent.take() ?? newcomers.take();
    if (next) next();
    else free++;
  }
}
