import { join } from "node:path";
import { safeFlowDirName } from "../core/index.js";
import { checkCwd, controlFolder, findFlowsFolder, flowsFolder, runsFolder } from "../file/interop/index.js";
import { call } from "./call.js";

/** `.pi/taskflows` in the project that `cwd` belongs to. With `create`, never null. Makes no folder. */
export function findProjectFlowsDir(cwd: string, create = false): string | null {
  return call("findProjectFlowsDir", create ? flowsFolder(cwd) : findFlowsFolder(cwd)) ?? null;
}

export function runsDir(cwd: string): string {
  return call("runsDir", runsFolder(cwd));
}

export function cacheDir(cwd: string): string {
  return join(call("cacheDir", flowsFolder(cwd)), "cache");
}

export function traceFilePath(runsRoot: string, flowName: string, runId: string): string {
  return join(runsRoot, safeFlowDirName(flowName), `${runId}.trace.jsonl`);
}

/** Where the cancel requests and heartbeats of the project's detached runs are kept. Makes no folder. */
export function detachedControlDir(cwd: string): string {
  return call("detachedControlDir", controlFolder(checkCwd(cwd)));
}
