// Searching a store and summing its metrics, against reading its files.
// Each job runs in a new process, so the index is never in memory.
// With --dir the store is kept and used again.
import assert from "node:assert/strict";
import fs from "node:fs";
import { openStoreSync } from "../../dist/index.js";
import { aRun, FLOWS } from "../lib/data.mjs";
import { runChild, summarise } from "../lib/measure.mjs";
import { showTime } from "../lib/report.mjs";

const TOKENS = 9600;

function fill(dir, size, phases) {
  for (const flowName of FLOWS) fs.mkdirSync(`${dir}/${flowName}`, { recursive: true });
  for (let n = 0; n < size; n++) {
    const error = n % 1000 === 0 ? "the request hit its Timeout" : undefined;
    const run = { ...aRun(n, phases), error, $runstore: { metrics: { tokens: TOKENS, usd: (n % 90) / 1000 } } };
    fs.writeFileSync(`${dir}/${run.flowName}/${run.runId}.json`, JSON.stringify(run, null, 2));
  }
  assert.equal(openStoreSync(dir).countRuns(), size);
}

/** The title of each job, and the number of results or the sum that it must give. */
const jobsFor = (size, rare = Math.ceil(size / 1000)) => ({
  read: ["read every file with readFileSync", size],
  rare: ["a text that one run in 1,000 has", rare],
  filtered: ["the same with a filter that all runs pass", rare],
  first: ["the first 50 hits of a text that all have", 50],
  every: ["all of those hits", size],
  scan: ["sum a metric over scanRuns", size * TOKENS],
  usage: ["getUsage, which also measures each run", size * TOKENS],
});

export const defaults = { runs: 100_000, phases: 6, rounds: 5 };

export async function run({ options: { runs, phases, rounds }, root, report }) {
  const dir = `${root}/${runs}x${phases}`;
  const jobs = jobsFor(runs);
  if (!fs.existsSync(`${dir}/index.json`)) fill(dir, runs, phases);
  const samples = Object.fromEntries(Object.keys(jobs).map((job) => [job, []]));
  for (let round = 0; round < rounds; round++) {
    for (const [job, [, expected]] of Object.entries(jobs)) {
      const sample = await runChild("search", [job, dir]);
      assert.equal(sample.count, expected);
      samples[job].push(sample);
    }
  }
  const median = (job, field) => summarise(samples[job].map((sample) => sample[field])).median;
  const ratio = (job, field) => median(job, field) / median("read", field);
  for (const [job, [title]] of Object.entries(jobs)) {
    const [peak, read] = ["peakMb", "readMb"].map((field) => median(job, field).toFixed(0));
    const details = `${showTime(median(job, "ms"))}, CPU ${ratio(job, "cpuMs").toFixed(2)}×, peak ${peak} MB, read ${read} MB`;
    report.figure(`${title} (${details})`, ratio(job, "ms"), "×");
  }
}
