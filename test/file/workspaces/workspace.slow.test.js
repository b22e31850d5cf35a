import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { adopt, isAlive, ownAgentDir, parentOfOne, shell, sleeper } from "../../support/children.js";
import { aRun, put, tempDir } from "../../support/kit.js";
import { needs } from "../../support/platform.js";
import { asyncStore, BOTH, failureOf } from "../../support/stores.js";

const REMOVED = { removed: true };

describe.each(BOTH)("%s", (_, open) => {
  async function withWorkspace(dir) {
    const store = await open(dir);
    await store.saveRun(aRun("job"));
    return { store, ws: await store.workspaceDir("job", "build") };
  }

  test("a workspace is made where taskflow looks, found again with its files, and removed for good", async () => {
    const { store, ws } = await withWorkspace();
    expect(ws).toBe(store.at("ws", "job", "build"));
    put(path.join(ws, "deep", "file"), "kept");
    expect(await store.workspaceDir("job", "build")).toBe(ws);
    expect(fs.readFileSync(path.join(ws, "deep", "file"), "utf8")).toBe("kept");
    expect(await store.removeWorkspace("job", "build")).toEqual(REMOVED);
    expect(fs.existsSync(ws)).toBe(false);
    for (const own of ["trash", "spaces", "holders"]) expect(fs.readdirSync(store.at(".runstore", own))).toEqual([]);
    expect(await store.removeWorkspace("job", "build")).toEqual(REMOVED);
  });

  test("a workspace stays while any process works in it, even by force, and the reason names both", async () => {
    needs("listing");
    const { store, ws } = await withWorkspace();
    fs.mkdirSync(path.join(ws, "sub"));
    const user = await sleeper({ cwd: path.join(ws, "sub") });
    const kept = await store.removeWorkspace("job", "build", { force: true, stopProcesses: true });
    expect(kept).toMatchObject({ removed: false, reason: "in-use" });
    expect(kept.detail).toContain(`pid ${user.pid} `);
    expect(kept.detail).toContain(ws);
    expect(isAlive(user.pid)).toBe(true);
    await user.end();
    expect(await store.removeWorkspace("job", "build")).toEqual(REMOVED);
  });

  test("stopProcesses ends a tracked tree, an orphaned grandchild included, and no other process", async () => {
    const { store, ws } = await withWorkspace();
    const [leader, plain, bystander] = [
      await parentOfOne({ cwd: ws, detached: true }),
      await parentOfOne({ cwd: ws }),
      await sleeper(),
    ];
    await leader.leave();
    await store.trackProcess("job", leader.pid);
    await store.trackProcess("job", plain.pid);
    expect(await store.removeWorkspace("job", "build", { stopProcesses: true })).toEqual(REMOVED);
    expect([leader.child, plain, plain.child, bystander].map(({ pid }) => isAlive(pid))).toEqual([
      false,
      false,
      false,
      true,
    ]);
    expect((await plain.exited)[1]).toBe("SIGTERM");
  });

  test("a store that is reached through a link sees a process that came by the real path", async () => {
    needs("symlinks", "listing");
    const [real, link] = [tempDir(), path.join(tempDir(), "link")];
    fs.symlinkSync(real, link);
    const { store } = await withWorkspace(link);
    await sleeper({ cwd: path.join(real, "ws", "job", "build") });
    expect(await store.removeWorkspace("job", "build")).toMatchObject({ reason: "in-use" });
  });
});

async function storeWith(...ids) {
  const store = await asyncStore();
  for (const id of ids) await store.saveRun(aRun(id));
  return store;
}

test("a process whose executable lies in a workspace keeps it", async () => {
  needs("listing");
  const store = await storeWith("job");
  const program = path.join(await store.workspaceDir("job", "w"), "sleep");
  fs.copyFileSync("/bin/sleep", program);
  const child = spawn(program, ["600"], { cwd: "/" });
  adopt(child.pid);
  await once(child, "spawn");
  expect((await store.removeWorkspace("job", "w")).detail).toContain(`pid ${child.pid} `);
});

