// A worker's death counts against every step that was running, since nothing says which one caused it. So a step
// that has only its last attempt left after a death runs alone: it cannot kill a neighbour, or be killed by one.

import { monotonic } from "../core/async/clock.js";

/** The longest that such a step waits for ordinary ones, and then keeps them waiting. Either may take hours. */
const MAX_HOLD_MS = 30_000;

export class Isolation {
  private readonly running = new Set<object>();
  /** The steps that are to run alone, in order, each with the time at which it stops holding up ordinary ones. */
  private readonly suspects = new Map<object, number>();

  /** Whether the step may start now. If not, ask again later, or `leave`. */
  tryEnter(step: object, alone: boolean): boolean {
    if (alone && !this.suspects.has(step)) this.suspects.set(step, monotonic() + MAX_HOLD_MS);
    const [first, heldUntil = 0] = this.suspects.entries().next().value ?? [];
    const isHeld = monotonic() < heldUntil;
    if (alone ? first !== step || (isHeld && this.running.size > 0) : isHeld) return false;
    if (alone) this.suspects.set(step, monotonic() + MAX_HOLD_MS);
    this.running.add(step);
    return true;
  }

  leave(step: object): void {
    this.running.delete(step);
    this.suspects.delete(step);
  }
}
