// The file back end: each operation is a protocol, and a driver runs it.
import type { Backend, Mode, Result, Session } from "../api/backend.js";
import type { ClaimRequest } from "../core/claims/rules.js";
import type { RunId, WaitOptions } from "../core/index.js";
import type { NextRequest } from "../core/queue/requests.js";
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

export function fileBackend<M extends Mode>(
  store: Store,
  driver: Driver<M>,
  dispatcher = new Dispatcher(store),
): Backend<M> {
  const { run } = driver;
  const { sessions, rescuer } = dispatcher;
  const bind =
    <A extends unknown[], T>(operation: (store: Store, ...args: A) => Op<T>) =>
    (...args: A) =>
      run(operation(store, ...args));
  /** For an operation that reads the index, and may find it out of date. */
  function* query<T>(operation: Op<T>): Op<T> {
    const result = yield* operation;
    if (store.index.isUnsaved) yield* store.maintenance.afterRead();
    return result;
  }
  const bindQuery =
    <A extends unknown[], T>(operation: (store: Store, ...args: A) => Op<T>) =>
    (...args: A) =>
      run(query(operation(store, ...args)));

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
    saveRun: bind(saveRun),
    loadRun: bind(loadRun),
    updateRun: bind(updateRun),
    deleteRun: bind(deleteRun),
    listRuns: bindQuery(listRuns),
    snapshotRuns: bindQuery(snapshotRuns),
    countRuns: bindQuery(countRuns),
    getUsage: bindQuery(getUsage),
    getLargestRuns: bind(getLargestRuns),
    searchRuns(...args) {
      const search = new FileSearch(store, ...args);
      return () => run(search.next());
    },
    claimRun: (id, request, wait) => run(claimById(id, request, wait)),
    enqueue: bind(enqueue),
    claimNext: (request, wait) => run(claimNext(request, wait)),
    enqueueMany: bind(enqueueMany),
    cancelRun: bind(cancelRun),
    readLimits: bind(getLimits),
    changeLimits: bind(changeLimits),
    getGroups: bindQuery(getGroups),
    explainRun: bind(explainRun),
    readSchedules: bind(readSchedules),
    changeSchedule: bind(changeSchedule),
    getCancelRequest: bind(getCancelRequest),
    sendMessage: bind(sendMessage),
    readMessages: bind(readMessages),
    getSummary: bind(getSummary),
    getOwner: bind(getOwner),
    requestCancel: bind(requestCancel),
    recoverRuns: bindQuery(recoverRuns),
    writeOutput: bind(writeOutput),
    appendOutput: bind(appendOutput),
    readOutput: (id, name, read) => run(readOutput(store, id, name, read)),
    listOutputs: bind(listOutputs),
    deleteOutput: (...args) => run(withReserve(store, deleteOutput(store, ...args))),
    appendEvents: bind(appendEvents),
    appendEventsAfter: bind(appendEventsAfter),
    dropEvents: bind(dropEvents),
    readEvents: bind(readEvents),
    getRetention: bind(getRetention),
    setRetention: (...args) => run(withReserve(store, setRetention(store, ...args))),
    prune: bind(prune),
    verify: bind(verify),
    close: () => run(close()),
  };
}
