// The policy that the drop-in's saves follow: arguments win over a stored policy, which wins over taskflow's defaults.
// Only a stored policy reaches the runs of other programs.

import { FLAT, isStoreError } from "../core/index.js";
import { checkRetention, covers, DEFAULT_MIN_KEEP, type Retention } from "../core/retention/policy.js";
import { warn } from "../core/warn.js";
import { type Entry, isTaskflows } from "../file/index/entry.js";
import type { PolicyChoice } from "../file/store.js";

export const DEFAULT_KEPT_RUNS = 100;
export const DEFAULT_RUN_AGE_DAYS = 30;

const DEFAULT_LIMITS: Retention = { maxKeep: DEFAULT_KEPT_RUNS, maxAgeDays: DEFAULT_RUN_AGE_DAYS };
const TASKFLOW_RULES: Retention = { statuses: ["completed", "failed", "paused", "blocked"], minKeep: 0 };

export interface CleanupOptions {
  maxKeep?: number;
  maxAgeDays?: number;
}

/** False turns retention off. A bad limit does that too: it must neither fail the save nor delete by a guess. */
export function chooseRetention(cleanup: CleanupOptions | undefined): PolicyChoice | false {
  let given: Retention;
  try {
    const limits = { maxKeep: cleanup?.maxKeep ?? undefined, maxAgeDays: cleanup?.maxAgeDays ?? undefined };
    given = checkRetention(limits, "cleanup");
  } catch (error) {
    if (!isStoreError(error, "INVALID_ARGUMENT")) throw error;
    warn({ code: error.code, message: `no old runs are removed, because ${error.message}` });
    return false;
  }
  if (given.maxKeep === 0 && given.maxAgeDays === 0) return false;
  const hasLimits = Object.keys(given).length > 0;
  return (stored) => {
    const sparesForeign = stored && !hasLimits ? sparedBy(stored) : () => true;
    // Taskflow removes only what its index names. A host that gives limits wants them to hold in the flow folders.
    const sparesOwn = ({ unlisted, dir }: Entry): boolean =>
      !stored && unlisted === true && (dir === FLAT || !hasLimits);
    const spares = (run: Entry): boolean => (isTaskflows(run) ? sparesOwn(run) : sparesForeign(run));
    return { ...TASKFLOW_RULES, ...(stored ?? DEFAULT_LIMITS), ...given, spares };
  };
}

/** The runs that a stored policy keeps, although it would not with `TASKFLOW_RULES`. A pass asks newest first. */
function sparedBy(stored: Retention): (run: Entry) => boolean {
  const minKeep = stored.maxAgeDays && stored.minKeep === undefined ? DEFAULT_MIN_KEEP : 0;
  const newest = new Set<string>();
  return ({ runId, status }) => {
    if (!covers(stored, status)) return true;
    if (newest.size < minKeep) newest.add(runId);
    return newest.has(runId);
  };
}
