// The steps that follow the policy: removing runs, and removing the outputs of runs that stay.
import { snapshotFolder } from "../../artifacts/trash.js";
import type { Entry } from "../../catalog/entry.js";
import { STRIDE } from "../../catalog/order.js";
import type { HeldLock } from "../../lock/take.js";
import { checkNotAborted, quote } from "../../model/errors.js";
import { keyOf } from "../../model/ids.js";
import { SMALL_STORE_RUNS } from "../../model/limits.js";
import {
  outputsHaveExpired,
  planByBytes,
  planByRank,
  type Removal,
  refusal,
  removesRuns,
  type Selected,
} from "../../model/retention.js";
import { OUTPUTS, outputsWay, takeAway } from "../../retention/belongings.js";
import { ownNames } from "../../retention/names.js";
import { measureRuns } from "../../retention/sizes.js";
import { isRecent } from "../../retention/throttle.js";
import { isFault } from "../../sys/failure.js";
import { type Op, sys } from "../../sys/op.js";
import { examine } from "../delete.js";
import type { Store } from "../store.js";
import { isBusy, type Sweep } from "./sweep.js";

interface Plan {
  /** Oldest first. */
  readonly queue: readonly { readonly run: Entry; readonly bytes: number; readonly byRank?: Selected }[];
  storedBytes: number;
  readonly policy: string;
  readonly madeAt: number;
  readonly isLarge: boolean;
}

/** The start of what a save had to leave undone. Planning anew for every 64 runs of a large store would be quadratic. */
const backlogs = new WeakMap<Store, Plan>();
const MAX_BACKLOG = 4096;

function* makePlan(sweep: Sweep): Op<Plan> {
  const { store, policy, settings } = sweep;
  const runs = yield* sweep.runs();
  const sizes = policy.maxBytes ? yield* measureRuns(store, runs, !settings.dryRun, sweep.signal) : [];
  const madeAt = yield* sys.now();
  const judge = planByRank(policy, madeAt);
  const queue: Plan["queue"][number][] = [];
  let storedBytes = 0;
  for (const [slot, run] of runs.entries()) {
    const [byRank, bytes = 0] = [judge(run), sizes[slot]];
    storedBytes += bytes;
    if (byRank || policy.maxBytes) queue.push({ run, bytes, byRank });
    if (slot % STRIDE === STRIDE - 1) yield* sys.breathe();
  }
  const isLarge = runs.length > SMALL_STORE_RUNS;
  return { queue: queue.reverse(), storedBytes, policy: JSON.stringify(policy), madeAt, isLarge };
}

export function* removeExpiredRuns(sweep: Sweep): Op<void> {
  if (removesRuns(sweep.policy)) yield* carryOut(sweep, yield* makePlan(sweep));
}

export function* resumeBacklog(sweep: Sweep): Op<void> {
  const plan = backlogs.get(sweep.store);
  backlogs.delete(sweep.store);
  const holds = plan?.policy === JSON.stringify(sweep.policy) && isRecent(plan.madeAt, yield* sys.now());
  if (holds && sweep.inSave) yield* carryOut(sweep, plan);
}

/** How many runs the plan will come to, if all of them can be removed. */
function* countSelected({ policy }: Sweep, { queue, storedBytes }: Plan): Op<number> {
  let [count, left] = [0, storedBytes];
  for (const [slot, { run, bytes, byRank }] of queue.entries()) {
    const selected = byRank ?? planByBytes(policy, run, left);
    if (selected) count++;
    if (selected && !selected.keep) left -= bytes;
    if (slot % STRIDE === STRIDE - 1) yield* sys.breathe();
  }
  return count;
}

function* carryOut(sweep: Sweep, plan: Plan): Op<void> {
  const { store, policy, result } = sweep;
  const { saving, dryRun, onProgress } = sweep.settings;
  const total = onProgress ? yield* countSelected(sweep, plan) : 0;
  let done = 0;
  for (const [slot, { run, bytes, byRank }] of plan.queue.entries()) {
    if (slot % 1024 === 1023) yield* sys.breathe();
    const { runId } = run;
    const selected = byRank ?? planByBytes(policy, run, plan.storedBytes);
    if (!selected || runId === saving) continue;
    if (!selected.keep && !sweep.mayDelete()) {
      if (plan.isLarge) backlogs.set(store, { ...plan, queue: plan.queue.slice(slot, slot + MAX_BACKLOG) });
      return;
    }
    const removal = selected.keep ?? (yield* remove(sweep, run));
    if (removal.removed || removal.reason === "missing") plan.storedBytes -= bytes;
    else result.kept.push({ runId, reason: removal.reason, detail: removal.detail });
    if (removal.removed) {
      result.removed.push(runId);
      sweep.deletionsLeft--;
      // Taskflow's hosts would show each warning to their users.
      if (!dryRun && !store.mirror) {
        store.warn({ code: "RUN_REMOVED", message: `the run ${quote(runId)} was past ${selected.limit}`, runId });
      }
    }
    onProgress?.({ done: ++done, total: Math.max(done, total) });
  }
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
  const keys = new Set(policy.outputMaxAgeDays ? yield* ownNames(store, OUTPUTS) : []);
  if (keys.size === 0) return;
  const now = yield* sys.now();
  for (const [slot, planned] of (yield* sweep.runs()).entries()) {
    const id = planned.runId;
    if (slot % STRIDE === STRIDE - 1) yield* sys.breathe();
    if (!outputsHaveExpired(policy, planned, now) || !keys.has(keyOf(id)) || id === sweep.settings.saving) continue;
    if (!sweep.mayDelete()) return;
    const removing = sweep.locked(id, function* (held) {
      const folder = (yield* examine(store, id, { planned })).refusal
        ? undefined
        : yield* snapshotFolder(store, outputsWay(id));
      if (folder && (yield* takeAway(store, held.idLock as HeldLock, sweep, { files: [], folders: [folder] }))) {
        sweep.deletionsLeft--;
      }
    });
    yield* sweep.tidy(removing, id);
  }
}
