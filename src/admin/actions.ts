// The rules by which a person changes one run, through the command or the dashboard.

import type { CancelResult, Removal, Run, RunStore, RunSummary } from "../index.js";
import { dataOf } from "./condition.js";
import { hasCode, messageOf } from "./errors.js";
import type { Selection } from "./selection.js";

export interface ActionOptions {
  /** The filters that chose the run. Absent if it was named by its id. */
  readonly selection?: Selection;
  readonly dryRun?: boolean;
  readonly force?: boolean;
  readonly signal?: AbortSignal;
}

function whyNotRetried({ status, substatus }: RunSummary): string | undefined {
  if (status === "completed") return "it is completed";
  if (status === "running") return "it is running; if nobody drives it, see runstore recover";
  return substatus === "waiting"
    ? "it is waiting; send it the message that it waits for, or cancel it first"
    : undefined;
}

async function queueAgain(
  store: RunStore,
  runId: string,
  { dryRun, signal }: ActionOptions,
): Promise<string | undefined> {
  const run = await store.getSummary(runId);
  if (!run) return "it has just been removed";
  const refusal = whyNotRetried(run);
  if (refusal || dryRun) return refusal;
  if (run.substatus !== "queued") {
    const { run: after } = await store.enqueue({ runId, flowName: run.flowName }, { signal });
    return dataOf(after).substatus === "queued" ? undefined : `it has just become ${after.status}`;
  }
  // Enqueueing leaves a queued run as it is. A claim that is given back at once ends its delay, and uses up no attempt.
  if ((run.runAt ?? 0) > Date.now()) {
    let error: string | undefined;
    function isQueued(stored: Run): boolean {
      error = stored.error;
      return stored.status === "paused" && dataOf(stored).substatus === "queued";
    }
    await (await store.claimRun(runId, { if: isQueued, signal })).requeue({ patch: { error } });
  }
  return undefined;
}

/** Queues a stopped run again, or ends a queued run's delay. Returns why the run stays as it is, if it does. */
export async function retryRun(store: RunStore, runId: string, options: ActionOptions): Promise<string | undefined> {
  try {
    return await queueAgain(store, runId, options);
  } catch (error) {
    if (
      !hasCode(
        error,
        "RUN_NOT_FOUND",
        "RUN_DAMAGED",
        "RUN_CLAIMED",
        "RUN_COMPLETED",
        "CONDITION_FAILED",
        "LOCK_TIMEOUT",
      )
    )
      throw error;
    return messageOf(error);
  }
}

export const hasEnded = ({ status }: RunSummary): boolean => status === "completed" || status === "failed";

export interface Cancellation extends CancelResult {
  /** Only a request was left. The run ends when its program sees it. */
  readonly onlyAsked?: true;
}

/** A run that the queue does not have is only asked, since a program without claims may be at work on it. */
export async function cancelRun(
  store: RunStore,
  run: RunSummary,
  { reason, tree, force, signal }: ActionOptions & { reason?: string; tree?: boolean },
): Promise<Cancellation> {
  if (hasEnded(run) && !tree) return { cancelled: [], requested: [] };
  if (run.attempt !== undefined || tree || force) return store.cancelRun(run.runId, { reason, tree, signal });
  await store.requestCancel(run.runId, reason, { signal });
  return { cancelled: [], requested: [run.runId], onlyAsked: true };
}

export async function removeRun(
  store: RunStore,
  runId: string,
  { force, dryRun, signal }: ActionOptions,
): Promise<Removal> {
  try {
    return await store.deleteRun(runId, { force, dryRun, signal });
  } catch (error) {
    if (!hasCode(error, "LOCK_TIMEOUT", "UNSAFE_PATH")) throw error;
    return { removed: false, reason: error.code === "LOCK_TIMEOUT" ? "locked" : "unknown", detail: messageOf(error) };
  }
}

export interface PinResult {
  runId: string;
  pinned: boolean;
  changed: boolean;
  error?: string;
}

function withPin(run: Run, pinned: boolean): Run {
  const { pinned: _, ...rest } = run;
  return pinned ? { ...run, pinned } : rest;
}

export async function setPin(
  store: RunStore,
  runId: string,
  pinned: boolean,
  { dryRun, signal }: ActionOptions,
): Promise<PinResult> {
  try {
    const changed = Boolean((await store.loadRun(runId))?.pinned) !== pinned;
    if (changed && !dryRun)
      await store.updateRun(runId, (run) => withPin(run, pinned), { keepUpdatedAt: true, signal });
    return { runId, pinned, changed };
  } catch (error) {
    if (!hasCode(error, "RUN_CLAIMED", "RUN_DAMAGED", "RUN_NOT_FOUND", "LOCK_TIMEOUT")) throw error;
    return { runId, pinned: !pinned, changed: false, error: messageOf(error) };
  }
}
