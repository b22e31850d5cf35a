// Why a run stays. Each back end adds what only it can see: `canDelete` for files, `whyKept` for PostgreSQL.
import { quote } from "../errors.js";

/** Why something that was to be removed is still there. */
export type KeepReason =
  | "changed"
  | "claimed"
  | "damaged"
  | "in-use"
  | "locked"
  | "missing"
  | "pinned"
  | "running"
  | "shared"
  | "uncommitted"
  | "unknown";

export interface Refusal {
  removed: false;
  reason: KeepReason;
  detail: string;
}

export type Removal = { removed: true } | Refusal;

export const refusal = (reason: KeepReason, detail: string): Refusal => ({ removed: false, reason, detail });

export const noSuchRun = (runId: string): Refusal => refusal("missing", `there is no run ${quote(runId)}`);

export const changedSincePlan = (): Refusal => refusal("changed", "it was written to after it had been selected");

/** What a run's own state says against removing it without `force`. */
export function protectionOf(run: { status?: unknown; pinned?: unknown }): Refusal | undefined {
  if (run.pinned) return refusal("pinned", "it is pinned");
  return run.status === "running" ? refusal("running", "it is running") : undefined;
}
