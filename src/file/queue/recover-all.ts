// `recoverRuns`: what a worker's rescuer does for the runs of the queue, once and for every run.

import type { RecoverRequest } from "../../core/claims/rules.js";
import { checkNotAborted, type RunId } from "../../core/index.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import { prepareToWrite } from "../context.js";
import { runsWith } from "../resources.js";
import { currentQueue } from "../state/view.js";
import type { Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { concernsOneRun, recoverRun } from "./recover.js";
import { finishEffects } from "./rescuer.js";

export function* recoverRuns(store: Store, options: RecoverRequest): Op<{ recovered: string[] }> {
  if (store.readOnly && !options.dryRun) yield* prepareToWrite(store);
  const running = yield* store.index.select({ ...EVERY_RUN, statuses: ["running"] }, Infinity, options);
  // Programs recover as they start, and their own first listing must still show edited files.
  store.index.expireListing();
  const ids = [...new Set([...(yield* runsWith(store, "claim", "log")), ...running.map(({ runId }) => runId)])];
  const done: string[] = [];
  function* recover(id: RunId): Op<void> {
    if (yield* recoverRun(store, id, options)) done.push(id);
  }

  for (const id of ids) {
    checkNotAborted(options.signal);
    const fault = yield* faultOf(recover(id));
    if (!fault) continue;
    // What is wrong with one run must not keep the others from being recovered.
    if (!concernsOneRun(fault)) throw fault;
    store.warn({ code: "NOT_RECOVERED", message: fault.message, path: fault.path, runId: id });
  }
  if (!options.dryRun) yield* finishEffects(store, yield* currentQueue(store, options), options, true);
  return { recovered: done.sort() };
}
