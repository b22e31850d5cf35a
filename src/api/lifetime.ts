// What an asynchronous store has under way, so that closing it can wait for calls and end watches.
import { whenAborted } from "../model/abort.js";
import { aborted, storeClosed, timedOut } from "../model/errors.js";
import { MAX_TIMER_MS } from "../model/limits.js";
import type { WaitOptions } from "../model/options.js";
import { publicError } from "../sys/failure.js";

/** The reach of one call that waits. Its signal's reason is the error to throw. */
export interface Span {
  readonly signal: AbortSignal;
  /** Frees the timer and the listeners, and aborts `signal` if nothing else has. */
  end(): void;
}

export class Lifetime {
  private closed = false;
  private readonly pending = new Set<Promise<unknown>>();
  private readonly spans = new Set<AbortController>();

  /** Runs one public call. It starts at once, so calls keep the order in which they were made. */
  async call<T>(operation: string, runId: unknown, start: () => Promise<T>): Promise<T> {
    let work: Promise<T> | undefined;
    try {
      if (this.closed) throw storeClosed();
      work = start();
      this.pending.add(work);
      return await work;
    } catch (error) {
      throw publicError(error, operation, runId);
    } finally {
      if (work) this.pending.delete(work);
    }
  }

  /** For a call that may wait without end. Its signal aborts with the caller's, at the time limit, or on closing. */
  span({ signal, timeoutMs = Infinity }: WaitOptions, waitingFor: string): Span {
    if (this.closed) throw storeClosed();
    if (signal?.aborted) throw aborted(signal);
    const controller = new AbortController();
    const onAbort = (): void => controller.abort(aborted(signal as AbortSignal));
    const expire = (): void => controller.abort(timedOut(timeoutMs, waitingFor));
    const timer = timeoutMs <= MAX_TIMER_MS ? setTimeout(expire, timeoutMs).unref() : undefined;
    const stopListening = whenAborted(signal, onAbort);
    this.spans.add(controller);
    controller.signal.addEventListener("abort", () => {
      clearTimeout(timer);
      stopListening();
      this.spans.delete(controller);
    });
    return { signal: controller.signal, end: () => controller.abort(storeClosed()) };
  }

  async close(): Promise<void> {
    this.closed = true;
    for (const span of this.spans) span.abort(storeClosed());
    await Promise.allSettled(this.pending);
  }
}
