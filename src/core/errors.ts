import { types } from "node:util";
import { isError } from "./data/error-data.js";

/** Why a call failed. The codes are stable; the messages are not. */
export type ErrorCode =
  | "ABORTED"
  | "CANCELLED"
  | "CLAIM_LOST"
  | "CLOSED"
  | "CONDITION_FAILED"
  | "CONFIG_INVALID"
  | "DISK_FULL"
  | "DRIVER_MISSING"
  | "FORMAT_TOO_NEW"
  | "GIT_FAILED"
  | "INVALID_ARGUMENT"
  | "IO_ERROR"
  | "LIMIT_EXCEEDED"
  | "LOCK_DEADLOCK"
  | "LOCK_LOST"
  | "LOCK_TIMEOUT"
  | "NAME_CONFLICT"
  | "OUTCOME_UNKNOWN"
  | "OUTPUT_NOT_FOUND"
  | "PERMISSION_DENIED"
  | "QUOTA_EXCEEDED"
  | "READ_ONLY"
  | "RETENTION_CONFLICT"
  | "RUN_CLAIMED"
  | "RUN_COMPLETED"
  | "RUN_DAMAGED"
  | "RUN_EXISTS"
  | "RUN_NOT_FOUND"
  | "SCHEDULE_NOT_FOUND"
  | "STORE_NOT_FOUND"
  | "TIMEOUT"
  | "UNAVAILABLE"
  | "UNSAFE_PATH"
  | "UPGRADE_BLOCKED";

export interface ErrorDetails {
  operation?: string;
  path?: string;
  runId?: string;
  cause?: unknown;
}

export class RunStoreError extends Error {
  override readonly name = "RunStoreError";
  readonly code: ErrorCode;
  /** The public call that failed, such as `saveRun`. */
  operation?: string;
  path?: string;
  runId?: string;

  constructor(code: ErrorCode, message: string, details: ErrorDetails = {}) {
    super(message, details.cause === undefined ? undefined : { cause: details.cause });
    this.code = code;
    this.operation = details.operation;
    this.path = details.path;
    this.runId = details.runId;
  }

  /** An error from another copy of the package, in another bundle or `vm` context, counts too. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    // biome-ignore lint/complexity/noThisInStatic: a caller's subclass inherits this method, and must not match all.
    const [isInstance, isBase] = [super[Symbol.hasInstance](value), this === RunStoreError];
    return isInstance || (isBase && types.isNativeError(value) && value.name === "RunStoreError");
  }
}

/** A back end's own kind of failure, which says what a caller is to be told. */
export abstract class BackendError extends Error {
  abstract toPublic(): RunStoreError;
}

/** What a public call throws: our errors get the operation and the run, and anything else passes unchanged. */
export function publicError(error: unknown, operation: string, runId?: unknown): unknown {
  const result = error instanceof BackendError ? error.toPublic() : error;
  if (result instanceof RunStoreError && result.operation === undefined) {
    result.operation = operation;
    result.message = `${operation}: ${result.message}`;
    if (typeof runId === "string") result.runId ??= runId;
  }
  return result;
}

/** For an invariant. Its failure is a bug here, so it has no code that a caller could handle. */
export function assert(condition: unknown, invariant: string): asserts condition {
  if (!condition) throw new Error(`a bug in runstore broke an invariant: ${invariant}`);
}

export function isStoreError(error: unknown, ...codes: ErrorCode[]): error is RunStoreError {
  return error instanceof RunStoreError && codes.includes(error.code);
}

/** A value as a message may show it: short, and with no control character left in it. */
export function quote(value: unknown): string {
  if (typeof value === "string") {
    const text = JSON.stringify(value.length > 200 ? `${value.slice(0, 200)}…` : value);
    return escapeControls(text);
  }
  if (Array.isArray(value)) return "an array";
  if (types.isDate(value)) return "a Date";
  if (types.isMap(value)) return "a Map";
  if (typeof value === "function") return "a function";
  return typeof value === "object" && value !== null ? "an object" : String(value);
}

export function escapeControls(text: string): string {
  return text.replace(/\p{Cc}/gu, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function invalid(what: string, wanted: string, got: unknown): RunStoreError {
  return new RunStoreError("INVALID_ARGUMENT", `${what} must be ${wanted}, but is ${quote(got)}`);
}

export function overLimit(message: string): RunStoreError {
  return new RunStoreError("LIMIT_EXCEEDED", message);
}

export function runNotFound(runId: string): RunStoreError {
  return new RunStoreError("RUN_NOT_FOUND", `there is no run ${quote(runId)}`, { runId });
}

export function aborted(signal: AbortSignal): RunStoreError {
  return new RunStoreError("ABORTED", "the call was aborted by its signal", { cause: signal.reason });
}

export function checkNotAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) throw aborted(signal);
}

export function messageOf(error: unknown): string {
  return isError(error) ? error.message : String(error);
}

export function cancelled(runId: string, reason: string | undefined): RunStoreError {
  const message = `the run ${quote(runId)} was cancelled${reason === undefined ? "" : `: ${escapeControls(reason)}`}`;
  return new RunStoreError("CANCELLED", message, { runId, cause: reason });
}

export function claimLost(runId: string): RunStoreError {
  const message = `the claim on the run ${quote(runId)} was taken over or removed, so this process may not write it`;
  return new RunStoreError("CLAIM_LOST", message, { runId });
}

export function claimEnded(runId: string): RunStoreError {
  return new RunStoreError("CLOSED", `the run ${quote(runId)} was finished or released; claim it again`, { runId });
}

export function storeClosed(): RunStoreError {
  return new RunStoreError("CLOSED", "the store is closed");
}

/** For the reason of a signal that aborts in the ordinary course of things. A stack trace would cost more than the rest. */
export function withoutStack(make: () => RunStoreError): RunStoreError {
  const { stackTraceLimit } = Error;
  Reflect.set(Error, "stackTraceLimit", 0);
  const error = make();
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  return error;
}

export function timedOut(timeoutMs: number, waitingFor: string): RunStoreError {
  return new RunStoreError("TIMEOUT", `waited ${timeoutMs} ms for ${waitingFor}`);
}

/** Runs one call of a synchronous store, and gives its errors their public form. */
export function callSync<T>(operation: string, runId: unknown, start: () => T): T {
  try {
    return start();
  } catch (error) {
    throw publicError(error, operation, runId);
  }
}
