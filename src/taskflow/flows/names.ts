import { join } from "node:path";
import { MAX_NAME_BYTES, quote, RunStoreError, safeFlowDirName } from "../../core/index.js";

export type Scope = "project" | "user";

export interface FlowFolder {
  readonly scope: Scope;
  readonly path: string;
}

const SIDECAR = ".meta.json";

/** Leaves room for the longest suffix that a flow's files get, which is that of a damaged sidecar. */
const MAX_STEM_LENGTH = MAX_NAME_BYTES - `${SIDECAR}.01234567.bad`.length;

/** Where a save puts the flow. People may keep it in a file of another name, since the name inside counts. */
export function flowPath(folder: FlowFolder, name: string): string {
  return join(folder.path, `${safeFlowDirName(name)}.json`);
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
  if (!isFlowFile(`${stem.toLowerCase()}.json`)) {
    const message = `the file of a flow named ${quote(name)} would be taken for a sidecar; drop ".meta" from the name`;
    throw new RunStoreError("NAME_CONFLICT", message);
  }
  return name;
}
