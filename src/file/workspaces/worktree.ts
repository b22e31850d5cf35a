// A workspace that is a git worktree. To make one:
//
// 1. Write a private record that names the repository and says "not ready", and put a marker in the store.
// 2. Add the worktree, and check it out.
// 3. Mark the record ready. This is the commit.
//
// What a crash leaves before 3 was never handed out, so it holds nobody's work and may be removed.
// The `.git` file in a workspace is never believed: the worktree is looked up in the repository that the record names.

import { dirname, join, resolve, sep } from "node:path";
import { isStoreError, KIB, quote, RunStoreError } from "../../core/index.js";
import type { Context } from "../context.js";
import { namesIn, readFile, removeTree, withFolder } from "../fs/index.js";
import { type Op, sys } from "../sys/index.js";
import type { Candidate } from "./can-remove.js";
import { CHECKOUT_MS, gitIn } from "./git.js";
import { markWorktree, workspaceKey } from "./holders.js";
import type { Workspace } from "./names.js";
import { readPrivate, removeIfEmpty, removePrivate, writePrivate } from "./sidecars.js";

export interface Repository {
  readonly folder: string;
  /** The real path of the git folder that all its worktrees share. */
  readonly commonDir: string;
}

export interface Worktree {
  readonly commonDir: string;
  /** The workspace's real path. */
  readonly path: string;
  /** The commit that it started at. */
  readonly base: string;
  readonly ready: boolean;
}

const recordName = (workspace: Workspace): string => `${workspaceKey(workspace)}.worktree.json`;
const chomp = (output: string): string => output.replace(/\r?\n$/, "");

export function* readWorktree(store: Context, workspace: Workspace): Op<Worktree | undefined> {
  const { commonDir, path, base, ready } = (yield* readPrivate(store, recordName(workspace))) ?? {};
  if (typeof commonDir !== "string" || typeof path !== "string" || typeof base !== "string") return undefined;
  return { commonDir, path, base, ready: ready !== false };
}

export function* findRepository(store: Context, folder: string): Op<Repository> {
  const git = yield* gitIn(folder);
  const printed = chomp(yield* git(["rev-parse", "--git-common-dir"]));
  const commonDir = yield* sys.realpath(resolve(yield* sys.realpath(folder), printed));
  if (commonDir.startsWith((yield* sys.realpath(store.root)) + sep)) {
    const message = `the repository ${quote(commonDir)} lies inside the store, whose files are not trusted to configure git`;
    throw new RunStoreError("UNSAFE_PATH", message, { path: commonDir });
  }
  return { folder, commonDir };
}

/** `path` is the real path of an empty folder. */
export function* addWorktree(store: Context, workspace: Workspace, path: string, repository: Repository): Op<void> {
  const git = yield* gitIn(repository.folder);
  const head = yield* git(["rev-list", "--ignore-missing", "--max-count=1", "HEAD", "--"]);
  if (head === "") {
    const message = `${quote(repository.folder)} has no commit yet, so no worktree can be made of it`;
    throw new RunStoreError("GIT_FAILED", message, { path: repository.folder });
  }
  const worktree = { commonDir: repository.commonDir, path, base: chomp(head), ready: false };
  yield* writePrivate(store, recordName(workspace), worktree);
  yield* markWorktree(store, workspace, true);
  yield* git(["worktree", "add", "--quiet", "--detach", "--no-checkout", "--", path, worktree.base]);
  // A step of its own, since settings can depend on the git folder, which did not exist until now.
  const entry = yield* entryOf(worktree);
  if (!entry) throw new RunStoreError("GIT_FAILED", `git did not register the worktree ${quote(path)}`, { path });
  yield* (yield* gitIn(path, entry))(["reset", "--quiet", "--hard", "--no-recurse-submodules"], CHECKOUT_MS);
  yield* writePrivate(store, recordName(workspace), { ...worktree, ready: true });
}

/** The repository's folder for this worktree. Git gives its name to another once it is pruned, so it is not recorded. */
function* entryOf({ commonDir, path }: Worktree): Op<string | undefined> {
  for (const name of yield* namesIn(join(commonDir, "worktrees"))) {
    const entry = join(commonDir, "worktrees", name);
    const content = yield* readFile(join(entry, "gitdir"), 64 * KIB);
    if (typeof content !== "string" && dirname(resolve(entry, chomp(content.bytes.toString()))) === path) return entry;
  }
  return undefined;
}

/** What would be lost with the folder. Files that git ignores do not count. */
export function* workIn(worktree: Worktree | undefined, shown: string): Op<Candidate["work"]> {
  const unknown = (cause: string): Candidate["work"] => ({
    reason: "unknown",
    detail: `it cannot be told whether the worktree ${quote(shown)} has uncommitted work: ${cause}`,
  });
  if (!worktree) return unknown("this user has no record of its repository");
  if (!worktree.ready) return undefined;
  const entry = yield* entryOf(worktree);
  if (!entry) return unknown(`the repository ${quote(worktree.commonDir)} no longer lists it`);
  if (yield* sys.lstat(join(entry, "locked"))) return { reason: "unknown", detail: `git has locked ${quote(shown)}` };
  try {
    const git = yield* gitIn(worktree.path, entry);
    // To look into a submodule, git would run itself there, under settings that lie in the workspace.
    const status = [
      "status",
      "--porcelain",
      "-z",
      "--no-renames",
      "--untracked-files=normal",
      "--ignore-submodules=dirty",
    ];
    const [change] = (yield* git(status)).split("\0", 1);
    if (change) {
      return {
        reason: "uncommitted",
        detail: `${quote(shown)} has uncommitted work, such as ${quote(change.slice(3))}`,
      };
    }
    const files = yield* git(["ls-files", "-z", "--stage", "-v"]);
    for (const [, tag, file = ""] of files.matchAll(/(?:^|\0)([a-z] \d+|. 160000) \w+ \d\t([^\0]*)/g)) {
      if (!tag?.endsWith("160000")) return unknown(`git was told to assume that ${quote(file)} is unchanged`);
      if ((yield* namesIn(join(worktree.path, file))).length > 0) return unknown(`it has the submodule ${quote(file)}`);
    }
    return undefined;
  } catch (error) {
    if (isStoreError(error, "GIT_FAILED")) return unknown(error.message);
    throw error;
  }
}

/** Once the folder is gone: removes git's entry for it and no other, and then our marker and record. */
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
  yield* markWorktree(store, workspace, false);
  yield* removePrivate(store, recordName(workspace));
}

/** Commits on a detached HEAD that nothing else leads to would be lost with the entry. They get a ref. */
function* keepCommits({ commonDir, base }: Worktree, entry: string): Op<void> {
  const content = yield* readFile(join(entry, "HEAD"), KIB);
  const head = typeof content === "string" ? undefined : chomp(content.bytes.toString());
  if (head === undefined || head === base) return;
  // A repository that keeps its refs in a table has only a placeholder in that file.
  const isDetached = /^[\da-f]{40,}$/.test(head);
  if (!isDetached && !head.endsWith("/.invalid")) return;
  const git = yield* gitIn(commonDir, entry);
  const unnamed = ["rev-list", "--ignore-missing", "--max-count=1", "HEAD", "--not", "--glob=refs/*", "--"];
  const commit = chomp(yield* git(unnamed));
  if (commit !== "" && commit !== base) yield* git(["update-ref", `refs/runstore/kept/${commit}`, commit]);
}
