// What git is asked in order to add a worktree and to forget one. checkout.ts has the protocol.
//
// The `.git` file in a workspace is never believed alone: the worktree is looked up in the repository that the record names.

import { dirname, resolve, sep } from "node:path";
import type { WorkspaceOptions } from "../../api/types.js";
import { checkFlag, checkPath, invalid, quote, RunStoreError } from "../../core/index.js";
import type { Context } from "../context.js";
import { namesIn, removeTree, withFolder } from "../fs/index.js";
import { faultOf, type Op, sys } from "../sys/index.js";
import { keepCommits } from "./commits.js";
import { chomp, type Git, gitIn, type Launcher } from "./git.js";
import { entryOf } from "./git-links.js";
import { markUnfinished, markWorktree } from "./holders.js";
import type { Workspace } from "./names.js";
import { removeIfEmpty } from "./sidecars.js";
import { inodeOf, readWorktree, removeWorktreeRecord, type Worktree } from "./worktree-record.js";

export interface WorktreeRequest {
  /** A folder in the repository. */
  readonly folder: string;
  readonly ref?: string;
  readonly branch?: string;
  readonly trusted?: boolean;
  readonly signal?: AbortSignal;
}

export interface Repository extends WorktreeRequest {
  readonly commonDir: string;
}

/** Git would take a leading dash for an option, and `@{` in a branch's name for a look-up. */
export function checkWorktreeRequest(options: WorkspaceOptions): WorktreeRequest | undefined {
  const { worktreeOf, ref, branch, trusted, signal } = options;
  for (const [what, name] of Object.entries({ ref, branch })) {
    const isName = typeof name === "string" && /^[^-\0][^\0]{0,1023}$/.test(name);
    if (name === undefined || (isName && (what === "ref" || !name.includes("@{")))) continue;
    throw invalid(what, 'a name for git of 1 to 1,024 characters that does not start with "-"', name);
  }
  const isGiven = checkFlag("trusted", trusted) || ref !== undefined || branch !== undefined;
  if (worktreeOf === undefined && !isGiven) return undefined;
  if (worktreeOf === undefined) throw new RunStoreError("INVALID_ARGUMENT", "ref, branch and trusted need worktreeOf");
  return { folder: resolve(checkPath("worktreeOf", worktreeOf)), ref, branch, trusted, signal };
}

export function* liesInStore(store: Context, realPath: string): Op<boolean> {
  return realPath.startsWith((yield* sys.realpath(store.root)) + sep);
}

export function* findRepository(store: Context, request: WorktreeRequest): Op<Repository> {
  const git = yield* gitIn(request.folder, request);
  const printed = chomp(yield* git(["rev-parse", "--git-common-dir"]));
  const commonDir = yield* sys.realpath(resolve(yield* sys.realpath(request.folder), printed));
  if (yield* liesInStore(store, commonDir)) {
    const message = `the repository ${quote(commonDir)} lies inside the store, whose files are not trusted to configure git`;
    throw new RunStoreError("UNSAFE_PATH", message, { path: commonDir });
  }
  return { ...request, commonDir };
}

/** Empty if the name leads to no single commit. */
function* commitOf(git: Git, name: string): Op<string> {
  const verify = (revision: string) => git(["rev-parse", "--quiet", "--verify", revision], { worstStatus: 1 });
  // In two steps, since a suffix would become part of a search such as `:/text`.
  const object = chomp(yield* verify(name));
  return /^[\da-f]+$/.test(object) ? chomp(yield* verify(`${object}^{commit}`)) : "";
}

/** Empty if there is no such branch. */
function* tipOf(git: Git, branch: string): Op<string> {
  const ref = `refs/heads/${branch}`;
  const lines = (yield* git(["for-each-ref", "--format=%(objectname) %(refname)", ref])).split("\n");
  return lines.find((line) => line.normalize().endsWith(` ${ref.normalize()}`))?.split(" ")[0] ?? "";
}

/** Decides where a new worktree starts. Writes nothing. */
export function* planWorktree(repository: Repository): Op<Omit<Worktree, "path">> {
  const { folder, commonDir, ref, branch, trusted } = repository;
  const git = yield* gitIn(folder, repository);
  const tip = branch === undefined ? "" : yield* tipOf(git, branch);
  const base = tip || (yield* commitOf(git, ref ?? "HEAD"));
  if (base === "") {
    const lack = ref === undefined ? "no commit yet" : `no commit that ${quote(ref)} names`;
    throw new RunStoreError("GIT_FAILED", `${quote(folder)} has ${lack}, so no worktree can be made of it`, {
      path: folder,
    });
  }
  const newBranch = branch !== undefined && tip === "";
  return { commonDir, inode: yield* inodeOf(commonDir), base, branch, newBranch, trusted, ready: false };
}

/** Registers the worktree, with its branch if that is new, and checks it out. Its folder must be empty. */
export function* addWorktree(repository: Repository, worktree: Worktree, launch: Launcher): Op<void> {
  const { path, base, branch, newBranch, trusted } = worktree;
  const git = yield* gitIn(repository.folder, repository);
  const head = branch === undefined ? ["--detach"] : newBranch ? ["-b", branch] : [];
  const target = ["--", path, branch === undefined || newBranch ? base : branch];
  yield* git(["worktree", "add", "--quiet", ...head, ...(trusted ? [] : ["--no-checkout"]), ...target], { launch });
  const gitDir = yield* entryOf(worktree);
  if (!gitDir) throw new RunStoreError("GIT_FAILED", `git did not register the worktree ${quote(path)}`, { path });
  if (trusted) return;
  // A separate command, since the settings to overrule can depend on the git folder, which did not exist until now.
  const gitInside = yield* gitIn(path, { gitDir, signal: repository.signal });
  yield* gitInside(["reset", "--quiet", "--hard", "--no-recurse-submodules"], { launch });
}

/** Once the folder is gone: removes git's entry for it and no other, and then our markers and record. */
export function* forgetWorktree(store: Context, workspace: Workspace): Op<void> {
  const worktree = yield* readWorktree(store, workspace);
  const entry = worktree && (yield* entryOf(worktree));
  if (worktree && entry) {
    if (worktree.ready) yield* keepCommits(worktree, entry);
    const name = entry.slice(dirname(entry).length + 1);
    yield* withFolder(dirname(entry), [name], function* (folder) {
      // The entry is found by its `gitdir`, so that goes last.
      for (const each of yield* namesIn(folder.path)) if (each !== "gitdir") yield* removeTree(folder, each);
    });
    yield* withFolder(dirname(entry), [], (entries) => removeTree(entries, name));
    yield* removeIfEmpty(dirname(entry));
  }
  if (worktree && !worktree.ready) yield* faultOf(dropUnusedBranch(worktree));
  yield* markWorktree(store, workspace, false);
  yield* markUnfinished(store, workspace, false);
  yield* removeWorktreeRecord(store, workspace);
}

/** Deletes the branch of a failed checkout. The next attempt would otherwise use it as it is, and ignore `ref`. */
function* dropUnusedBranch({ commonDir, base, branch, newBranch }: Worktree): Op<void> {
  if (!newBranch || branch === undefined) return;
  const git = yield* gitIn(commonDir, { gitDir: commonDir });
  if ((yield* tipOf(git, branch)) === base) yield* git(["branch", "--quiet", "-D", branch]);
}
