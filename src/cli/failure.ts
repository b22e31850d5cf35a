import { type ErrorCode, RunStoreError } from "../index.js";

/** As with grep and diff, 1 is an answer and not a fault. 124 and 130 are what `timeout` and shells give. */
export const EXIT = {
  ok: 0,
  no: 1,
  usage: 2,
  paused: 3,
  blocked: 4,
  notFound: 5,
  fault: 6,
  timeout: 124,
  interrupted: 130,
} as const;

const EXIT_BY_CODE: Partial<Record<ErrorCode, number>> = {
  ABORTED: EXIT.interrupted,
  CONDITION_FAILED: EXIT.no,
  INVALID_ARGUMENT: EXIT.usage,
  OUTPUT_NOT_FOUND: EXIT.notFound,
  RETENTION_CONFLICT: EXIT.usage,
  RUN_COMPLETED: EXIT.no,
  RUN_NOT_FOUND: EXIT.notFound,
  SCHEDULE_NOT_FOUND: EXIT.notFound,
  STORE_NOT_FOUND: EXIT.notFound,
  TIMEOUT: EXIT.timeout,
};

/** An error of the command's own. `hints` are further lines, which say what to try. */
export class Failure extends RunStoreError {
  constructor(
    code: ErrorCode,
    message: string,
    readonly hints: readonly string[] = [],
  ) {
    super(code, message);
  }
}

export const misuse = (message: string, ...hints: string[]): Failure => new Failure("INVALID_ARGUMENT", message, hints);

export function exitCodeOf(error: unknown): number {
  return (error instanceof RunStoreError && EXIT_BY_CODE[error.code]) || EXIT.fault;
}
