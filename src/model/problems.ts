/** What `verify` can find and `onWarning` can report. */
export type ProblemCode =
  | "CONFIG_INVALID"
  | "DAMAGED_RUN"
  | "DUPLICATE_RUN"
  | "INDEX_DAMAGED"
  | "INDEX_NOT_WRITTEN"
  | "LEFTOVER"
  | "LOCK_STOLEN"
  | "LOG_MISMATCH"
  | "NOT_RECOVERED"
  | "RETENTION_FAILED"
  | "RUN_REMOVED"
  | "STALE_LOCK"
  | "TORN_EVENT"
  | "UNFINISHED_DELETION"
  | "UNREADABLE";

export interface Problem {
  code: ProblemCode;
  message: string;
  path?: string;
  runId?: string;
}

export type Warn = (warning: Problem) => void;
