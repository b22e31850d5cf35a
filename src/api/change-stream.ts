// `scanRuns` and `watchRuns`, for any asynchronous store.

import { aborted, isStoreError } from "../model/errors.js";
import { checkQuery, type Query, type RunChange, type Selection } from "../model/query.js";
import { type RunSummary, summaryOf } from "../model/run.js";
import { publicError } from "../sys/failure.js";
import { leavable } from "./leavable.js";
import type { Lifetime, Span } from "./lifetime.js";

/** A scan that nothing slows down still gives the event loop a turn after this many runs. */
const SCAN_STRIDE = 4096;
/** A backlog older than this is brought up to date before more of it is handed out. */
const MAX_BACKLOG_AGE_MS = 50;

export async function* streamRuns(
  lifetime: Lifetime,
  query: Query | undefined,
  snapshot: () => Promise<Iterable<RunSummary>>,
): AsyncGenerator<RunSummary> {
  let count = 0;
  for (const run of await lifetime.call("scanRuns", undefined, snapshot)) {
    if (++count % SCAN_STRIDE === 0) await new Promise(setImmediate);
    if (query?.signal?.aborted) throw publicError(aborted(query.signal), "scanRuns");
    yield summaryOf(run);
  }
}

export interface ChangeSource {
  /** Catches up with the store. */
  refresh(): Promise<void>;
  take(): RunChange | undefined;
  /** Resolves when there may be more than the last refresh found, or when the span ends. */
  wait(): Promise<void>;
}

export function streamChanges(
  lifetime: Lifetime,
  query: Query,
  open: (selection: Selection, span: Span) => ChangeSource,
): AsyncGenerator<RunChange> {
  let span: Span | undefined;
  return leavable(changes(), () => span?.end());

  async function* changes(): AsyncGenerator<RunChange> {
    try {
      const selection = checkQuery(query, Infinity);
      span = lifetime.span(query, "changes");
      const { signal } = span;
      const source = open(selection, span);
      for (;;) {
        signal.throwIfAborted();
        await lifetime.call("watchRuns", undefined, () => source.refresh());
        const staleAt = performance.now() + MAX_BACKLOG_AGE_MS;
        let change: RunChange | undefined;
        do {
          signal.throwIfAborted();
          change = source.take();
          if (change) yield change;
        } while (change && performance.now() < staleAt);
        if (!change) await source.wait();
      }
    } catch (error) {
      const cause = span?.signal.aborted ? span.signal.reason : error;
      // Closing the store ends a watch that had begun, as reaching the end of a file would.
      if (!span || !isStoreError(cause, "CLOSED")) throw publicError(cause, "watchRuns");
    } finally {
      span?.end();
    }
  }
}
