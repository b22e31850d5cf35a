// A disk with no blocks or no inodes left, on which the store must make room.

import { describe, expect, test } from "vitest";
import { belongingsLeft, expectRepairable, furnish, OLD, POLICY, WORKSPACE } from "../races/retention-kit.js";
import { client, expectListingToMatchLoading, ROOT } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { failure, simulate } from "./index.js";
import * as operations from "./operations.js";

const { claimRun, deleteOutput, deleteRun, loadRun, prune, removeWorkspace, saveRun, setRetention } = operations;
const RESERVE = `${ROOT}/.runstore/._reserve`;
const IDS = ["a", "b", "c"];
const blocksIn = (bytes) => Math.ceil(bytes / 4096);
const addsName = ({ name, args }, disk, process) =>
  /^(mkdir|link)$/.test(name) || (name === "open" && /create|append/.test(args[1]) && !disk.find(args[0], process));

/** What a node takes, and what a call would take. As on tmpfs, a second name costs an inode. */
const KINDS = {
  blocks: {
    of: (node) => (node.kind === "folder" ? 1 : blocksIn(node.data.length) / node.nlink),
    wanted({ name, args }, _disk, process) {
      if (name !== "write") return Number(name === "mkdir");
      const { length } = process.descriptorOf(args[0]).node.data;
      return blocksIn((args[2] ?? length) + args[1].length) - blocksIn(length);
    },
  },
  inodes: { of: () => 1, wanted: (...given) => Number(addsName(...given)) },
};

/** Leaves no room from now on, and returns the function that takes whatever has become free since. */
function fillDisk(world, { of, wanted }) {
  const { disk } = world;
  const used = () => disk.tree(ROOT).reduce((sum, path) => sum + of(disk.find(path)), 0);
  let capacity = used();
  world.intercept((call, { process }, perform) => {
    const more = wanted(call, disk, process);
    if (more > 0 && used() + more > capacity) throw failure("ENOSPC", call);
    return perform();
  });
  return () => (capacity = Math.min(capacity, used()));
}

function later(world, operation, ...args) {
  const { process, store } = client(world, "spared", { durable: false });
  return process.run(operation(store, ...args));
}

function threeRuns(world) {
  furnish(world);
  for (const runId of IDS.slice(1)) later(world, saveRun, { ...OLD, runId }, { keepUpdatedAt: true });
}

const pruneAll = (world) => later(world, prune, { policy: POLICY }).removed.sort();

describe.each(Object.entries(KINDS))("with no %s left", (_, kind) => {
  const story = (work) => () =>
    simulate({}, (world) => {
      world.startFrom(threeRuns);
      work(world, () => fillDisk(world, kind));
    });

  test(
    "a save fails and leaves the reserve alone, a prune removes all that is due, and saves go on",
    story((world, fill) => {
      fill();
      const reserve = world.disk.tree(RESERVE);
      expect(() => later(world, saveRun, { ...OLD, runId: "new" })).toThrow(/ENOSPC/);
      expect(world.disk.tree(RESERVE)).toEqual(reserve);
      expect(pruneAll(world)).toEqual(IDS);
      expect(belongingsLeft(world)).toEqual([]);
      expect(world.disk.tree(RESERVE)).toEqual(reserve);
      later(world, saveRun, { ...OLD, runId: "new" });
      expectListingToMatchLoading(client(world), [...IDS, "new"]);
    }),
  );

  test(
    "without the reserve nothing can be removed, and nothing is harmed",
    story((world, fill) => {
      world.disk.remove(RESERVE);
      fill();
      expect(pruneAll(world)).toEqual([]);
      expect(later(world, loadRun, "a")).toEqual(OLD);
    }),
  );

  test(
    "an output, a workspace and each run can be removed, though the disk is full again before each",
    story((world, fill) => {
      const refill = fill();
      later(world, setRetention, {});
      for (const [operation, ...args] of [
        [deleteOutput, "a", "log"],
        [removeWorkspace, "a", "build"],
        ...IDS.map((id) => [deleteRun, id]),
      ]) {
        refill();
        expect(later(world, operation, ...args)).toEqual({ removed: true });
      }
      expect(world.disk.find(WORKSPACE)).toBeUndefined();
    }),
  );

  test(
    "a run whose owner died holding its lock can be deleted",
    story((world, fill) => {
      const { process, store } = client(world);
      const session = process.run(claimRun(store, "b", {}));
      process.start(session.release({})).runUntil(({ name }) => name === "rename");
      process.kill();
      fill();
      expect(later(world, deleteRun, "b", { force: true })).toEqual({ removed: true });
    }),
  );

  test("a prune that is killed at any step is finished by the next", () => {
    function begin(world) {
      world.startFrom(threeRuns);
      fillDisk(world, kind);
      const { process, store } = client(world);
      return process.start(prune(store, { policy: POLICY }));
    }
    function check(world) {
      pruneAll(world);
      for (const id of IDS) expect(later(world, loadRun, id)).toBeUndefined();
      expect(belongingsLeft(world)).toEqual([]);
      expectRepairable(world);
    }
    atEveryStep({}, ENDINGS["a kill"], { begin, check, stride: 5 });
  });
});

test("a write makes the pieces again that a crash left missing or empty", () => {
  simulate({}, (world) => {
    world.startFrom(threeRuns);
    const sizes = () => world.disk.tree(RESERVE).map((path) => world.disk.find(path).data.length);
    const whole = sizes();
    world.disk.remove(`${RESERVE}/0`);
    world.disk.put(`${RESERVE}/1`, "");
    later(world, saveRun, OLD);
    expect(sizes()).toEqual(whole);
  });
});
