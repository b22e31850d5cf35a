// Pruning into an archive. A dry run of the store's own pass selects the runs, and each is then moved, if it is still
// as it was before that selection.

import type { RunStore } from "../api/types.js";
import { forEachLimit } from "../core/async/concurrency.js";
import { quote, type RunId, waitOf } from "../core/index.js";
import type { LeftOut } from "../core/left-out.js";
import {
  checkPruneOptions,
  outputsHaveExpired,
  type PruneOptions,
  type PruneResult,
} from "../core/retention/policy.js";
import type { Run } from "../core/runs/run.js";
import type { RunSummary } from "../core/runs/summary.js";
import { checkMovable, type Move, moveRun } from "./move.js";
import { checkStore, Faults, LANES, openRoute, type Route, requireTransfer } from "./route.js";

function keptFor(runId: string, { removal, faults }: Move): PruneResult["kept"] {
  if (!removal) return [{ runId, reason: "unknown", detail: `it could not be archived: ${faults.errors[0]?.message}` }];
  return removal.removed || removal.reason === "missing"
    ? []
    : [{ runId, reason: removal.reason, detail: removal.detail }];
}

const isStill =
  (seen: RunSummary | undefined) =>
  ({ updatedAt, status, pinned }: Run): boolean =>
    updatedAt === seen?.updatedAt && status === seen.status && !pinned;

/** What `moveRun` would say of a run whose copy succeeds. */
async function rehearse({ from }: Route, id: RunId): Promise<Move> {
  const source = requireTransfer(from);
  const faults = new Faults();
  const removal = (await faults.attempt(source.whyNotMovable(id))) ?? { removed: true as const };
  const leftOut = (await faults.attempt(source.leftOut(id))) ?? [];
  return { state: "created", faults, leftOut, removal: faults.errors.length > 0 ? undefined : removal };
}

export async function pruneInto(store: RunStore, options: PruneOptions): Promise<PruneResult> {
  const { archive, allowRetention, ...rest } = options;
  const { dryRun, onProgress, ...settings } = checkPruneOptions(rest);
  const route = await openRoute(store, checkStore("archive", archive), { ...waitOf(settings), allowRetention });
  const { wait } = route;
  const policy = settings.policy ?? (await store.getRetention(wait)) ?? {};
  if (!dryRun) {
    checkMovable(route);
    // Clears what dead processes have left, so that `maxBytes` does not count it.
    await store.prune({ ...settings, policy: {} });
  }
  const seen = new Map<string, RunSummary>();
  for await (const run of store.scanRuns({ signal: wait.signal })) seen.set(run.runId, run);
  const plan = await store.prune({ ...settings, policy, dryRun: true });

  const kept = plan.kept;
  const leftOut = [] as LeftOut[];
  const removed = new Set<string>();
  let done = 0;
  await forEachLimit(plan.removed as RunId[], LANES, async (runId) => {
    const move = await (dryRun ? rehearse(route, runId) : moveRun(route, runId, "run", isStill(seen.get(runId))));
    kept.push(...keptFor(runId, move));
    onProgress?.({ done: ++done, total: plan.removed.length });
    if (!move.removal?.removed) return;
    removed.add(runId);
    leftOut.push(...move.leftOut);
    const message = `the run ${quote(runId)} was past a limit, and is now in the archive`;
    if (!dryRun) requireTransfer(store).settings.warn({ code: "RUN_REMOVED", message, runId });
  });

  const now = Date.now();
  const planned = new Set(plan.removed);
  const aged = [...seen.values()].filter((run) => !planned.has(run.runId) && outputsHaveExpired(policy, run, now));
  await forEachLimit(dryRun ? [] : aged, LANES, async (run) => {
    if (!(await new Faults().attempt(store.listOutputs(run.runId, wait)))?.length) return;
    const move = await moveRun(route, run.runId as RunId, "outputs", isStill(run));
    kept.push(...keptFor(run.runId, move).map((each) => ({ ...each, detail: `its outputs stay: ${each.detail}` })));
  });
  return { removed: plan.removed.filter((runId) => removed.has(runId)), kept, ...(leftOut.length > 0 && { leftOut }) };
}