test("this process counts as a user too", async () => {
  needs("listing");
  const store = await storeWith("job");
  const before = process.cwd();
  onTestFinished(() => process.chdir(before));
  process.chdir(await store.workspaceDir("job", "w"));
  expect((await store.removeWorkspace("job", "w")).detail).toContain(`pid ${process.pid} `);
});

test("a process in a parent folder, or in a sibling whose name starts the same, does not count", async () => {
  const store = await storeWith("job");
  const ws = await store.workspaceDir("job", "w");
  await sleeper({ cwd: path.dirname(ws) });
  await sleeper({ cwd: await store.workspaceDir("job", "w2") });
  expect(await store.removeWorkspace("job", "w")).toEqual(REMOVED);
  expect(fs.readdirSync(path.dirname(ws))).toEqual(["w2"]);
});

test("a process that ignores SIGTERM is killed, and one that was stopped too", async () => {
  const store = await storeWith("job");
  const cwd = await store.workspaceDir("job", "w");
  const [deaf, stopped] = [await shell("trap '' TERM; echo ready; exec sleep 600", { cwd }), await sleeper({ cwd })];
  process.kill(stopped.pid, "SIGSTOP");
  for (const { pid } of [deaf, stopped]) await store.trackProcess("job", pid);
  expect(await store.removeWorkspace("job", "w", { stopProcesses: true })).toEqual(REMOVED);
  expect((await deaf.exited)[1]).toBe("SIGKILL");
  expect(isAlive(stopped.pid)).toBe(false);
});

test("a private record that was planted in the store signals nothing", async () => {
  needs("listing");
  const agent = ownAgentDir();
  const store = await storeWith("job");
  const user = await sleeper({ cwd: await store.workspaceDir("job", "w") });
  await store.trackProcess("job", user.pid);
  const [record] = agent.records();
  const { rolls } = JSON.parse(fs.readFileSync(record));
  put(store.at(".runstore", "tracked", "job.json"), { rolls, keepers: rolls });
  fs.rmSync(record);
  expect(await store.removeWorkspace("job", "w", { stopProcesses: true })).toMatchObject({ reason: "in-use" });
  expect(isAlive(user.pid)).toBe(true);
  await user.end();
  expect(await store.removeWorkspace("job", "w")).toMatchObject({ reason: "unknown" });
  expect(await store.removeWorkspace("job", "w", { force: true })).toEqual(REMOVED);
});

test("a record in a folder that others can write to is not believed, and none is written there", async () => {
  needs("modes");
  const agent = ownAgentDir();
  const store = await storeWith("job");
  await store.workspaceDir("job", "w");
  const child = await sleeper();
  await store.trackProcess("job", child.pid);
  fs.chmodSync(path.join(agent.dir, "runstore"), 0o777);
  expect(await store.removeWorkspace("job", "w", { stopProcesses: true })).toMatchObject({ reason: "unknown" });
  expect(isAlive(child.pid)).toBe(true);
  expect(await failureOf(() => store.trackProcess("job", child.pid))).toMatchObject({ code: "UNSAFE_PATH" });
});

test.each([
  ["the fork asks", (store) => store.workspaceDir("fork", "w", { shareWith: "job" })],
  ["the first run offers", (store) => store.workspaceDir("job", "w", { shareWith: ["fork"] })],
])("a shared workspace is one folder for both runs, and is not removed by hand, when %s", async (_, share) => {
  const store = await storeWith("job", "fork");
  const ws = await store.workspaceDir("job", "w");
  expect([await share(store), await share(store), await store.workspaceDir("fork", "w")]).toEqual([ws, ws, ws]);
  const child = await sleeper();
  await store.trackProcess("job", child.pid);
  for (const [id, other] of [
    ["job", "fork"],
    ["fork", "job"],
  ]) {
    const kept = await store.removeWorkspace(id, "w", { force: true, stopProcesses: true });
    expect(kept).toMatchObject({ reason: "shared", detail: expect.stringContaining(`run "${other}"`) });
  }
  expect(isAlive(child.pid)).toBe(true);
});

