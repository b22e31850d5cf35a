// Why a run stays. Each back end adds what only it can see: `canDelete` for files, `whyKept` for PostgreSQL.

import { quote } from "../errors.js";
import { isUnderWay } from "../queue/state.js";
import { type OptionalFields, optionalFieldsOf, withOptionalFields } from "../runs/summary.js";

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

export const lineageOf = (run: object): Lineage =>
  withOptionalFields({ status: (run as Lineage).status }, optionalFieldsOf(run));

/** What a run's own state says against removing it without `force`. A queued or waiting run goes if it is named. */
export function protectionOf(run: Lineage, byPolicy = true): Refusal | undefined {
  if (run.pinned) return refusal("pinned", "it is pinned");
  if (run.status === "running") return refusal("running", "it is running");
  return byPolicy && isUnderWay(run) ? refusal("running", `it is ${run.substatus}`) : undefined;
}

/** How far up a deletion looks once more. The plan has looked all the way, and a chain of parents can be a circle. */
export const MAX_ANCESTORS = 64;

/**
 * A run that has not ended needs all its descendants, whose outcomes it may yet read. It also needs its ancestors below
 * the root, through which a cancel of the tree reaches it. Unless a policy may remove it too, it keeps the root from that
 * policy as well, since a new run with the root's id would take it for its own.
 */
export const neededBy = (relative: string): Refusal =>
  refusal("in-use", `it is in the tree of the run ${quote(relative)}, which has not ended`);

/** Without its members, a cancellation would not find the children that the tree's last owners still make. */
export const inCancelledTree = (root: string): Refusal =>
  refusal("in-use", `the tree of the run ${quote(root)} is still being cancelled`);

export const damagedAncestor = (ancestor: string): Refusal =>
  refusal("unknown", `it descends from the run ${quote(ancestor)}, which is damaged and may not have ended`);
