import { type ErrorCode, RunStoreError, type WaitOptions } from "../index.js";

/** By its code, since the store may come from another copy of this package. */
export function hasCode(error: unknown, ...codes: ErrorCode[]): error is RunStoreError {
  return codes.includes((error as RunStoreError | undefined)?.code as ErrorCode);
}

export async function unless<T>(codes: ErrorCode[], work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (hasCode(error, ...codes)) return undefined;
    throw error;
  }
}

export function invalid(what: string, wanted: string): RunStoreError {
  return new RunStoreError("INVALID_ARGUMENT", `${what} must be ${wanted}`);
}

export function gaveUp({ signal, timeoutMs }: WaitOptions): RunStoreError {
  if (signal?.aborted)
    return new RunStoreError("ABORTED", "the wait was aborted by its signal", { cause: signal.reason });
  return new RunStoreError("TIMEOUT", `waited ${timeoutMs} ms for another holder to finish`);
}

export const damaged = (detail: string): RunStoreError => new RunStoreError("RUN_DAMAGED", detail);

export function notDeleted(reason: string, detail: string): RunStoreError {
  return new RunStoreError(reason === "claimed" ? "RUN_CLAIMED" : "CONDITION_FAILED", `it was not deleted: ${detail}`);
}

export function overtaken(): RunStoreError {
  const advice = "try again, or use withThread to make calls take turns";
  return new RunStoreError("CONDITION_FAILED", `another call has written to it since this one read it; ${advice}`);
}

export function deleted(): RunStoreError {
  return new RunStoreError(
    "RUN_NOT_FOUND",
    "the checkpoint that this call builds on is gone, as the thread was deleted",
  );
}

/** Another process has begun to prune the thread, or has replaced it, so what was about to be appended is out of date. */
export class Outdated extends Error {}
