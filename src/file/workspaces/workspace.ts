// Making and removing one workspace, under its run's lock. To make one:
//
// 1. List it in the run's sidecar, and add the run to its holders.
// 2. Make the folder. For a plain workspace this is the commit; a worktree's steps are in checkout.ts.
//
// To remove one:
//
// 1. Identify the folder, and ask `canRemove`.
// 2. Move it into the trash. This is the commit.
// 3. Remove git's entry, the holder, and last its place in the sidecar.
//
// A crash in either leaves a sidecar of a folder that is not there, which the next sweep clears.

import { join, sep } from "node:path";
import { quote, type RunId, RunStoreError } from "../../core/index.js";
import type { Refusal } from "../../core/retention/refusals.js";
import type { Context } from "../context.js";
import { checkUsableNames, ensureFolder, namesIn, notAFolder, syncFolder } from "../fs/index.js";
import { ignoreWorkspaces } from "../gitignore.js";
import { ProcessCache } from "../process/listing.js";
import { faultOf, type Op, succeeds, sys } from "../sys/index.js";
import { type FolderIdentity, type RetryOptions, trashFolder } from "../trash.js";
import { chomp, gitIn } from "./git.js";
import { entryOf } from "./git-links.js";
import {
  addHolder,
  addToListed,
  collidingRun,
  isMarkedUnfinished,
  listedWorkspaces,
  markUnfinished,
  removeHolder,
  saveListed,
  sharingOf,
  workspaceCalled,
} from "./holders.js";
import { asCandidate, type Inspection, identifyExactly, whyFoldersStay } from "./inspect.js";
import { WORKSPACES, type Workspace, workspaceSegments } from "./names.js";
import { ensureLinked } from "./relink.js";
import { forgetWorktree, type Repository } from "./worktree.js";
import { isUnfinished, readWorktree, type Worktree, writeWorktree } from "./worktree-record.js";

export const workspacePath = (store: Context, workspace: Workspace): string =>
  join(store.root, ...workspaceSegments(workspace));

export function conflict(path: string, why: string): RunStoreError {
  return new RunStoreError("NAME_CONFLICT", `the workspace ${quote(path)} ${why}; use another name`, { path });
}

/** Clears what is kept about the run's workspaces whose folders are gone. */
export function* forgetRemoved(store: Context, id: RunId, only?: string): Op<void> {
  const listed = yield* listedWorkspaces(store, id);
  const left: Workspace[] = [];
  for (const workspace of listed) {
    const isSkipped = only !== undefined && workspace.name !== only;
    if (isSkipped || (yield* identifyExactly(store, workspaceSegments(workspace)))) left.push(workspace);
    else {
      yield* forgetWorktree(store, workspace);
      yield* removeHolder(store, workspace, id);
    }
  }
  if (left.length < listed.length || listed.length === 0) yield* saveListed(store, id, left);
}

export function* trashWorkspace(
  store: Context,
  id: RunId,
  name: string,
  options: RetryOptions & Inspection,
): Op<Refusal | string[]> {
  const workspace = yield* workspaceCalled(store, id, name);
  const folder = yield* identifyExactly(store, workspaceSegments(workspace));
  if (!folder) return [];
  const standing = yield* sharingOf(store, workspace, id, yield* collidingRun(store, id));
  const candidate = yield* asCandidate(store, workspace, folder, standing, options);
  return (
    (yield* whyFoldersStay(store, id, [candidate], new ProcessCache(), options)) ??
    (yield* trashFolder(store, folder, options))
  );
}

