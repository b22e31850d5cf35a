// What would be lost with a worktree. Files that git ignores do not count, nor do commits that outlive it under a ref.

import { join, relative } from "node:path";
import { isStoreError, quote } from "../../core/index.js";
import { type Op, sys } from "../sys/index.js";
import type { Candidate } from "./can-remove.js";
import { type Git, gitIn } from "./git.js";
import type { Located } from "./relink.js";
import { submodulesIn, unpushedUnder } from "./submodules.js";

type Work = Candidate["work"];

/** With `dirty`, git starts no other git in a submodule. */
const STATUS = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty"];

export const unknownWork = (shown: string, cause: string): Work => ({
  reason: "unknown",
  detail: `it cannot be told whether the worktree ${quote(shown)} has uncommitted work: ${cause}`,
});

export function* workIn({ worktree, entry }: Located, shown: string): Op<Work> {
  const { path, base, ready, trusted } = worktree;
  if (!ready) return undefined;
  if (yield* sys.lstat(join(entry, "locked"))) return { reason: "unknown", detail: `git has locked ${quote(shown)}` };
  const named = (...parts: string[]): string => quote(relative(path, join(...parts)));

  function* changesIn(folder: string, git: Git): Op<Work> {
    const [change] = (yield* git(STATUS)).split("\0", 1);
    if (change) {
      const detail = `${quote(shown)} has uncommitted work, such as ${named(folder, change.slice(3))}`;
      return { reason: "uncommitted", detail };
    }
    const index = yield* git(["ls-files", "-z", "--stage", "-v"]);
    const assumed = /(?:^|\0)[a-z] \d+ \w+ \d\t([^\0]*)/.exec(index)?.[1];
    if (assumed) return unknownWork(shown, `git was told to assume that ${named(folder, assumed)} is unchanged`);
    for (const { folder: inner, gitDir } of yield* submodulesIn(folder, index, entry)) {
      // A repository inside the workspace is among the store's files, which are not trusted to configure git.
      const work = gitDir
        ? yield* changesIn(inner, yield* gitIn(inner, { gitDir, trusted }))
        : unknownWork(shown, `the submodule ${named(inner)} has files that \`git submodule update\` did not put there`);
      if (work) return work;
    }
    return undefined;
  }

  try {
    const git = yield* gitIn(path, { gitDir: entry, trusted });
    const changes = yield* changesIn(path, git);
    const unpushed = changes ? undefined : yield* unpushedUnder(entry, git, base ? [base] : [], trusted);
    return unpushed ? { reason: "uncommitted", detail: `${quote(shown)} has unpushed work: ${unpushed}` } : changes;
  } catch (error) {
    if (isStoreError(error, "GIT_FAILED")) return unknownWork(shown, error.message);
    throw error;
  }
}
