import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { git, newRepository, worktreesOf } from "../../support/children.js";
import { put } from "../../support/kit.js";
import { commitIn, REMOVED, touch, tripwire, withSubmodule, withWorktree } from "./kit.js";

/** The worktree has the submodule `lib`, which has `inner`. The library has a tag that no branch leads to. */
async function withSubmodules() {
  const library = withSubmodule(newRepository({ ".gitattributes": "* filter=f\n" }), newRepository(), "inner");
  git(library, "tag", "stray", git(library, "commit-tree", "-m", "stray", "HEAD^{tree}"));
  const made = await withWorktree({ repo: withSubmodule(newRepository(), library) });
  git(made.ws, "submodule", "update", "--init", "--recursive", "--quiet");
  const lib = path.join(made.ws, "vendor", "lib");
  git(lib, "fetch", "--quiet", "--tags");
  git(lib, "fetch", "--quiet");
  return { ...made, lib, inner: path.join(lib, "inner") };
}

test("clean submodules do not keep a worktree, and their settings start no program", async () => {
  const { program, hasRun } = tripwire();
  const { repo, lib, remove } = await withSubmodules();
  for (const key of ["core.fsmonitor", "filter.f.clean"]) git(lib, "config", key, program);
  touch(path.join(lib, "a.txt"));
  expect([await remove(), worktreesOf(repo), hasRun()]).toEqual([REMOVED, [], false]);
});

function commitAside(folder, ...naming) {
  const before = git(folder, "rev-parse", "HEAD");
  commitIn(folder);
  git(folder, ...naming);
  git(folder, "checkout", "--quiet", before);
}

test.each([
  ["a changed file", ({ lib }) => put(path.join(lib, "a.txt"), "changed"), "a.txt"],
  ["a new file in a nested one", ({ inner }) => put(path.join(inner, "new"), "x"), "new"],
  ["a commit on a branch", ({ lib }) => commitAside(lib, "branch", "aside"), "unpushed"],
  ["a commit under a tag, in a nested one", ({ inner }) => commitAside(inner, "tag", "aside"), "unpushed"],
  ["a stash", ({ lib }) => put(path.join(lib, "a.txt"), "changed") + git(lib, "stash"), "unpushed"],
  [
    "a commit, although it is no longer checked out",
    ({ ws, lib }) => commitAside(lib, "branch", "aside") + git(ws, "submodule", "deinit", "--all"),
    "unpushed",
  ],
])("a submodule with %s keeps its worktree unless forced", async (_, change, words) => {
  const made = await withSubmodules();
  change(made);
  expect(await made.remove()).toMatchObject({ reason: "uncommitted", detail: expect.stringContaining(words) });
  expect([await made.remove({ force: true }), fs.existsSync(made.ws)]).toEqual([REMOVED, false]);
});

test("a submodule's commit that the worktree has recorded keeps it until that is pushed", async () => {
  const { ws, lib, remove } = await withSubmodules();
  commitIn(lib);
  commitIn(ws);
  expect((await remove()).detail).toMatch(/unpushed.*vendor.lib/);
  git(lib, "push", "--quiet", "origin", "HEAD:refs/heads/pushed");
  expect(await remove()).toEqual(REMOVED);
});

test("a shallow submodule whose commit no remote branch shows is clean", async () => {
  const library = newRepository();
  const { ws, remove } = await withWorktree({ repo: withSubmodule(newRepository(), library) });
  commitIn(library, "later");
  git(ws, "submodule", "update", "--init", "--depth=1", "--quiet");
  git(path.join(ws, "vendor", "lib"), "fetch", "--quiet");
  expect(await remove()).toEqual(REMOVED);
});

test("files in the folder of a submodule that was never checked out keep the worktree", async () => {
  const { ws, remove } = await withWorktree({ repo: withSubmodule(newRepository(), newRepository()) });
  const file = put(path.join(ws, "vendor", "lib", "notes"), "x");
  expect((await remove()).reason).toBe("unknown");
  fs.rmSync(file);
  expect(await remove()).toEqual(REMOVED);
});
