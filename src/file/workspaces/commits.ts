// The commits that only a worktree's own git folder leads to: through HEAD and its reflog, a stopped rebase or merge, a
// bisection, or a ref that is private to the worktree. Git would collect them as garbage once that folder is gone.

import { join } from "node:path";
import { MIB, quote, RunStoreError } from "../../core/index.js";
import { namesIn, readFile } from "../fs/index.js";
import { type Op, sys } from "../sys/index.js";
import { type Git, gitIn, linesOf } from "./git.js";
import type { Worktree } from "./worktree-record.js";

/** The files and folders that can name commits. FETCH_HEAD is left out, since its commits came from elsewhere. */
const NAMES_COMMITS = /^(?!FETCH_HEAD$)([A-Z_]+|logs|refs|rebase-merge|rebase-apply|sequencer)$/;
const OBJECT_ID = /\b[\da-f]{40}(?:[\da-f]{24})?\b/g;
const MAX_FILE_BYTES = 256 * MIB;
/** So many ids fit on a command line of Windows. */
const IDS_AT_ONCE = 400;

const PRIVATE_REFS = ["refs/bisect/*", "refs/worktree/*", "refs/rewritten/*"];
const PSEUDO_REFS = ["HEAD", "ORIG_HEAD", "REBASE_HEAD", "BISECT_HEAD", "CHERRY_PICK_HEAD", "MERGE_AUTOSTASH"];
/** The refs that can be relied on to keep a commit. A stash is soon dropped, and private refs go with their worktree. */
const LASTING_REFS = [...["refs/stash", ...PRIVATE_REFS].map((each) => `--exclude=${each}`), "--glob=refs/*"];

/** Remote branches and tags came from elsewhere. */
const FETCHED = /[\\/]refs[\\/](remotes|tags)$/;

function* idsUnder(path: string, found: Set<string>): Op<void> {
  if (FETCHED.test(path)) return;
  const kind = (yield* sys.lstat(path))?.kind;
  if (kind === "folder") for (const name of yield* namesIn(path)) yield* idsUnder(join(path, name), found);
  if (kind !== "file") return;
  const content = yield* readFile(path, MAX_FILE_BYTES);
  if (content === "missing") return;
  if (typeof content === "string") throw new RunStoreError("GIT_FAILED", `${quote(path)} cannot be read`, { path });
  for (const [id] of content.bytes.toString("latin1").matchAll(OBJECT_ID)) if (/[^0]/.test(id)) found.add(id);
}

/**
 * Every object id that the state of a git folder names. Its files are searched, because git has no command that lists
 * them all. With the reftable format the refs and reflogs are not text, so `git` is asked for those.
 */
export function* idsNamedIn(gitDir: string, git: Git): Op<Set<string>> {
  const found = new Set<string>();
  const names = yield* namesIn(gitDir);
  for (const name of names) if (NAMES_COMMITS.test(name)) yield* idsUnder(join(gitDir, name), found);
  if (!names.includes("reftable")) return found;
  const refs = [...PSEUDO_REFS, ...PRIVATE_REFS.map((each) => `--glob=${each}`)];
  const tips = yield* git(["rev-list", "--no-walk", "--ignore-missing", ...refs, "--"]);
  // Git does not walk the reflog of a HEAD that is on an unborn branch. All reflogs are taken then.
  const visited =
    (yield* git(["rev-list", "--walk-reflogs", "--ignore-missing", "HEAD", "--"])) ||
    (yield* git(["rev-list", "--single-worktree", "--no-walk", "--reflog", "--"]));
  for (const id of linesOf(tips + visited)) found.add(id);
  return found;
}

/** The commits among `ids` that neither `excluded` nor another of `ids` leads to. */
export function* tipsNotIn(git: Git, ids: Iterable<string>, excluded: readonly string[]): Op<string[]> {
  const all = [...ids];
  const commits = new Set<string>();
  const parents = new Set<string>();
  for (let start = 0; start < all.length; start += IDS_AT_ONCE) {
    const revisions = [...all.slice(start, start + IDS_AT_ONCE), "--not", ...excluded, "--"];
    const listed = yield* git(["--no-replace-objects", "rev-list", "--ignore-missing", "--parents", ...revisions]);
    for (const [commit = "", ...itsParents] of linesOf(listed).map((line) => line.split(" "))) {
      commits.add(commit);
      for (const parent of itsParents) parents.add(parent);
    }
  }
  return [...commits].filter((commit) => !parents.has(commit));
}

/** Gives a ref to each commit that would be lost with `entry`, the worktree's git folder. */
export function* keepCommits({ commonDir, base, trusted }: Worktree, entry: string): Op<void> {
  const ids = yield* idsNamedIn(entry, function* (args) {
    return yield* (yield* gitIn(commonDir, { gitDir: entry, trusted }))(args);
  });
  ids.delete(base);
  if (ids.size === 0) return;
  const git = yield* gitIn(commonDir, { gitDir: commonDir, trusted });
  for (const commit of yield* tipsNotIn(git, ids, [...LASTING_REFS, ...(base ? [base] : [])])) {
    yield* git(["update-ref", `refs/runstore/kept/${commit}`, commit]);
  }
}
