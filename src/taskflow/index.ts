// `runstore/taskflow`. Taskflow re-exports all of this from its own barrel, so one more name here could clash there.
export { safeFlowDirName } from "../core/ids.js";
export { agentDir as getAgentDir, setAgentDir } from "../file/drivers/identity.js";
export {
  bumpReuseInSidecar,
  getFlow,
  getFlowDiagnosed,
  listFlows,
  readDefineFile,
  readDefineFileWithSource,
  readMeta,
  readMetaNextTo,
  saveFlow,
  saveFlowWithMeta,
  sidecarPathFor,
} from "./flows/calls.js";
export {
  cacheDir,
  detachedControlDir,
  findProjectFlowsDir,
  runsDir,
  traceFilePath,
} from "./paths.js";
export { DEFAULT_KEPT_RUNS, DEFAULT_RUN_AGE_DAYS } from "./retention.js";
export {
  extractIndexEntry,
  listRuns,
  loadRun,
  loadRunDiagnosed,
  saveRun,
} from "./runs.js";
export type {
  LoadedDefineFile,
  LoadResult,
  PhaseState,
  PhaseStatus,
  ProcessLiveness,
  RunIndexEntry,
  RunState,
  SavedFlow,
} from "./types.js";
export {
  describeLoadFailure,
  hashInput,
  isProcessAlive,
  newRunId,
  probeProcess,
  validateRunId,
  withLock,
  writeFileAtomic,
} from "./utilities.js";
