// The public methods that only a store in a folder has.

import type { Caller, Mode, Result } from "../../api/backend.js";
import type { RemoveWorkspaceOptions, StopProcessesOptions, WorkspaceOptions } from "../../api/types.js";
import { checkRunId, checkWait, type RunId, type WaitOptions } from "../../core/index.js";
import { withReserve } from "../reserve.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { listWorkspaces } from "./list.js";
import { stopProcesses, trackProcess } from "./processes.js";
import { scratchDir } from "./scratch.js";
import { removeWorkspace, workspaceDir } from "./workspaces.js";

export function workspaceMethods<M extends Mode>(store: Store, run: <T>(op: Op<T>) => Result<M, T>, call: Caller<M>) {
  const onRun = <T>(operation: string, runId: unknown, start: (id: RunId) => Op<T>) =>
    call<T>(operation, runId, () => run(start(checkRunId(runId))));

  return {
    scratchDir: (runId: string, options?: WaitOptions) =>
      onRun("scratchDir", runId, (id) => scratchDir(store, id, checkWait(options))),
    workspaceDir: (runId: string, name: string, options: WorkspaceOptions = {}) =>
      onRun("workspaceDir", runId, (id) => workspaceDir(store, id, name, options)),
    listWorkspaces: (runId: string, options?: WaitOptions) =>
      onRun("listWorkspaces", runId, (id) => {
        checkWait(options);
        return listWorkspaces(store, id);
      }),
    removeWorkspace: (runId: string, name: string, options: RemoveWorkspaceOptions = {}) =>
      onRun("removeWorkspace", runId, (id) => withReserve(store, removeWorkspace(store, id, name, options))),
    trackProcess: (runId: string, pid: number, options?: WaitOptions) =>
      onRun("trackProcess", runId, (id) => trackProcess(store, id, pid, checkWait(options))),
    stopProcesses: (runId: string, options: StopProcessesOptions = {}) =>
      onRun("stopProcesses", runId, (id) => stopProcesses(store, id, options)),
  };
}
