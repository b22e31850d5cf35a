// How long saves wait while a large store compacts its index and works off a backlog of retention.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { openStoreSync } from "../../dist/index.js";
import { aRun, FLOWS } from "../lib/data.mjs";
import { runChild, settle } from "../lib/measure.mjs";

function withStore(dir, use) {
  const store = openStoreSync(dir, { durability: "process" });
  const result = use(store);
  store.close();
  return result;
}

const completed = (dir) => withStore(dir, (store) => store.countRuns({ status: "completed" }));

/** Stores a policy under which `count` runs are due, and returns how many it keeps. */
function makeDue(dir, count) {
  const maxKeep = completed(dir) - count;
  withStore(dir, (store) => store.setRetention({ maxKeep, statuses: ["completed"] }));
  return maxKeep;
}

export const defaults = { runs: 100_000 };

export async function run({ options: { runs: size }, root, report }) {
  const dir = fs.mkdtempSync(path.join(root, "store-"));
  const backlog = Math.ceil(size / 40);
  for (const flow of FLOWS) fs.mkdirSync(`${dir}/${flow}`, { recursive: true });
  for (let n = 0; n < size; n++) {
    const run = aRun(n, 0);
    fs.writeFileSync(`${dir}/${run.flowName}/${run.runId}.json`, JSON.stringify(run));
  }
  for (const api of ["openStore", "openStoreSync"]) {
    const maxKeep = makeDue(dir, backlog);
    settle(dir);
    const { longestMs, longestCpuMs, quietMs, saves, compactions, tookMs } = await runChild("upkeep", [
      dir,
      api,
      backlog,
    ]);
    assert.equal(completed(dir), maxKeep);
    const work = `${saves} saves, ${compactions} compactions and ${backlog} deletions in ${Math.round(tookMs)} ms`;
    report.figure(`Longest save through ${api} at ${size} runs (${work})`, longestMs, "ms", { atMost: 25 });
    report.figure("  Most processor time in one save, on Linux", longestCpuMs, "ms");
    report.figure("  Longest of as many saves without upkeep", quietMs, "ms");
  }

  const maxKeep = makeDue(dir, backlog);
  const lives = [];
  while (completed(dir) > maxKeep) lives.push(await runChild("upkeep", [dir, "openStoreSync", 0]));
  const longest = (field) => Math.max(...lives.map((life) => life[field]));
  const work = `${lives.length} of them made ${backlog} deletions`;
  report.figure(`Longest save in processes that save once and exit (${work})`, longest("longestMs"), "ms");
  report.figure("  Most processor time in one save, on Linux", longest("longestCpuMs"), "ms");
  report.figure("  Longest exit", longest("exitMs"), "ms");
  withStore(dir, (store) => store.setRetention({}));
  const { longestCpuMs } = await runChild("upkeep", [dir, "openStoreSync", 0]);
  report.figure("  Processor time of such a save without a policy", longestCpuMs, "ms");
}
