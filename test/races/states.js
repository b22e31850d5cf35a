// The states in which a race can find a store whose run is "a". Each is a set-up for `world.startFrom`.

import { LEASE_MS } from "../../src/core/limits.ts";
import { encodePatch } from "../../src/core/runs/patch.ts";
import { World } from "../sim/index.js";
import { claimRun, deleteRun, saveRun, updateRun } from "../sim/operations.js";
import { furnish, OLD } from "./retention-kit.js";
import { client, compact, fill, ROOT } from "./store-kit.js";

export const patchOf = (session, patch) => [encodePatch(patch, session.claimed.fixed)];

/** `state`, after a process has done `work(store, world)` in it and died. */
export const after = (state, work, kind) => (world) => {
  state(world);
  const { process, store } = client(world, kind);
  process.run(work(store, world));
  process.kill();
};

/** `state`, after a process that did `work` was killed just before its first call that `isLast`. */
export const cutShort = (state, work, isLast) => (world) => {
  state(world);
  const { process, store } = client(world);
  if (!process.start(work(store)).runUntil(isLast)) throw new Error("the work ended before it could be cut short");
  process.kill();
};

const isAboutLocks = ({ args }) => args.every((path) => /\.lock($|\.)/.test(path));

/** Every state that a kill can leave between two renames or removals of `work`, those of its locks aside. */
export function halfDone(state, work) {
  const commits = (call) => /^(rename|unlink)$/.test(call.name) && !isAboutLocks(call);
  const world = new World();
  state(world);
  const before = world.trace.length;
  after(() => undefined, work)(world);
  const calls = world.trace.slice(before).filter(({ call }) => call && commits(call));
  return calls.map((_, count) => (each) => {
    const passed = new Set();
    cutShort(state, work, (call) => commits(call) && passed.add(call).size > count)(each);
  });
}

export const empty = (world) => void world.disk.folder("/data");
const save = (store) => saveRun(store, { ...OLD, updatedAt: 100, labels: { by: "" } }, { keepUpdatedAt: true });
const saved = after(empty, save);
export const indexed = after(saved, (store) => compact(store));
/** Old enough to be pruned, with outputs, events and folders. */
export const furnished = after(furnish, (store) => compact(store));
/** Only where `SMALL_STORE_RUNS` is mocked to be small. */
export const large = after(after(fill, save), (store) => compact(store));

export function flat(world) {
  saved(world);
  world.disk.put(`${ROOT}/a.json`, world.disk.text(`${ROOT}/f/a.json`));
  world.disk.remove(`${ROOT}/f/a.json`);
}

function* own(store) {
  const session = yield* claimRun(store, "a");
  yield* session.checkpoint(patchOf(session, { phases: { early: {} } }));
}

/** The run's owner is dead, and its last checkpoint is in the log alone. */
export const abandoned = (state) => after(state, own);

/** The same, where only the lease tells. */
export const expired = (state) => (world) => {
  after(state, own, "other host")(world);
  world.monotonic += LEASE_MS + 1000;
};

export const WORK = {
  move: (store) => updateRun(store, "a", (run) => ({ ...run, flowName: "g" })),
  deletion: (store) => deleteRun(store, "a"),
  takeover: (store) => claimRun(store, "a"),
  *writeAndCompact(store) {
    yield* updateRun(store, "a", (run) => ({ ...run, labels: { by: "early" } }));
    yield* compact(store);
  },
};
