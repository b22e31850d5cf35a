// The file back end: each operation is a protocol, and a driver runs it.

import type { Backend, Mode, Result, Session } from "../api/backend.js";
import type { Rest } from "../api/methods.js";
import type { ClaimRequest } from "../core/claims/rules.js";
import type { RunId, WaitOptions } from "../core/index.js";
import type { NextRequest } from "../core/queue/requests.js";
import { wrapAll } from "../core/wrap-all.js";
import { appendEvents, appendEventsAfter } from "./events/append.js";
import { dropEvents } from "./events/drop.js";
import { readEvents } from "./events/read.js";
import { readMessages, receiveMessage } from "./messages/read.js";
import { appendOutput, deleteOutput, listOutputs, readOutput, writeOutput } from "./outputs/outputs.js";
import { getLargestRuns } from "./queries/largest.js";
import { countRuns, getSummary, getUsage, listRuns, loadRun, snapshotRuns } from "./queries/list.js";
import { FileSearch } from "./queries/search.js";
import { cancelRun } from "./queue/cancel-run.js";
import { claimRun, getCancelRequest, requestCancel } from "./queue/claim.js";
import { Dispatcher } from "./queue/claim-next.js";
import { enqueue, enqueueMany } from "./queue/enqueue.js";
import { changeLimits, getLimits } from "./queue/groups.js";
import { explainRun, getGroups } from "./queue/inspect.js";
import { getOwner } from "./queue/recover.js";
import { recoverRuns } from "./queue/recover-all.js";
import { changeSchedule, readSchedules } from "./queue/schedules.js";
import { sendMessage } from "./queue/send.js";
import type { FileSession } from "./queue/session.js";
import { withReserve } from "./reserve.js";
import { resourcePath } from "./resources.js";
import { getRetention, setRetention } from "./retention/config.js";
import { deleteRun, prune } from "./retention/prune.js";
import { saveRun, updateRun } from "./state/save.js";
import type { Store } from "./store.js";
import { type Fault, faultOf, type Op } from "./sys/index.js";
import { verify } from "./verify/verify.js";

export interface Driver<M extends Mode> {
  run<T>(op: Op<T>): Result<M, T>;
  /** Calls `notify` soon after a file changes, if it can, until the returned function is called. */
  watchFile(path: string, notify: () => void): () => void;
  closeSpareWatches?(): void;
}

type Operations = Record<string, (store: Store, ...args: never[]) => Op<unknown>>;
type Methods<M extends Mode, T extends Operations> = {
  [K in keyof T]: (...args: Rest<T[K]>) => ReturnType<T[K]> extends Op<infer V> ? Result<M, V> : never;
};

/** Makes methods of operations on a store. */
export const bindOps =
  <M extends Mode>(store: Store, run: Driver<M>["run"]) =>
  <T extends Operations>(operations: T) =>
    wrapAll<Methods<M, T>>(
      operations,
      (operation) =>
        (...args) =>
          run(operation(store, ...args)),
    );

export function fileBackend<M extends Mode>(
  store: Store,
  driver: Driver<M>,
  dispatcher = new Dispatcher(store),
): Backend<M> {
  const { run } = driver;
  const { sessions, rescuer } = dispatcher;
  const bind = bindOps(store, run);
  /** For an operation that reads the index, and may find it out of date. */
  function* query<T>(operation: Op<T>): Op<T> {
    const result = yield* operation;
    if (store.index.isUnsaved) yield* store.maintenance.afterRead();
    return result;
  }
  const bindQueries = bindOps<M>(store, (op) => run(query(op)));
  const bindFreeing = bindOps<M>(store, (op) => run(withReserve(store, op)));

  /** Keeps the session in `sessions` while it lasts, and has it look for a cancel as soon as one is written. */
  function register(session: FileSession): Session<M> {
    const stop = driver.watchFile(resourcePath(store, "cancel", session.claimed.id), () => run(session.beat()));
    const { id } = session;
    // An earlier session of ours for this run has lost its claim, and may not know yet.
    sessions.get(id)?.claimed.letGo("lost");
    sessions.set(id, session);
    session.onEnd = () => {
      stop();
      if (sessions.get(id) === session) sessions.delete(id);
      // Its claim may have outlived it.
      if (session.claimed.state.claimed || session.claimed.unsure) rescuer.doubt(id);
    };
    return {
      claimed: session.claimed,
      fence: session,
      checkpoint: (patches, wait) => run(session.checkpoint(patches, wait)),
      finish: (patches, wait, ending) => run(session.finish(patches, wait, ending)),
      release: (wait, sawCancel) => run(session.release(wait, sawCancel)),
      nextMessage: (name, consumed) => run(receiveMessage(store, id, name, consumed)),
      heartbeat: () => run(session.beat()),
    };
  }

  function* claimById(id: RunId, request: ClaimRequest, wait: WaitOptions): Op<Session<M>> {
    return register(yield* claimRun(store, id, request, wait));
  }

  function* claimNext(request: NextRequest, wait: WaitOptions): Op<Session<M> | number> {
    const next = yield* dispatcher.next(request, wait);
    if (typeof next !== "number") return register(next);
    yield* store.maintenance.afterRead();
    return next;
  }

  function* close(): Op<void> {
    let first: Fault | undefined;
    for (const session of [...sessions.values()]) {
      const fault = yield* faultOf(session.release());
      first ??= fault;
    }
    driver.closeSpareWatches?.();
    yield* store.maintenance.beforeClose();
    if (first) throw first;
  }

  return {
    outputLimits: store.outputs,
    warn: store.warn,

    ...bind({ saveRun, loadRun, updateRun, deleteRun, getSummary, getLargestRuns }),
    ...bindQueries({ listRuns, snapshotRuns, countRuns, getUsage, getGroups, recoverRuns }),
    ...bind({ getOwner, requestCancel, getCancelRequest }),
    ...bind({ enqueue, enqueueMany, cancelRun, explainRun, sendMessage, readMessages }),
    ...bind({ readLimits: getLimits, changeLimits, readSchedules, changeSchedule }),
    ...bind({ writeOutput, appendOutput, listOutputs }),
    ...bind({ appendEvents, appendEventsAfter, dropEvents, readEvents }),
    ...bind({ getRetention, prune, verify }),
    ...bindFreeing({ deleteOutput, setRetention }),

    searchRuns(...args) {
      const search = new FileSearch(store, ...args);
      return () => run(search.next());
    },
    claimRun: (id, request, wait) => run(claimById(id, request, wait)),
    claimNext: (request, wait) => run(claimNext(request, wait)),
    readOutput: (id, name, read) => run(readOutput(store, id, name, read)),
    close: () => run(close()),
  };
}
