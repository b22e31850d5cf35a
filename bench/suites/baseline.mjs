// `openStoreSync` of this build against that of another, each on a store of its own.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { aPhase, aRun, idOf, scattered } from "../lib/data.mjs";
import { race, settle } from "../lib/measure.mjs";
import { hasAllPhases, inSyncStore } from "./checkpoints.mjs";

const RUNS = 2000;
const isRun = (run) => assert.ok(run.runId);
const idAt = (step) => idOf(scattered(step, RUNS));
const pausedIdAt = (step) => idOf(5 + 7 * (step % 100));

/** Each with its work and the options of its race. */
const WORKS = {
  Save: [(store, step) => store.saveRun(aRun(scattered(step, RUNS))), { rounds: 2000, warmUp: 2000, check: isRun }],
  Create: [(store, step) => store.saveRun(aRun(RUNS + step)), { rounds: 1000, check: isRun }],
  Load: [(store, step) => store.loadRun(idAt(step)), { rounds: 4000, warmUp: 4000, check: isRun }],
  "Newest 50": [(store) => store.listRuns().runs[49], { rounds: 4000, warmUp: 4000, check: isRun }],
  "Claim and finish": [(store, step) => store.claimRun(pausedIdAt(step)).finish("paused"), { rounds: 1000 }],
  "Append an event": [(store, step) => store.appendEvents(idOf(0), [aPhase(step)]), { rounds: 2000 }],
  "Checkpoint 500 phases": [inSyncStore, { rounds: 40, burst: 1, check: hasAllPhases }],
};

export async function baseline({ root, report, baseline: checkout }) {
  if (!checkout) return;
  const builds = { "this build": "../../dist/index.js", baseline: pathToFileURL(path.join(checkout, "dist/index.js")) };
  const stores = {};
  for (const [name, entry] of Object.entries(builds)) {
    const { openStoreSync } = await import(entry);
    stores[name] = openStoreSync(fs.mkdtempSync(`${root}/baseline-`), { durability: "process" });
    for (let n = 0; n < RUNS; n++) stores[name].saveRun(aRun(n));
  }
  for (const [title, [work, options]] of Object.entries(WORKS)) {
    settle(root);
    const contenders = Object.entries(stores).map(([name, store]) => [name, (step) => work(store, step)]);
    report.timed(title, await race(Object.fromEntries(contenders), options), { baseline: 1 });
  }
  for (const store of Object.values(stores)) {
    store.close();
    fs.rmSync(store.dir, { recursive: true });
  }
}
