import { isRecord } from "./data/json.js";
import { checkNotAborted, invalid, messageOf, quote, RunStoreError } from "./errors.js";
import type { Warn } from "./problems.js";

/** Taken by every call that can wait. */
export interface WaitOptions {
  signal?: AbortSignal;
  /** How long to wait for a lock, or for what the call is waiting for. `Infinity` waits for ever. */
  timeoutMs?: number;
}

/** The option by which a `LiveRun` passes its claim along with a write. The write fails once that claim has ended. */
export const FENCE = Symbol.for("runstore.fence");

/** How a back end is to make one write. */
export interface WriteOptions extends WaitOptions {
  /** A session's `fence`, which only its own back end understands. */
  readonly [FENCE]?: unknown;
  /** On PostgreSQL, the caller's connection, in whose transaction the write is made. */
  readonly client?: unknown;
}

/** A misspelt option would otherwise be ignored in silence, and `dryrun` would delete. */
export function checkKeys(what: string, value: unknown, known: readonly string[]): void {
  if (!isRecord(value)) throw invalid(what, "an object", value);
  for (const key in value) {
    if (known.includes(key) || value[key] === undefined) continue;
    const message = `${what} has no field ${quote(key)}; the fields are ${known.join(", ")}`;
    throw new RunStoreError("INVALID_ARGUMENT", message);
  }
}

export function checkAmount(what: string, value: unknown): number | undefined {
  if (value === undefined || (typeof value === "number" && value >= 0)) return value;
  throw invalid(what, "a number that is 0 or more", value);
}

export function checkCount(what: string, value: unknown, least = 0): number | undefined {
  if (value === undefined || value === Infinity || (Number.isInteger(value) && (value as number) >= least)) {
    return value as number | undefined;
  }
  throw invalid(what, `a whole number that is ${least} or more`, value);
}

export function checkFlag(what: string, value: unknown): boolean {
  if (value === undefined || typeof value === "boolean") return value === true;
  throw invalid(what, "true or false", value);
}

export function checkFunction(what: string, value: unknown): void {
  if (typeof value !== "function") throw invalid(what, "a function", value);
}

export function checkPath(what: string, value: unknown): string {
  if (typeof value === "string" && value !== "" && !value.includes("\0")) return value;
  throw invalid(what, "a path", value);
}

/** Checks the options of one call. `known` are the fields that it takes beside those of `WaitOptions`. */
export function checkOptions(options: WaitOptions, known: readonly string[] = []): void {
  checkKeys("options", options, [...known, "signal", "timeoutMs"]);
  checkAmount("timeoutMs", options.timeoutMs);
  const { signal } = options;
  if (signal !== undefined && typeof signal?.aborted !== "boolean") throw invalid("signal", "an AbortSignal", signal);
}

const NO_OPTIONS: WaitOptions = Object.freeze({});

/** `checkOptions` for a call that is about to start. */
export function checkWait(options: WaitOptions | undefined, known?: readonly string[]): WriteOptions {
  if (options === undefined) return NO_OPTIONS;
  checkOptions(options, known);
  return waitOf(options);
}

/** The part of checked options that says how to wait. Throws if the signal has aborted already. */
export function waitOf({ signal, timeoutMs, client, [FENCE]: fence }: WriteOptions): WriteOptions {
  checkNotAborted(signal);
  return fence === undefined && client === undefined
    ? { signal, timeoutMs }
    : { signal, timeoutMs, client, [FENCE]: fence };
}

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

/** Warnings are given in the middle of protocols, which a listener that throws must not cut short. */
export function guardWarnings(onWarning: Warn | undefined): Warn {
  if (onWarning !== undefined) checkFunction("onWarning", onWarning);
  return (warning) => {
    try {
      onWarning?.(warning);
    } catch (error) {
      process.emitWarning(`onWarning threw: ${messageOf(error)}`, "RunStoreWarning");
    }
  };
}
