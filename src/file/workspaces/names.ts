import { checkRunId, invalid, MAX_NAME_BYTES, type RunId } from "../../core/index.js";

export const WORKSPACES = "ws";

export const WORKSPACE_FOLDER_LENGTH = 100;

/** Taskflow's name for the folder of a run's workspaces. Two ids can have the same one. */
export const workspaceFolderOf = (id: RunId): string => id.replace(/^\.+/, "_").slice(0, WORKSPACE_FOLDER_LENGTH);

export interface Workspace {
  /** The run in whose folder it lies. That run may be gone. */
  readonly maker: RunId;
  readonly name: string;
}

export const workspaceSegments = ({ maker, name }: Workspace): string[] => [WORKSPACES, workspaceFolderOf(maker), name];

/** A `.git` would make the folder above it a repository, and Windows drops a dot or a space at the end. */
export function isWorkspaceName(value: unknown): value is string {
  if (typeof value !== "string" || value === "" || Buffer.byteLength(value) > MAX_NAME_BYTES) return false;
  return !/[/\\\p{Cc}\p{Cs}\ufffd]|[. ]$|^\.git$/iu.test(value);
}

export function checkWorkspaceName(value: unknown): string {
  if (isWorkspaceName(value)) return value;
  const rule = `1 to ${MAX_NAME_BYTES} bytes with no slash, backslash or control character, no dot or space at the end, and not ".git"`;
  throw invalid("a workspace's name", rule, value);
}

export function checkShareWith(value: unknown): RunId[] {
  if (value !== undefined && typeof value !== "string" && !Array.isArray(value)) {
    throw invalid("shareWith", "a run id or an array of them", value);
  }
  return [...new Set([value ?? []].flat().map(checkRunId))];
}
