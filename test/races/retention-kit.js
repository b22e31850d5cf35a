// A simulated store whose run "a" is old and has one of everything.

import { expect } from "vitest";
import { appendEvents, saveRun, scratchDir, verify, workspaceDir, writeOutput } from "../sim/operations.js";
import { client, ROOT } from "./store-kit.js";

export const POLICY = { maxAgeDays: 5, minKeep: 0, statuses: ["paused"] };
export const OLD = { runId: "a", flowName: "f", status: "paused", createdAt: 1, updatedAt: 1 };
export const WORKSPACE = `${ROOT}/ws/a/build`;
export const SCRATCH = `${ROOT}/.runstore/scratch/a`;
const PRECIOUS = ["/outside/file", "/outside/deep/file", "/outside/build/deep/file", "/outside/a/build/deep/file"];
export const BELONGINGS = [
  `${ROOT}/f/a.trace.jsonl`,
  `${ROOT}/.runstore/outputs/a/log.out`,
  `${ROOT}/ctx/a/deep/file`,
  `${SCRATCH}/deep/file`,
  `${WORKSPACE}/deep/file`,
];

export function furnish(world) {
  for (const path of PRECIOUS) world.disk.put(path, "precious");
  world.disk.folder("/data");
  const { process, store } = client(world, "spared", { durable: false });
  process.run(saveRun(store, OLD, { keepUpdatedAt: true }));
  process.run(appendEvents(store, "a", [{}]));
  process.run(writeOutput(store, "a", "log", "text"));
  process.run(scratchDir(store, "a"));
  process.run(workspaceDir(store, "a", "build"));
  for (const path of BELONGINGS.slice(2)) world.disk.put(path, "x");
  world.disk.unsynced.syncAll();
}

export const belongingsLeft = (world) => BELONGINGS.filter((path) => world.disk.text(path) && !isOutside(world, path));
const isOutside = (world, path) => world.disk.resolve(path).startsWith("/outside");

export function expectOutsideUntouched(world) {
  expect(
    PRECIOUS.filter((path) => world.disk.text(path) !== "precious"),
    "files outside that are gone",
  ).toEqual([]);
}

/** Puts a link to a folder outside in the place of each folder that has this name, wherever it has been moved to. */
export function swapForLink(world, name) {
  const folders = world.disk.tree(ROOT).filter((path) => path.endsWith(`/${name}`));
  for (const path of folders.reverse()) {
    if (world.disk.find(path)?.kind === "folder") world.disk.symlink("/outside", path);
  }
}

/** Ends a story: once all writers are gone, one repair must leave nothing for `verify` to find but `tolerated`. */
export function expectRepairable(world, tolerated = [], mayKeepCopy = false) {
  for (const process of world.living()) if (!process.options.bystander) process.kill();
  // Long enough for a lease, and for the temp files of another host.
  world.monotonic += 2 * 86_400_000;
  const { process, store } = client(world, "spared", { durable: false });
  const untolerated = ({ problems }) => problems.filter(({ code }) => !tolerated.includes(code));
  const found = untolerated(process.run(verify(store, { repair: true })));
  expect(
    found.filter(({ repaired }) => !repaired),
    "what a repair left",
  ).toEqual([]);
  if (found.length === 0) return;
  const keptCopy = mayKeepCopy && found.some(({ code }) => code === "DUPLICATE_RUN");
  const left = untolerated(process.run(verify(store))).filter(({ code }) => !(keptCopy && code === "SET_ASIDE"));
  expect(left, "problems after a repair").toEqual([]);
}
