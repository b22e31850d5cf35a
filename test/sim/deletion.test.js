// Removals that are interrupted at each of their steps: by a crash, a failure or a swapped folder.

import { describe, expect, test } from "vitest";
import { underLock } from "../../src/file/lock/index.ts";
import {
  BELONGINGS,
  belongingsLeft,
  expectOutsideUntouched,
  expectRepairable,
  furnish,
  OLD,
  SCRATCH,
  swapForLink,
  WORKSPACE,
} from "../races/retention-kit.js";
import { client, expectListingToMatchLoading, ROOT } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { simulate } from "./index.js";
import { deleteRun, loadRun, prune, removeWorkspace, saveRun, trackProcess, workspaceDir } from "./operations.js";

const end = (store) => saveRun(store, { ...OLD, status: "completed" });

function starting(work, prepare) {
  return (world) => {
    furnish(world);
    prepare?.(world);
    const { process, store } = client(world);
    return process.start(work(store, world));
  };
}

/** Runs an operation in a new process. */
function later(world, operation, ...args) {
  const { process, store } = client(world, "spared", { durable: false });
  return process.run(operation(store, ...args));
}

const STRIDES = { "a kill": 2, "a failed call": 23 };

describe.each(Object.entries(ENDINGS))("after %s at any step", (name, ending) => {
  const stride = STRIDES[name] ?? 7;

  test("a deletion leaves the run whole, or is finished by the next pass or the next save", () => {
    const withOlderCopy = (world) => world.disk.put(`${ROOT}/a.json`, { ...OLD, updatedAt: 0 });
    let turn = 0;
    function check(world, task) {
      const run = later(world, loadRun, "a");
      if (task.value?.removed || !run) {
        expect(run).toBeUndefined();
        if (turn++ % 2) later(world, prune);
        else later(world, saveRun, OLD);
      } else expect(run).toEqual(OLD);
      expect(belongingsLeft(world)).toEqual(run ? BELONGINGS : []);
      expectListingToMatchLoading(client(world), ["a"]);
      expectRepairable(world);
      expect(belongingsLeft(world)).toEqual(run ? BELONGINGS : []);
    }
    atEveryStep({}, ending, { begin: starting((store) => deleteRun(store, "a"), withOlderCopy), check, stride });
  });

  test("a workspace is whole or gone, and a pass clears what is left of its removal", () => {
    function check(world) {
      if (world.disk.find(WORKSPACE)) expect(belongingsLeft(world)).toEqual(BELONGINGS);
      expect(later(world, removeWorkspace, "a", "build")).toEqual({ removed: true });
      expectRepairable(world);
      expect(world.disk.tree(ROOT).filter((path) => /build|holders\/|trash\/|spaces\//.test(path))).toEqual([]);
    }
    const begin = starting((store) => removeWorkspace(store, "a", "build"));
    atEveryStep({}, ending, { begin, check, stride: stride * 2 });
  });

  test("a workspace that was being shared can be asked for again, and goes with its last run", () => {
    const sharing = { shareWith: "a" };
    const withFork = (world) => later(world, saveRun, { ...OLD, runId: "fork" }) && world.disk.unsynced.syncAll();
    function check(world) {
      const path = later(world, workspaceDir, "fork", "new", sharing);
      later(world, deleteRun, "fork");
      expect(later(world, workspaceDir, "a", "new")).toBe(path);
      later(world, deleteRun, "a");
      expect(world.disk.tree(`${ROOT}/ws`)).toEqual([]);
    }
    const begin = starting((store) => workspaceDir(store, "fork", "new", sharing), withFork);
    atEveryStep({}, ending, { begin, check, stride: stride * 3 });
  });

  test("an ended run's scratch is released by the next pass, and nothing else is", () => {
    function check(world) {
      later(world, prune);
      const hasEnded = later(world, loadRun, "a").status === "completed";
      expect(belongingsLeft(world)).toEqual(BELONGINGS.filter((path) => !hasEnded || !path.startsWith(SCRATCH)));
      expect(world.disk.tree(`${ROOT}/.runstore/trash`)).toEqual([]);
    }
    atEveryStep({}, ending, { begin: starting(end), check, stride: stride * 2 });
  });

  test("a process that was tracked keeps the scratch folder for as long as it lives, and no longer", () => {
    let worker;
    const begin = starting((store, world) => {
      worker = world.spawn();
      return trackProcess(store, "a", worker.pid);
    });
    function check(world, task) {
      later(world, end);
      if (task.state === "done" && worker.state === "alive") expect(world.disk.find(SCRATCH)).toBeDefined();
      worker.kill();
      later(world, prune);
      expect(world.disk.find(SCRATCH)).toBeUndefined();
    }
    atEveryStep({}, ending, { begin, check, stride });
  });
});

const REMOVALS = [
  ["a deletion", (store) => deleteRun(store, "a"), `${ROOT}/ws/a`],
  ["a workspace's removal", (store) => removeWorkspace(store, "a", "build"), WORKSPACE],
  ["the release of scratch", end, SCRATCH],
];
const walks = ({ name }) => ["openFolder", "readdir", "rename", "unlink", "rmdir", "processes"].includes(name);

describe.each(REMOVALS)("%s", (_, work, folder) => {
  test("removes nothing outside, whenever a folder is swapped for a link", () => {
    const strike = (world, _task, step) => swapForLink(world, ["deep", "build", "deep", "a"][step % 4]);
    atEveryStep({}, { at: walks, strike }, { begin: starting(work), check: expectOutsideUntouched, stride: 3 });
  });

  test("keeps a folder that is in use, whenever that takes the place of the one that was judged", () => {
    function strike(world) {
      world.disk.remove(folder);
      world.disk.put(`${folder}/fresh`, "work");
      world.spawn({ cwd: folder });
    }
    const check = (world) => expect(world.disk.text(`${folder}/fresh`)).toBe("work");
    atEveryStep({}, { at: walks, strike }, { begin: starting(work), check, stride: 3 });
  });
});

test("a deleter whose bin is taken with its lock leaves the rest to be finished, and not to the next run with the id", () =>
  simulate({}, (world) => {
    furnish(world);
    const { process, store } = client(world, "other host");
    const deleting = process.start(deleteRun(store, "a"));
    expect(deleting.runUntil(({ name, args }) => name === "rename" && args[0].endsWith("a.trace.jsonl"))).toBe(true);
    world.monotonic += 31_000;
    world.run(underLock(`${ROOT}/.runstore/id.a.lock`, { timeoutMs: 0, leaseMs: 30_000 }, () => [].values()));
    deleting.finish();
    later(world, saveRun, OLD);
    expect(belongingsLeft(world)).toEqual([]);
  }));
