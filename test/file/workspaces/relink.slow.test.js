// Projects that are moved or copied while their runs have worktrees.
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { git, isAlive, newRepository, sleeper, worktreesOf } from "../../support/children.js";
import { put, tempDir } from "../../support/kit.js";
import { asyncStore, failureOf } from "../../support/stores.js";
import { commitIn, REMOVED, touch, tripwire, withSubmodule, withWorktree } from "./kit.js";

function move(from, transfer = fs.renameSync) {
  const to = path.join(tempDir(), "deeper", "new name");
  fs.mkdirSync(path.dirname(to));
  transfer(from, to);
  return to;
}

const copy = (from, to) => fs.cpSync(from, to, { recursive: true });
const copyAndDelete = (from, to) => copy(from, to) ?? fs.rmSync(from, { recursive: true });

async function afterMoving(what, { repo = newRepository(), prepare, transfer, ...options } = {}) {
  const made = await withWorktree({ repo, dir: what === "project" ? path.join(repo, "runs") : undefined, ...options });
  await prepare?.(made);
  const newRepo = what === "store" ? repo : move(repo, transfer);
  const dir =
    what === "project" ? path.join(newRepo, "runs") : what === "store" ? move(made.store.dir) : made.store.dir;
  return {
    old: made,
    agent: made.agent,
    repo: newRepo,
    store: await asyncStore(dir),
    ws: path.join(dir, "ws", "job", "w"),
  };
}

describe.each(["project", "store"])("after the %s is moved", (what) => {
  test("asking for a worktree links it again, with its submodules and its changes", async () => {
    function prepare({ ws }) {
      git(ws, "submodule", "update", "--init", "--quiet");
      put(path.join(ws, "vendor", "lib", "a.txt"), "changed");
    }
    const moved = await afterMoving(what, { repo: withSubmodule(newRepository(), newRepository()), prepare });
    const { agent, store, repo, ws } = moved;
    expect(await store.workspaceDir("job", "w")).toBe(ws);
    expect([git(ws, "status", "--porcelain"), worktreesOf(repo)]).toEqual(["M vendor/lib", [ws]]);
    expect([agent.records().length, (await store.removeWorkspace("job", "w")).reason]).toEqual([1, "uncommitted"]);
    git(path.join(ws, "vendor", "lib"), "checkout", "a.txt");
    expect(await store.removeWorkspace("job", "w")).toEqual(REMOVED);
  });

  test.each([
    ["a deletion", (store) => store.deleteRun("job")],
    ["a forced one", (store) => store.deleteRun("job", { force: true })],
    ["retention", (store) => store.prune({ policy: { maxAgeDays: 1e-9, minKeep: 0 } })],
  ])("%s removes it and keeps its commits", async (_, remove) => {
    let commit;
    const { agent, store, repo, ws } = await afterMoving(what, { prepare: (made) => (commit = commitIn(made.ws)) });
    await remove(store);
    expect([fs.existsSync(ws), worktreesOf(repo), agent.records()]).toEqual([false, [], []]);
    expect(git(repo, "for-each-ref", "refs/runstore")).toContain(commit);
  });
});

test("verify reports it without writing, and a repair links it", async () => {
  const { store, repo, ws, old } = await afterMoving("project");
  const broken = async (options) => (await store.verify(options)).problems.filter(({ code }) => code !== "INDEX_STALE");
  expect(await broken()).toMatchObject([{ code: "BROKEN_WORKTREE", path: ws, repairable: true }]);
  await store.prune({ policy: { maxAgeDays: 1e-9, minKeep: 0 }, dryRun: true });
  expect(worktreesOf(repo)).toEqual([old.ws]);
  expect(await broken({ repair: true })).toMatchObject([{ repaired: true }]);
  expect([git(ws, "status", "--porcelain"), await broken()]).toEqual(["", []]);
});

test.each([
  ["the caller names its new place", ({ store, repo }) => store.workspaceDir("job", "w", { worktreeOf: repo })],
  ["git has repaired it", ({ repo }) => git(repo, "worktree", "repair")],
])("a repository that moved alone is an error that says what to do, until %s", async (_, mend) => {
  const moved = await afterMoving("repository");
  const { store, repo, ws } = moved;
  const advice = expect.stringContaining("worktreeOf");
  expect(await failureOf(() => store.workspaceDir("job", "w"))).toMatchObject({ code: "GIT_FAILED", message: advice });
  expect(await store.removeWorkspace("job", "w")).toMatchObject({ reason: "unknown", detail: advice });
  expect((await store.verify()).problems).toMatchObject([{ code: "BROKEN_WORKTREE", repairable: false }]);
  await mend(moved);
  expect(git(ws, "status", "--porcelain")).toBe("");
  expect([await store.deleteRun("job"), worktreesOf(repo)]).toEqual([REMOVED, []]);
});

test("a copy of a project gets worktrees of its own, and never the original's", async () => {
  const { old, store, repo, ws } = await afterMoving("project", { transfer: copy });
  for (const options of [{}, { worktreeOf: old.repo }]) {
    expect((await failureOf(() => store.workspaceDir("job", "w", options))).code).toBe("GIT_FAILED");
  }
  await store.workspaceDir("job", "w", { worktreeOf: repo });
  expect([worktreesOf(old.repo), worktreesOf(repo)]).toEqual([[old.ws], [ws]]);
  expect(commitIn(ws)).not.toBe(git(old.ws, "rev-parse", "HEAD"));
  expect([await store.deleteRun("job"), await old.remove()]).toEqual([REMOVED, REMOVED]);
});

test("a `.git` that names another worktree's stale entry does not get it", async () => {
  const { store, repo, ws } = await afterMoving("store");
  const unplugged = path.join(tempDir(), "other");
  git(repo, "worktree", "add", "--detach", unplugged);
  fs.renameSync(path.join(unplugged, ".git"), path.join(ws, ".git"));
  expect((await failureOf(() => store.workspaceDir("job", "w", { worktreeOf: repo }))).code).toBe("GIT_FAILED");
  expect(worktreesOf(repo)).toContain(unplugged);
});

test.each([
  ["stays with a repository that was renamed", fs.renameSync, true],
  ["does not pass to one that only lies in the same place beside the store", copyAndDelete, false],
])("trust %s", async (_, transfer, isTrusted) => {
  const { program, hasRun } = tripwire();
  const repo = newRepository({ ".gitattributes": "* filter=f\n" });
  const moved = await afterMoving("project", { repo, trusted: true, transfer });
  git(moved.repo, "config", "filter.f.clean", program);
  touch(path.join(moved.ws, "a.txt"));
  expect([await moved.store.deleteRun("job"), hasRun()]).toEqual([REMOVED, isTrusted]);
});

test.each([
  ["a moved store still knows its tracked processes", fs.renameSync, false],
  ["a copy cannot signal the original's", copy, true],
])("%s", async (_, transfer, survives) => {
  const { pid } = await sleeper();
  const prepare = ({ store }) => store.trackProcess("job", pid);
  const { agent, store } = await afterMoving("project", { prepare, transfer });
  const { removed } = await store.removeWorkspace("job", "w", { stopProcesses: true });
  expect([removed, isAlive(pid), agent.records().length]).toEqual(survives ? [false, true, 2] : [true, false, 0]);
});
