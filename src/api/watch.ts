// The calls that scan, follow or wait, for any asynchronous store.

import { monotonic, nextTurn } from "../core/async/clock.js";
import { aborted, checkRunId, checkWait, POLL_MS, publicError, quote, type WaitOptions } from "../core/index.js";
import type { ClaimNextOptions } from "../core/queue/requests.js";
import { checkQuery, type Query, type RunChange } from "../core/runs/query.js";
import { type RunSummary, summaryOf } from "../core/runs/summary.js";
import { EventReader, type EventRecord, type ReadEventsOptions } from "../core/trace/reader.js";
import type { AsyncBackend } from "./backend.js";
import { checkNextOptions, takeSnapshot } from "./facade.js";
import type { Lifetime } from "./lifetime.js";
import { Poller, pollUntil } from "./poller.js";

/** A scan that nothing slows down still gives the event loop a turn after this many runs. */
const SCAN_STRIDE = 4096;
/** A backlog older than this is brought up to date before more of it is handed out. */
const MAX_BACKLOG_AGE_MS = 50;

export async function* scanRuns(backend: AsyncBackend, { call }: Lifetime, query?: Query): AsyncGenerator<RunSummary> {
  let count = 0;
  for (const run of await call("scanRuns", undefined, () => takeSnapshot<"async">(backend, query))) {
    if (++count % SCAN_STRIDE === 0) await nextTurn();
    if (query?.signal?.aborted) throw publicError(aborted(query.signal), "scanRuns");
    yield summaryOf(run);
  }
}

export function watchRuns(backend: AsyncBackend, lifetime: Lifetime, query: Query): AsyncGenerator<RunChange> {
  return lifetime.stream("watchRuns", undefined, async function* (begin) {
    const selection = checkQuery(query, Infinity);
    const span = begin(query, "changes");
    // Closing the store ends a watch, as reaching the end of a file would.
    span.endsOn = ["CLOSED"];
    const { signal } = span;
    const feed = backend.openFeed(selection);
    const poller = new Poller(backend, { kind: "run" }, span);
    signal.addEventListener("abort", () => feed.close?.());
    for (;;) {
      await poller.start();
      await lifetime.call("watchRuns", undefined, () => feed.refresh(signal));
      const staleAt = monotonic() + MAX_BACKLOG_AGE_MS;
      let change: RunChange | undefined;
      do {
        signal.throwIfAborted();
        change = feed.take();
        if (change) yield change;
      } while (change && monotonic() < staleAt);
      if (!change) await poller.wait();
    }
  });
}

export function waitForRun(backend: AsyncBackend, lifetime: Lifetime, runId: unknown, options: WaitOptions) {
  const id = checkRunId(runId);
  const poll = backend.pollRun(id);
  const what = `the run ${quote(id)} to stop running`;
  const waiting = { topic: { kind: "run", id }, what } as const;
  return pollUntil(backend, lifetime, checkWait(options), waiting, async (wait) => (await poll(wait)) ?? Infinity);
}

export async function claimNext(backend: AsyncBackend, lifetime: Lifetime, options: ClaimNextOptions) {
  const { request, wait, waits } = checkNextOptions(options);
  let sureAt = -Infinity;
  // Each write notifies every waiting worker, even before its commit, so the polls between two timed ones are quick.
  function poll(left: WaitOptions) {
    const isQuick = monotonic() - sureAt < POLL_MS;
    if (!isQuick) sureAt = monotonic();
    return backend.claimNext({ isQuick, ...request }, left);
  }
  const next = await (waits
    ? pollUntil(backend, lifetime, wait, { topic: { kind: "queue" }, what: "a run" }, poll)
    : poll(wait));
  return typeof next === "number" ? undefined : next;
}

export function streamEvents(backend: AsyncBackend, lifetime: Lifetime, runId: unknown, options: ReadEventsOptions) {
  return lifetime.stream("readEvents", runId, async function* (begin): AsyncGenerator<EventRecord> {
    const id = checkRunId(runId);
    const reader = new EventReader(options);
    const span = begin(options, "events");
    const { signal } = span;
    const poller = reader.follow ? new Poller(backend, { kind: "events", id }, span) : undefined;
    const wait = { signal, timeoutMs: poller ? Infinity : options.timeoutMs };
    for (;;) {
      signal.throwIfAborted();
      await poller?.start();
      const records = await lifetime.call("readEvents", id, () => backend.readEvents(id, reader, wait));
      // For a follower, both mean that nothing more will come.
      if (poller) span.endsOn = ["CLOSED", "RUN_NOT_FOUND"];
      for (const record of records) {
        signal.throwIfAborted();
        yield record;
      }
      if (reader.caughtUp && !poller) return;
      if (reader.caughtUp) await poller?.wait();
    }
  });
}
