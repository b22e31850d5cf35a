// Errors as HTTP answers.

import { messageOf } from "../admin/errors.js";
import { type ErrorCode, RunStoreError } from "../index.js";

/** A request that the dashboard itself turns down. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

export const badRequest = (message: string): Refusal => new Refusal(400, "INVALID_ARGUMENT", message);

const STATUS_BY_CODE: Partial<Record<ErrorCode, number>> = {
  CLOSED: 503,
  INVALID_ARGUMENT: 400,
  LIMIT_EXCEEDED: 413,
  OUTPUT_NOT_FOUND: 404,
  READ_ONLY: 403,
  RUN_CLAIMED: 409,
  RUN_COMPLETED: 409,
  RUN_NOT_FOUND: 404,
  SCHEDULE_NOT_FOUND: 404,
  UNAVAILABLE: 503,
};

export function describeError(error: unknown): { status: number; code: string; message: string } {
  const message = messageOf(error);
  if (error instanceof Refusal) return { status: error.status, code: error.code, message };
  const code = error instanceof RunStoreError ? error.code : "IO_ERROR";
  return { status: STATUS_BY_CODE[code] ?? 500, code, message };
}
