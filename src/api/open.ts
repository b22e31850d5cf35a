import { runAsync } from "../drivers/async.js";
import type { ClaimOptions } from "../model/live.js";
import type { WaitOptions } from "../model/options.js";
import type { Query } from "../model/query.js";
import type { Run } from "../model/run.js";
import { claimRun } from "../store/claim.js";
import { closeStore } from "../store/close.js";
import { snapshotRuns } from "../store/list.js";
import type { Session } from "../store/session.js";
import { publicError } from "../sys/failure.js";
import { streamingMethods } from "./artifacts.js";
import { streamRuns } from "./change-stream.js";
import { Lifetime } from "./lifetime.js";
import { attend, driven, liveRun } from "./live-run.js";
import { OPERATIONS, type Operation, open, runIdAmong } from "./operations.js";
import type { FileRunStore, StoreOptions } from "./types.js";
import { waitForRun, watchRuns } from "./watch.js";

/** Opens the store in `runsDir`. No call on it blocks the event loop on I/O or on a lock. */
export async function openStore<R extends Run = Run>(
  runsDir: string,
  options: StoreOptions = {},
): Promise<FileRunStore<R>> {
  const lifetime = new Lifetime();
  const store = await lifetime.call("openStore", undefined, () => runAsync(open(runsDir, options)));
  const sessions = new Set<Session>();
  let closing: Promise<void> | undefined;

  function close(): Promise<void> {
    closing ??= lifetime
      .close()
      .then(() => runAsync(closeStore(store, sessions)))
      .catch((error) => Promise.reject(publicError(error, "close")));
    return closing;
  }

  const shared = Object.entries(OPERATIONS).map(([name, operation]) => [
    name,
    (...args: unknown[]) =>
      lifetime.call(name, runIdAmong(args), () => runAsync((operation as Operation)(store, ...args))),
  ]);
  return {
    ...Object.fromEntries(shared),
    ...streamingMethods(store, lifetime),
    dir: store.root,
    scanRuns: (query?: Query) => streamRuns(lifetime, query, () => runAsync(snapshotRuns(store, query))),
    claimRun: (runId: string, claimOptions?: ClaimOptions) =>
      lifetime.call("claimRun", runId, async () => {
        const session = await runAsync(claimRun(store, runId, claimOptions));
        attend(store, session, sessions, runAsync);
        return liveRun(driven(session), lifetime);
      }),
    waitForRun: (runId: string, waitOptions?: WaitOptions) =>
      lifetime.call("waitForRun", runId, () => waitForRun(store, lifetime, runId, waitOptions)),
    watchRuns: (query?: Query) => watchRuns(store, lifetime, query),
    close,
    [Symbol.asyncDispose]: close,
  };
}
