// What an asynchronous store has under way, so that closing it can wait for calls and end watches.

import { whenAborted } from "../core/async/abort.js";
import { after } from "../core/async/clock.js";
import {
  aborted,
  type ErrorCode,
  isStoreError,
  publicError,
  storeClosed,
  timedOut,
  withoutStack,
} from "../core/errors.js";
import { MAX_TIMER_MS, type WaitOptions } from "../core/index.js";

/** One call that waits. Its signal's reason is the error to throw. */
export interface Span {
  readonly signal: AbortSignal;
  /** Frees the timer and the listeners, and aborts `signal` if nothing else has. */
  end(): void;
  /** The errors that end a stream without failing it. */
  endsOn?: readonly ErrorCode[];
}

export class Lifetime {
  private closed = false;
  private pending = 0;
  private onIdle?: () => void;
  private readonly spans = new Set<AbortController>();

  /** Runs one public call. It starts at once, so calls keep the order in which they were made. */
  readonly call = async <T>(operation: string, runId: unknown, start: () => Promise<T>): Promise<T> => {
    this.pending++;
    try {
      if (this.closed) throw storeClosed();
      return await start();
    } catch (error) {
      throw publicError(error, operation, runId);
    } finally {
      if (--this.pending === 0) this.onIdle?.();
    }
  };

  /** For a call that may wait without end. Its signal aborts with the caller's, at the time limit, or on closing. */
  span({ signal, timeoutMs = Infinity }: WaitOptions, waitingFor: string): Span {
    if (this.closed) throw storeClosed();
    if (signal?.aborted) throw aborted(signal);
    const controller = new AbortController();
    const onAbort = (): void => controller.abort(aborted(signal as AbortSignal));
    const expire = (): void => controller.abort(timedOut(timeoutMs, waitingFor));
    const cancel = timeoutMs <= MAX_TIMER_MS ? after(timeoutMs, expire, { keepsAlive: false }) : undefined;
    const stopListening = whenAborted(signal, onAbort);
    this.spans.add(controller);
    controller.signal.addEventListener("abort", () => {
      cancel?.();
      stopListening();
      this.spans.delete(controller);
    });
    return { signal: controller.signal, end: () => controller.abort(withoutStack(storeClosed)) };
  }

  /** For a call that yields as it goes. `produce` checks its arguments, and then begins its span. */
  stream<T>(
    operation: string,
    runId: unknown,
    produce: (begin: Lifetime["span"]) => AsyncGenerator<T>,
  ): AsyncGenerator<T> {
    let span: Span | undefined;
    const begin: Lifetime["span"] = (options, waitingFor) => (span = this.span(options, waitingFor));
    async function* guarded(): AsyncGenerator<T> {
      try {
        yield* produce(begin);
      } catch (error) {
        const cause = span?.signal.aborted ? span.signal.reason : error;
        if (!isStoreError(cause, ...(span?.endsOn ?? []))) throw publicError(cause, operation, runId);
      } finally {
        span?.end();
      }
    }
    const generator = guarded();
    const leave = generator.return.bind(generator);
    // A generator that is waiting would get to its `return` or `throw` only after its next item, which may never come.
    generator.return = (value) => {
      if (span) span.endsOn = ["CLOSED"];
      span?.end();
      return leave(value);
    };
    generator.throw = (error) => generator.return(undefined).then(() => Promise.reject(error));
    return generator;
  }

  async close(): Promise<void> {
    this.closed = true;
    for (const span of this.spans) span.abort(storeClosed());
    if (this.pending > 0) await new Promise<void>((resolve) => (this.onIdle = resolve));
  }
}
