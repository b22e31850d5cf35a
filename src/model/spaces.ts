// Where a run's scratch folder and workspaces are, as names from the store's root.
import { invalid } from "./errors.js";
import { checkRunId, keyOf, type RunId } from "./ids.js";
import { OWN_FOLDER } from "./layout.js";
import { MAX_NAME_BYTES } from "./limits.js";
import type { WaitOptions } from "./options.js";

export interface WorkspaceOptions extends WaitOptions {
  /** A folder in a git repository. The workspace is made a worktree of it, detached at its HEAD. */
  worktreeOf?: string;
  /** Other runs that are to have the same workspace under this name. If one of them has it already, this run joins. */
  shareWith?: string | readonly string[];
}

export interface RemoveWorkspaceOptions extends WaitOptions {
  /** First ends the run's tracked processes and their descendants. */
  stopProcesses?: boolean;
  /** Gives up uncommitted work, and goes on where a private record is lost. A folder that is in use still stays. */
  force?: boolean;
}

export const WORKSPACES = "ws";
export const SCRATCH = "scratch";
export const SEGMENT_LENGTH = 100;

/** Taskflow's name for the folder of a run's workspaces. Two ids can have the same one. */
export const segmentOf = (id: RunId): string => id.replace(/^\.+/, "_").slice(0, SEGMENT_LENGTH);

export const scratchNames = (id: RunId): string[] => [OWN_FOLDER, SCRATCH, keyOf(id)];

export interface Workspace {
  /** The run in whose segment it lies. That run may be gone. */
  readonly maker: RunId;
  readonly name: string;
}

export const workspaceNames = ({ maker, name }: Workspace): string[] => [WORKSPACES, segmentOf(maker), name];

/** A paused or blocked run may go on, and then needs its scratch folder. */
export const hasRunEnded = (status: unknown): boolean => status === "completed" || status === "failed";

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
