// The rules by which a person changes one run, through the command or the dashboard.
//
// A run that filters chose is judged again under its lock, since it may have changed since it was listed.

import {
  type CancelResult,
  type KeepReason,
  type Removal,
  type Run,
  type RunStore,
  RunStoreError,
  type RunSummary,
} from "../index.js";
import { dataOf, isInQueue } from "./condition.js";
import { hasCode, messageOf } from "./errors.js";
import { REFINED, type Selection } from "./selection.js";

export interface ActionOptions {
  /** The filters that chose the run. Absent if it was named by its id. */
  readonly selection?: Selection;
  readonly dryRun?: boolean;
  readonly force?: boolean;
  readonly signal?: AbortSignal;
}

const NO_LONGER_MATCHES = "it no longer matches the filters";

/** What filters see of a run. */
function summarise(run: Run): RunSummary {
  const { runId, flowName, status, createdAt, updatedAt, parentRunId, labels } = run;
  const { substatus, runAt, queue } = dataOf(run);
  const summary = {
    runId,
    flowName,
    status,
    createdAt,
    updatedAt,
    parentRunId: parentRunId ?? undefined,
    labels: labels ?? undefined,
    group: queue && (queue.group ?? flowName),
  };
  return substatus && REFINED[substatus] === status ? { ...summary, substatus, runAt } : summary;
}

const isStillChosen = (run: Run, { selection }: ActionOptions): boolean => selection?.matches(summarise(run)) ?? true;

export const hasEnded = ({ status }: Pick<RunSummary, "status">): boolean =>
  status === "completed" || status === "failed";

const wasStopped = ({ substatus }: RunSummary): boolean => substatus === "cancelled" || substatus === "expired";

/** The nearest ancestor that passes the test. A chain of parents can be a circle. */
async function findAncestor(store: RunStore, run: RunSummary, test: (ancestor: RunSummary) => boolean) {
  const seen = new Set([run.runId]);
  for (let id = run.parentRunId; id !== undefined && !seen.has(id); ) {
    seen.add(id);
    const ancestor = await store.getSummary(id).catch((error) => {
      // Any text may stand in `parentRunId`.
      if (!hasCode(error, "INVALID_ARGUMENT")) throw error;
    });
    if (ancestor && test(ancestor)) return ancestor;
    id = ancestor?.parentRunId;
  }
  return undefined;
}

/** A cancel, a deadline and a delay are someone's decisions. Filters undo one only if they name its substatus. */
export function isSparedByRetry(run: RunSummary, selection: Selection): boolean {
  const { substatus } = run;
  return substatus !== undefined && (wasStopped(run) || substatus === "queued") && !selection.names(substatus);
}

/** Why a retry leaves the run alone, as far as its summary tells. */
export function whyNotRetried(run: RunSummary, { selection }: ActionOptions = {}): string | undefined {
  const { status, substatus } = run;
  if (selection && !selection.matches(run)) return NO_LONGER_MATCHES;
  if (selection && isSparedByRetry(run, selection)) return `it is ${substatus}`;
  if (status === "completed") return "it is completed";
  if (status === "running") return "it is running; if nobody drives it, see runstore recover";
  return substatus === "waiting"
    ? "it is waiting; send it the message that it waits for, or cancel it first"
    : undefined;
}

/** Enqueueing leaves a queued run as it is, so this edits the time at which it is due. */
async function endDelay(store: RunStore, runId: string, options: ActionOptions): Promise<void> {
  function dueNow(run: Run): Run {
    const summary = summarise(run);
    const refusal =
      summary.substatus === "queued" ? whyNotRetried(summary, options) : `it has just become ${run.status}`;
    if (refusal) throw new RunStoreError("CONDITION_FAILED", refusal);
    return { ...run, $runstore: { ...dataOf(run), runAt: Math.min(summary.runAt ?? Infinity, Date.now()) } } as Run;
  }
  await store.updateRun(runId, dueNow, { signal: options.signal });
}

