// The real timers and clocks. A test runner may fake the global ones, before this module is loaded or after, and a call
// that waited on those would never return. Only times that callers see, such as `updatedAt`, come from `Date.now()`.

import timers from "node:timers";
import { scheduler } from "node:timers/promises";
import vm from "node:vm";
import { MAX_TIMER_MS } from "../limits.js";

export type Cancel = () => void;

const { setTimeout, clearTimeout } = timers;
const { uptime } = process;

/** Milliseconds on a clock that never jumps. Only differences mean anything. */
export const monotonic = (): number => uptime() * 1000;

/** The machine's wall clock: for leases, and for whatever is compared with the times of files and processes. */
export const realNow: () => number = /^function now\(\) \{\s*\[native code\]/.test(String(Date.now))
  ? Date.now
  : vm.runInNewContext("Date.now");

/** What the wall clock showed when Node started. */
export const nodeStartedAt = (): number => process.getBuiltinModule("node:perf_hooks").performance.timeOrigin;

/** Resolves once the event loop has polled for I/O. */
export const nextTurn = (): Promise<void> => scheduler.yield();

function startTimeout(ms: number, run: () => void, keepsAlive: boolean): Cancel {
  const timer = setTimeout(run, ms);
  if (!keepsAlive) timer.unref();
  return () => clearTimeout(timer);
}

/** No fake replaces this method on the prototype. It takes 50 times as long to cancel as a plain timer. */
function startWait(ms: number, run: () => void, keepsAlive: boolean): Cancel {
  const controller = new AbortController();
  const { signal } = controller;
  const waiting: Promise<void> = Object.getPrototypeOf(scheduler).wait.call(scheduler, ms, { signal, ref: keepsAlive });
  waiting.then(
    () => signal.aborted || run(),
    () => undefined,
  );
  return () => controller.abort();
}

// Fakes that were installed before this module was loaded have replaced the exports of `node:timers` too.
const start = setTimeout.name === "setTimeout" ? startTimeout : startWait;

/** Calls `run` once, after `ms` or 24 days, whichever is sooner. */
export function after(ms: number, run: () => void, { keepsAlive = true } = {}): Cancel {
  return start(Math.min(Math.max(ms, 0), MAX_TIMER_MS), run, keepsAlive);
}

/** Calls `tick` every `ms`, without keeping the process alive. */
export function every(ms: number, tick: () => void): Cancel {
  let cancel = start(ms, fire, false);
  function fire(): void {
    cancel = start(ms, fire, false);
    tick();
  }
  return () => cancel();
}

/** A timer for a loop that waits again and again, and does not mind waking early. It is set anew only for an earlier time. */
export class Alarm {
  private dueAt = Infinity;
  private cancel?: Cancel;

  constructor(private readonly ring: () => void) {}

  ringBy(ms: number): void {
    const dueAt = monotonic() + Math.min(ms, MAX_TIMER_MS);
    if (dueAt >= this.dueAt - 1) return;
    this.stop();
    this.dueAt = dueAt;
    this.cancel = after(ms, () => {
      this.dueAt = Infinity;
      this.ring();
    });
  }

  stop(): void {
    this.cancel?.();
    this.dueAt = Infinity;
  }
}
