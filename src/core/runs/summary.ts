// What a listing shows of a run.
import { MAX_INDEXED_TEXT_LENGTH } from "../limits.js";
import { labelsError, type Run } from "./run.js";

type Always = "runId" | "flowName" | "status" | "createdAt" | "updatedAt";

/**
 * The fields that a summary has only where the run sets them. This table drives summaries, index entries and their
 * checksums, and PostgreSQL's `summary` column. Each function takes the field from a run that anyone may have written,
 * and returns a copy, or undefined for what cannot be listed.
 */
const OPTIONAL = {
  parentRunId: (value: unknown) => textUpTo(MAX_INDEXED_TEXT_LENGTH, value),
  labels: (value: unknown) => (value && !labelsError(value) ? { ...(value as Record<string, string>) } : undefined),
  // A pin typed as "yes" or 1 still protects its run.
  pinned: (value: unknown) => (value === undefined || value === null ? undefined : Boolean(value)),
};

export const SUMMARY_FIELDS = Object.keys(OPTIONAL) as (keyof typeof OPTIONAL)[];

export type OptionalFields = { [Field in keyof typeof OPTIONAL]?: ReturnType<(typeof OPTIONAL)[Field]> };

export type RunSummary = Readonly<Pick<Run, Always | keyof typeof OPTIONAL>>;

export function textUpTo(maxLength: number, value: unknown): string | undefined {
  return typeof value === "string" && value.length <= maxLength ? value : undefined;
}

/** Adds to `target` the optional fields that `run` sets. */
export function withOptionalFields<T extends object>(target: T, run: object): T & OptionalFields {
  for (const field of SUMMARY_FIELDS) {
    const given = (run as Record<string, unknown>)[field];
    const value = given === undefined ? undefined : OPTIONAL[field](given);
    if (value !== undefined) (target as Record<string, unknown>)[field] = value;
  }
  return target;
}

/** A copy that a caller may keep, without what a back end has added. */
export function summaryOf(run: RunSummary): RunSummary {
  const { runId, flowName, status, createdAt, updatedAt } = run;
  return withOptionalFields({ runId, flowName, status, createdAt, updatedAt }, run);
}
