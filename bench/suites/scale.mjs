// How each kind of work grows from 100,000 small runs to 1,000,000. Each is done in a process of its own.
// With --dir the stores are kept and used again.
import fs from "node:fs";
import { aRun, FLOWS } from "../lib/data.mjs";
import { runChild } from "../lib/measure.mjs";
import { showTime } from "../lib/report.mjs";

const WORKS = ["rebuild", "newest", "load", "save", "everything", "page", "compact", "delete", "plan", "verify"];

/** Writes the files alone, as a restore from a backup would. */
function fill(root, size) {
  const dir = `${root}/${size}`;
  if (fs.existsSync(`${dir}.filled`)) return dir;
  console.error(`filling a store of ${size} runs`);
  for (const flowName of FLOWS) fs.mkdirSync(`${dir}/${flowName}`, { recursive: true });
  for (let n = 0; n < size; n++) {
    const run = aRun(n, 0);
    fs.writeFileSync(`${dir}/${run.flowName}/${run.runId}.json`, JSON.stringify(run, null, 2));
  }
  fs.writeFileSync(`${dir}.filled`, "");
  return dir;
}

export const defaults = { small: 100_000, runs: 1_000_000 };

export async function run({ options, root, report, only }) {
  const sizes = [options.small, options.runs];
  const dirs = sizes.map((size) => fill(root, size));
  for (const [work] of only(Object.fromEntries(WORKS.map((name) => [name])))) {
    const results = [];
    for (const [slot, size] of sizes.entries()) results.push(await runChild("scale", [dirs[slot], size, work]));
    const [small, large] = results.map(({ ms, peakMb }) => `${showTime(ms)} and ${peakMb} MB`);
    report.figure(`${work}, from ${small} to ${large}`, results[1].ms / results[0].ms, "×");
  }
}
