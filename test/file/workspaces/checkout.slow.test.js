// What a worktree is checked out at, and under which of the user's settings.
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { expect, test, vi } from "vitest";
import { git, newRepository, worktreesOf } from "../../support/children.js";
import { put, tempDir } from "../../support/kit.js";
import { asyncStore, failureOf } from "../../support/stores.js";
import { commitIn, putScript, REMOVED, textIn, touch, tripwire, withWorktree } from "./kit.js";

const headOf = (folder) => [git(folder, "branch", "--show-current"), git(folder, "rev-parse", "HEAD")];

test("`ref` is anything that names a commit, and has no say once the worktree exists", async () => {
  const { store, repo } = await withWorktree();
  const first = git(repo, "rev-parse", "HEAD");
  git(repo, "tag", "--annotate", "-m", "one", "v1");
  git(repo, "branch", "old");
  commitIn(repo);
  for (const [slot, ref] of ["v1", "old", "HEAD~1", first.slice(0, 10), ":/first"].entries()) {
    expect(headOf(await store.workspaceDir("job", `at${slot}`, { worktreeOf: repo, ref })), ref).toEqual(["", first]);
  }
  expect(headOf(await store.workspaceDir("job", "at0", { worktreeOf: repo, ref: "HEAD" }))).toEqual(["", first]);
});

test.each([false, true])(
  "a branch starts at `ref`, outlives its worktree and is never reset (trusted: %s)",
  async (trusted) => {
    const repo = newRepository();
    const first = git(repo, "rev-parse", "HEAD");
    commitIn(repo, "second");
    const options = { ref: "HEAD~1", branch: "runs/é$(x)", trusted };
    const { store, ws, remove } = await withWorktree({ repo, ...options });
    const ask = (more) => store.workspaceDir("job", "w", { worktreeOf: repo, ...options, ...more });
    expect([headOf(ws), textIn(ws, "a.txt")]).toEqual([[options.branch, first], "a\n"]);
    put(path.join(ws, "a.txt"), "changed");
    const work = commitIn(ws);
    expect((await failureOf(() => ask({ branch: "other" }))).code).toBe("NAME_CONFLICT");
    expect([await ask(), await remove()]).toEqual([ws, REMOVED]);
    expect([headOf(await ask()), textIn(ws, "a.txt")]).toEqual([[options.branch, work], "changed"]);
  },
);

test("a ref or a branch that cannot be used says why, and leaves nothing", async () => {
  const { agent, store, repo } = await withWorktree();
  const refs = git(repo, "for-each-ref");
  for (const [options, code, words] of [
    [{ ref: "nowhere" }, "GIT_FAILED", '"nowhere"'],
    [{ ref: "HEAD:a.txt" }, "GIT_FAILED", "no commit"],
    [{ ref: "^HEAD" }, "GIT_FAILED", "no commit"],
    [{ ref: "--all" }, "INVALID_ARGUMENT", "ref"],
    [{ ref: "" }, "INVALID_ARGUMENT", "ref"],
    [{ branch: "-f" }, "INVALID_ARGUMENT", "branch"],
    [{ branch: "@{-1}" }, "INVALID_ARGUMENT", "branch"],
    [{ branch: "a b" }, "GIT_FAILED", "not a valid branch name"],
    [{ branch: "*" }, "GIT_FAILED", "not a valid branch name"],
    [{ branch: headOf(repo)[0] }, "GIT_FAILED", "already"],
    [{ trusted: "yes" }, "INVALID_ARGUMENT", "trusted"],
    [{ branch: "b", worktreeOf: undefined }, "INVALID_ARGUMENT", "worktreeOf"],
  ]) {
    const error = await failureOf(() => store.workspaceDir("job", "x", { worktreeOf: repo, ...options }));
    expect(error).toMatchObject({ code, message: expect.stringContaining(words) });
  }
  expect([fs.readdirSync(store.at("ws", "job")), agent.records().length]).toEqual([["w"], 1]);
  expect([git(repo, "for-each-ref"), worktreesOf(repo).length]).toEqual([refs, 1]);
});

test("a blobless clone needs trust, and the attempt without it leaves no branch", async () => {
  const [origin, clone] = [newRepository(), tempDir()];
  git(origin, "config", "uploadpack.allowFilter", "true");
  git(clone, "clone", "--quiet", "--filter=blob:none", "--no-checkout", `file://${origin}`, ".");
  const { store } = await withWorktree();
  const ask = (trusted) => store.workspaceDir("job", "x", { worktreeOf: clone, branch: "new", trusted });
  expect((await failureOf(ask)).message).toContain("trusted: true");
  expect(git(clone, "branch", "--list", "new")).toBe("");
  expect(textIn(await ask(true), "a.txt")).toBe("a\n");
  expect(await store.removeWorkspace("job", "x")).toEqual(REMOVED);
});

const HAS_LFS = spawnSync("git", ["lfs", "version"]).status === 0;

