// Which runs a policy removes, whatever stores them.

import { checkConditionOption } from "../claims/rules.js";
import { isFiniteNumber, isRecord } from "../data/json.js";
import { invalid, quote, RunStoreError } from "../errors.js";
import type { LeftOut } from "../left-out.js";
import { checkFlag, checkFunction, checkKeys, checkOptions, checkWait, type WaitOptions, waitOf } from "../options.js";
import { checkStatus, type Run, type Status } from "../runs/run.js";
import type { RunSummary } from "../runs/summary.js";
import { inMilliseconds } from "../runs/time-units.js";
import { type KeepReason, protectionOf } from "./refusals.js";

/** A limit that is 0 or left out is no limit. A run goes if any one limit asks for it. */
export interface Retention {
  /** Keeps this many of the newest runs with one of `statuses`. Those that must stay use no place. */
  maxKeep?: number;
  /** Removes runs that were last updated longer ago than this. */
  maxAgeDays?: number;
  /** Removes the oldest runs until all runs together, with their artifacts, take no more than this. */
  maxBytes?: number;
  /** Spares this many of the newest runs from `maxAgeDays`, so that a clock jump cannot empty the store. Default 10. */
  minKeep?: number;
  /** The runs that the policy may remove. The default is completed and failed. */
  statuses?: readonly Exclude<Status, "running">[];
  /** Removes the outputs of runs that were last updated longer ago than this, and keeps the runs. */
  outputMaxAgeDays?: number;
}

export interface DeleteOptions<R extends Run = Run> extends WaitOptions {
  /**
   * Also deletes a pinned run, a running one without a living owner, one that links an unfinished run to its tree, and
   * uncommitted work in its worktrees.
   */
  force?: boolean;
  /** Sees the stored run under its lock. Unless it returns true, the call fails with CONDITION_FAILED. */
  if?(run: R): boolean;
  /** Keeps a descendant of a run that has not ended, as a policy does, even with `force`. For runs chosen by a filter. */
  keepIfNeeded?: boolean;
  /** Only says whether the run would be removed. Works on a read-only store. */
  dryRun?: boolean;
}

export interface Progress {
  done: number;
  total: number;
}

export interface PruneOptions extends WaitOptions {
  /** Used instead of the stored policy. */
  policy?: Retention;
  /** An asynchronous store that gets each run before it is removed. A run that does not arrive whole stays. */
  archive?: { waitForRun(runId: string): Promise<unknown> };
  /** Accepts an archive whose own policy may remove what arrives. */
  allowRetention?: boolean;
  /** Only says what would be removed and kept. */
  dryRun?: boolean;
  onProgress?: (progress: Progress) => void;
}

export interface PruneResult {
  /** Oldest first. */
  removed: string[];
  /** The runs that are past a limit and stay all the same. */
  kept: { runId: string; reason: KeepReason; detail: string }[];
  /** With `archive`, the folders of removed runs that the archive did not get. Absent if there are none. */
  leftOut?: LeftOut[];
}

export const DAY_MS = 86_400_000;
/** A cancel request may be for a run that is yet to start. */
export const CANCEL_GRACE_MS = DAY_MS;
export const DEFAULT_MIN_KEEP = 10;
const DEFAULT_STATUSES = ["completed", "failed"];

export const RETENTION_FIELDS = [
  "maxKeep",
  "maxAgeDays",
  "maxBytes",
  "minKeep",
  "statuses",
  "outputMaxAgeDays",
] as const;

function checkLimit(what: string, value: unknown, whole: boolean): number {
  // JSON cannot hold Infinity, and 0 says the same of a maximum.
  if (value === Infinity) return what.endsWith("minKeep") ? Number.MAX_SAFE_INTEGER : 0;
  if (isFiniteNumber(value) && value >= 0 && (!whole || Number.isInteger(value))) return value;
  throw invalid(what, `a ${whole ? "whole " : ""}number that is 0 or more`, value);
}

function checkStatuses(what: string, value: unknown): Retention["statuses"] {
  if (!Array.isArray(value)) throw invalid(what, "an array of statuses", value);
  return [...new Set(value)].map((each) => {
    const status = checkStatus(`each of ${what}`, each);
    if (status !== "running") return status;
    throw new RunStoreError("INVALID_ARGUMENT", `${what} has ${quote(status)}, but no policy removes a running run`);
  });
}

/** Returns a copy with only the fields that are set. */
export function checkRetention(value: unknown, what = "policy"): Retention {
  if (!isRecord(value)) throw invalid(what, "an object", value);
  checkKeys(what, value, RETENTION_FIELDS);
  const policy: Retention = {};
  for (const field of RETENTION_FIELDS) {
    if (value[field] === undefined) continue;
    if (field === "statuses") policy.statuses = checkStatuses(`${what}.statuses`, value.statuses);
    else policy[field] = checkLimit(`${what}.${field}`, value[field], field.endsWith("Keep"));
  }
  return policy;
}

export function checkPruneOptions(options: PruneOptions): PruneOptions {
  if (options?.archive !== undefined) {
    throw invalid("archive", "absent, since a synchronous store cannot wait for another", "a store");
  }
  checkOptions(options, ["policy", "archive", "allowRetention", "dryRun", "onProgress"]);
  checkFlag("dryRun", options.dryRun);
  if (options.onProgress !== undefined) checkFunction("onProgress", options.onProgress);
  return {
    ...options,
    ...waitOf(options),
    policy: options.policy === undefined ? undefined : checkRetention(options.policy),
  };
}

export function checkDeleteOptions(options: DeleteOptions): DeleteOptions {
  const wait = checkWait(options, ["force", "if", "keepIfNeeded", "dryRun"]);
  return {
    ...wait,
    force: checkFlag("force", options.force),
    if: checkConditionOption(options.if) as DeleteOptions["if"],
    keepIfNeeded: checkFlag("keepIfNeeded", options.keepIfNeeded),
    dryRun: checkFlag("dryRun", options.dryRun),
  };
}

export function removesRuns({ maxKeep, maxAgeDays, maxBytes }: Retention): boolean {
  return Boolean(maxKeep || maxAgeDays || maxBytes);
}

/** Whether a save has anything to do for this policy. */
export function isActive(policy: Retention | undefined): policy is Retention {
  return policy !== undefined && (removesRuns(policy) || Boolean(policy.outputMaxAgeDays));
}

export function covers({ statuses }: Retention, status: string): boolean {
  return ((statuses ?? DEFAULT_STATUSES) as readonly string[]).includes(status);
}

export type Candidate = Omit<RunSummary, "runId">;

export function outputsHaveExpired(policy: Retention, run: Candidate, now: number): boolean {
  const { outputMaxAgeDays } = policy;
  if (!outputMaxAgeDays || !covers(policy, run.status) || protectionOf(run)) return false;
  return now - inMilliseconds(run.updatedAt, now) > outputMaxAgeDays * DAY_MS;
}

export const SWEEP_EVERY_MS = 60_000;
