// The two files that tie a worktree to its repository: `.git` in the worktree names an entry in the repository's
// `worktrees` folder, and `gitdir` in that entry names the `.git`.

import { dirname, join, resolve, sep } from "node:path";
import { KIB } from "../../core/index.js";
import type { Context } from "../context.js";
import { namesIn, readFile } from "../fs/index.js";
import { type Op, OUT_OF_REACH, sys, tolerate } from "../sys/index.js";
import { chomp } from "./git.js";
import { writeStaged } from "./sidecars.js";

function* readLink(file: string, prefix = ""): Op<string | undefined> {
  const content = yield* tolerate(OUT_OF_REACH, readFile(file, 64 * KIB));
  const text = typeof content === "object" ? chomp(content.bytes.toString()) : "";
  const isLink = text.startsWith(prefix) && text.length > prefix.length && !text.includes("\0");
  return isLink ? resolve(dirname(file), text.slice(prefix.length)) : undefined;
}

export const realPathOf = (path: string): Op<string | undefined> => tolerate(OUT_OF_REACH, sys.realpath(path));

/** What the `.git` file of a worktree or a submodule claims. Whoever works there can have written it. */
export const claimedGitDir = (folder: string): Op<string | undefined> => readLink(join(folder, ".git"), "gitdir: ");

/** Where the repository believes the worktree of this entry to be. */
export function* registeredFolder(entry: string): Op<string | undefined> {
  const link = yield* readLink(join(entry, "gitdir"));
  return link && dirname(link);
}

/** Whether a path from git is `realPath`. Git on macOS precomposes accents; elsewhere that spelling can be another folder. */
export function* isSpellingOf(spelt: string | undefined, realPath: string): Op<boolean> {
  if (spelt?.normalize() !== realPath.normalize()) return false;
  return spelt === realPath || ((yield* realPathOf(spelt)) ?? realPath) === realPath;
}

export function* leadsTo(link: string | undefined, realPath: string): Op<boolean> {
  return link !== undefined && ((yield* isSpellingOf(link, realPath)) || (yield* realPathOf(link)) === realPath);
}

/** The worktree's entry in the repository. It is looked up each time, because git reuses the names of pruned entries. */
export function* entryOf({ commonDir, path }: { commonDir: string; path: string }): Op<string | undefined> {
  let respelt: string | undefined;
  for (const name of yield* namesIn(join(commonDir, "worktrees"))) {
    const entry = join(commonDir, "worktrees", name);
    const folder = yield* registeredFolder(entry);
    if (folder === path) return entry;
    if (yield* isSpellingOf(folder, path)) respelt = entry;
  }
  return respelt;
}

/** Whether git works in the folder. One that has been given a repository of its own counts. */
export function* isLinked(realPath: string): Op<boolean> {
  const entry = yield* claimedGitDir(realPath);
  if (entry === undefined) return (yield* sys.lstat(join(realPath, ".git")))?.kind === "folder";
  return yield* leadsTo(yield* registeredFolder(entry), realPath);
}

const spell = (prefix: string, path: string): Buffer => Buffer.from(`${prefix}${path.replaceAll(sep, "/")}\n`);

export function* pointAtGitDir(store: Context, folder: string, gitDir: string): Op<void> {
  if (yield* leadsTo(yield* claimedGitDir(folder), gitDir)) return;
  yield* writeStaged(store, join(folder, ".git"), spell("gitdir: ", gitDir));
}

export function* registerFolder(store: Context, entry: string, folder: string): Op<void> {
  if (yield* isSpellingOf(yield* registeredFolder(entry), folder)) return;
  yield* writeStaged(store, join(entry, "gitdir"), spell("", join(folder, ".git")));
}
