// The same 2,000 runs in a store of 3 flows and in one with a flow for each run.
import assert from "node:assert/strict";
import fs from "node:fs";
import { openStore } from "../../dist/index.js";
import { aRun, idOf, scattered } from "../lib/data.mjs";
import { race, settle } from "../lib/measure.mjs";

const RUNS = 2000;
const open = (dir) => openStore(dir, { durability: "process" });

/** Writes the files alone, as a restore from a backup would. */
async function storeOf(root, flowCount) {
  const dir = fs.mkdtempSync(`${root}/flows-`);
  const runOf = (n) => ({ ...aRun(n), flowName: `flow-${n % flowCount}` });
  for (const run of Array.from({ length: RUNS }, (_, n) => runOf(n))) {
    fs.mkdirSync(`${dir}/${run.flowName}`, { recursive: true });
    fs.writeFileSync(`${dir}/${run.flowName}/${run.runId}.json`, JSON.stringify(run, null, 2));
  }
  const store = await open(dir);
  await store.saveRun(runOf(0));
  assert.equal(await store.countRuns(), RUNS);
  return { name: `${flowCount.toLocaleString("en")} flows`, dir, store, runOf };
}

async function firstLoad({ dir }, n) {
  const store = await open(dir);
  return store.loadRun(idOf(n)).finally(store.close);
}

export async function flows({ root, report }) {
  const stores = [await storeOf(root, RUNS), await storeOf(root, 3)];
  async function time(work, act, rounds, targets) {
    settle(root);
    const contenders = stores.map((each) => [each.name, (step) => act(each, scattered(step, RUNS))]);
    const check = (run) => assert.ok(run.runId);
    report.timed(work, await race(Object.fromEntries(contenders), { rounds, check }), targets);
  }
  await time("Load", ({ store }, n) => store.loadRun(idOf(n)), 4000, { "3 flows": 1.5 });
  await time("Save", ({ store, runOf }, n) => store.saveRun(runOf(n)), 2000, { "3 flows": 1.5 });
  await time("Newest 50", async ({ store }) => (await store.listRuns()).runs[49], 200);
  await time("Open and load", firstLoad, 50);
  await time("Create", ({ store, runOf }, n) => store.saveRun(runOf(RUNS + n), { ifAbsent: true }), 100);
  for (const { store, dir } of stores) await store.close().then(() => fs.rmSync(dir, { recursive: true }));
}
