// A checkpoint's change to a run: fields replace, `phases` merges by key, and `undefined` removes.
import { invalid, RunStoreError } from "./errors.js";
import { isRecord } from "./json.js";
import { copyPlain } from "./plain.js";
import { checkOptionalFields, checkStatus, type Run, type StoredRun, toJson } from "./run.js";

/** The fields to set, then the names of the fields and of the phases to remove. */
type Change = [fields: Record<string, unknown>, unset: string[], unsetPhases: string[]];

/** A change or its JSON. */
export type Applicable = Change | string;

export interface Patch {
  /** The change as JSON. */
  readonly text: string;
  /** The same, in the form that is cheapest to apply. */
  readonly change: Applicable;
  /** Whether it can change what a listing shows, other than `updatedAt`. */
  readonly changesSummary: boolean;
}

const FIXED = ["runId", "flowName", "createdAt"] as const;

function undefinedKeys(record: Record<string, unknown>): string[] {
  return Object.keys(record).filter((key) => record[key] === undefined);
}

/** Checks a patch and captures it, so that the caller may go on changing its objects. */
export function encodePatch(patch: unknown, run: Pick<Run, (typeof FIXED)[number]>): Patch {
  if (!isRecord(patch) || typeof patch.toJSON === "function") throw invalid("a patch", "a plain object", patch);
  for (const field of FIXED) {
    if (field in patch && patch[field] !== run[field]) {
      throw new RunStoreError("INVALID_ARGUMENT", `a claimed run's ${field} cannot be changed`);
    }
  }
  const { phases } = patch;
  if (phases !== undefined && !isRecord(phases)) throw invalid("phases", "an object", phases);
  const changesSummary = "status" in patch || "labels" in patch || "pinned" in patch || "parentRunId" in patch;
  if ("status" in patch) checkStatus("status", patch.status);
  if (changesSummary) checkOptionalFields(patch);
  // An undefined `phases` merges nothing. It does not throw away finished work.
  const unset = undefinedKeys(patch).filter((field) => field !== "phases");
  const unsetPhases = phases ? undefinedKeys(phases) : [];
  const fields = copyPlain(patch);
  const change: Change = [fields ?? patch, unset, unsetPhases];
  const text = toJson(change);
  return { text, change: fields ? change : text, changesSummary };
}

function assign(target: Record<string, unknown>, key: string, value: unknown): void {
  if (key !== "__proto__") target[key] = value;
  else Object.defineProperty(target, key, { value, enumerable: true, writable: true, configurable: true });
}

/** Returns a new run and leaves `base` as it was. The cost is the patches' size plus one shallow copy. */
export function applyPatches<T extends StoredRun>(base: T, changes: readonly Applicable[], updatedAt: number): T {
  const run: Record<string, unknown> = { ...base };
  let phases: Record<string, unknown> | undefined;
  for (const change of changes) {
    const [fields, unset, unsetPhases] = typeof change === "string" ? (JSON.parse(change) as Change) : change;
    for (const field of Object.keys(fields)) {
      const value = fields[field];
      if (field !== "phases" || !isRecord(value)) {
        assign(run, field, value);
        continue;
      }
      phases ??= isRecord(run.phases) ? { ...run.phases } : {};
      run.phases = phases;
      for (const key of Object.keys(value)) assign(phases, key, value[key]);
      for (const key of unsetPhases) delete phases[key];
    }
    for (const field of unset) delete run[field];
  }
  run.runId = base.runId;
  run.updatedAt = updatedAt;
  return run as T;
}
