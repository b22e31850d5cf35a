import fs from "node:fs";
import path from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { git, newRepository, worktreesOf } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { BOTH, failureOf } from "../../support/stores.js";
import { REMOVED, touch, tripwire, withWorktree } from "./kit.js";

describe.each(BOTH)("%s", (_, open) => {
  test("a worktree is checked out once, and its removal leaves git and the agent folder as they were", async () => {
    const { agent, store, repo, ws, remove } = await withWorktree({ open });
    expect(fs.readFileSync(path.join(ws, "a.txt"), "utf8")).toBe("a\n");
    expect(git(ws, "status", "--porcelain")).toBe("");
    expect(await store.workspaceDir("job", "w", { worktreeOf: repo })).toBe(ws);
    expect(await store.workspaceDir("job", "w")).toBe(ws);
    expect(worktreesOf(repo)).toEqual([ws]);
    expect(await remove()).toEqual(REMOVED);
    expect([worktreesOf(repo), agent.records(), store.warnings]).toEqual([[], [], []]);
    expect(git(repo, "for-each-ref").split("\n")).toHaveLength(1);
  });
});

test.each([
  ["a changed file", (ws) => put(path.join(ws, "a.txt"), "changed")],
  ["a deleted file", (ws) => fs.rmSync(path.join(ws, "a.txt"))],
  ["a staged file", (ws) => git(ws, "mv", "a.txt", "b.txt")],
  [
    "a new file that the settings hide",
    (ws) => git(ws, "config", "status.showUntrackedFiles", "no") + put(path.join(ws, "new", "b"), "b"),
  ],
])("a worktree with %s stays unless forced", async (_, change) => {
  const { repo, ws, remove } = await withWorktree();
  change(ws);
  expect(await remove()).toMatchObject({ reason: "uncommitted", detail: expect.stringContaining(ws) });
  expect(await remove({ force: true })).toEqual(REMOVED);
  expect([fs.existsSync(ws), worktreesOf(repo)]).toEqual([false, []]);
});

test.each([
  ["its private record is lost", ({ agent }) => fs.rmSync(agent.records()[0])],
  ["its repository is gone", ({ repo }) => fs.rmSync(repo, { recursive: true })],
  ["git has locked it", ({ repo, ws }) => git(repo, "worktree", "lock", ws)],
  ["git assumes a file unchanged", ({ ws }) => git(ws, "update-index", "--assume-unchanged", "a.txt")],
  ["its index is damaged", ({ repo }) => put(path.join(repo, ".git", "worktrees", "w", "index"), "x")],
  ["git is missing", () => vi.stubEnv("PATH", tempDir())],
])("a worktree stays unless forced when %s", async (_, spoil) => {
  const made = await withWorktree();
  spoil(made);
  expect(await made.remove()).toMatchObject({ reason: "unknown", detail: expect.stringContaining(made.ws) });
  expect(await made.remove({ force: true })).toEqual(REMOVED);
});

test("unsaved work that is over maxBytes costs no older run, however it is spread", async () => {
  const { store, repo, ws } = await withWorktree();
  await store.saveRun(aRun("other"));
  for (const folder of [ws, await store.workspaceDir("other", "w", { worktreeOf: repo })]) {
    put(path.join(folder, "build.bin"), Buffer.alloc(60_000));
  }
  await store.saveRun(aRun("history", { updatedAt: 1 }), { keepUpdatedAt: true });
  const { removed, kept } = await store.prune({ policy: { maxBytes: 100_000 } });
  expect([removed, kept.map(({ reason }) => reason)]).toEqual([[], ["uncommitted", "uncommitted"]]);
  expect(store.warnings).toMatchObject([{ code: "LIMIT_UNREACHABLE" }]);
});

test("ignored files do not keep a worktree, and commits that no branch has outlive it under a ref", async () => {
  const { repo, ws, remove } = await withWorktree({ repo: newRepository({ ".gitignore": "out\n" }) });
  put(path.join(ws, "out", "built"), "x");
  git(ws, "commit", "--quiet", "--allow-empty", "-m", "work");
  const commit = git(ws, "rev-parse", "HEAD");
  expect(await remove()).toEqual(REMOVED);
  expect(git(repo, "for-each-ref", "--format=%(refname)", "--contains", commit)).toBe(`refs/runstore/kept/${commit}`);
});

test("a worktree that was deleted by hand is made anew, and another's stale entry is left alone", async () => {
  const { store, repo, ws, remove } = await withWorktree();
  const unplugged = path.join(tempDir(), "w");
  git(repo, "worktree", "add", "--detach", unplugged);
  for (const folder of [unplugged, ws]) fs.rmSync(folder, { recursive: true });
  await store.workspaceDir("job", "w", { worktreeOf: repo });
  expect(fs.existsSync(path.join(ws, "a.txt"))).toBe(true);
  fs.rmSync(ws, { recursive: true });
  expect(await remove()).toEqual(REMOVED);
  expect(worktreesOf(repo)).toEqual([unplugged]);
});

