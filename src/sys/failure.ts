import { type ErrorCode, escapeControls, RunStoreError } from "../model/errors.js";
import type { Op } from "./op.js";

/** A system call that failed. Only drivers make these, so an error from a caller's own function is never taken for one. */
export class SysError extends Error {
  constructor(
    readonly code: string,
    readonly call: string,
    readonly path: string | undefined,
    cause?: unknown,
  ) {
    // Node's own message starts "ENOSPC: no space left on device, write".
    const meaning = cause instanceof Error ? /^\w+: ([^,]+),/.exec(cause.message)?.[1] : undefined;
    const target = path === undefined ? call : `${call} ${escapeControls(path)}`;
    super(`${target} failed with ${code}${meaning ? ` (${meaning})` : ""}`, { cause });
  }
}

export function failedWith(error: unknown, codes: string | readonly string[]): error is SysError {
  return error instanceof SysError && (typeof codes === "string" ? error.code === codes : codes.includes(error.code));
}

/** The codes that mean "nothing has that name". */
export const ABSENT = ["ENOENT", "ENOTDIR"] as const;

/** Gives undefined if `op` fails with one of the expected codes. */
export function* tolerate<T>(codes: string | readonly string[], op: Op<T>): Op<T | undefined> {
  try {
    return yield* op;
  } catch (error) {
    if (failedWith(error, codes)) return undefined;
    throw error;
  }
}

/** Whether `op` got through, as opposed to failing with one of the expected codes. */
export function* succeeds(codes: string | readonly string[], op: Op<unknown>): Op<boolean> {
  try {
    yield* op;
    return true;
  } catch (error) {
    if (failedWith(error, codes)) return false;
    throw error;
  }
}

export type Fault = SysError | RunStoreError;

/** Something that the world did to us, as opposed to a bug. */
export function isFault(error: unknown): error is Fault {
  return error instanceof SysError || error instanceof RunStoreError;
}

/** For work that must not fail its caller: returns the fault, if there was one. Bugs still throw. */
export function* faultOf(op: Op<unknown>): Op<Fault | undefined> {
  try {
    yield* op;
    return undefined;
  } catch (error) {
    if (isFault(error)) return error;
    throw error;
  }
}

const PUBLIC_CODES: Record<string, ErrorCode> = {
  ENOSPC: "DISK_FULL",
  EDQUOT: "DISK_FULL",
  EFBIG: "DISK_FULL",
  EACCES: "PERMISSION_DENIED",
  EPERM: "PERMISSION_DENIED",
  EROFS: "READ_ONLY",
};

/** What a public call throws: our faults get a code, the operation and the run; anything else passes unchanged. */
export function publicError(error: unknown, operation: string, runId?: unknown): unknown {
  if (!isFault(error)) return error;
  const result =
    error instanceof SysError
      ? new RunStoreError(PUBLIC_CODES[error.code] ?? "IO_ERROR", error.message, {
          path: error.path,
          cause: error.cause ?? error,
        })
      : error;
  if (result.operation === undefined) {
    result.operation = operation;
    result.message = `${operation}: ${result.message}`;
    if (typeof runId === "string") result.runId ??= runId;
  }
  return result;
}
