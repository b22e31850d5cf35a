/** What `verify` can find and `onWarning` can report. */
export type ProblemCode =
  | "ABANDONED_RUN"
  | "BROKEN_WORKTREE"
  | "CONFIG_INVALID"
  | "DAMAGED_RECORD"
  | "DAMAGED_RUN"
  | "DUPLICATE_RUN"
  | "FORMAT_TOO_NEW"
  | "INDEX_DAMAGED"
  | "INDEX_NOT_WRITTEN"
  | "INDEX_STALE"
  | "LEFTOVER"
  | "LIMIT_UNREACHABLE"
  | "LOCK_HELD"
  | "LOCK_STOLEN"
  | "LOG_MISMATCH"
  | "NOT_RECOVERED"
  | "ORPHAN"
  | "RETENTION_FAILED"
  | "RUN_REMOVED"
  | "SET_ASIDE"
  | "STALE_CLAIM"
  | "STALE_LOCK"
  | "STORE_NOT_PRIVATE"
  | "STRAY_FILE"
  | "TIME_UNIT"
  | "TORN_EVENT"
  | "UNFINISHED_DELETION"
  | "UNINDEXED_RUN"
  | "UNREADABLE"
  | "UNSUITABLE_FILE_SYSTEM";

export interface Problem {
  code: ProblemCode;
  message: string;
  path?: string;
  runId?: string;
}

export type Warn = (warning: Problem) => void;