test("git runs no hook, filter or monitor, when making a worktree, judging it or removing it", async () => {
  const { program, hasRun } = tripwire();
  const repo = newRepository({ ".gitattributes": "* filter=My.odd-one\n" });
  for (const hook of ["post-checkout", "post-index-change", "reference-transaction"]) {
    fs.cpSync(program, path.join(repo, ".git", "hooks", hook));
  }
  for (const key of ["filter.My.odd-one.clean", "filter.My.odd-one.smudge"]) git(repo, "config", key, program);
  git(repo, "config", "filter.My.odd-one.required", "true");
  git(repo, "config", "core.fsmonitor", program);
  const { ws, remove } = await withWorktree({ repo });
  const commit = git(repo, "-c", "core.fsmonitor=", "commit-tree", "-m", "work", "-p", "HEAD", "HEAD^{tree}");
  put(path.join(repo, ".git", "worktrees", "w", "HEAD"), `${commit}\n`);
  touch(path.join(ws, "a.txt"));
  expect(await remove()).toEqual(REMOVED);
  expect(git(repo, "for-each-ref", "refs/runstore")).toContain(commit);
  expect(hasRun()).toBe(false);
  git(repo, "worktree", "add", "--detach", path.join(tempDir(), "control"));
  expect(hasRun(), "plain git does run them").toBe(true);
});

test("a filter that an option cannot switch off keeps git from running at all", async () => {
  const { program, hasRun } = tripwire();
  const { ws, remove } = await withWorktree({ repo: newRepository({ ".gitattributes": "* filter=a=b\n" }) });
  git(ws, "config", "filter.a=b.clean", program);
  touch(path.join(ws, "a.txt"));
  expect([(await remove()).reason, hasRun()]).toEqual(["unknown", false]);
});

test("neither a workspace's own `.git` nor a submodule's settings are obeyed", async () => {
  const { program, hasRun } = tripwire();
  const { store, ws, remove } = await withWorktree();
  git(ws, "clone", "--quiet", newRepository({ ".gitattributes": "* filter=f\n" }), "inner");
  git(ws, "add", "inner");
  git(ws, "commit", "--quiet", "-m", "inner");
  const plain = await store.workspaceDir("job", "plain");
  git(plain, "init", "--quiet");
  for (const folder of [plain, path.join(ws, "inner")]) {
    for (const key of ["core.fsmonitor", "filter.f.clean"]) git(folder, "config", key, program);
  }
  touch(path.join(ws, "inner", "a.txt"));
  put(path.join(ws, ".git"), `gitdir: ${plain}/.git\n`);
  expect(await remove()).toMatchObject({ reason: "unknown", detail: expect.stringContaining("submodule") });
  const nested = await failureOf(() => store.workspaceDir("job", "nested", { worktreeOf: plain }));
  expect(nested.code).toBe("UNSAFE_PATH");
  expect([await remove({ force: true }), await store.removeWorkspace("job", "plain")]).toEqual([REMOVED, REMOVED]);
  expect(hasRun()).toBe(false);
});

test.each(["--force", "$(touch x); 'é' \"q\" *", "a.lock"])("the name %s stays text", async (name) => {
  const { repo, ws, remove } = await withWorktree({ name, repo: newRepository({}, name) });
  expect([path.basename(ws), fs.readdirSync(ws).sort()]).toEqual([name, [".git", "a.txt"]]);
  expect(await remove()).toEqual(REMOVED);
  expect(worktreesOf(repo)).toEqual([]);
});

test("a subfolder or another worktree stands for its repository, whatever GIT_DIR says", async () => {
  const [repo, other] = [newRepository({ "sub/b": "b" }), newRepository()];
  vi.stubEnv("GIT_DIR", path.join(other, ".git"));
  onTestFinished(() => vi.unstubAllEnvs());
  const { store, ws } = await withWorktree({ repo: path.join(repo, "sub") });
  git(ws, "commit", "--quiet", "--allow-empty", "-m", "second");
  const second = await store.workspaceDir("job", "second", { worktreeOf: ws });
  expect(git(second, "log", "-1", "--format=%s")).toBe("second");
  expect([worktreesOf(repo).length, worktreesOf(other).length]).toEqual([2, 0]);
});

test("a worktree that cannot be made says why, and leaves nothing", async () => {
  const { agent, store, repo } = await withWorktree();
  const [empty, broken] = [tempDir(), newRepository()];
  git(empty, "init", "--quiet");
  const blob = git(broken, "rev-parse", "HEAD:a.txt");
  fs.rmSync(path.join(broken, ".git", "objects", blob.slice(0, 2), blob.slice(2)));
  put(path.join(await store.workspaceDir("job", "plain"), "file"), "x");
  for (const [name, worktreeOf, code, words] of [
    ["x", tempDir(), "GIT_FAILED", "not a git repository"],
    ["x", path.join(empty, "nowhere"), "GIT_FAILED", "nowhere"],
    ["x", empty, "GIT_FAILED", "no commit yet"],
    ["x", broken, "GIT_FAILED", "a.txt"],
    ["w", newRepository(), "NAME_CONFLICT", "another repository"],
    ["plain", repo, "NAME_CONFLICT", "plain folder"],
  ]) {
    const error = await failureOf(() => store.workspaceDir("job", name, { worktreeOf }));
    expect(error).toMatchObject({ code, message: expect.stringContaining(words) });
    expect(fs.readdirSync(store.at("ws", "job")).sort()).toEqual(["plain", "w"]);
  }
  expect([agent.records().length, worktreesOf(broken)]).toEqual([1, []]);
});
