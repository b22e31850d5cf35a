// The PostgreSQL back end.

import type { AsyncBackend } from "../api/backend.js";
import { bindAll } from "../api/methods.js";
import { every } from "../core/async/clock.js";
import { PROBE_MS } from "../core/index.js";
import { saveRun, updateRun } from "./changes/save.js";
import { claimRun, getOwner } from "./claims/claim-run.js";
import { appendEvents, appendEventsAfter, dropEvents, readEvents } from "./events.js";
import { deleteOutput, listOutputs, openOutput, outputKey, pollOutput, withOutput } from "./outputs/outputs.js";
import { OutputWriter } from "./outputs/writer.js";
import { cancelRun } from "./queue/cancel-run.js";
import { claimNext } from "./queue/claim-next.js";
import { enqueue, enqueueMany } from "./queue/enqueue.js";
import { changeLimits, explainRun, getGroups, readLimits } from "./queue/groups.js";
import { recoverRuns } from "./queue/recover.js";
import { Rescuer } from "./queue/rescuer.js";
import { changeSchedule, readSchedules } from "./queue/schedules.js";
import { sendMessage } from "./queue/send-message.js";
import { getRetention, setRetention } from "./retention/config.js";
import { deleteRun } from "./retention/delete.js";
import { prune } from "./retention/sweep.js";
import { getCancelRequest, requestCancel } from "./runs/cancel-requests.js";
import { SnapshotFeed } from "./runs/feed.js";
import { readMessages } from "./runs/inbox.js";
import { getLargestRuns } from "./runs/largest.js";
import { countRuns, getUsage, listRuns, snapshotRuns } from "./runs/list.js";
import { getSummary, loadIfStopped, readRun } from "./runs/read.js";
import { RowSearch } from "./runs/search.js";
import type { Store } from "./store/store.js";
import { postgresTransfer } from "./transfer.js";
import { verify } from "./verify.js";

export function postgresBackend(store: Store): AsyncBackend {
  const { db, notifications, leases, sweeper } = store;
  const rescuer = new Rescuer(store);

  return {
    outputLimits: db.settings.outputs,
    warn: db.settings.warn,
    takesClient: true,
    transfer: postgresTransfer(store),

    ...bindAll(store, { saveRun, updateRun, deleteRun, getSummary }),
    ...bindAll(store, { listRuns, snapshotRuns, countRuns, getUsage, getLargestRuns }),
    ...bindAll(store, { claimRun, getOwner, requestCancel, getCancelRequest, recoverRuns }),
    ...bindAll(store, { enqueue, enqueueMany, cancelRun, explainRun, sendMessage, readMessages }),
    ...bindAll(store, { readLimits, changeLimits, getGroups, readSchedules, changeSchedule }),
    ...bindAll(store, { openOutput, listOutputs, deleteOutput }),
    ...bindAll(store, { appendEvents, appendEventsAfter, dropEvents, readEvents }),
    ...bindAll(store, { setRetention, prune, verify }),

    loadRun: (id, wait) => db.read(wait, (sql) => readRun(db, sql, id)),
    searchRuns(...args) {
      const search = new RowSearch(store, ...args);
      return () => search.next();
    },
    claimNext: (request, wait) => claimNext(store, rescuer, request, wait),
    writeOutput: (id, name, edit, wait) => new OutputWriter(store, id, name, wait).replace(edit),
    appendOutput: (id, name, data, part, wait) => new OutputWriter(store, id, name, wait).append(data, part),
    beginUpload: (id, name, wait) => new OutputWriter(store, id, name, wait).begin(),
    readOutput: (id, name, read, wait) =>
      withOutput(store, id, name, wait, (blobs, output) => blobs.readWith(output, read(output.size))),
    pollOutput: (...args) => pollOutput(store, ...args),
    getRetention: (wait) => getRetention(db, wait),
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
      const probe = () => rescuer.owners?.hasOneDied() && notify();
      const stopProbing = kind === "queue" ? every(PROBE_MS, probe) : undefined;
      return {
        close() {
          stopProbing?.();
          stopListening();
        },
      };
    },
    async close() {
      await sweeper.close();
      const releases = await Promise.allSettled([...leases.holders].map((holder) => holder.release({})));
      await Promise.all([leases.close(), notifications.close()]);
      await db.source.close();
      for (const release of releases) if (release.status === "rejected") throw release.reason;
    },
  };
}
