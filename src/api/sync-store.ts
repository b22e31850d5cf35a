import type { ClaimOptions } from "../core/claims/rules.js";
import { callSync, checkRunId, checkWait, invalid, storeClosed, type WaitOptions, waitOf } from "../core/index.js";
import type { ClaimNextOptions } from "../core/queue/requests.js";
import type { Query } from "../core/runs/query.js";
import { summaryOf } from "../core/runs/summary.js";
import { EventReader, type ReadEventsOptions } from "../core/trace/reader.js";
import type { Backend, Caller } from "./backend.js";
import { checkNextOptions, openSession, sharedMethods, takeSnapshot, unreadAmong } from "./facade.js";
import { HeldRuns } from "./held-runs.js";
import { liveRunSync, refuseWaiting } from "./live-run.js";
import { searchRunsSync } from "./search.js";

/** The methods of `openStoreSync` that need no folder, and the function that runs them. */
export function syncStore(backend: Backend<"sync">) {
  let closed = false;
  const call: Caller<"sync"> = (operation, runId, start) =>
    callSync(operation, runId, () => {
      if (closed) throw storeClosed();
      return start();
    });

  function close(): void {
    try {
      if (!closed) call("close", undefined, () => backend.close());
    } finally {
      closed = true;
    }
  }

  const shared = sharedMethods<"sync">(backend, call);
  const held = new HeldRuns<void>();
  const methods = {
    ...shared,
    *scanRuns(query?: Query) {
      for (const run of call("scanRuns", undefined, () => takeSnapshot(backend, query))) yield summaryOf(run);
    },
    searchRuns: (text: string, query?: Query) => searchRunsSync(backend, call, text, query),
    *readEvents(runId: string, options: ReadEventsOptions = {}) {
      const [id, reader] = call("readEvents", runId, () => {
        if (options?.follow === true) throw invalid("follow", "absent, since a synchronous store cannot wait", true);
        return [checkRunId(runId), new EventReader(options)] as const;
      });
      do yield* call("readEvents", id, () => backend.readEvents(id, reader, waitOf(options)));
      while (!reader.caughtUp);
    },
    claimRun: (runId: string, options?: ClaimOptions) =>
      call("claimRun", runId, () => liveRunSync(openSession(backend, runId, options), shared, held)),
    claimNext: (options: ClaimNextOptions = {}) =>
      call("claimNext", undefined, () => {
        const { request, wait, waits } = checkNextOptions(options);
        refuseWaiting(waits);
        const next = backend.claimNext(request, wait);
        return typeof next === "number" ? undefined : liveRunSync(next, shared, held);
      }),
    listMessages: (runId: string, options?: WaitOptions) =>
      call("listMessages", runId, () => unreadAmong(backend.readMessages(checkRunId(runId), checkWait(options)))),
    close,
    [Symbol.dispose]: close,
  };
  return { methods, call };
}
