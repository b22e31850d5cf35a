import { isAbsolute, join, resolve } from "node:path";
import { invalid } from "../../core/index.js";
import { warn } from "../../core/warn.js";
import { replaceOwned } from "../../file/drivers/owned-file.js";
import { findFlowsFolder, flowsFolder, realPathOf } from "../../file/interop/index.js";
import { type Op, sys } from "../../file/sys/index.js";
import { call, isDurable, WAIT } from "../call.js";
import type { LoadedDefineFile, LoadResult, Loose, SavedFlow } from "../types.js";
import * as drafts from "./define-file.js";
import * as find from "./find.js";
import { type FlowFolder, type Scope, sidecarNextTo } from "./names.js";
import { missing, unparseable } from "./read.js";
import * as save from "./save.js";
import { countReuse, readSidecar, readSidecarNextTo, sidecarFor } from "./sidecar.js";

type Definition = { name: string; [key: string]: Loose };

const writing = (): save.Writing => ({ wait: WAIT, durable: isDurable(true), replaceOwned });

/** Hosts resolve a flow's scripts against its `filePath`, and expect a real one. */
function* folderAt(scope: Scope, path: string): Op<FlowFolder> {
  return { scope, path: yield* realPathOf(resolve(path)) };
}

function* folderOf(cwd: string, scope: Scope): Op<FlowFolder> {
  if (scope === "project") return yield* folderAt(scope, yield* flowsFolder(cwd));
  if (scope === "user") return yield* folderAt(scope, join(yield* sys.agentDir(), "taskflows"));
  throw invalid("scope", '"project" or "user"', scope);
}

/** The project's folder, if there is a project, and then the user's. */
function* foldersFor(cwd: string): Op<FlowFolder[]> {
  const project = yield* findFlowsFolder(cwd);
  const user = yield* folderOf(cwd, "user");
  return project === undefined ? [user] : [yield* folderAt("project", project), user];
}

function saveIn(operation: string, cwd: string, scope: Scope, def: unknown, meta?: { value: unknown }): string {
  return call(operation, save.saveFlow(call(operation, folderOf(cwd, scope)), def, writing(), meta));
}

/** A known flow is rewritten where it lies. If another flow has the file that a new name leads to, it gets its own. */
export function saveFlow(cwd: string, def: Definition, scope: SavedFlow["scope"] = "project"): { filePath: string } {
  return { filePath: saveIn("saveFlow", cwd, scope, def) };
}

export function saveFlowWithMeta(
  cwd: string,
  def: Definition,
  meta: Loose,
  scope: SavedFlow["scope"] = "project",
): { filePath: string; metaPath: string } {
  const filePath = saveIn("saveFlowWithMeta", cwd, scope, def, { value: meta });
  return { filePath, metaPath: sidecarNextTo(filePath) };
}

/** By name, with a project's flow hiding the user's. A broken file is passed over with a warning. */
export function listFlows(cwd: string): SavedFlow[] {
  return call("listFlows", find.listFlows(call("listFlows", foldersFor(cwd)), warn));
}

/** A name comes from a model's tool call and may be anything. What is not a string names no flow. */
function lookUp<T>(
  operation: string,
  cwd: string,
  name: unknown,
  search: (folders: FlowFolder[], name: string, skipped: find.Skipped) => Op<T>,
): T {
  const folders = typeof name === "string" ? call(operation, foldersFor(cwd)) : [];
  return call(operation, search(folders, String(name), warn));
}

export function getFlow(cwd: string, name: string): SavedFlow | null {
  return lookUp("getFlow", cwd, name, find.findFlow) ?? null;
}

/** Unlike `getFlow`, a broken top-level file in the project is reported even if the user has a flow of that name. */
export function getFlowDiagnosed(cwd: string, name: string): LoadResult<SavedFlow> {
  return lookUp("getFlowDiagnosed", cwd, name, find.diagnoseFlow);
}

export function sidecarPathFor(cwd: string, name: string, scope: SavedFlow["scope"] = "project"): string {
  return call("sidecarPathFor", sidecarFor(call("sidecarPathFor", folderOf(cwd, scope)), name));
}

export function readMeta(cwd: string, name: string): LoadResult<Loose> {
  return lookUp("readMeta", cwd, name, readSidecar);
}

export function readMetaNextTo(flowFile: string): LoadResult<Loose> {
  return readPath("readMetaNextTo", flowFile, readSidecarNextTo);
}

/** The file's JSON, or that of its first `json` code fence that parses. */
export function readDefineFile(path: string): LoadResult<Loose> {
  return readPath("readDefineFile", path, drafts.readDefineFile);
}

/** Like `readDefineFile`, but refuses a link. With allowed folders, the path must be real and inside one of them. */
export function readDefineFileWithSource(
  filePath: string,
  allowedRootReal: string | readonly string[] = [],
): LoadResult<LoadedDefineFile> {
  const roots = [allowedRootReal].flat();
  if (!roots.every((root) => typeof root === "string" && isAbsolute(root))) {
    return unparseable(String(filePath), "an allowed folder must be an absolute path");
  }
  return readPath("readDefineFileWithSource", filePath, (path) => drafts.readWithSource(path, roots));
}

function readPath<T>(operation: string, path: unknown, read: (path: string) => Op<LoadResult<T>>): LoadResult<T> {
  if (typeof path !== "string" || path.includes("\0")) return missing(String(path), "it is not a path");
  return call(operation, read(path));
}

/** Returns the new `reuseCount`, or null if there is no such flow. */
export function bumpReuseInSidecar(cwd: string, name: string): number | null {
  const flow = lookUp("bumpReuseInSidecar", cwd, name, find.findFlow);
  return flow ? call("bumpReuseInSidecar", countReuse(flow, writing(), warn)) : null;
}
