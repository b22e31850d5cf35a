// How long saves wait while a large store compacts its index and works off a backlog of retention.
// Usage: npm run bench:upkeep -- [runs] [--docs]
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { openStoreSync } from "../dist/index.js";
import { aRun, FLOWS } from "./lib/data.mjs";
import { runChild, settle } from "./lib/measure.mjs";
import { Report } from "./lib/report.mjs";
import { writeTables } from "./lib/tables.mjs";

const { values, positionals } = parseArgs({ options: { docs: { type: "boolean" } }, allowPositionals: true });
const size = Number(positionals[0] ?? 100_000);
const BACKLOG = Math.ceil(size / 40);
const root = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-bench-"));
const dir = `${root}/runs`;
const report = new Report("upkeep");

function withStore(use) {
  const store = openStoreSync(dir, { durability: "process" });
  const result = use(store);
  store.close();
  return result;
}

const completed = () => withStore((store) => store.countRuns({ status: "completed" }));

/** Stores a policy under which `count` runs are due, and returns how many it keeps. */
function makeDue(count) {
  const maxKeep = completed() - count;
  withStore((store) => store.setRetention({ maxKeep, statuses: ["completed"] }));
  return maxKeep;
}

try {
  for (const flow of FLOWS) fs.mkdirSync(`${dir}/${flow}`, { recursive: true });
  for (let n = 0; n < size; n++) {
    const run = aRun(n, 0);
    fs.writeFileSync(`${dir}/${run.flowName}/${run.runId}.json`, JSON.stringify(run));
  }
  for (const api of ["openStore", "openStoreSync"]) {
    const maxKeep = makeDue(BACKLOG);
    settle(dir);
    const { longestMs, longestCpuMs, quietMs, saves, compactions, tookMs } = await runChild("upkeep", [
      dir,
      api,
      BACKLOG,
    ]);
    assert.equal(completed(), maxKeep);
    const work = `${saves} saves, ${compactions} compactions and ${BACKLOG} deletions in ${Math.round(tookMs)} ms`;
    report.figure(`Longest save through ${api} at ${size} runs (${work})`, longestMs, "ms", { atMost: 25 });
    report.figure("  Most processor time in one save, on Linux", longestCpuMs, "ms");
    report.figure("  Longest of as many saves without upkeep", quietMs, "ms");
  }

  const maxKeep = makeDue(BACKLOG);
  const lives = [];
  while (completed() > maxKeep) lives.push(await runChild("upkeep", [dir, "openStoreSync", 0]));
  const longest = (field) => Math.max(...lives.map((life) => life[field]));
  const work = `${lives.length} of them made ${BACKLOG} deletions`;
  report.figure(`Longest save in processes that save once and exit (${work})`, longest("longestMs"), "ms");
  report.figure("  Most processor time in one save, on Linux", longest("longestCpuMs"), "ms");
  report.figure("  Longest exit", longest("exitMs"), "ms");
  withStore((store) => store.setRetention({}));
  const { longestCpuMs } = await runChild("upkeep", [dir, "openStoreSync", 0]);
  report.figure("  Processor time of such a save without a policy", longestCpuMs, "ms");
} finally {
  fs.rmSync(root, { recursive: true, force: true });
}
if (values.docs) writeTables(report.rows);
