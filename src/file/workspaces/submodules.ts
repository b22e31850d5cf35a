// The submodules of a worktree. Git keeps their repositories in the worktree's entry, so their commits go with it.
// We start git in each submodule ourselves. If git recursed into one, it would obey that submodule's settings.

import { basename, join, relative, sep } from "node:path";
import { quote } from "../../core/index.js";
import type { Context } from "../context.js";
import { namesIn } from "../fs/index.js";
import { ABSENT, type Op, sys, tolerate } from "../sys/index.js";
import { idsNamedIn, tipsNotIn } from "./commits.js";
import { type Git, gitIn, linesOf } from "./git.js";
import { claimedGitDir, pointAtGitDir } from "./git-links.js";

export interface Checkout {
  readonly folder: string;
  readonly gitDir: string;
}

export interface Submodule {
  readonly folder: string;
  /** Missing if its repository is not in the worktree's entry. */
  readonly gitDir?: string;
}

/** Those that are checked out. `index` is the output of `ls-files -z --stage`, with or without `-v`. */
export function* submodulesIn(parent: string, index: string, entry: string): Op<Submodule[]> {
  const submodules: Submodule[] = [];
  const modules = join("worktrees", basename(entry), "modules").normalize();
  for (const [, file = ""] of index.matchAll(/(?:^|\0)(?:. )?160000 \w+ \d\t([^\0]*)/g)) {
    const folder = join(parent, file);
    const isReal = (yield* sys.lstat(folder))?.kind === "folder" && folder.startsWith(parent + sep);
    if (!isReal || (yield* namesIn(folder)).length === 0) continue;
    // Only the end of the link is read, since its start is wrong after a move.
    const parts = (yield* claimedGitDir(folder))?.split(sep) ?? [];
    const at = parts.findIndex((_, slot) => join(...parts.slice(slot, slot + 3)).normalize() === modules);
    submodules.push({ folder, gitDir: at < 0 ? undefined : join(entry, ...parts.slice(at + 2)) });
  }
  return submodules;
}

export function* relinkSubmodules(store: Context, parent: Checkout, entry: string): Op<void> {
  if (!(yield* sys.lstat(join(parent.gitDir, "modules")))) return;
  const index = yield* (yield* gitIn(parent.folder, parent))(["ls-files", "-z", "--stage"]);
  for (const { folder, gitDir } of yield* submodulesIn(parent.folder, index, entry)) {
    if (gitDir === undefined || !(yield* sys.lstat(gitDir))) continue;
    yield* (yield* gitIn(folder, { gitDir }))([
      "config",
      "core.worktree",
      relative(gitDir, folder).replaceAll(sep, "/"),
    ]);
    yield* relinkSubmodules(store, { folder, gitDir }, entry);
    yield* pointAtGitDir(store, folder, gitDir);
  }
}

/** A submodule's name may have slashes, so its repository can lie at any depth. */
function* repositoriesIn(folder: string): Op<string[]> {
  if ((yield* sys.lstat(join(folder, "HEAD")))?.kind === "file") return [folder];
  const found: string[] = [];
  for (const name of (yield* tolerate(ABSENT, sys.subfolders(folder))) ?? []) {
    found.push(...(yield* repositoriesIn(join(folder, name))));
  }
  return found;
}

/** The commits of submodules that `commits` name. */
function* pinnedBy(git: Git, commits: readonly string[]): Op<string[]> {
  const pins: string[] = [];
  for (const commit of linesOf(yield* git(["rev-list", "--no-walk", "--ignore-missing", ...commits, "--"]))) {
    const tree = yield* git(["ls-tree", "-r", "-z", "--full-tree", commit]);
    for (const [, pin = ""] of tree.matchAll(/(?:^|\0)160000 commit (\w+)/g)) pins.push(pin);
  }
  return pins;
}

/** `fetched` are commits that came from elsewhere, although no remote branch need have them, as in a shallow clone. */
function* localCommit(gitDir: string, git: Git, fetched: readonly string[]): Op<string | undefined> {
  const pushed = ["--remotes", "FETCH_HEAD", ...fetched];
  const branches = ["--max-count=1", "--exclude=refs/tags/*", "--all"];
  const [onBranch] = linesOf(yield* git(["rev-list", "--ignore-missing", ...branches, "--not", ...pushed, "--"]));
  // Tags are not followed, because a clone brings tags that no branch has. A commit made here is in the reflog.
  return onBranch ?? (yield* tipsNotIn(git, yield* idsNamedIn(gitDir, git), pushed))[0];
}

/**
 * Describes a commit or a stash that only a submodule's repository has, whether or not it is still checked out.
 * `bases` are the commits that the parent started at.
 */
export function* unpushedUnder(
  gitDir: string,
  git: Git,
  bases: readonly string[],
  trusted?: boolean,
): Op<string | undefined> {
  const modules = join(gitDir, "modules");
  const repositories = yield* repositoriesIn(modules);
  const pins = repositories.length > 0 && bases.length > 0 ? yield* pinnedBy(git, bases) : [];
  for (const repository of repositories) {
    const inner = yield* gitIn(repository, { gitDir: repository, trusted });
    const commit = yield* localCommit(repository, inner, pins);
    if (commit)
      return `the commit ${commit.slice(0, 12)} of the submodule ${quote(repository.slice(modules.length + 1))}`;
    const nested = yield* unpushedUnder(repository, inner, pins, trusted);
    if (nested) return nested;
  }
  return undefined;
}
