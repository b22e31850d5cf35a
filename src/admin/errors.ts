import { types } from "node:util";
import { type ErrorCode, RunStoreError } from "../index.js";

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is RunStoreError {
  return error instanceof RunStoreError && codes.includes(error.code);
}

/** Without the name of the library's call, which means nothing to someone who did not make it. */
export function messageOf(error: unknown): string {
  if (!types.isNativeError(error)) return String(error);
  return error instanceof RunStoreError && error.operation ? error.message.replace(/^\w+: /, "") : error.message;
}
