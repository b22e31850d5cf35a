// The policy that the drop-in's saves follow: arguments win over a stored policy, which wins over taskflow's defaults.

import { FLAT, isStoreError } from "../core/index.js";
import { checkRetention, type Retention } from "../core/retention/policy.js";
import { warn } from "../core/warn.js";
import type { Entry } from "../file/index/entry.js";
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
  // Taskflow removes only what its index names. A host that gives limits wants them to hold in the flow folders.
  const hasLimits = Object.keys(given).length > 0;
  const spares = ({ unlisted, dir }: Entry): boolean => unlisted === true && (dir === FLAT || !hasLimits);
  return (stored) => ({ ...TASKFLOW_RULES, ...(stored ?? { ...DEFAULT_LIMITS, spares }), ...given });
}
