// Copying a store while it is in use:
//
// 1. Copy every listed run, in order of creation, where a save does not move a run.
// 2. Have the source check itself, since a damaged run is in no listing.
// 3. Copy again what was saved since the start.

import type { RunStore } from "../api/types.js";
import { forEachLimit } from "../core/async/concurrency.js";
import { checkNotAborted, type ErrorCode, invalid, publicError, RunStoreError } from "../core/errors.js";
import { checkFlag, checkFunction, checkOptions, type WaitOptions } from "../core/index.js";
import { isActive, type Progress } from "../core/retention/policy.js";
import type { Run } from "../core/runs/run.js";
import { runAsync } from "../file/drivers/async.js";
import { ABSENT, sys, tolerate } from "../file/sys/index.js";
import { folderOf, type Route } from "./artifacts.js";
import { copyRun } from "./run.js";

export interface CopyOptions extends WaitOptions {
  /** Copies even into a store whose retention policy may remove what arrives. */
  allowRetention?: boolean;
  onProgress?: (progress: Progress) => void;
}

export interface CopyResult {
  /** How many runs were written, or had outputs or events written. */
  copied: number;
  /** How many the target had already, with all their outputs and events. */
  unchanged: number;
  /** The runs of which the target has a later state. They were left as they are. */
  newer: string[];
  /** What the target lacks. A run is here once for each part of it that could not be copied. */
  failed: { runId?: string; code: ErrorCode; message: string }[];
}

/** Hides the wait for each sync or round trip. Memory holds this many runs at most. */
const LANES = 8;
/** A save is stamped a moment before it can be seen. */
const STAMP_LEAD_MS = 1000;

async function identify(what: string, store: RunStore): Promise<unknown> {
  if (typeof store?.waitForRun !== "function") throw invalid(what, "an asynchronous store", store);
  const dir = folderOf(store);
  return dir === undefined ? store : ((await runAsync(tolerate(ABSENT, sys.realpath(dir)))) ?? dir);
}

async function checkRoute({ from, to, wait }: Route, allowRetention: boolean): Promise<void> {
  if ((await identify("from", from)) === (await identify("to", to))) {
    throw new RunStoreError("INVALID_ARGUMENT", "the source and the target are the same store");
  }
  const policy = allowRetention ? undefined : await to.getRetention(wait);
  if (isActive(policy)) {
    const message = `the target's retention policy, ${JSON.stringify(policy)}, may remove what is copied; clear it, or set allowRetention`;
    throw new RunStoreError("RETENTION_CONFLICT", message);
  }
}

async function copyAll(route: Route, onProgress: CopyOptions["onProgress"]): Promise<CopyResult> {
  const { from, wait } = route;
  const { signal } = wait;
  const counts = { copied: 0, unchanged: 0 };
  const newer = new Set<string>();
  const failed = new Map<string, CopyResult["failed"]>();

  /** A run that may have been counted before counts only if the target turns out to lack it. */
  async function visit(runId: string, mayBeCounted: boolean): Promise<void> {
    const { state, faults } = await copyRun(route, runId);
    const failures = faults.map(({ code, message }) => ({ runId, code, message }));
    if (failures.length > 0) failed.set(runId, failures);
    else failed.delete(runId);
    if (state === "newer") newer.add(runId);
    else newer.delete(runId);
    if (state === "created" || (state === "updated" && !mayBeCounted)) counts.copied++;
    if (state === "unchanged" && !mayBeCounted && failures.length === 0) counts.unchanged++;
  }

  // The source may stamp by a server's clock, and a run may be dated in the future.
  const [newest] = (await from.listRuns({ limit: 1, signal })).runs;
  const since = Math.min(Date.now(), newest?.updatedAt ?? 0) - STAMP_LEAD_MS;
  const recent = new Map<string, number>();
  const total = onProgress ? await from.countRuns({ signal }) : 0;
  let done = 0;
  await forEachLimit(from.scanRuns({ orderBy: "createdAt", signal }), LANES, async ({ runId, updatedAt }) => {
    if (updatedAt >= since) recent.set(runId, updatedAt);
    await visit(runId, false);
    onProgress?.({ done: ++done, total: Math.max(done, total) });
  });

  const unnamed: CopyResult["failed"] = [];
  const suspects = new Set<string>();
  for (const { code, runId, message } of (await from.verify({ signal })).problems) {
    if (runId !== undefined) suspects.add(runId);
    else if (code === "DAMAGED_RUN") unnamed.push({ code: "RUN_DAMAGED", message });
    else if (code === "UNREADABLE") unnamed.push({ code: "IO_ERROR", message });
  }
  // One listing, not pages: a run that is saved once more would jump ahead of a cursor.
  for (const { runId, updatedAt } of (await from.listRuns({ since, limit: 0, signal })).runs) {
    if (recent.get(runId) !== updatedAt) suspects.add(runId);
  }
  await forEachLimit(suspects, LANES, (runId) => visit(runId, true));
  const named = [...failed.keys()].sort().flatMap((runId) => failed.get(runId) ?? []);
  return { ...counts, newer: [...newer].sort(), failed: [...named, ...unnamed] };
}

/**
 * Copies every run with its dates, outputs and events, while others write to `from`. It writes only what the target
 * lacks, so call it again to finish an interrupted copy or to bring a backup up to date.
 */
export async function copyRuns<R extends Run>(
  from: RunStore<R>,
  to: RunStore<R>,
  options: CopyOptions = {},
): Promise<CopyResult> {
  try {
    checkOptions(options, ["allowRetention", "onProgress"]);
    const { timeoutMs, onProgress } = options;
    if (onProgress !== undefined) checkFunction("onProgress", onProgress);
    checkNotAborted(options.signal);
    const { signal } = options;
    const route = { from, to, wait: { signal, timeoutMs } } as unknown as Route;
    await checkRoute(route, checkFlag("allowRetention", options.allowRetention));
    return await copyAll(route, onProgress);
  } catch (error) {
    throw publicError(error, "copyRuns");
  }
}
