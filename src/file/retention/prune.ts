// The operations that delete.

import { isRunId, type RunId } from "../../core/index.js";
import type { DeleteOptions, PruneOptions, PruneResult } from "../../core/retention/policy.js";
import { lineageOf, noSuchRun, type Removal } from "../../core/retention/refusals.js";
import { listRoot, prepareToWrite } from "../context.js";
import { hasRunFile } from "../runs/locate.js";
import { findRun } from "../runs/read.js";
import { reviewParent } from "../state/transition.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { getRetention } from "./config.js";
import type { DeleteRequest } from "./delete.js";
import { runSteps } from "./sweep/steps.js";
import { Sweep } from "./sweep/sweep.js";

export function* deleteRun(store: Store, id: RunId, options: DeleteOptions, request?: DeleteRequest): Op<Removal> {
  const { dryRun, signal } = options;

  // A store that does not exist must not be created for the attempt.
  if (!store.readOnly && !(yield* listRoot(store)).hasMeta && !(yield* hasRunFile(store, id))) return noSuchRun(id);
  const sweep = new Sweep(store, { dryRun, signal });
  const before = yield* findRun(store, id);
  const parentRunId = before.state === "found" ? lineageOf(before.run).parentRunId : undefined;
  const removal = yield* sweep.deleteRun(id, { ...options, ...request });
  if (!removal.removed || dryRun) return removal;
  yield* sweep.removeEmptyFolders();
  yield* store.maintenance.afterRemovals([id]);
  // It may have been the last child that its parent waited for.
  if (isRunId(parentRunId)) yield* reviewParent(store, parentRunId);
  return removal;
}

export function* prune(store: Store, settings: PruneOptions): Op<PruneResult> {
  if (!settings.dryRun && (store.readOnly || (yield* listRoot(store)).exists)) yield* prepareToWrite(store);
  const sweep = new Sweep(store, { ...settings, policy: settings.policy ?? (yield* getRetention(store)) });
  try {
    yield* runSteps(sweep);
  } finally {
    if (!settings.dryRun) yield* store.maintenance.afterRemovals(sweep.result.removed as RunId[]);
  }
  return sweep.result;
}
