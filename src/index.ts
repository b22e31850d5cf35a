export { type LockOptions, withLock, withLockSync } from "./api/with-lock.js";
export { type ErrorCode, RunStoreError } from "./model/errors.js";
export { newRunId } from "./model/ids.js";
export type { WaitOptions } from "./model/options.js";
export type { Problem, ProblemCode } from "./model/problems.js";
