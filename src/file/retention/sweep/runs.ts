// The steps that follow the policy: removing runs, and removing the outputs of runs that stay.

import { checkNotAborted, keyOf, quote, type RunId } from "../../../core/index.js";
import { outputsHaveExpired, removesRuns } from "../../../core/retention/policy.js";
import { PrunePlan } from "../../../core/retention/prune-plan.js";
import { type Removal, refusal } from "../../../core/retention/refusals.js";
import { inMilliseconds } from "../../../core/runs/time-units.js";
import type { Entry } from "../../index/entry.js";
import { STRIDE } from "../../index/order.js";
import { isBusy } from "../../lock/index.js";
import { metaNames, visitAll } from "../../names.js";
import { RESOURCES, resourceSegments } from "../../resources.js";
import { isFault, type Op, sys } from "../../sys/index.js";
import { identifyFolder } from "../../trash.js";
import { neededAmong } from "../ancestors.js";
import { canDelete, dryRunDelete } from "../delete.js";
import { moveResources } from "../remove-resources.js";
import { measureRuns } from "../sizes.js";
import type { Sweep } from "./sweep.js";

export function* removeExpiredRuns(sweep: Sweep): Op<void> {
  const { store, policy, settings } = sweep;
  if (!removesRuns(policy)) return;
  const runs = yield* sweep.runs();
  const withWork = new Set<RunId>();
  const sizes = policy.maxBytes
    ? (yield* measureRuns(store, runs, !settings.dryRun, sweep.signal, withWork)).sizes
    : [];
  const now = yield* sys.now();
  const report = { ...settings, result: sweep.result, warn: store.warn };
  const plan = new PrunePlan<Entry>(policy, now, yield* neededAmong(runs.concat(sweep.pending), policy), report);
  // Two passes, since the plan needs the runs whose `updatedAt` is in seconds before the others.
  for (const inSeconds of [true, false]) {
    yield* visitAll(runs.entries(), ([slot, run]) => {
      if (inMilliseconds(run.updatedAt, now) > run.updatedAt !== inSeconds || policy.spares?.(run)) return;
      plan.add(run, sizes[slot] ?? 0, withWork.has(run.runId) || run.logBytes !== undefined);
    });
  }
  plan.endAdding();
  for (const doubt of plan.doubts()) {
    const removal = yield* refuseOnFault(
      sweep,
      doubt.run,
      dryRunDelete(store, doubt.run.runId, sweep, { planned: doubt.run }),
    );
    if (!removal.removed) plan.mustStay(doubt, removal);
  }
  yield* carryOut(sweep, plan);
}

function* carryOut(sweep: Sweep, plan: PrunePlan<Entry>): Op<void> {
  for (let done = 1; ; done++) {
    const [expired] = plan.next(1, sweep.settings.saving);
    if (!expired || (!expired.keep && !sweep.mayDelete())) return;
    const { run } = expired;
    const removal = expired.keep ?? (yield* refuseOnFault(sweep, run, sweep.deleteRun(run.runId, { planned: run })));
    if (removal.removed) sweep.deletionsLeft--;
    plan.record(expired, removal.removed ? undefined : removal);
    if (done % 1024 === 0) yield* sys.yieldToLoop();
  }
}

/** What is wrong with one run must not keep the others from being removed. */
function* refuseOnFault(sweep: Sweep, { runId }: Entry, removing: Op<Removal>): Op<Removal> {
  try {
    return yield* removing;
  } catch (error) {
    if (!isFault(error)) throw error;
    checkNotAborted(sweep.signal);
    if (sweep.isAutomatic && !isBusy(error)) {
      const message = `retention could not remove the run ${quote(runId)}: ${error.message}`;
      sweep.store.warn({ code: "RETENTION_FAILED", message, path: error.path, runId });
    }
    return refusal(isBusy(error) ? "locked" : "unknown", error.message);
  }
}

export function* removeExpiredOutputs(sweep: Sweep): Op<void> {
  const { store, policy } = sweep;
  const keys = new Set(policy.outputMaxAgeDays ? yield* metaNames(store, RESOURCES.outputs.folder) : []);
  if (keys.size === 0) return;
  const now = yield* sys.now();
  for (const [slot, planned] of (yield* sweep.runs()).entries()) {
    const id = planned.runId;
    if (slot % STRIDE === STRIDE - 1) yield* sys.yieldToLoop();
    if (!outputsHaveExpired(policy, planned, now) || !keys.has(keyOf(id)) || id === sweep.settings.saving) continue;
    if (!sweep.mayDelete()) return;
    const removing = sweep.locked(id, function* (held) {
      const folder = (yield* canDelete(store, id, sweep, { planned })).refusal
        ? undefined
        : yield* identifyFolder(store, resourceSegments("outputs", id));
      if (folder && (yield* moveResources(store, held.idLock, sweep, { files: [], folders: [folder] }))) {
        sweep.deletionsLeft--;
      }
    });
    yield* sweep.tidy(removing, id);
  }
}
