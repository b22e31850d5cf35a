// The queue's work that follows from a write. None of it can fail the write, and workers make up for what fails.
import { isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import { hasRunEnded } from "../../core/runs/run.js";
import type { Entry } from "../index/entry.js";
import type { Written } from "../runs/write.js";
import type { PolicyChoice, Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { cancelTree } from "./cancel-run.js";
import { cancelledTrees } from "./listings.js";
import { currentQueue, type QueueView } from "./view.js";
import { wakeIfReady, wakeParent } from "./wake.js";

/** A lock that is held for longer is left to a worker. */
const BRIEFLY: WaitOptions = { timeoutMs: 1000 };

/** `afterWrite`, and then whatever the run's new state sets off. */
export function* afterRunWrite(store: Store, id: RunId, written: Written, retention?: PolicyChoice | false): Op<void> {
  yield* store.maintenance.afterWrite(id, written, retention);
  const { entry } = written;
  // A running child may be new in a tree that is being cancelled.
  const matters = entry && (entry.status !== "running" || entry.parentRunId !== undefined);
  if (matters) yield* faultOf(followUp(store, entry));
}

function* followUp(store: Store, { runId, status, parentRunId, place }: Entry): Op<void> {
  if (place?.children) yield* wakeParent(store, runId, BRIEFLY);
  if (parentRunId !== undefined && hasRunEnded(status)) yield* wakeParent(store, parentRunId, BRIEFLY);
  for (const root of yield* cancelledTrees(store)) {
    const isMember =
      root === runId || (parentRunId !== undefined && (yield* currentQueue(store, BRIEFLY)).lineOf(runId).has(root));
    if (isMember) yield* cancelTree(store, root, BRIEFLY);
  }
}

/** Does what the processes that died between a write and its follow-up have left. */
export function* finishQueueWork(store: Store, view: QueueView, wait: WaitOptions): Op<void> {
  for (const root of yield* cancelledTrees(store)) yield* faultOf(cancelTree(store, root, wait));
  for (const id of [...view.wakeable]) {
    if (isStoreError(yield* faultOf(wakeIfReady(store, id, wait)), "RUN_NOT_FOUND", "RUN_DAMAGED"))
      store.index.distrust(id);
  }
}
