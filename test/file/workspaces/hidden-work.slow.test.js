// Work that `git status` and HEAD do not show is not lost with a worktree.
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { git, newRepository } from "../../support/children.js";
import { put, tempDir } from "../../support/kit.js";
import { commitIn, REMOVED, withSubmodule, withWorktree } from "./kit.js";

const stops = (...args) => expect(() => git(...args)).toThrow();
const keptIn = (repo) => git(repo, "for-each-ref", "--format=%(objectname)", "refs/runstore/kept").split("\n");
const looseCommit = (ws, message) => git(ws, "commit-tree", "-m", message, "-p", "HEAD", "HEAD^{tree}");

function commitFile(ws, name) {
  git(ws, "add", put(path.join(ws, name), name));
  return commitIn(ws, name);
}

/** Each leaves a commit that no branch has, and returns it. */
const HIDDEN_COMMITS = {
  "the reflog"(ws) {
    const commit = commitIn(ws);
    git(ws, "checkout", "--quiet", "--detach", "HEAD~1");
    return commit;
  },
  "the reflog of an unborn branch"(ws) {
    const commit = commitIn(ws);
    git(ws, "switch", "--quiet", "--orphan", "unborn");
    return commit;
  },
  "a deleted branch"(ws) {
    git(ws, "switch", "--quiet", "--create", "gone");
    const commit = commitIn(ws);
    git(ws, "switch", "--quiet", "--detach", "HEAD~1");
    git(ws, "branch", "-D", "gone");
    return commit;
  },
  "a stash on top of it"(ws) {
    const commit = commitIn(ws);
    put(path.join(ws, "a.txt"), "edit");
    git(ws, "stash");
    return commit;
  },
  ...Object.fromEntries(
    ["ORIG_HEAD", "refs/worktree/mine", "refs/bisect/bad", "refs/rewritten/label"].map((ref) => [
      ref,
      (ws) => {
        const commit = looseCommit(ws, ref);
        git(ws, "update-ref", ref, commit);
        return commit;
      },
    ]),
  ),
};

function reftableRepository(skip) {
  const repo = tempDir();
  skip(!/git version (2\.(4[5-9]|[5-9]\d)|[3-9])/.test(git(repo, "version")), "reftables need git 2.45");
  git(repo, "init", "--quiet", "--ref-format=reftable");
  commitFile(repo, "a.txt");
  return repo;
}

describe.each([
  ["files", () => newRepository()],
  ["a reftable", reftableRepository],
])("with refs in %s", (_, makeRepository) => {
  test.for(Object.keys(HIDDEN_COMMITS))("a commit that only %s leads to gets a ref", async (name, { skip }) => {
    const { repo, ws, remove } = await withWorktree({ repo: makeRepository(skip) });
    const commit = HIDDEN_COMMITS[name](ws);
    expect([await remove(), keptIn(repo)]).toEqual([REMOVED, [commit]]);
  });
});

test("a long reflog gives one ref for each line of work, and none for what a branch has", async () => {
  const { repo, ws, remove } = await withWorktree();
  const [, first] = [commitIn(ws, "1"), commitIn(ws, "2")];
  git(ws, "reset", "--quiet", "--hard", "HEAD~2");
  const unknownIds = Array.from({ length: 1000 }, (_, slot) => String(slot + 1).padStart(40, "a"));
  put(path.join(repo, ".git", "worktrees", "w", "BISECT_LOG"), unknownIds.join("\n"));
  const second = commitIn(ws, "3");
  git(ws, "switch", "--quiet", "--create", "named", "HEAD~1");
  commitIn(ws, "4");
  expect([await remove(), keptIn(repo)]).toEqual([REMOVED, [first, second].sort()]);
});

test("a stopped rebase keeps the worktree, and `force` still keeps its commits and its autostash", async () => {
  const { repo, ws, remove } = await withWorktree();
  const [, last] = [commitFile(ws, "one"), commitFile(ws, "two")];
  put(path.join(ws, "a.txt"), "set aside");
  stops(ws, "rebase", "--autostash", "--exec", "false", "HEAD~2");
  expect(await remove()).toMatchObject({ reason: "uncommitted", detail: expect.stringContaining("unfinished rebase") });
  expect(await remove({ force: true })).toEqual(REMOVED);
  const [stash] = keptIn(repo);
  expect([git(repo, "rev-parse", `${stash}^`), git(repo, "show", `${stash}:a.txt`)]).toEqual([last, "set aside"]);
});

const edit = (folder, file = "a.txt") => put(path.join(folder, file), "b\n");

/** Each leaves work in a checkout whose `git status` is clean. */
const HIDDEN_EDITS = {
  "assume-unchanged": (ws) => git(ws, "update-index", "--assume-unchanged", edit(ws)),
  "skip-worktree": (ws) => git(ws, "update-index", "--skip-worktree", edit(ws)),
  "a merge's autostash"(ws) {
    const other = looseCommit(ws, "other");
    edit(ws);
    git(ws, "merge", "--autostash", "--no-commit", "--no-ff", other);
  },
  "a patch that does not apply"(ws) {
    edit(ws);
    commitIn(ws);
    const patch = put(path.join(tempDir(), "patch"), `${git(ws, "format-patch", "-1", "--stdout")}\n`);
    git(ws, "reset", "--hard", "HEAD~1");
    stops(ws, "am", "--directory=elsewhere", patch);
  },
  "a repository in a tracked folder"(ws) {
    git(path.join(ws, "src"), "init", "--quiet");
    commitIn(path.join(ws, "src"));
  },
  "a repository in place of its link"(ws) {
    fs.rmSync(path.join(ws, ".git"));
    git(ws, "init", "--quiet");
    git(ws, "add", ".");
    commitIn(ws);
  },
};

const FILES = { "src/deep/b.txt": "b\n" };

async function withCheckedOutSubmodule() {
  const made = await withWorktree({ repo: withSubmodule(newRepository(), newRepository(FILES)) });
  git(made.ws, "submodule", "update", "--init", "--quiet");
  return { ...made, ws: path.join(made.ws, "vendor", "lib") };
}

describe.each([
  ["the worktree", () => withWorktree({ repo: newRepository(FILES) })],
  ["a submodule", withCheckedOutSubmodule],
])("in %s", (_, make) => {
  test.each(Object.keys(HIDDEN_EDITS))("work that %s hides keeps the worktree", async (name) => {
    const { ws, remove } = await make();
    HIDDEN_EDITS[name](ws);
    expect([git(ws, "status", "--porcelain"), (await remove()).removed]).toEqual(["", false]);
  });
});

test.each(["the reflog", "a deleted branch", "ORIG_HEAD"])(
  "a submodule's commit that only %s leads to keeps the worktree",
  async (name) => {
    const { ws, remove } = await withCheckedOutSubmodule();
    const commit = HIDDEN_COMMITS[name](ws);
    expect((await remove()).detail).toContain(commit.slice(0, 12));
  },
);

test("the absent files of a sparse checkout do not keep a worktree", async () => {
  const { ws, remove } = await withWorktree({ repo: newRepository(FILES) });
  git(ws, "sparse-checkout", "set", "other");
  expect([fs.existsSync(path.join(ws, "src")), await remove()]).toEqual([false, REMOVED]);
});
