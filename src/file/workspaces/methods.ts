// The public methods that only a store in a folder has.

import type { Caller, Mode, Result } from "../../api/backend.js";
import { runCalls } from "../../api/methods.js";
import type { RemoveWorkspaceOptions, StopProcessesOptions, WorkspaceOptions } from "../../api/types.js";
import { checkWait, type WaitOptions } from "../../core/index.js";
import { withReserve } from "../reserve.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { listWorkspaces } from "./list.js";
import { stopProcesses, trackProcess } from "./processes.js";
import { scratchDir } from "./scratch.js";
import { removeWorkspace, workspaceDir } from "./workspaces.js";

export function workspaceMethods<M extends Mode>(store: Store, run: <T>(op: Op<T>) => Result<M, T>, call: Caller<M>) {
  return runCalls(call, {
    scratchDir: (id, options?: WaitOptions) => run(scratchDir(store, id, checkWait(options))),
    workspaceDir: (id, name: string, options: WorkspaceOptions = {}) => run(workspaceDir(store, id, name, options)),
    listWorkspaces(id, options?: WaitOptions) {
      checkWait(options);
      return run(listWorkspaces(store, id));
    },
    removeWorkspace: (id, name: string, options: RemoveWorkspaceOptions = {}) =>
      run(withReserve(store, removeWorkspace(store, id, name, options))),
    trackProcess: (id, pid: number, options?: WaitOptions) => run(trackProcess(store, id, pid, checkWait(options))),
    stopProcesses: (id, options: StopProcessesOptions = {}) => run(stopProcesses(store, id, options)),
  });
}
