// The PostgreSQL back end.
import type { AsyncBackend } from "../api/backend.js";
import { every } from "../core/async/clock.js";
import { PROBE_MS } from "../core/index.js";
import { getCancelRequest, requestCancel } from "./claims/cancel.js";
import { claimRun, getOwner } from "./claims/claims.js";
import { recoverRuns } from "./claims/recover.js";
import { appendEvents, appendEventsAfter, dropEvents, readEvents } from "./events.js";
import { readMessages, sendMessage } from "./messages.js";
import { deleteOutput, listOutputs, openOutput, outputKey, pollOutput, withOutput } from "./outputs/outputs.js";
import { OutputWriter } from "./outputs/writer.js";
import { cancelRun } from "./queue/cancel-run.js";
import { Dispatcher } from "./queue/claim-next.js";
import { enqueue } from "./queue/enqueue.js";
import { getRetention, setRetention } from "./retention/config.js";
import { deleteRun } from "./retention/delete.js";
import { prune } from "./retention/sweep.js";
import { SnapshotFeed } from "./runs/feed.js";
import { getLargestRuns } from "./runs/largest.js";
import { countRuns, getUsage, listRuns, snapshotRuns } from "./runs/list.js";
import { getSummary, loadIfStopped, saveRun, updateRun } from "./runs/runs.js";
import { RowSearch } from "./runs/search.js";
import { readRun, type Store } from "./store.js";
import { postgresTransfer } from "./transfer.js";
import { verify } from "./verify.js";

export function postgresBackend(store: Store): AsyncBackend {
  const { db, notifications, leases, maintenance } = store;
  const dispatcher = new Dispatcher(store);
  const bind =
    <A extends unknown[], T>(operation: (store: Store, ...args: A) => T) =>
    (...args: A) =>
      operation(store, ...args);

  return {
    outputLimits: db.settings.outputs,
    warn: db.settings.warn,
    transfer: postgresTransfer(store),
    saveRun: bind(saveRun),
    loadRun: (id, wait) => db.read(wait, (sql) => readRun(db, sql, id)),
    updateRun: bind(updateRun),
    deleteRun: bind(deleteRun),
    listRuns: bind(listRuns),
    snapshotRuns: bind(snapshotRuns),
    countRuns: bind(countRuns),
    getUsage: bind(getUsage),
    getLargestRuns: bind(getLargestRuns),
    searchRuns(...args) {
      const search = new RowSearch(store, ...args);
      return () => search.next();
    },
    claimRun: bind(claimRun),
    enqueue: bind(enqueue),
    claimNext: (request, wait) => dispatcher.next(request, wait),
    cancelRun: bind(cancelRun),
    getCancelRequest: bind(getCancelRequest),
    sendMessage: bind(sendMessage),
    readMessages: bind(readMessages),
    getSummary: bind(getSummary),
    getOwner: bind(getOwner),
    requestCancel: bind(requestCancel),
    recoverRuns: bind(recoverRuns),
    writeOutput: (id, name, edit, wait) => new OutputWriter(store, id, name, wait).replace(edit),
    appendOutput: (id, name, data, part, wait) => new OutputWriter(store, id, name, wait).append(data, part),
    beginUpload: (id, name, wait) => new OutputWriter(store, id, name, wait).begin(),
    readOutput: (id, name, read, wait) =>
      withOutput(store, id, name, wait, (blobs, output) => blobs.readWith(output, read(output.size))),
    openOutput: bind(openOutput),
    listOutputs: bind(listOutputs),
    pollOutput: bind(pollOutput),
    deleteOutput: bind(deleteOutput),
    appendEvents: bind(appendEvents),
    appendEventsAfter: bind(appendEventsAfter),
    dropEvents: bind(dropEvents),
    readEvents: bind(readEvents),
    getRetention: (wait) => getRetention(db, wait),
    setRetention: bind(setRetention),
    prune: bind(prune),
    verify: bind(verify),
    pollRun: (id) => (wait) => loadIfStopped(store, id, wait),
    openFeed: (selection) => new SnapshotFeed(db, selection),
    subscribe(topic, notify) {
      const { kind, id } = topic;
      const [ofRun, key] = topic.kind === "output" ? ["run", outputKey(topic.id, topic.name)] : [kind];
      const stopListening = leases.listen((heard, about) => {
        const isOfRun = heard === ofRun && (id === undefined || about === id);
        if (heard === undefined || isOfRun || (heard === "output" && about === key)) notify();
      });
      // Nobody announces a death.
      const probe = () => dispatcher.owners?.hasOneDied() && notify();
      const stopProbing = kind === "queue" ? every(PROBE_MS, probe) : undefined;
      return {
        close() {
          stopProbing?.();
          stopListening();
        },
      };
    },
    async close() {
      await maintenance.close();
      const releases = await Promise.allSettled([...leases.holders].map((holder) => holder.release({})));
      await Promise.all([leases.close(), notifications.close()]);
      await db.source.close();
      for (const release of releases) if (release.status === "rejected") throw release.reason;
    },
  };
}
