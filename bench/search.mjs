// Searching a store and summing its metrics, against reading its files. Each job runs in a new process, so the index is never in memory.
// Usage: npm run bench:search -- [--runs 100000] [--phases 6] [--rounds 5] [--dir DIR]
// With --dir the store is kept and used again.
import assert from "node:assert/strict";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { openStoreSync } from "../dist/index.js";
import { aRun, FLOWS } from "./lib/data.mjs";
import { runChild, summarise } from "./lib/measure.mjs";
import { showTime } from "./lib/report.mjs";

const TOKENS = 9600;
const text = { type: "string" };
const { values } = parseArgs({ options: { runs: text, phases: text, rounds: text, dir: text } });
const [size, phases] = [Number(values.runs ?? 100_000), Number(values.phases ?? 6)];
const root = values.dir ? path.resolve(values.dir) : fs.mkdtempSync(path.join(os.tmpdir(), "runstore-search-"));
const dir = `${root}/${size}x${phases}`;

function fill() {
  for (const flowName of FLOWS) fs.mkdirSync(`${dir}/${flowName}`, { recursive: true });
  for (let n = 0; n < size; n++) {
    const error = n % 1000 === 0 ? "the request hit its Timeout" : undefined;
    const run = { ...aRun(n, phases), error, $runstore: { metrics: { tokens: TOKENS, usd: (n % 90) / 1000 } } };
    fs.writeFileSync(`${dir}/${run.flowName}/${run.runId}.json`, JSON.stringify(run, null, 2));
  }
  assert.equal(openStoreSync(dir).countRuns(), size);
}

const rare = Math.ceil(size / 1000);
/** The title of each job, and the number of results or the sum that it must give. */
const JOBS = {
  read: ["read every file with readFileSync", size],
  rare: ["a text that one run in 1,000 has", rare],
  filtered: ["the same with a filter that all runs pass", rare],
  first: ["the first 50 hits of a text that all have", 50],
  every: ["all of those hits", size],
  scan: ["sum a metric over scanRuns", size * TOKENS],
  usage: ["getUsage, which also measures each run", size * TOKENS],
};

try {
  if (!fs.existsSync(`${dir}/index.json`)) fill();
  const samples = Object.fromEntries(Object.keys(JOBS).map((job) => [job, []]));
  for (let round = 0; round < Number(values.rounds ?? 5); round++) {
    for (const [job, [, expected]] of Object.entries(JOBS)) {
      const sample = await runChild("search", [job, dir]);
      assert.equal(sample.count, expected);
      samples[job].push(sample);
    }
  }
  const median = (job, field) => summarise(samples[job].map((sample) => sample[field])).median;
  const ratio = (job, field) => (median(job, field) / median("read", field)).toFixed(2);
  for (const [job, [title]] of Object.entries(JOBS)) {
    const times = `${showTime(median(job, "ms")).padStart(8)}  ${ratio(job, "ms")}×, CPU ${ratio(job, "cpuMs")}×`;
    const [peak, read] = ["peakMb", "readMb"].map((field) => median(job, field).toFixed(0).padStart(4));
    console.log(`${title.padEnd(44)}${times}   peak RSS ${peak} MB   read ${read} MB`);
  }
} finally {
  if (!values.dir) fs.rmSync(root, { recursive: true, force: true });
}
