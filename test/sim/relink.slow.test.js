// Relinking a worktree after its project was renamed, interrupted at each step. Git itself is not needed for that.

import { expect, test } from "vitest";
import { createStore } from "../../src/file/create.ts";
import { sys } from "../../src/file/sys/op.ts";
import { markWorktree } from "../../src/file/workspaces/holders.ts";
import { readWorktree, writeWorktree } from "../../src/file/workspaces/worktree-record.ts";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { saveRun, workspaceDir } from "./operations.js";

const WORKSPACE = { maker: "a", name: "w" };
const RECORD = { base: "0".repeat(40), ready: true };
const placesIn = (project) => ({ commonDir: `${project}/.git`, path: `${project}/runs/ws/a/w` });
const linksIn = (project) => [
  [`${project}/runs/ws/a/w/.git`, `gitdir: ${project}/.git/worktrees/w\n`],
  [`${project}/.git/worktrees/w/gitdir`, `${project}/runs/ws/a/w/.git\n`],
];

function begin(world) {
  const [process, old] = [world.spawn(), createStore("/data/old/runs", { durable: false })];
  process.run(saveRun(old, { runId: "a", flowName: "flow", status: "paused" }));
  process.run(workspaceDir(old, "a", "w"));
  process.run(writeWorktree(old, WORKSPACE, { ...RECORD, ...placesIn("/data/old") }));
  process.run(markWorktree(old, WORKSPACE, true));
  for (const [file, text] of linksIn("/data/old")) world.disk.put(file, text);
  process.run(sys.rename("/data/old", "/data/new"));
  world.disk.unsynced.syncAll();
  return process.start(workspaceDir(createStore("/data/new/runs", { durable: true }), "a", "w"));
}

function check(world) {
  const [process, store] = [world.spawn(), createStore("/data/new/runs", { durable: false })];
  const path = process.run(workspaceDir(store, "a", "w"));
  for (const [file, text] of linksIn("/data/new")) expect(world.disk.text(file)).toBe(text);
  expect(process.run(readWorktree(store, WORKSPACE))).toMatchObject({ ...RECORD, ...placesIn("/data/new") });
  expect(process.run(sys.readdir(path))).toEqual([".git"]);
}

test.each(Object.keys(ENDINGS))("after %s at any step, the next call finishes the relinking", (name) => {
  atEveryStep({}, ENDINGS[name], { begin, check, stride: name === "a failed call" ? 11 : 1 });
});