async function queueAgain(store: RunStore, runId: string, options: ActionOptions): Promise<string | undefined> {
  const { selection, dryRun, signal } = options;
  const run = await store.getSummary(runId);
  if (!run) return "it has just been removed";
  const refusal = whyNotRetried(run, options);
  if (refusal) return refusal;
  // A child that failed before its tree was cancelled is not marked as cancelled itself.
  const ancestor = selection && !wasStopped(run) ? await findAncestor(store, run, wasStopped) : undefined;
  if (ancestor) return `it descends from ${ancestor.runId}, which is ${ancestor.substatus}`;
  if (dryRun) return undefined;
  if (run.substatus === "queued") {
    if ((run.runAt ?? 0) > Date.now()) await endDelay(store, runId, options);
    return undefined;
  }
  // A cancel that has come since the run was read wins, even over a retry by id.
  const isAsRead = (now: RunSummary) => now.substatus === run.substatus && !whyNotRetried(now, options);
  const { run: after } = await store.enqueue(
    { runId, flowName: run.flowName },
    { if: (stored) => stored !== undefined && isAsRead(summarise(stored)), signal },
  );
  return dataOf(after).substatus === "queued" ? undefined : `it has just become ${after.status}`;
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

export interface Cancellation extends CancelResult {
  /** Only a request was left. The run ends when its program sees it. */
  readonly onlyAsked?: true;
}

/** A run that the queue does not have is only asked, since a program without claims may be at work on it. */
export async function cancelRun(
  store: RunStore,
  run: RunSummary,
  options: ActionOptions & { reason?: string; tree?: boolean },
): Promise<Cancellation> {
  const { reason, tree, force, signal } = options;
  const nothing = { cancelled: [], requested: [] };
  if (hasEnded(run) && !tree) return nothing;
  try {
    if (run.attempt !== undefined || tree || force) {
      return await store.cancelRun(run.runId, { reason, tree, signal, if: (stored) => isStillChosen(stored, options) });
    }
  } catch (error) {
    if (hasCode(error, "CONDITION_FAILED")) return nothing;
    throw error;
  }
  const stored = await store.loadRun(run.runId, { signal });
  if (!stored || !isStillChosen(stored, options)) return nothing;
  await store.requestCancel(run.runId, reason, { signal });
  return { cancelled: [], requested: [run.runId], onlyAsked: true };
}

/** Work that is yet to be done goes only if it was asked for: by its id, by its substatus, or by force. */
export function isSparedByRemoval(run: RunSummary, { selection, force }: ActionOptions): boolean {
  return selection !== undefined && !force && isInQueue(run) && !selection.names(run.substatus as "queued" | "waiting");
}

const kept = (reason: KeepReason, detail: string): Removal => ({ removed: false, reason, detail });

export interface RemovalOptions extends ActionOptions {
  /** For a dry run: the runs that it has counted as removed. */
  readonly gone?: ReadonlySet<string>;
}

/** Whether a dry run has counted as removed the ancestors for whose sake the store still keeps this run. */
async function isFreed(store: RunStore, run: RunSummary, gone: ReadonlySet<string>): Promise<boolean> {
  const unfinished = (isGone: boolean) =>
    findAncestor(store, run, (each) => !hasEnded(each) && gone.has(each.runId) === isGone);
  return (await unfinished(true)) !== undefined && (await unfinished(false)) === undefined;
}

async function removeChosen(store: RunStore, runId: string, options: RemovalOptions): Promise<Removal> {
  const { force, dryRun, signal, gone } = options;
  const run = await store.getSummary(runId);
  if (!run) return kept("missing", "it has just been removed");
  if (isSparedByRemoval(run, options)) return kept("running", `it is ${run.substatus}`);
  // Without its failed child, an unfinished parent would take its children for a success.
  const keepIfNeeded = !(dryRun && gone && (await isFreed(store, run, gone)));
  const isStillWanted = (stored: Run) =>
    isStillChosen(stored, options) && !isSparedByRemoval(summarise(stored), options);
  return store.deleteRun(runId, { force, dryRun, signal, keepIfNeeded, if: isStillWanted });
}

export async function removeRun(store: RunStore, runId: string, options: RemovalOptions): Promise<Removal> {
  const { selection, force, dryRun, signal } = options;
  try {
    return await (selection ? removeChosen(store, runId, options) : store.deleteRun(runId, { force, dryRun, signal }));
  } catch (error) {
    if (hasCode(error, "CONDITION_FAILED")) return kept("changed", NO_LONGER_MATCHES);
    if (!hasCode(error, "LOCK_TIMEOUT", "UNSAFE_PATH", "RUN_DAMAGED")) throw error;
    return kept(error.code === "LOCK_TIMEOUT" ? "locked" : "unknown", messageOf(error));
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
  options: ActionOptions,
): Promise<PinResult> {
  const { dryRun, signal } = options;
  function change(run: Run): Run {
    if (!isStillChosen(run, options)) throw new RunStoreError("CONDITION_FAILED", NO_LONGER_MATCHES);
    return withPin(run, pinned);
  }
  try {
    const changed = Boolean((await store.loadRun(runId))?.pinned) !== pinned;
    if (changed && !dryRun) await store.updateRun(runId, change, { keepUpdatedAt: true, signal });
    return { runId, pinned, changed };
  } catch (error) {
    if (!hasCode(error, "RUN_CLAIMED", "RUN_DAMAGED", "RUN_NOT_FOUND", "LOCK_TIMEOUT", "CONDITION_FAILED")) throw error;
    return { runId, pinned: !pinned, changed: false, error: messageOf(error) };
  }
}
