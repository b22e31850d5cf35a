import { whenAborted } from "../core/async/abort.js";
import { after, monotonic } from "../core/async/clock.js";
import { sleep } from "../core/async/sleep.js";
import { isStoreError, POLL_MS, type WaitOptions } from "../core/index.js";
import type { AsyncBackend, Subscription, Topic } from "./backend.js";
import type { Lifetime, Span } from "./lifetime.js";

/** Polls this far apart, on average, keep a watcher of a busy store from taking a whole core. */
const MIN_POLL_MS = 4;
/** One write notifies before its commit and after it, so after a quiet spell this many polls need no pause. */
const BURST = 4;

/** Paces a loop that waits for other processes. The loop polls the store, and a notification only makes that sooner. */
export class Poller {
  private readonly subscription: Subscription;
  private notified = false;
  private nextPollAt = -Infinity;
  private wake?: () => void;

  constructor(
    backend: AsyncBackend,
    topic: Topic,
    private readonly span: Span,
  ) {
    this.subscription = backend.subscribe(topic, this.notify);
    span.signal.addEventListener("abort", () => {
      this.subscription.close();
      this.notify();
    });
  }

  /** Call before each poll, so that a change during the poll ends the wait after it. Throws once the span has ended. */
  async start(): Promise<void> {
    this.span.signal.throwIfAborted();
    this.notified = false;
    this.nextPollAt = Math.max(this.nextPollAt, monotonic() - BURST * MIN_POLL_MS) + MIN_POLL_MS;
    await this.subscription.renew?.();
  }

  /** Resolves at the next notification, when the next poll is due, or when the span ends. */
  async wait(atMostMs = POLL_MS): Promise<void> {
    if (!this.notified) {
      const cancel = after(Math.min(atMostMs, POLL_MS), this.notify);
      await new Promise<void>((resolve) => (this.wake = resolve));
      cancel();
    }
    const leftMs = this.nextPollAt - monotonic();
    if (leftMs > 0) await sleep(leftMs);
  }

  readonly notify = (): void => {
    this.notified = true;
    this.wake?.();
  };
}

export interface Waiting {
  readonly topic: Topic;
  /** Completes "waited so long for ...". */
  readonly what: string;
  /** Ends the wait with its reason, once a poll has found nothing. */
  readonly stop?: AbortSignal;
}

/** Polls until `poll` gives a result instead of the milliseconds until the next is due. A result is never dropped. */
export async function pollUntil<T extends object>(
  backend: AsyncBackend,
  lifetime: Lifetime,
  options: WaitOptions,
  { topic, what, stop }: Waiting,
  poll: (wait: WaitOptions) => Promise<T | number>,
): Promise<T> {
  const span = lifetime.span(options, what);
  let poller: Poller | undefined;
  const stopListening = whenAborted(stop, () => poller?.notify());
  try {
    // However short the time limit, what is there already is an answer. It costs no subscription either.
    let outcome = await poll(
      (options.timeoutMs ?? Infinity) < POLL_MS
        ? { signal: options.signal }
        : { signal: span.signal, timeoutMs: Infinity },
    );
    while (typeof outcome === "number") {
      stop?.throwIfAborted();
      span.signal.throwIfAborted();
      if (!poller) {
        poller = new Poller(backend, topic, span);
        await poller.start();
        // No notification covers the moment since the first poll, so the second comes soon in any case.
        outcome = Math.min(outcome, MIN_POLL_MS);
      }
      await poller.wait(outcome);
      await poller.start();
      outcome = await poll({ signal: span.signal, timeoutMs: Infinity });
    }
    return outcome;
  } catch (error) {
    throw span.signal.aborted && isStoreError(error, "ABORTED") ? span.signal.reason : error;
  } finally {
    stopListening();
    span.end();
  }
}
