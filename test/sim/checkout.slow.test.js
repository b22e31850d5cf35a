// The checkout of a worktree, interrupted at each step. A stand-in plays git: it writes one file, and later another.

import { expect, test } from "vitest";
import { createStore } from "../../src/file/create.ts";
import { ROOT } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { simulate } from "./index.js";
import { deleteRun, removeWorkspace, saveRun, verify, workspaceDir } from "./operations.js";

const REPO = "/data/repo";
const ENTRY = `${REPO}/.git/worktrees/w`;
const PATH = `${ROOT}/ws/a/w`;
const OPTIONS = { worktreeOf: REPO, trusted: true };
const printing = (stdout) => ({ status: 0, stdout, stderr: "" });

/** Returns the list of the gits that have begun a checkout. `settings` are those of their processes. */
function playGit(world, settings) {
  const gits = [];
  function begin(parent) {
    expect(world.disk.find(`${ENTRY}/gitdir`), "git refuses a path that it has registered").toBeUndefined();
    world.disk.put(`${ENTRY}/gitdir`, `${PATH}/.git\n`);
    world.disk.put(`${PATH}/.git`, `gitdir: ${ENTRY}\n`);
    world.disk.put(`${PATH}/first`, "");
    gits.push(world.spawn({ parent, host: parent.host, ...settings }));
    return gits.at(-1);
  }
  function finish(git) {
    world.disk.put(`${PATH}/last`, "");
    world.disk.unsynced.syncAll();
    git.kill();
    return printing("");
  }
  world.intercept(({ name, args: [first] }, { process }, perform) => {
    if (name === "startGit") return { pid: begin(process).pid, handle: gits.at(-1) };
    if (name === "waitForChild") return finish(first.handle);
    if (name === "killChild") return void (first.handle.state === "alive" && first.handle.kill());
    if (name !== "git") return perform();
    if (first.includes("add")) return finish(begin(process));
    if (first.includes("--git-common-dir")) return printing(".git\n");
    return printing(first.includes("rev-parse") ? `${"a".repeat(40)}\n` : "");
  });
  return gits;
}

function client(world, settings) {
  const [process, store] = [world.spawn(settings), createStore(ROOT, { durable: true })];
  return {
    process,
    call: (operation, ...args) => process.run(operation(store, ...args)),
    checkOut: (options) => process.start(workspaceDir(store, "a", "w", { ...OPTIONS, ...options })),
  };
}

function furnish(world, gitSettings) {
  world.disk.put(`${REPO}/.git/HEAD`, "");
  client(world).call(saveRun, { runId: "a", flowName: "f", status: "completed" });
  world.disk.unsynced.syncAll();
  return playGit(world, gitSettings);
}

const filesOf = (world) => world.disk.tree(PATH).map((path) => path.split("/").at(-1));
const expectWhole = (world) => expect(filesOf(world).sort()).toEqual([".git", "first", "last"]);
const halfway = (task) => task.runUntil(({ name }) => name === "waitForChild");

test.each(Object.keys(ENDINGS))("after %s at any step, the next call gives a whole worktree", (name) => {
  function begin(world) {
    furnish(world);
    return client(world).checkOut();
  }
  function check(world) {
    const { call } = client(world);
    expect(call(workspaceDir, "a", "w", OPTIONS)).toBe(PATH);
    expectWhole(world);
    expect([call(deleteRun, "a"), world.disk.find(`${ENTRY}/gitdir`)]).toEqual([{ removed: true }, undefined]);
  }
  atEveryStep({}, ENDINGS[name], { begin, check, stride: name === "a failed call" ? 11 : 2 });
});

test("a workspace that is being checked out is not removed, though no process works in it yet", () =>
  simulate({}, (world) => {
    furnish(world);
    const [task, { call }] = [client(world).checkOut(), client(world)];
    halfway(task);
    world.monotonic += 120_000;
    expect(call(verify).problems).toEqual([]);
    const busy = { removed: false, reason: "in-use", detail: expect.stringContaining("being checked out") };
    expect([call(removeWorkspace, "a", "w", { force: true }), call(deleteRun, "a")]).toEqual([busy, busy]);
    expect(task.finish().value).toBe(PATH);
    expect(call(verify).problems).toEqual([]);
  }));

test("an earlier git that cannot be stopped is waited for, wherever it works", () =>
  simulate({}, (world) => {
    const gits = furnish(world, { hidden: true });
    const [first, { call }] = [client(world), client(world)];
    halfway(first.checkOut());
    first.process.kill();
    expect(() => call(workspaceDir, "a", "w", { ...OPTIONS, timeoutMs: 1000 })).toThrow("is still running");
    gits[0].kill();
    call(workspaceDir, "a", "w", OPTIONS);
    expectWhole(world);
  }));

test("a maker that outslept its lease neither commits nor discards its successor's worktree", () =>
  simulate({}, (world) => {
    furnish(world);
    const task = client(world, { host: "far" }).checkOut();
    halfway(task);
    task.process.resumeAt = Infinity;
    world.monotonic += 61_000;
    const successor = client(world).checkOut();
    halfway(successor);
    task.process.resumeAt = 0;
    expect(task.finish().error?.code).toBe("LOCK_LOST");
    expect(successor.finish().value).toBe(PATH);
    expectWhole(world);
  }));

test("a marker that a crash left on a finished worktree is cleared before the worktree is handed out", () =>
  simulate({}, (world) => {
    furnish(world);
    const first = client(world);
    first
      .checkOut()
      .runUntil(({ name, args }) => name === "unlink" && args[0].endsWith("@unfinished") && filesOf(world).length > 0);
    first.process.kill();
    const markers = () => world.disk.tree(ROOT).filter((path) => path.endsWith("@unfinished")).length;
    expect([markers(), client(world).call(workspaceDir, "a", "w"), markers()]).toEqual([1, PATH, 0]);
    expectWhole(world);
  }));
