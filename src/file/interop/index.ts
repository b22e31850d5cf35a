// What the store does for taskflow's sake: its control records, its detached workers and its context folders. All of it
// is on by default. Its `index.json` is kept by maintenance/mirror.ts.
export { controlCancelPath, controlFolder, removeControlRecords, writeControlCancel } from "./control.js";
export { deadWorkerOf, livingWorkerOf, otherWriterLives, workerOf, writerLives } from "./detached.js";
export { type FolderIdentity, folderIdentity } from "./folder-identity.js";
export {
  CONTEXTS,
  checkCwd,
  contextSegments,
  findFlowsFolder,
  flowsFolder,
  isInside,
  isSamePath,
  realPathOf,
  runsFolder,
} from "./project.js";
