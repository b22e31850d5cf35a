// `readEvents`, for any asynchronous store.

import { isStoreError } from "../model/errors.js";
import type { EventReader, EventRecord } from "../model/events.js";
import type { WaitOptions } from "../model/options.js";
import { publicError } from "../sys/failure.js";
import { leavable } from "./leavable.js";
import type { Lifetime, Span } from "./lifetime.js";

export interface EventSource {
  readonly reader: EventReader;
  page(span: Span): Promise<EventRecord[]>;
  /** Resolves when there may be more than the last page had, or when the span ends. */
  wait(span: Span): Promise<void>;
}

/** `open` checks the arguments. */
export function streamEvents(
  lifetime: Lifetime,
  runId: unknown,
  options: WaitOptions,
  open: () => EventSource,
): AsyncGenerator<EventRecord> {
  let span: Span | undefined;
  let following = false;
  let left = false;
  return leavable(events(), () => {
    left = true;
    span?.end();
  });

  async function* events(): AsyncGenerator<EventRecord> {
    try {
      const source = open();
      const own = lifetime.span(options, "events");
      span = own;
      for (;;) {
        own.signal.throwIfAborted();
        const records = await lifetime.call("readEvents", runId, () => source.page(own));
        following = source.reader.follow;
        for (const record of records) {
          own.signal.throwIfAborted();
          yield record;
        }
        if (!source.reader.caughtUp) continue;
        if (!following) return;
        await source.wait(own);
      }
    } catch (error) {
      const cause = span?.signal.aborted ? span.signal.reason : error;
      if (left && isStoreError(cause, "CLOSED")) return;
      // For a follower, both mean that nothing more will come.
      if (!following || !isStoreError(cause, "CLOSED", "RUN_NOT_FOUND")) throw publicError(cause, "readEvents", runId);
    } finally {
      span?.end();
    }
  }
}
