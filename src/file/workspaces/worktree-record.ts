// What this user knows of a worktree. It is a private record, because it decides where git runs and what git may start.
import type { Context } from "../context.js";
import { type Op, sys } from "../sys/index.js";
import { isMarkedUnfinished, workspaceKey } from "./holders.js";
import type { Workspace } from "./names.js";
import { type Fields, readPrivate, readStranded, removePrivate, writePrivate } from "./sidecars.js";

export interface Worktree {
  /** The real path of the git folder that all of the repository's worktrees share. */
  readonly commonDir: string;
  /** The inode of that folder, by which it is recognised after a rename. */
  readonly inode?: string;
  /** The workspace's real path. */
  readonly path: string;
  /** The commit that it started at. Empty if that is not known. */
  readonly base: string;
  readonly branch?: string;
  /** Whether the branch was made for it. */
  readonly newBranch?: boolean;
  /** Whether git may start the programs that its settings name, and use the network. */
  readonly trusted?: boolean;
  /** False until its checkout is complete. */
  readonly ready: boolean;
}

const recordName = (workspace: Workspace): string => `${workspaceKey(workspace)}.worktree.json`;
const textOf = (value: unknown): string | undefined => (typeof value === "string" ? value : undefined);

function parse({ commonDir, inode, path, base, branch, newBranch, trusted, ready }: Fields = {}): Worktree | undefined {
  if (typeof commonDir !== "string" || typeof path !== "string" || typeof base !== "string") return undefined;
  const flags = { newBranch: newBranch === true, trusted: trusted === true, ready: ready !== false };
  return { commonDir, inode: textOf(inode), path, base, branch: textOf(branch), ...flags };
}

export function* readWorktree(store: Context, workspace: Workspace): Op<Worktree | undefined> {
  return parse(yield* readPrivate(store, recordName(workspace)));
}

/** Whether the workspace is a worktree whose checkout is under way or was cut short. The record outranks the marker. */
export function* isUnfinished(store: Context, workspace: Workspace): Op<boolean> {
  const worktree = yield* readWorktree(store, workspace);
  return worktree ? !worktree.ready : yield* isMarkedUnfinished(store, workspace);
}

export function writeWorktree(store: Context, workspace: Workspace, worktree: Worktree): Op<void> {
  return writePrivate(store, recordName(workspace), worktree);
}

export const removeWorktreeRecord = (store: Context, workspace: Workspace): Op<void> =>
  removePrivate(store, recordName(workspace));

export function* strandedWorktrees(store: Context, workspace: Workspace): Op<{ worktree: Worktree; file: string }[]> {
  return (yield* readStranded(store, recordName(workspace))).flatMap(({ fields, file }) => {
    const worktree = parse(fields);
    return worktree ? { worktree, file } : [];
  });
}

export function* inodeOf(realPath: string): Op<string> {
  const folder = yield* sys.openFolder(realPath);
  yield* sys.closeFolder(folder);
  return `${folder.ino}:${folder.born}`;
}
