// The names, limits and quotas of outputs, whatever stores them.

import { invalid, quote, RunStoreError } from "../errors.js";
import { isRunId, RUN_ID_RULE, type RunId } from "../ids.js";
import { MIB } from "../limits.js";
import { checkKeys } from "../options.js";
import { type Removal, refusal } from "../retention/refusals.js";

/** A limit of 0 means none. */
export interface OutputOptions {
  /** An output that `appendOutput` makes longer keeps its head and its tail. The default is 8 MiB. */
  maxOutputBytes?: number;
  /** For all the outputs of one run. The default is 64 MiB. */
  maxRunBytes?: number;
  /** How many outputs one run may have. The default is 4,096. */
  maxCount?: number;
}

export type OutputLimits = Readonly<Required<OutputOptions>>;

export interface OutputInfo {
  name: string;
  bytes: number;
}

export interface OutputResult {
  /** The size of the output as it is now stored. */
  bytes: number;
  /** Whether some of its middle has been left out. Only `appendOutput` does that. */
  truncated: boolean;
}

export type OutputData = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/**
 * A stream starts as an empty `whole`. Its later parts need the output to exist, so that they cannot begin one in a new
 * run with the same id, and only its `end` must be durable.
 */
export type AppendPart = "whole" | "middle" | "end";

/** Follows the rules of a run id, so that it is as safe in a path. */
export type OutputName = RunId & { readonly output: true };

export const DEFAULT_OUTPUT_LIMITS: OutputLimits = { maxOutputBytes: 8 * MIB, maxRunBytes: 64 * MIB, maxCount: 4096 };

/** Room for the mark of a gap, and a little on each side of it. */
export const MIN_OUTPUT_BYTES = 64;

export function checkOutputLimits(options: OutputOptions = {}): OutputLimits {
  checkKeys("outputs", options, Object.keys(DEFAULT_OUTPUT_LIMITS));
  function limit(field: keyof OutputLimits, least: number): number {
    const { [field]: value = DEFAULT_OUTPUT_LIMITS[field] } = options;
    if (value === 0 || value === Infinity) return Infinity;
    if (Number.isSafeInteger(value) && value >= least) return value;
    throw invalid(`outputs.${field}`, `a whole number that is ${least} or more, or 0 for no limit`, value);
  }
  return {
    maxOutputBytes: limit("maxOutputBytes", MIN_OUTPUT_BYTES),
    maxRunBytes: limit("maxRunBytes", 1),
    maxCount: limit("maxCount", 1),
  };
}

export function checkOutputName(name: unknown): OutputName {
  if (isRunId(name)) return name as OutputName;
  throw invalid("an output's name", RUN_ID_RULE, name);
}

export function isStream(data: unknown): data is AsyncIterable<unknown> {
  return typeof (data as AsyncIterable<unknown> | undefined)?.[Symbol.asyncIterator] === "function";
}

/** The result may share memory with `data`. */
export function bytesOf(what: string, data: unknown): Buffer {
  if (typeof data === "string") return Buffer.from(data);
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  throw invalid(what, "a string or bytes", data);
}

export function outputNotFound(runId: string, name: string): RunStoreError {
  return new RunStoreError("OUTPUT_NOT_FOUND", `the run ${quote(runId)} has no output ${quote(name)}`, { runId });
}

export function outputRemoval(runId: string, name: string, existed: boolean): Removal {
  return existed ? { removed: true } : refusal("missing", outputNotFound(runId, name).message);
}

export interface OutputUsage {
  readonly outputs: readonly OutputInfo[];
  /** What other writers are streaming in and have not yet published. */
  readonly pending: readonly OutputInfo[];
}

/** Throws unless the output `name` may have this size. One that does not grow always may. */
export function checkQuota({ outputs, pending }: OutputUsage, name: string, bytes: number, limits: OutputLimits): void {
  if (outputs.some((output) => output.name === name && output.bytes >= bytes)) return;
  const names = new Set([...outputs, ...pending].map((output) => output.name));
  if (!names.has(name) && names.size >= limits.maxCount) {
    const message = `no room for ${quote(name)}: the run has ${names.size} outputs, and outputs.maxCount is ${limits.maxCount}`;
    throw new RunStoreError("QUOTA_EXCEEDED", message);
  }
  const others = [...outputs.filter((output) => output.name !== name), ...pending];
  const total = others.reduce((sum, output) => sum + output.bytes, bytes);
  if (total > limits.maxRunBytes) {
    const message = `no room for ${quote(name)}: the run's outputs would take ${total} bytes, and outputs.maxRunBytes is ${limits.maxRunBytes}`;
    throw new RunStoreError("QUOTA_EXCEEDED", message);
  }
}

export const byName = (a: OutputInfo, b: OutputInfo): number => (a.name < b.name ? -1 : 1);
