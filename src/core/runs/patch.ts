// A checkpoint's change to a run: fields replace, `phases` merges by key, and `undefined` removes.

import { capture, type JsonTerms, measure, toJson } from "../data/encode.js";
import { isError } from "../data/error-data.js";
import { assign, isFields, isRecord } from "../data/json.js";
import { revive } from "../data/typed-values.js";
import { invalid, RunStoreError } from "../errors.js";
import { type MessagePositions, type Metrics, STATE_KEY, type StoreData } from "../queue/state.js";
import { GIVEN_RUN } from "./encode.js";
import { asData, type CheckedRun, checkStatus, normalizeOptionalFields, type Run, type StoredRun } from "./run.js";
import { LISTED_FIELDS } from "./summary.js";

/** The fields to set, then the names of the fields and of the phases to remove. */
type Change = [fields: Record<string, unknown>, unset: string[], unsetPhases: string[]];

/** A change or its JSON. */
export type Applicable = Change | string;

export interface Patch {
  /** Shares no object with what the caller gave. */
  readonly change: Change;
  /** The change as JSON. The types of its fields, if they have any, are a fourth item. */
  readonly text: string;
  /** With the size of `text`, this bounds what the patch adds to the run's indented text. */
  readonly padding: number;
  /** The listed fields that it sets or removes. */
  readonly listed: Listed;
  /** What the write that it belongs to does to the store's own data. `ClaimedRun.complete` puts these into `change`. */
  readonly add?: Metrics;
  readonly consumed?: MessagePositions;
  readonly resetAttempts?: boolean;
  readonly alone?: boolean;
}

/** The JSON of fields that a listing shows and a patch can change. */
export type Listed = Readonly<Record<string, string | undefined>>;

const LISTED = ["status", ...LISTED_FIELDS];

export function listedIn(fields: Record<string, unknown>): Listed {
  const listed: Record<string, string | undefined> = {};
  for (const field of LISTED) if (field in fields) listed[field] = JSON.stringify(fields[field]);
  return listed;
}

/** The listed fields that the patches change. */
export function changedFields(patches: readonly Patch[], current: Listed): string[] {
  const changed: string[] = [];
  for (const { listed } of patches)
    for (const field in listed) if (listed[field] !== current[field]) changed.push(field);
  return changed;
}

/** The listed fields that logged patches set, or with `undefined` remove. Most have none, and are not parsed. */
export function listedInTexts(texts: readonly string[]): Record<string, unknown> {
  const changed: Record<string, unknown> = {};
  for (const text of texts.filter((each) => LISTED_FIELDS.some((field) => each.includes(`"${field}"`)))) {
    const [fields, unset] = JSON.parse(text) as Change;
    for (const field of LISTED_FIELDS) if (field in fields || unset.includes(field)) changed[field] = fields[field];
  }
  return changed;
}

/** The patch, made to replace the store's own data too, which no caller's patch can. */
export function withStateChange({ change, text, padding, listed }: Patch, state: StoreData): Patch {
  const [fields, ...removals] = change;
  const json = JSON.stringify(state);
  return {
    change: [{ ...fields, [STATE_KEY]: state }, ...removals],
    text: `[{"${STATE_KEY}":${json}${text[2] === "}" ? "" : ","}${text.slice(2)}`,
    // A line of indented text is at most this much longer than one of its shortest items.
    padding: padding + json.length * 4,
    listed: { ...listed, [STATE_KEY]: json },
  };
}

const FIXED = ["runId", "flowName", "createdAt"] as const;

function undefinedKeys(record: Record<string, unknown>): string[] {
  return Object.keys(record).filter((key) => record[key] === undefined);
}

const PATCH: JsonTerms = { ...GIVEN_RUN, what: "the patch" };
const TYPES_FIELD_BYTES = `"${STATE_KEY}":{"types":},`.length;

/** Checks a patch and captures it, so that the caller may go on changing its objects. */
export function encodePatch(given: unknown, run: Pick<Run, (typeof FIXED)[number]>): Patch {
  const data = asData(given);
  if (!(isFields(data) || isError(data)) || typeof data.toJSON === "function")
    throw invalid("a patch", "a plain object", data);
  const patch: Record<string, unknown> = { ...data };
  if (data.constructor !== Object && isError(data)) patch.error = data;
  // A patch that is made by spreading the run carries a copy of this that may be out of date.
  if (STATE_KEY in patch) delete patch[STATE_KEY];
  for (const field of FIXED) {
    if (field in patch && patch[field] !== run[field]) {
      throw new RunStoreError("INVALID_ARGUMENT", `a claimed run's ${field} cannot be changed`);
    }
  }
  const { phases } = patch;
  if (phases !== undefined && !isRecord(phases)) throw invalid("phases", "an object", phases);
  if ("status" in patch) checkStatus("status", patch.status);
  normalizeOptionalFields(patch);
  // An undefined `phases` merges nothing. It does not throw away finished work.
  const unset = undefinedKeys(patch).filter((field) => field !== "phases");
  const unsetPhases = phases ? undefinedKeys(phases) : [];
  const { data: fields, padding, types } = capture(patch, PATCH);
  const change = [fields, unset, unsetPhases] as Change;
  const listed = listedIn(patch);
  if (!types) return { change, text: toJson(change), padding, listed };
  // Measured where they will lie in the run.
  const state = { [STATE_KEY]: { types } };
  const added = measure(state, PATCH).padding + TYPES_FIELD_BYTES;
  const text = toJson([...change, types]);
  revive(fields, types);
  return { change, text, padding: padding + added, listed };
}

function decodeChange(text: string): Change {
  const change = JSON.parse(text);
  if (change[3]) revive(change[0], change[3]);
  return change;
}

/** Up to this many phases, a copy costs about as much as the checkpoint before it. */
const MAX_COPIED_PHASES = 256;
const longPhases = new WeakSet<object>();

/**
 * `applyPatches` for an owner, who may look at its run after every checkpoint. Copying n phases n times would take
 * quadratic time, so those of a long run are changed in place.
 */
export function applyToOwnRun<T extends CheckedRun>(base: T, changes: readonly Applicable[], updatedAt: number): T {
  const { phases } = base;
  if (phases && longPhases.has(phases) && Object.isExtensible(phases)) return applyTo(base, changes, updatedAt, phases);
  const run = applyPatches(base, changes, updatedAt);
  const copy = run.phases === phases ? undefined : run.phases;
  if (isRecord(copy) && Object.keys(copy).length > MAX_COPIED_PHASES) longPhases.add(copy);
  return run;
}

/** Returns a new run and leaves `base` as it was. The cost is the patches' size plus one shallow copy. */
export function applyPatches<T extends StoredRun>(base: T, changes: readonly Applicable[], updatedAt: number): T {
  return applyTo(base, changes, updatedAt, undefined);
}

function applyTo<T extends StoredRun>(
  base: T,
  changes: readonly Applicable[],
  updatedAt: number,
  ownPhases: Run["phases"],
): T {
  const run: Record<string, unknown> = { ...base };
  let phases = ownPhases;
  for (const change of changes) {
    const [fields, unset, unsetPhases] = typeof change === "string" ? decodeChange(change) : change;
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
