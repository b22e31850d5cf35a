import { after, monotonic } from "../core/async/clock.js";
import { sleep } from "../core/async/sleep.js";
import { POLL_MS } from "../core/index.js";
import type { AsyncBackend, Subscription, Topic } from "./backend.js";
import type { Span } from "./lifetime.js";

/** A save notifies several times. Polls this far apart keep a watcher of a busy store from taking a whole core. */
const MIN_POLL_MS = 4;

/** Paces a loop that waits for other processes. The loop polls the store, and a notification only makes that sooner. */
export class Poller {
  private readonly subscription: Subscription;
  private notified = false;
  private startedAt = -Infinity;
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
    this.startedAt = monotonic();
    await this.subscription.renew?.();
  }

  /** Resolves at the next notification, when the next poll is due, or when the span ends. */
  async wait(): Promise<void> {
    if (!this.notified) {
      const cancel = after(POLL_MS, this.notify);
      await new Promise<void>((resolve) => (this.wake = resolve));
      cancel();
    }
    const leftMs = this.startedAt + MIN_POLL_MS - monotonic();
    if (leftMs > 0) await sleep(leftMs);
  }

  private readonly notify = (): void => {
    this.notified = true;
    this.wake?.();
  };
}
