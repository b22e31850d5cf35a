export { type CopyOptions, type CopyResult, copyRuns } from "./api/copy/copy.js";
export { openStore } from "./api/open.js";
export { openStoreSync } from "./api/open-sync.js";
export type { FileRunStore, FileRunStoreSync, LiveRun, LiveRunSync, RunStore, StoreOptions } from "./api/types.js";
export { type LockOptions, withLock, withLockSync } from "./api/with-lock.js";
export { type ErrorCode, RunStoreError } from "./model/errors.js";
export type { EventRecord, ReadEventsOptions } from "./model/events.js";
export { newRunId } from "./model/ids.js";
export type { ClaimOptions, RecoverOptions, RunOwner } from "./model/live.js";
export type { WaitOptions } from "./model/options.js";
export type { OutputData, OutputInfo, OutputOptions, OutputResult } from "./model/outputs.js";
export type { OutputPage, ReadOutputOptions } from "./model/paging.js";
export type { Problem, ProblemCode } from "./model/problems.js";
export type { Page, Query, RunChange } from "./model/query.js";
export type {
  DeleteOptions,
  KeepReason,
  Progress,
  PruneOptions,
  PruneResult,
  Removal,
  Retention,
} from "./model/retention.js";
export type { Run, RunInput, RunSummary, SaveOptions, Status, UpdateOptions } from "./model/run.js";
export type { RemoveWorkspaceOptions, WorkspaceOptions } from "./model/spaces.js";
export type { RunUsage } from "./model/usage.js";
export type { Finding, VerifyOptions, VerifyResult } from "./model/verify.js";
