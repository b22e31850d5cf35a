import { BackendError, type ErrorCode, escapeControls, messageOf, RunStoreError } from "../../core/index.js";
import type { Op } from "./op.js";

const PUBLIC_CODES: Record<string, ErrorCode> = {
  ENOSPC: "DISK_FULL",
  EDQUOT: "DISK_FULL",
  EFBIG: "DISK_FULL",
  EACCES: "PERMISSION_DENIED",
  EPERM: "PERMISSION_DENIED",
  EROFS: "READ_ONLY",
};

/** A system call that failed. Only drivers make these, so an error from a caller's own function is never taken for one. */
export class SysError extends BackendError {
  constructor(
    readonly code: string,
    readonly call: string,
    readonly path: string | undefined,
    cause?: unknown,
  ) {
    // Node's own message starts "ENOSPC: no space left on device, write".
    const meaning = /^\w+: ([^,]+),/.exec(messageOf(cause))?.[1];
    const target = path === undefined ? call : `${call} ${escapeControls(path)}`;
    super(`${target} failed with ${code}${meaning ? ` (${meaning})` : ""}`, { cause });
  }

  toPublic(): RunStoreError {
    const { code, message, path, cause = this } = this;
    return new RunStoreError(PUBLIC_CODES[code] ?? "IO_ERROR", message, { path, cause });
  }
}

export function failedWith(error: unknown, codes: string | readonly string[]): error is SysError {
  return error instanceof SysError && (typeof codes === "string" ? error.code === codes : codes.includes(error.code));
}

/** The codes that mean "nothing has that name". */
export const ABSENT = ["ENOENT", "ENOTDIR"] as const;

export const OUT_OF_REACH = [...ABSENT, "EACCES", "EPERM", "ELOOP", "ENAMETOOLONG"];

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

/** An error that the environment or a caller caused, as opposed to a bug. */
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

/** These pass, and say nothing about what the call was aimed at. */
export const OUT_OF_RESOURCES = ["EMFILE", "ENFILE", "EAGAIN", "ENOMEM"];

export const DENIED = ["EACCES", "EPERM"];

/** Failures that concern one file. Others, such as EMFILE, say nothing about it and fail the call. */
export const UNREADABLE = ["EACCES", "EPERM", "EIO", "EBUSY"] as const;
