// Stores with something in them, for the tests of deletion, retention and `verify`.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { aRun, DAY, put } from "../../support/kit.js";

export const daysAgo = (days) => ({ updatedAt: Date.now() - days * DAY });
export const deadPid = () => spawnSync("/bin/true").pid;

/** Saves runs called `d<age>` that were last updated so many days ago. */
export async function saveAged(store, ages, fields = {}) {
  for (const age of ages) await store.saveRun(aRun(`d${age}`, { ...daysAgo(age), ...fields }), { keepUpdatedAt: true });
}

/** Saves a run with one of everything that a run can have. */
export async function furnish(store, id, fields = {}) {
  await store.saveRun(aRun(id, { status: "paused", ...fields }), { keepUpdatedAt: true });
  await store.writeOutput(id, "log", "text");
  await store.appendEvents(id, [{ step: 1 }]);
  put(path.join(await store.scratchDir(id), "image"), "x");
  put(path.join(await store.workspaceDir(id, "build"), "deep", "file"), "x");
  put(store.at("ctx", id, "tree.json"), "{}");
}

export const namesUnder = (dir) => fs.readdirSync(dir, { recursive: true }).sort();
export const tracesOf = (store, id) => namesUnder(store.dir).filter((name) => name.includes(id));

/** Every name below `dir` with its change time and content. */
export function fingerprint(dir) {
  return namesUnder(dir).map((name) => {
    const stat = fs.lstatSync(path.join(dir, name));
    const content = stat.isFile() ? fs.readFileSync(path.join(dir, name)) : "";
    return `${name} ${stat.ctimeMs} ${createHash("sha1").update(content).digest("hex")}`;
  });
}

export const storedIds = async (store) => (await store.listRuns({ limit: 0 })).runs.map((run) => run.runId);
export const problemsOf = async (store, options) => (await store.verify(options)).problems;
