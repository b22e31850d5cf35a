// The steps that follow the policy: removing runs, and removing the outputs of runs that stay.

import { checkNotAborted, keyOf, quote, SMALL_STORE_RUNS } from "../../../core/index.js";
import { outputsHaveExpired, removesRuns } from "../../../core/retention/policy.js";
import { PrunePlan } from "../../../core/retention/prune-plan.js";
import { type Removal, refusal } from "../../../core/retention/refusals.js";
import type { Entry } from "../../index/entry.js";
import { STRIDE } from "../../index/order.js";
import { isBusy } from "../../lock/index.js";
import { metaNames, visitAll } from "../../names.js";
import { RESOURCES, resourceSegments } from "../../resources.js";
import type { Store } from "../../store.js";
import { isFault, type Op, sys } from "../../sys/index.js";
import { canDelete } from "../delete.js";
import { moveResources } from "../remove-resources.js";
import { measureRuns } from "../sizes.js";
import { isRecent } from "../throttle.js";
import { snapshotFolder } from "../trash.js";
import type { Sweep } from "./sweep.js";

/** The start of what a save had to leave undone. Planning anew for every 64 runs of a large store would be quadratic. */
const backlogs = new WeakMap<Store, PrunePlan<Entry>>();
const MAX_BACKLOG = 4096;

export function* removeExpiredRuns(sweep: Sweep): Op<void> {
  const { store, policy, settings } = sweep;
  if (!removesRuns(policy)) return;
  const runs = yield* sweep.runs();
  const sizes = policy.maxBytes ? yield* measureRuns(store, runs, !settings.dryRun, sweep.signal) : [];
  const plan = new PrunePlan<Entry>(policy, yield* sys.now());
  yield* visitAll(runs.entries(), ([slot, run]) => plan.add(run, sizes[slot] ?? 0));
  yield* carryOut(sweep, plan, runs.length > SMALL_STORE_RUNS);
}

export function* resumeBacklog(sweep: Sweep): Op<void> {
  const plan = backlogs.get(sweep.store);
  backlogs.delete(sweep.store);
  if (!plan || !sweep.inSave || JSON.stringify(plan.policy) !== JSON.stringify(sweep.policy)) return;
  if (isRecent(plan.madeAt, yield* sys.now())) yield* carryOut(sweep, plan, true);
}

function* carryOut(sweep: Sweep, plan: PrunePlan<Entry>, keepsBacklog: boolean): Op<void> {
  const { store, result, settings } = sweep;
  const report = { ...settings, result, warn: store.warn };
  for (let done = 1; ; done++) {
    const [expired] = plan.next(1, settings.saving);
    if (!expired) return;
    if (!expired.keep && !sweep.mayDelete()) break;
    const removal = expired.keep ?? (yield* remove(sweep, expired.run));
    if (removal.removed) sweep.deletionsLeft--;
    plan.record(expired, removal.removed ? undefined : removal, report);
    if (done % 1024 === 0) yield* sys.yieldToLoop();
  }
  plan.truncate(MAX_BACKLOG);
  if (keepsBacklog) backlogs.set(store, plan);
}

/** What is wrong with one run must not keep the others from being removed. */
function* remove(sweep: Sweep, planned: Entry): Op<Removal> {
  const { runId } = planned;
  try {
    return yield* sweep.deleteRun(runId, { planned });
  } catch (error) {
    if (!isFault(error)) throw error;
    checkNotAborted(sweep.signal);
    if (sweep.inSave && !isBusy(error)) {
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
      const folder = (yield* canDelete(store, id, { planned })).refusal
        ? undefined
        : yield* snapshotFolder(store, resourceSegments("outputs", id));
      if (folder && (yield* moveResources(store, held.idLock, sweep, { files: [], folders: [folder] }))) {
        sweep.deletionsLeft--;
      }
    });
    yield* sweep.tidy(removing, id);
  }
}
