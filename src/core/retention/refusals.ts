// Why a run stays. Each back end adds what only it can see: `canDelete` for files, `whyKept` for PostgreSQL.

import { quote } from "../errors.js";
import { type OptionalFields, withOptionalFields } from "../runs/summary.js";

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

/** What retention reads of a run, whoever wrote it. */
export type Lineage = OptionalFields & { readonly status?: unknown };

export const lineageOf = (run: object): Lineage => withOptionalFields({ status: (run as Lineage).status }, run);

/** No policy removes such a run, or any of its descendants. A completed or failed run never is one. */
export const isUnderWay = (run: Lineage): boolean => run.status === "running";

/** What a run's own state says against removing it without `force`. */
export function protectionOf(run: Lineage): Refusal | undefined {
  if (run.pinned) return refusal("pinned", "it is pinned");
  return isUnderWay(run) ? refusal("running", "it is running") : undefined;
}

/** How far up a deletion looks once more. The plan has looked all the way, and a chain of parents can be a circle. */
export const MAX_ANCESTORS = 64;

export const neededBy = (ancestor: string): Refusal =>
  refusal("in-use", `it descends from the run ${quote(ancestor)}, which has not ended`);

export const damagedAncestor = (ancestor: string): Refusal =>
  refusal("unknown", `it descends from the run ${quote(ancestor)}, which is damaged and may not have ended`);
