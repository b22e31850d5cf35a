// The public methods as protocols for the simulator: each takes the store and then the method's own arguments.
import { openSession, sharedMethods } from "../../src/api/facade.ts";
import { saveRequest } from "../../src/core/runs/run.ts";
import { fileBackend } from "../../src/file/backend.ts";
import { saveRun as saveChecked } from "../../src/file/state/save.ts";
import { workspaceMethods } from "../../src/file/workspaces/methods.ts";

const asItIs = (op) => op;
const call = (_operation, _runId, start) => start();
const backends = new WeakMap();

/** A back end whose driver hands each protocol back instead of running it. No file event ever arrives. */
export function backendOf(store) {
  if (!backends.has(store)) backends.set(store, fileBackend(store, { run: asItIs, watchFile: () => () => undefined }));
  return backends.get(store);
}

const methods = new WeakMap();

function methodsOf(store) {
  if (!methods.has(store)) {
    methods.set(store, { ...sharedMethods(backendOf(store), call), ...workspaceMethods(store, asItIs, call) });
  }
  return methods.get(store);
}

const operations = new Proxy(
  {},
  {
    get: (_, name) =>
      function* (store, ...args) {
        return yield* methodsOf(store)[name](...args);
      },
  },
);

export const { saveRun, loadRun, updateRun, deleteRun, listRuns, countRuns, getUsage } = operations;
export const { getOwner, requestCancel, recoverRuns, getRetention, setRetention, prune, verify } = operations;
export const { writeOutput, appendOutput, readOutput, listOutputs, deleteOutput, appendEvents } = operations;
export const { appendEventsAfter, dropEvents } = operations;
export const { enqueue, cancelRun, sendMessage, getSummary, getCancelRequest } = operations;
export const { enqueueMany, setLimits, setSchedule, listMessages } = operations;
export const { scratchDir, workspaceDir, removeWorkspace, trackProcess, stopProcesses } = operations;

/** Gives the back end's `Session`. */
export function* claimRun(store, runId, options) {
  return yield* openSession(backendOf(store), runId, options);
}

export const closeStore = (store) => backendOf(store).close();

/** A save that brings its own retention policy, as the drop-in's does. */
export const saveWithPolicy = (store, run, policy) => saveChecked(store, saveRequest(run, {}), {}, () => policy);
