import { runSync } from "../drivers/sync.js";
import { invalid, storeClosed } from "../model/errors.js";
import type { ReadEventsOptions } from "../model/events.js";
import type { ClaimOptions } from "../model/live.js";
import type { Query } from "../model/query.js";
import { type Run, summaryOf } from "../model/run.js";
import { claimRun } from "../store/claim.js";
import { closeStore } from "../store/close.js";
import { TraceReader } from "../store/events.js";
import { snapshotRuns } from "../store/list.js";
import type { Session } from "../store/session.js";
import type { Store } from "../store/store.js";
import { publicError } from "../sys/failure.js";
import type { Op } from "../sys/op.js";
import { attend, liveRunSync } from "./live-run.js";
import { OPERATIONS, type Operation, open, runIdAmong } from "./operations.js";
import type { FileRunStoreSync, StoreOptions } from "./types.js";

// biome-ignore lint/correctness/useYield: as an operation, its errors are reported like those of any other call.
function* readOnce(store: Store, runId: unknown, options: ReadEventsOptions): Op<TraceReader> {
  const trace = new TraceReader(store, runId, options);
  if (trace.reader.follow) throw invalid("follow", "absent, since a synchronous store cannot wait", options.follow);
  return trace;
}

/** Opens the store in `runsDir`. Its calls return their results, and block the thread while they wait for a lock. */
export function openStoreSync<R extends Run = Run>(runsDir: string, options: StoreOptions = {}): FileRunStoreSync<R> {
  let closed = false;
  function call<T>(operation: string, runId: unknown, op: Op<T>): T {
    try {
      if (closed) throw storeClosed();
      return runSync(op);
    } catch (error) {
      throw publicError(error, operation, runId);
    }
  }
  const store = call("openStoreSync", undefined, open(runsDir, options));
  const sessions = new Set<Session>();

  function close(): void {
    try {
      if (!closed) call("close", undefined, closeStore(store, sessions));
    } finally {
      closed = true;
    }
  }

  const shared = Object.entries(OPERATIONS).map(([name, operation]) => [
    name,
    (...args: unknown[]) => call(name, runIdAmong(args), (operation as Operation)(store, ...args)),
  ]);
  return {
    ...Object.fromEntries(shared),
    dir: store.root,
    *scanRuns(query?: Query) {
      for (const run of call("scanRuns", undefined, snapshotRuns(store, query))) yield summaryOf(run);
    },
    *readEvents(runId: string, readOptions: ReadEventsOptions = {}) {
      const trace = call("readEvents", runId, readOnce(store, runId, readOptions));
      do yield* call("readEvents", runId, trace.page());
      while (!trace.reader.caughtUp);
    },
    claimRun(runId: string, claimOptions?: ClaimOptions) {
      const session = call("claimRun", runId, claimRun(store, runId, claimOptions));
      attend(store, session, sessions, runSync);
      return liveRunSync(session);
    },
    close,
    [Symbol.dispose]: close,
  };
}
