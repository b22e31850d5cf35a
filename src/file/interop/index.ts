// Everything that the store does for taskflow's sake, and the only way in: its control records, its detached workers,
// its context folders, and the `index.json` that it lists from. All of it is on by default.
export { controlCancelPath, controlFolder, removeControlRecords, writeControlCancel } from "./control.js";
export { deadWorkerOf, livingWorkerOf, otherWriterLives, workerOf, writerLives } from "./detached.js";
export { Mirror } from "./mirror.js";
export { CONTEXTS, checkCwd, contextSegments, findFlowsFolder, flowsFolder, runsFolder } from "./project.js";
