import { pruneInto } from "../copy/archive.js";
import { checkOptions, checkRunId, checkWait, publicError, type WaitOptions } from "../core/index.js";
import { checkOutputName, isStream } from "../core/outputs/rules.js";
import type { ClaimNextOptions } from "../core/queue/requests.js";
import { AppendGroups } from "./append-groups.js";
import type { AsyncBackend } from "./backend.js";
import { openSession, sharedMethods, unreadAmong } from "./facade.js";
import { followOutput } from "./follow-output.js";
import { HeldRuns } from "./held-runs.js";
import type { Lifetime } from "./lifetime.js";
import { liveRun } from "./live-run.js";
import { appendStream, type OutputTarget, readStream, writeStream } from "./output-streams.js";
import { searchRuns } from "./search.js";
import { transferProperty } from "./transfer.js";
import type { RunStore } from "./types.js";
import { claimNext, scanRuns, streamEvents, waitForRun, watchRuns } from "./watch.js";

/** The store that `openStore` and `openPostgresStore` return. */
export function asyncStore(backend: AsyncBackend, lifetime: Lifetime): RunStore {
  const appends = new AppendGroups(backend);
  const call: Lifetime["call"] = (operation, runId, start) => {
    if (operation !== "appendEvents") appends.seal(runId);
    return lifetime.call(operation, runId, start);
  };
  const appendEvents: AsyncBackend["appendEvents"] = (id, lines, wait) => appends.add(id, lines(), wait);
  const shared = sharedMethods<"async">({ ...backend, appendEvents }, call);
  let closing: Promise<void> | undefined;

  function close(): Promise<void> {
    closing ??= lifetime
      .close()
      .then(() => backend.close())
      .catch((error) => Promise.reject(publicError(error, "close")));
    return closing;
  }

  // An aborted signal is left to the stream's own loop, which also ends the caller's stream.
  function target(runId: string, name: string, wait: WaitOptions = {}): OutputTarget {
    checkOptions(wait);
    return { backend, id: checkRunId(runId), name: checkOutputName(name), wait };
  }

  const store: RunStore = {
    ...shared,
    ...transferProperty(backend, call),
    prune: (options) =>
      options?.archive === undefined
        ? shared.prune(options)
        : call("prune", undefined, () => pruneInto(store, options)),
    scanRuns: (query) => scanRuns(backend, lifetime, query),
    searchRuns: (text, query) => searchRuns(backend, call, text, query),
    watchRuns: (query = {}) => watchRuns(backend, lifetime, query),
    waitForRun: (runId, options = {}) => call("waitForRun", runId, () => waitForRun(backend, lifetime, runId, options)),
    claimRun: (runId, options) =>
      call("claimRun", runId, async () => liveRun(await openSession<"async">(backend, runId, options), home)),
    // A call that waits gives a run or throws, which the overloads say and this signature cannot.
    claimNext: ((options: ClaimNextOptions = {}) =>
      call("claimNext", undefined, async () => {
        const session = await claimNext(backend, lifetime, options);
        return session && liveRun(session, home);
      })) as RunStore["claimNext"],
    listMessages: (runId, options) =>
      call("listMessages", runId, async () =>
        unreadAmong(await backend.readMessages(checkRunId(runId), checkWait(options))),
      ),
    writeOutput: (runId, name, data, options) =>
      isStream(data)
        ? call("writeOutput", runId, () => writeStream(target(runId, name, options), data))
        : shared.writeOutput(runId, name, data, options),
    appendOutput: (runId, name, data, options) =>
      isStream(data)
        ? call("appendOutput", runId, () => appendStream(target(runId, name, options), data))
        : shared.appendOutput(runId, name, data, options),
    openOutput: (runId, name, options) => call("openOutput", runId, () => readStream(target(runId, name, options))),
    followOutput: (runId, name, options = {}) => followOutput(backend, lifetime, runId, name, options),
    readEvents: (runId, options = {}) => streamEvents(backend, lifetime, runId, options),
    close,
    [Symbol.asyncDispose]: close,
  };
  const home = { store, backend, lifetime, call, held: new HeldRuns<Promise<void>>() };
  return store;
}
