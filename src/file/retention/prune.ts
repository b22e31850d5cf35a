// The operations that delete.

import { isRunId, isStoreError, type RunId } from "../../core/index.js";
import { adopted } from "../../core/retention/adoption.js";
import type { DeleteOptions, PruneOptions, PruneResult } from "../../core/retention/policy.js";
import { lineageOf, neededBy, noSuchRun, type Refusal, type Removal } from "../../core/retention/refusals.js";
import { claimOn } from "../claims/claim-file.js";
import { listRoot, prepareToWrite } from "../context.js";
import { hasRunFile } from "../runs/locate.js";
import { findRun } from "../runs/read.js";
import { updateRun } from "../state/save.js";
import { reviewParent } from "../state/transition.js";
import { currentQueue, isOver } from "../state/view.js";
import type { Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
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
  // A move takes the run to where its children can follow.
  const kept = request?.planned ? undefined : yield* handOverChildren(store, id, parentRunId, options);
  if (kept) return kept;
  const removal = yield* sweep.deleteRun(id, { ...options, ...request });
  if (!removal.removed || dryRun) return removal;
  yield* sweep.removeEmptyFolders();
  yield* store.maintenance.afterRemovals([id]);
  // It may have been the last child that its parent waited for.
  if (isRunId(parentRunId)) yield* reviewParent(store, parentRunId);
  return removal;
}

/** The steps of `core/retention/adoption.ts`. */
function* handOverChildren(
  store: Store,
  id: RunId,
  to: string | undefined,
  options: DeleteOptions,
): Op<Refusal | undefined> {
  const { dryRun, signal, timeoutMs } = options;
  const view = yield* currentQueue(store, { signal, timeoutMs });
  const children = [...(view.children.get(id) ?? [])].filter(
    (child) => child !== id && !view.treeOf(child).every(isOver),
  );
  if (children.length === 0) return undefined;
  const verdict = yield* new Sweep(store, { dryRun: true, signal }).deleteRun(id, options);
  if (!verdict.removed) return verdict;
  for (const child of children)
    if ((yield* claimOn(store, child))?.verdict.ownerIsGone === false) return neededBy(child);
  for (const child of dryRun ? [] : children) {
    const fault = yield* faultOf(
      updateRun(store, child, (run) => adopted(run, id, to), { signal, timeoutMs, keepUpdatedAt: true }),
    );
    if (isStoreError(fault, "RUN_CLAIMED")) return neededBy(child);
    if (fault && !isStoreError(fault, "RUN_NOT_FOUND")) throw fault;
  }
  return undefined;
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
