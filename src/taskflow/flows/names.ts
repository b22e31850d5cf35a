import { join } from "node:path";
import { digest } from "../../core/data/hash.js";
import { MAX_NAME_BYTES, quote, RunStoreError, safeFlowDirName } from "../../core/index.js";

export type Scope = "project" | "user";

export interface FlowFolder {
  readonly scope: Scope;
  readonly path: string;
}

const SIDECAR = ".meta.json";

/** Leaves room for the longest suffix that a flow's files get, which is that of a damaged sidecar. */
const MAX_STEM_LENGTH = MAX_NAME_BYTES - `${SIDECAR}.01234567.bad`.length;

const HASH_LENGTH = 12;

/**
 * The files that a save may write, best first: taskflow's, which many names lead to, and one that is this name's alone.
 * People may also keep a flow in a file of any other name, since the name inside counts.
 */
export function flowPaths(folder: FlowFolder, name: string): string[] {
  const stem = safeFlowDirName(name);
  // No stem has a "~". JSON keeps apart the lone surrogates that UTF-8 would merge.
  const hash = `~${digest(JSON.stringify(name)).slice(0, HASH_LENGTH)}`;
  const files = [`${stem}.json`, `${stem.slice(0, MAX_STEM_LENGTH - hash.length)}${hash}.json`];
  return files.filter((file) => isFlowFile(file.toLowerCase())).map((file) => join(folder.path, file));
}

export function sidecarNextTo(flowFile: string): string {
  return flowFile.replace(/\.json$/, "") + SIDECAR;
}

export function isFlowFile(file: string): boolean {
  return file.endsWith(".json") && !file.endsWith(SIDECAR);
}

export function isFlowName(name: unknown): name is string {
  return typeof name === "string" && name.trim() !== "";
}

/** Whether two names lead to one file, on a case-blind disk at least. */
export function shareFile(a: string, b: string): boolean {
  return safeFlowDirName(a).toLowerCase() === safeFlowDirName(b).toLowerCase();
}

export function checkFlowName(name: unknown): string {
  if (!isFlowName(name)) throw new RunStoreError("INVALID_ARGUMENT", "Flow name must not be empty");
  const stem = safeFlowDirName(name);
  if (stem.length > MAX_STEM_LENGTH) {
    const message = `the flow name ${quote(name)} is too long for a file name; the limit is ${MAX_STEM_LENGTH} characters`;
    throw new RunStoreError("LIMIT_EXCEEDED", message);
  }
  return name;
}
