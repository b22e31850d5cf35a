/** What `verify` can find and `onWarning` can report. */
export type ProblemCode =
  | "DAMAGED_RUN"
  | "DUPLICATE_RUN"
  | "INDEX_DAMAGED"
  | "INDEX_NOT_WRITTEN"
  | "LEFTOVER"
  | "LOCK_STOLEN"
  | "LOG_MISMATCH"
  | "NOT_RECOVERED"
  | "TORN_EVENT"
  | "UNREADABLE";

export interface Problem {
  code: ProblemCode;
  message: string;
  path?: string;
  runId?: string;
}

export type Warn = (warning: Problem) => void;
