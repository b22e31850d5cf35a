// Opens stores on the real disk for a test, and closes them when it ends.
import fs from "node:fs";
import path from "node:path";
import { onTestFinished } from "vitest";
import { openStore, openStoreSync } from "../../src/index.js";
import { put, tempDir } from "./kit.js";

/** A runs folder that does not exist yet, where taskflow would put it. */
export const newRunsDir = () => path.join(tempDir(), ".pi", "taskflows", "runs");

function adopt(store, warnings) {
  onTestFinished(() => store.close());
  return Object.assign(store, { warnings, at: (...parts) => path.join(store.dir, ...parts) });
}

const settings = (warnings, options) => ({ durability: "process", onWarning: (w) => warnings.push(w), ...options });

export async function asyncStore(dir = newRunsDir(), options = {}) {
  const warnings = [];
  return adopt(await openStore(dir, settings(warnings, options)), warnings);
}

export function syncStore(dir = newRunsDir(), options = {}) {
  const warnings = [];
  return adopt(openStoreSync(dir, settings(warnings, options)), warnings);
}

/** For `describe.each`. Awaiting a synchronous store's results does no harm. */
export const BOTH = [
  ["openStore", asyncStore],
  ["openStoreSync", syncStore],
];

export const plantRun = (dir, run, folder = run.flowName) => put(path.join(dir, folder, `${run.runId}.json`), run);
export const readJson = (file) => JSON.parse(fs.readFileSync(file, "utf8"));
export const idsOf = (page) => page.runs.map((run) => run.runId);

/** The error that a call throws or rejects with. */
export async function failureOf(action) {
  try {
    await action();
  } catch (error) {
    return error;
  }
  throw new Error("the call did not fail");
}

export async function collect(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}