function* makeFolder(store: Context, id: RunId, workspace: Workspace): Op<FolderIdentity> {
  const names = workspaceSegments(workspace);
  const path = workspacePath(store, workspace);
  const parents = [store.root + sep + WORKSPACES, join(path, "..")];
  yield* checkUsableNames(names);
  for (const parent of parents) yield* ensureFolder(parent);
  yield* faultOf(ignoreWorkspaces(store));
  // A new folder must not inherit the worktree record of a deleted one.
  if (!(yield* sys.lstat(path))) yield* forgetWorktree(store, workspace);
  yield* addToListed(store, id, workspace);
  yield* addHolder(store, workspace, id);
  const isOurSegment = yield* identifyExactly(store, names.slice(0, -1));
  // Git refuses to work in a folder that belongs to another user.
  const folder =
    isOurSegment &&
    (yield* succeeds("EEXIST", sys.mkdir(path, undefined, true))) &&
    (yield* identifyExactly(store, names));
  if (folder) {
    if (store.durable) for (const parent of [store.root, ...parents]) yield* syncFolder(parent);
    return folder;
  }
  yield* removeHolder(store, workspace, id);
  yield* forgetRemoved(store, id, workspace.name);
  const kind = (yield* sys.lstat(path))?.kind ?? "folder";
  throw kind === "folder" ? conflict(path, "cannot be told apart from another on this disk") : notAFolder(path);
}

function* reuseWorktree(store: Context, workspace: Workspace, known: Worktree, wanted: Repository): Op<void> {
  const path = workspacePath(store, workspace);
  if (known.commonDir !== wanted.commonDir) {
    throw conflict(path, `is a worktree of another repository, ${quote(known.commonDir)}`);
  }
  const { branch, trusted = known.trusted } = wanted;
  if (branch !== undefined && branch !== known.branch) {
    const gitDir = yield* entryOf(known);
    const current = gitDir
      ? chomp(yield* (yield* gitIn(known.path, { gitDir, trusted }))(["branch", "--show-current"]))
      : "";
    if (current.normalize() !== branch.normalize()) throw conflict(path, `is not on the branch ${quote(branch)}`);
  }
  if (trusted !== known.trusted) yield* writeWorktree(store, workspace, { ...known, trusted });
}

interface Provided {
  readonly workspace: Workspace;
  /** False if it has to be checked out, or is half made. */
  readonly isReady: boolean;
}

/** Finds the run's workspace of this name. If there is none and no `repository` is given, makes a plain one. */
export function* provideWorkspace(store: Context, id: RunId, name: string, repository?: Repository): Op<Provided> {
  let workspace = yield* workspaceCalled(store, id, name);
  if (yield* isUnfinished(store, workspace)) return { workspace, isReady: false };
  let folder = yield* identifyExactly(store, workspaceSegments(workspace));
  if (!folder) {
    yield* forgetRemoved(store, id, name);
    workspace = { maker: id, name };
    if (repository) return { workspace, isReady: false };
    folder = yield* makeFolder(store, id, workspace);
  }
  const { holds, other, isMarkedWorktree } = yield* sharingOf(store, workspace, id, undefined);
  if (!holds) {
    const owner = other ?? (yield* sharingOf(store, workspace, id, yield* collidingRun(store, id))).other;
    if (owner !== undefined && workspace.maker === id)
      throw conflict(folder.path, `belongs to the run ${quote(owner)}`);
    yield* addToListed(store, id, workspace);
    yield* addHolder(store, workspace, id);
  }
  if (isMarkedWorktree || (yield* readWorktree(store, workspace))) {
    const known = yield* ensureLinked(store, workspace, folder.realPath, repository?.commonDir);
    // After a move of the store, the record is only found by relinking.
    if (known?.ready === false) return { workspace, isReady: false };
    // A crash may have left the marker. Another user, who has no record, would then discard the worktree.
    if (known && (yield* isMarkedUnfinished(store, workspace))) yield* markUnfinished(store, workspace, false);
    if (known && repository) yield* reuseWorktree(store, workspace, known, repository);
    return { workspace, isReady: true };
  }
  if (repository && (yield* namesIn(folder.path)).length > 0) {
    throw conflict(folder.path, "is a plain folder with files in it");
  }
  return { workspace, isReady: !repository };
}
