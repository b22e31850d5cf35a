// What would be lost with a worktree. Files that git ignores do not count, nor do commits that outlive it under a ref.

import { dirname, join, relative } from "node:path";
import { isStoreError, quote } from "../../core/index.js";
import { namesIn } from "../fs/index.js";
import { type Op, sys } from "../sys/index.js";
import type { Candidate } from "./can-remove.js";
import { type Git, gitIn } from "./git.js";
import type { Located } from "./relink.js";
import { submodulesIn, unpushedUnder } from "./submodules.js";

type Work = Candidate["work"];

/** These settings would let git overlook a change. */
const THOROUGH = ["core.checkStat=default", "core.trustctime=true", "core.untrackedCache=false"];
/** With `dirty`, git starts no other git in a submodule. */
const STATUS = [
  ...THOROUGH.flatMap((each) => ["-c", each]),
  ...["status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty"],
];

/** What git keeps in its folder while an operation is stopped. It can hold patches, and edits that were set aside. */
const STOPPED_OPERATIONS = new Map([
  ["rebase-merge", "rebase"],
  ["rebase-apply", "rebase or `git am`"],
  ["MERGE_HEAD", "merge"],
  ["MERGE_AUTOSTASH", "merge"],
  ["NOTES_MERGE_WORKTREE", "merge of notes"],
  ["sequencer", "cherry-pick or revert"],
]);

function* stoppedOperation(gitDir: string): Op<string | undefined> {
  for (const name of yield* namesIn(gitDir)) {
    // Git leaves the folder of a finished merge of notes behind, empty.
    const isEmpty = name === "NOTES_MERGE_WORKTREE" && (yield* namesIn(join(gitDir, name))).length === 0;
    if (STOPPED_OPERATIONS.has(name) && !isEmpty) return STOPPED_OPERATIONS.get(name);
  }
  return undefined;
}

function* firstPresent(folder: string, files: readonly string[]): Op<string | undefined> {
  const stats = yield* sys.lstatAll(files.map((file) => join(folder, file)));
  return files[stats.findIndex(Boolean)];
}

/** A file whose changes `git status` does not show. `index` is the output of `ls-files -z --stage -v`. */
function* uncheckedFile(folder: string, index: string): Op<string | undefined> {
  // A small letter marks assume-unchanged, and S skip-worktree. A sparse checkout sets the latter on absent files.
  const flagged = [...index.matchAll(/(?:^|\0)[a-zS] \d+ \w+ \d\t([^\0]*)/g)].map(([, file = ""]) => file);
  return yield* firstPresent(folder, flagged);
}

/** The `.git` of a repository that was made in a folder with tracked files. `git status` does not show one there. */
function* nestedRepository(folder: string, index: string): Op<string | undefined> {
  if ((yield* sys.lstat(join(folder, ".git")))?.kind === "folder") return ".git";
  const folders = new Set<string>();
  for (const [, file = ""] of index.matchAll(/(?:^|\0)[^\t]*\t([^\0]*)/g)) {
    for (let each = dirname(file); each !== dirname(each) && !folders.has(each); each = dirname(each))
      folders.add(each);
  }
  return yield* firstPresent(
    folder,
    [...folders].map((each) => join(each, ".git")),
  );
}

export const unknownWork = (shown: string, cause: string): Work => ({
  reason: "unknown",
  detail: `it cannot be told whether the worktree ${quote(shown)} has uncommitted work: ${cause}`,
});

export function* workIn({ worktree, entry }: Located, shown: string): Op<Work> {
  const { path, base, ready, trusted } = worktree;
  if (!ready) return undefined;
  if (yield* sys.lstat(join(entry, "locked"))) return { reason: "unknown", detail: `git has locked ${quote(shown)}` };
  const named = (...parts: string[]): string => quote(relative(path, join(...parts)));

  function* changesIn(folder: string, gitDir: string, git: Git): Op<Work> {
    const [change] = (yield* git(STATUS)).split("\0", 1);
    if (change) {
      const detail = `${quote(shown)} has uncommitted work, such as ${named(folder, change.slice(3))}`;
      return { reason: "uncommitted", detail };
    }
    const operation = yield* stoppedOperation(gitDir);
    if (operation) return { reason: "uncommitted", detail: `${quote(shown)} has an unfinished ${operation}` };
    const index = yield* git(["ls-files", "-z", "--stage", "-v"]);
    const unchecked = yield* uncheckedFile(folder, index);
    if (unchecked) return unknownWork(shown, `git was told to assume that ${named(folder, unchecked)} is unchanged`);
    const nested = yield* nestedRepository(folder, index);
    if (nested) return unknownWork(shown, `${named(folder, nested)} is a separate repository`);
    for (const { folder: inner, gitDir: innerDir } of yield* submodulesIn(folder, index, entry)) {
      // A repository inside the workspace is among the store's files, which are not trusted to configure git.
      const work = innerDir
        ? yield* changesIn(inner, innerDir, yield* gitIn(inner, { gitDir: innerDir, trusted }))
        : unknownWork(shown, `the submodule ${named(inner)} has files that \`git submodule update\` did not put there`);
      if (work) return work;
    }
    return undefined;
  }

  try {
    const git = yield* gitIn(path, { gitDir: entry, trusted });
    const changes = yield* changesIn(path, entry, git);
    const unpushed = changes ? undefined : yield* unpushedUnder(entry, git, base ? [base] : [], trusted);
    return unpushed ? { reason: "uncommitted", detail: `${quote(shown)} has unpushed work: ${unpushed}` } : changes;
  } catch (error) {
    if (isStoreError(error, "GIT_FAILED")) return unknownWork(shown, error.message);
    throw error;
  }
}