test("two runs that each have a workspace of a name cannot share it", async () => {
  const store = await storeWith("a", "b");
  const own = [await store.workspaceDir("a", "w"), await store.workspaceDir("b", "w")];
  expect(await failureOf(() => store.workspaceDir("a", "w", { shareWith: "b" }))).toMatchObject({
    code: "NAME_CONFLICT",
  });
  expect([await store.workspaceDir("a", "w"), await store.workspaceDir("b", "w")]).toEqual(own);
});

test.each([
  [".job", "_job"],
  [`${"x".repeat(100)}1`, `${"x".repeat(100)}2`],
])("two ids with one segment neither take nor remove each other's workspace", async (first, second) => {
  const store = await storeWith(first, second);
  const file = put(path.join(await store.workspaceDir(first, "w"), "file"), "first's");
  expect(await failureOf(() => store.workspaceDir(second, "w"))).toMatchObject({ code: "NAME_CONFLICT" });
  expect(await store.removeWorkspace(second, "w", { force: true })).toMatchObject({ reason: "shared" });
  await store.workspaceDir(second, "other");
  expect(await store.removeWorkspace(second, "other")).toEqual(REMOVED);
  expect(fs.existsSync(file)).toBe(true);
  expect(await store.removeWorkspace(first, "w")).toEqual(REMOVED);
});

test("links are never followed, into a workspace or out of one", async () => {
  needs("symlinks");
  const store = await storeWith("job", "linked");
  const outside = put(path.join(tempDir(), "w", "file"), "mine");
  const ws = await store.workspaceDir("job", "w");
  fs.symlinkSync(path.dirname(outside), path.join(ws, "link"));
  fs.symlinkSync(path.dirname(outside), store.at("ws", "job", "direct"));
  fs.symlinkSync(path.dirname(path.dirname(outside)), store.at("ws", "linked"));
  for (const [id, name] of [
    ["job", "direct"],
    ["linked", "w"],
  ]) {
    expect(await failureOf(() => store.workspaceDir(id, name))).toMatchObject({ code: "UNSAFE_PATH" });
    await store.removeWorkspace(id, name);
  }
  expect(await store.removeWorkspace("job", "w")).toEqual(REMOVED);
  expect(fs.readFileSync(outside, "utf8")).toBe("mine");
});

test("bad arguments are refused before anything is made", async () => {
  const store = await storeWith("job");
  const names = [
    "",
    ".",
    "..",
    "../x",
    "a/b",
    "a\\b",
    "a\0",
    "a\nb",
    ".git",
    ".GIT",
    "a.",
    "é".repeat(128),
    "\ud800",
    7,
  ];
  const calls = [
    ...names.flatMap((name) => [() => store.workspaceDir("job", name), () => store.removeWorkspace("job", name)]),
    ...[{ worktreeOf: "" }, { shareWith: 3 }, { shareWith: ["../x"] }, { worktree: "." }].map(
      (options) => () => store.workspaceDir("job", "w", options),
    ),
    ...[{ force: "yes" }, { stop: true }].map((options) => () => store.removeWorkspace("job", "w", options)),
    ...[1.5, "123", 2 ** 31, Number.NaN, undefined].map((pid) => () => store.trackProcess("job", pid)),
  ];
  for (const call of calls) expect(await failureOf(call)).toMatchObject({ code: "INVALID_ARGUMENT" });
  for (const call of [
    () => store.workspaceDir("nobody", "w"),
    () => store.workspaceDir("job", "w", { shareWith: "nobody" }),
    () => store.removeWorkspace("nobody", "w"),
    () => store.scratchDir("nobody"),
    () => store.trackProcess("nobody", process.pid),
  ]) {
    expect(await failureOf(call)).toMatchObject({ code: "RUN_NOT_FOUND" });
  }
  const reader = await asyncStore(store.dir, { readOnly: true });
  expect(await failureOf(() => reader.workspaceDir("job", "w"))).toMatchObject({ code: "READ_ONLY" });
  expect(fs.existsSync(store.at("ws"))).toBe(false);
});