test("with trust, Git LFS gives the files, and another process judges them through it", async ({ skip }) => {
  skip(!HAS_LFS, "Git LFS is not installed");
  const repo = newRepository({ ".gitattributes": "*.bin filter=lfs -text\n" });
  git(repo, "lfs", "install", "--local");
  git(repo, "add", put(path.join(repo, "large.bin"), "content"));
  commitIn(repo);
  const { store, ws } = await withWorktree({ repo, trusted: true });
  const pointers = await store.workspaceDir("job", "pointers", { worktreeOf: repo });
  expect([textIn(ws, "large.bin"), textIn(pointers, "large.bin")]).toEqual(["content", expect.stringContaining("oid")]);
  const later = await asyncStore(store.dir);
  put(path.join(ws, "large.bin"), "changed");
  expect((await later.removeWorkspace("job", "w")).reason).toBe("uncommitted");
  touch(put(path.join(ws, "large.bin"), "content"));
  expect(await later.deleteRun("job")).toEqual(REMOVED);
});

test("trust is in the private record alone, and stays until the caller says otherwise", async () => {
  const repo = newRepository({ ".gitattributes": "a.txt filter=case\n" });
  git(repo, "config", "filter.case.smudge", "tr a-z A-Z");
  git(repo, "config", "filter.case.clean", "tr A-Z a-z");
  putScript(
    path.join(repo, ".git", "hooks", "post-checkout"),
    'echo "$GIT_LFS_SKIP_SMUDGE" > "$(git rev-parse --git-dir)/hook"',
  );
  vi.stubEnv("GIT_LFS_SKIP_SMUDGE", "1");
  vi.stubEnv("GIT_INDEX_FILE", path.join(repo, "redirected"));
  const { store, ws, remove } = await withWorktree({ repo, trusted: true });
  expect([textIn(ws, "a.txt"), textIn(repo, ".git", "worktrees", "w", "hook")]).toEqual(["A\n", "1\n"]);
  expect(fs.existsSync(path.join(repo, "redirected"))).toBe(false);
  const files = fs.readdirSync(store.dir, { recursive: true }).filter((name) => fs.statSync(store.at(name)).isFile());
  expect(files.filter((name) => /trust/.test(name + textIn(store.dir, name)))).toEqual([]);
  touch(path.join(ws, "a.txt"));
  await store.workspaceDir("job", "w", { worktreeOf: repo, trusted: false });
  expect((await remove()).reason).toBe("uncommitted");
  for (const trusted of [true, undefined]) await store.workspaceDir("job", "w", { worktreeOf: repo, trusted });
  expect(await remove()).toEqual(REMOVED);
});

function configureByEnvironment(settings) {
  vi.stubEnv("GIT_CONFIG_COUNT", String(settings.length));
  for (const [slot, [key, value]] of settings.entries()) {
    vi.stubEnv(`GIT_CONFIG_KEY_${slot}`, key);
    vi.stubEnv(`GIT_CONFIG_VALUE_${slot}`, value);
  }
}

test("settings from the environment hold, but start no program", async () => {
  const { program, hasRun } = tripwire();
  configureByEnvironment([
    ["core.autocrlf", "true"],
    ["filter.f.smudge", program],
    ["core.fsmonitor", program],
  ]);
  const { ws, remove } = await withWorktree({ repo: newRepository({ ".gitattributes": "* filter=f\n" }) });
  expect([textIn(ws, "a.txt"), await remove(), hasRun()]).toEqual(["a\r\n", REMOVED, false]);
});

test("`safe.directory` from the environment admits another user's repository", async ({ skip }) => {
  skip(process.getuid?.() !== 0, "only root can give a repository to another user");
  const [{ store }, repo] = [await withWorktree(), newRepository()];
  execFileSync("chown", ["-R", "1234", repo]);
  const ask = () => store.workspaceDir("job", "x", { worktreeOf: repo });
  expect((await failureOf(ask)).message).toContain("safe.directory");
  configureByEnvironment([["safe.directory", repo]]);
  expect(textIn(await ask(), "a.txt")).toBe("a\n");
  expect(await store.removeWorkspace("job", "x")).toEqual(REMOVED);
});

test("a worktree is found although git precomposes its path, as on macOS", async ({ skip }) => {
  skip(process.platform !== "linux", "the stand-in for macOS's git needs GNU sed");
  const [repo, top, tools] = [newRepository(), tempDir(), tempDir()];
  const [decomposed, precomposed] = ["e\u0301", "\u00e9"];
  const realGit = execFileSync("sh", ["-c", "command -v git"], { encoding: "utf8" }).trim();
  const respell = `sed -i 's/${decomposed}/${precomposed}/' "${repo}"/.git/worktrees/*/gitdir 2>/dev/null`;
  putScript(path.join(tools, "git"), `"${realGit}" "$@"; status=$?; ${respell}; exit $status`);
  vi.stubEnv("PATH", tools + path.delimiter + process.env.PATH);
  const { store, ws, remove } = await withWorktree({ repo, dir: path.join(top, decomposed) });
  expect(worktreesOf(repo)).toEqual([ws.normalize()]);
  expect([await store.workspaceDir("job", "w"), (await store.verify()).problems]).toEqual([ws, []]);
  expect([await remove(), worktreesOf(repo)]).toEqual([REMOVED, []]);
});
