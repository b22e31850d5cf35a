export type {
  FileRunStore,
  FileRunStoreSync,
  LiveRun,
  LiveRunSync,
  RemoveWorkspaceOptions,
  RunStore,
  StopProcessesOptions,
  StopProcessesResult,
  StoreOptions,
  WorkspaceInfo,
  WorkspaceOptions,
} from "./api/types.js";
export { type CopyOptions, copyRuns } from "./copy/copy.js";
export type { CopyResult } from "./copy/result.js";
export type { CopiedSetting } from "./copy/settings.js";
export type { ClaimOptions, RecoverOptions, RunOwner } from "./core/claims/rules.js";
export { jsonReplacer } from "./core/data/typed-values.js";
export { type ErrorCode, RunStoreError } from "./core/errors.js";
export { newRunId } from "./core/ids.js";
export type { LeftOut } from "./core/left-out.js";
export type { WaitOptions } from "./core/options.js";
export type { FollowOutputOptions, OutputChunk } from "./core/outputs/follow.js";
export type { OutputPage, ReadOutputOptions } from "./core/outputs/paging.js";
export type { OutputData, OutputInfo, OutputOptions, OutputResult } from "./core/outputs/rules.js";
export type { Problem, ProblemCode } from "./core/problems.js";
export type { Explanation, GroupInfo } from "./core/queue/explain.js";
export type { Limits, LimitsChange, StoredLimits } from "./core/queue/limits.js";
export type { CheckpointOptions, Message, ReceiveOptions, SendOptions } from "./core/queue/messages.js";
export type { MetricOptions } from "./core/queue/metrics.js";
export { type MetricsAddition, metricsOverTime } from "./core/queue/metrics-history.js";
export type {
  CancelOptions,
  CancelResult,
  ClaimNextOptions,
  EnqueueOptions,
  QueueOptions,
  RequeueOptions,
  SuspendOptions,
} from "./core/queue/requests.js";
export type { Schedule, ScheduleOptions } from "./core/queue/schedules.js";
export type { Metrics, StoreData, Substatus } from "./core/queue/state.js";
export type { CancelRequest } from "./core/queue/transitions.js";
export type { DeleteOptions, Progress, PruneOptions, PruneResult, Retention } from "./core/retention/policy.js";
export type { KeepReason, Removal } from "./core/retention/refusals.js";
export type { Page, Query, RunChange } from "./core/runs/query.js";
export type { NewRun, Run, RunInput, RunPatch, SaveOptions, Status, UpdateOptions } from "./core/runs/run.js";
export type { SearchHit } from "./core/runs/search.js";
export type { RunPart, RunSize } from "./core/runs/size.js";
export type { RunSummary } from "./core/runs/summary.js";
export type { RunUsage } from "./core/runs/usage.js";
export type { EventRecord, ReadEventsOptions } from "./core/trace/reader.js";
export type { Finding, VerifyOptions, VerifyResult } from "./core/verify.js";
export { openStore, openStoreSync } from "./file/open.js";
export { type LockOptions, withLock, withLockSync } from "./file/with-lock.js";
