// A worktree whose store or repository has been moved. Git links the two by absolute paths, and our private record is
// filed under the store's. To relink it, under its run's lock:
//
// 1. Find its record, and its entry in the repository. An entry that still serves another folder is never taken.
// 2. Point the worktree and its submodules at the entry, and the entry at the worktree.
// 3. Write the record under the store's new path. This is the commit.
// 4. Remove the old record.
//
// After a crash before 3, the old record is found again. `git worktree repair` is not used, because in a copy of a project
// it takes over the original's worktrees.

import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { quote, RunStoreError } from "../../core/index.js";
import type { Context } from "../context.js";
import { type Op, sys } from "../sys/index.js";
import {
  claimedGitDir,
  entryOf,
  isLinked,
  leadsTo,
  pointAtGitDir,
  realPathOf,
  registeredFolder,
  registerFolder,
} from "./git-links.js";
import { type Workspace, workspaceSegments } from "./names.js";
import { removePrivateFile } from "./sidecars.js";
import { relinkSubmodules } from "./submodules.js";
import { liesInStore } from "./worktree.js";
import { inodeOf, readWorktree, strandedWorktrees, type Worktree, writeWorktree } from "./worktree-record.js";

export interface Located {
  /** As it should now be recorded. */
  readonly worktree: Worktree;
  readonly entry: string;
  /** Whether the record is out of date. */
  readonly moved: boolean;
  /** The record's file, if it is filed under an earlier path of the store. */
  readonly strandedAt?: string;
}

export const RELINK_ADVICE =
  "if it was moved or copied, call workspaceDir with its repository's new place as worktreeOf";

/** `path` is the workspace's real path, and `named` the git folder that the caller says it belongs to. Writes nothing. */
export function* locateWorktree(
  store: Context,
  workspace: Workspace,
  path: string,
  named?: string,
): Op<Located | undefined> {
  const own = yield* readWorktree(store, workspace);
  const recorded = own?.path === path ? yield* entryOf(own) : undefined;
  if (own && recorded) return { worktree: own, entry: recorded, moved: false };
  const claimed = yield* claimedGitDir(path);
  if (claimed === undefined) return undefined;

  const entryIn = (commonDir: string): string => join(commonDir, "worktrees", basename(claimed));
  /** The folder that the entry points to, unless another working worktree is there. */
  function* vacated(commonDir: string): Op<string | undefined> {
    const folder = yield* registeredFolder(entryIn(commonDir));
    if (folder === undefined || (yield* leadsTo(folder, path))) return folder;
    return (yield* leadsTo(yield* claimedGitDir(folder), entryIn(commonDir))) ? undefined : folder;
  }
  function* found(old: Worktree, commonDir: string, strandedAt?: string): Op<Located> {
    const inode = yield* inodeOf(commonDir);
    // Trust does not pass to a different repository at the same relative path.
    const trusted = old.trusted && (commonDir === old.commonDir || inode === old.inode);
    return {
      worktree: { ...old, commonDir, path, inode, trusted },
      entry: entryIn(commonDir),
      moved: true,
      strandedAt,
    };
  }

  const stranded = own ? [] : yield* strandedWorktrees(store, workspace);
  for (const { worktree: old, file } of own ? [{ worktree: own, file: undefined }] : stranded) {
    const movedAlong = resolve(path, relative(old.path, old.commonDir));
    // The last place comes from the `.git` file, which `git worktree repair` updates. It counts only if the entry points back.
    for (const place of [movedAlong, old.commonDir, named, dirname(dirname(claimed))]) {
      const commonDir = place && (yield* realPathOf(place));
      if (!commonDir || (yield* liesInStore(store, commonDir))) continue;
      const folder = yield* vacated(commonDir);
      const isVouchedFor = [movedAlong, old.commonDir, named].includes(place);
      if ((yield* leadsTo(folder, path)) || (isVouchedFor && folder?.normalize() === old.path.normalize())) {
        return yield* found(old, commonDir, file);
      }
    }
  }
  // In a copy there is no record, and the entry names the same workspace in another store.
  const folder = named && (yield* vacated(named));
  const isOurs = folder?.normalize().endsWith(sep + join(...workspaceSegments(workspace)).normalize());
  return named && isOurs ? yield* found(own ?? { commonDir: named, path, base: "", ready: true }, named) : undefined;
}

export function* relink(
  store: Context,
  workspace: Workspace,
  { worktree, entry, moved, strandedAt }: Located,
): Op<void> {
  const { path } = worktree;
  if ((yield* sys.lstat(join(path, ".git")))?.kind !== "folder") yield* pointAtGitDir(store, path, entry);
  if (!moved) return;
  yield* relinkSubmodules(store, { folder: path, gitDir: entry }, entry);
  yield* registerFolder(store, entry, path);
  yield* writeWorktree(store, workspace, worktree);
  if (strandedAt !== undefined) yield* removePrivateFile(strandedAt);
}

/** Relinks it if need be, and gives its record if this user has one. Throws if git would not work in it. */
export function* ensureLinked(
  store: Context,
  workspace: Workspace,
  path: string,
  named?: string,
): Op<Worktree | undefined> {
  const located = yield* locateWorktree(store, workspace, path, named);
  if (located) yield* relink(store, workspace, located);
  else if (!(yield* isLinked(path))) throw new RunStoreError("GIT_FAILED", describeUnlinked(path), { path });
  return yield* readWorktree(store, workspace);
}

export const describeUnlinked = (path: string): string =>
  `the worktree ${quote(path)} has lost its repository; ${RELINK_ADVICE}; if the repository is gone or no longer lists it, save what you need and remove the workspace with force`;
