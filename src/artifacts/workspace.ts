// Making and removing one workspace, under its run's lock. To make one:
//
// 1. List it in the run's note, and add the run to its holders.
// 2. Make the folder. For a plain workspace this is the commit; a worktree has steps of its own.
//
// To remove one:
//
// 1. Snapshot the folder, and ask the gate.
// 2. Move it into the trash. This is the commit.
// 3. Remove git's entry, the holder, and last its place in the note.
//
// A crash in either leaves a note of a folder that is not there, which the next pass clears.
import { join, sep } from "node:path";
import { ensureFolder, namesIn, notAFolder, syncFolder } from "../disk/folders.js";
import { quote, RunStoreError } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import { type Refusal, refusal } from "../model/retention.js";
import { WORKSPACES, type Workspace, workspaceNames } from "../model/spaces.js";
import { Census } from "../process/census.js";
import type { Site } from "../runs/site.js";
import { faultOf, isFault, succeeds } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import {
  addHolder,
  addToListed,
  listedWorkspaces,
  removeHolder,
  rivalOf,
  saveListed,
  standingOf,
  workspaceCalled,
} from "./holders.js";
import { asCandidate, judge, snapshotExactly } from "./holdings.js";
import { emptyTrash, type FolderSnapshot, moveToTrash, type Patience, saysInUse } from "./trash.js";
import { addWorktree, forgetWorktree, type Repository, readWorktree } from "./worktree.js";

export const workspacePath = (site: Site, workspace: Workspace): string =>
  join(site.root, ...workspaceNames(workspace));

export function conflict(path: string, why: string): RunStoreError {
  return new RunStoreError("NAME_CONFLICT", `the workspace ${quote(path)} ${why}; use another name`, { path });
}

/** Clears what is kept about the run's workspaces whose folders are gone. */
export function* forgetRemoved(site: Site, id: RunId, only?: string): Op<void> {
  const listed = yield* listedWorkspaces(site, id);
  const left: Workspace[] = [];
  for (const workspace of listed) {
    const isSkipped = only !== undefined && workspace.name !== only;
    if (isSkipped || (yield* snapshotExactly(site, workspaceNames(workspace)))) left.push(workspace);
    else {
      yield* forgetWorktree(site, workspace);
      yield* removeHolder(site, workspace, id);
    }
  }
  if (left.length < listed.length || listed.length === 0) yield* saveListed(site, id, left);
}

/** The folder's name in the trash, if it went there, or why it stays. */
export function* trashFolder(site: Site, folder: FolderSnapshot, patience?: Patience): Op<Refusal | string[]> {
  try {
    const trashed = yield* moveToTrash(site, folder, patience);
    if (trashed.changed) return refusal("changed", `${quote(folder.path)} was replaced while it was being checked`);
    return trashed.item === undefined ? [] : [trashed.item];
  } catch (error) {
    if (yield* saysInUse(error)) return refusal("in-use", `the system says that ${quote(folder.path)} is in use`);
    throw error;
  }
}

export function* trashWorkspace(
  site: Site,
  id: RunId,
  name: string,
  options: Patience & { force?: boolean },
): Op<Refusal | string[]> {
  const workspace = yield* workspaceCalled(site, id, name);
  const folder = yield* snapshotExactly(site, workspaceNames(workspace));
  if (!folder) return [];
  const standing = yield* standingOf(site, workspace, id, yield* rivalOf(site, id));
  const candidate = yield* asCandidate(site, workspace, folder, standing, options.force);
  return (yield* judge(site, id, [candidate], new Census(), options)) ?? (yield* trashFolder(site, folder, options));
}

function* discardUnfinished(site: Site, id: RunId, workspace: Workspace): Op<void> {
  const outcome = yield* trashWorkspace(site, id, workspace.name, { force: true });
  if (!Array.isArray(outcome)) {
    throw conflict(workspacePath(site, workspace), `was left half made, and cannot be removed, as ${outcome.detail}`);
  }
  yield* forgetRemoved(site, id, workspace.name);
  yield* emptyTrash(site, outcome);
}

function* makeFolder(site: Site, id: RunId, workspace: Workspace): Op<FolderSnapshot> {
  const names = workspaceNames(workspace);
  const path = workspacePath(site, workspace);
  const parents = [site.root + sep + WORKSPACES, join(path, "..")];
  for (const parent of parents) yield* ensureFolder(parent);
  // What is known of an earlier folder of this name must not pass to the new one.
  if (!(yield* sys.lstat(path))) yield* forgetWorktree(site, workspace);
  yield* addToListed(site, id, workspace);
  yield* addHolder(site, workspace, id);
  const isOurSegment = yield* snapshotExactly(site, names.slice(0, -1));
  const folder = isOurSegment && (yield* succeeds("EEXIST", sys.mkdir(path))) && (yield* snapshotExactly(site, names));
  if (folder) {
    if (site.durable) for (const parent of [site.root, ...parents]) yield* syncFolder(parent);
    return folder;
  }
  yield* removeHolder(site, workspace, id);
  yield* forgetRemoved(site, id, workspace.name);
  const kind = (yield* sys.lstat(path))?.kind ?? "folder";
  throw kind === "folder" ? conflict(path, "cannot be told apart from another on this disk") : notAFolder(path);
}

/** Returns the run's workspace of this name, and makes it if there is none. */
export function* provideWorkspace(site: Site, id: RunId, name: string, repository?: Repository): Op<Workspace> {
  let workspace = yield* workspaceCalled(site, id, name);
  if ((yield* readWorktree(site, workspace))?.ready === false) yield* discardUnfinished(site, id, workspace);
  let folder = yield* snapshotExactly(site, workspaceNames(workspace));
  if (!folder) {
    yield* forgetRemoved(site, id, name);
    workspace = { maker: id, name };
    folder = yield* makeFolder(site, id, workspace);
  }
  const { holds, other, isMarkedWorktree } = yield* standingOf(site, workspace, id, undefined);
  if (!holds) {
    const owner = other ?? (yield* standingOf(site, workspace, id, yield* rivalOf(site, id))).other;
    if (owner !== undefined && workspace.maker === id)
      throw conflict(folder.path, `belongs to the run ${quote(owner)}`);
    yield* addToListed(site, id, workspace);
    yield* addHolder(site, workspace, id);
  }
  if (!repository) return workspace;

  const known = (yield* readWorktree(site, workspace))?.commonDir;
  if (known !== undefined && known !== repository.commonDir) {
    throw conflict(folder.path, `is a worktree of another repository, ${quote(known)}`);
  }
  if (known !== undefined || isMarkedWorktree) return workspace;
  if ((yield* namesIn(folder.path)).length > 0) throw conflict(folder.path, "is a plain folder with files in it");
  try {
    yield* addWorktree(site, workspace, folder.realPath, repository);
  } catch (error) {
    if (isFault(error)) yield* faultOf(discardUnfinished(site, id, workspace));
    throw error;
  }
  return workspace;
}
