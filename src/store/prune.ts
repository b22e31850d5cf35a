// The operations that delete.
import { checkNotAborted } from "../model/errors.js";
import { checkRunId, type RunId } from "../model/ids.js";
import {
  checkDeleteOptions,
  checkPruneOptions,
  type DeleteOptions,
  noSuchRun,
  type PruneOptions,
  type PruneResult,
  type Removal,
} from "../model/retention.js";
import { getRetention } from "../retention/config.js";
import { answersTo } from "../runs/locate.js";
import { listRoot, prepareToWrite } from "../runs/site.js";
import type { Op } from "../sys/op.js";
import type { Store } from "./store.js";
import { runSteps } from "./sweep/steps.js";
import { Sweep } from "./sweep/sweep.js";
import { afterRemovals } from "./upkeep.js";

export function* deleteRun(store: Store, runId: unknown, options: DeleteOptions = {}): Op<Removal> {
  const id = checkRunId(runId);
  checkDeleteOptions(options);
  const { force, dryRun, signal, timeoutMs = store.timeoutMs } = options;
  checkNotAborted(signal);
  // A store that does not exist must not be created for the attempt.
  if (!store.readOnly && !(yield* listRoot(store)).hasOwn && !(yield* answersTo(store, id))) return noSuchRun(id);
  const sweep = new Sweep(store, { dryRun, signal, timeoutMs });
  const removal = yield* sweep.deleteRun(id, { force });
  if (!removal.removed || dryRun) return removal;
  yield* sweep.removeEmptyFolders();
  yield* afterRemovals(store, [id]);
  return removal;
}

export function* prune(store: Store, options: PruneOptions = {}): Op<PruneResult> {
  const settings = checkPruneOptions(options);
  checkNotAborted(settings.signal);
  if (!settings.dryRun && (store.readOnly || (yield* listRoot(store)).exists)) yield* prepareToWrite(store);
  const sweep = new Sweep(store, { ...settings, policy: settings.policy ?? (yield* getRetention(store)) });
  try {
    yield* runSteps(sweep);
  } finally {
    if (!settings.dryRun) yield* afterRemovals(store, sweep.result.removed as RunId[]);
  }
  return sweep.result;
}
