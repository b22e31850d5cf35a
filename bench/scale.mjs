// How each kind of work grows from 100,000 small runs to 1,000,000. Each is done in a process of its own.
// Usage: npm run bench:scale -- [--sizes 100000,1000000] [--only rebuild,save] [--dir DIR]
// With --dir the stores are kept and used again.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { aRun, FLOWS } from "./lib/data.mjs";
import { runChild } from "./lib/measure.mjs";
import { showTime } from "./lib/report.mjs";

const WORKS = "rebuild,newest,load,save,everything,page,compact,delete,plan,verify";
const text = { type: "string" };
const { values } = parseArgs({ options: { sizes: text, only: text, dir: text } });
const sizes = (values.sizes ?? "100000,1000000").split(",").map(Number);
const root = values.dir ? path.resolve(values.dir) : fs.mkdtempSync(path.join(os.tmpdir(), "runstore-scale-"));
process.env.TASKFLOW_AGENT_DIR = path.join(root, "agent");

/** Writes the files alone, as a restore from a backup would. */
function fill(size) {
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

try {
  const dirs = sizes.map(fill);
  console.log(
    `${"".padEnd(12)}${sizes.map((size) => `${size.toLocaleString("en")} runs`.padStart(24)).join("")}  growth`,
  );
  for (const work of (values.only ?? WORKS).split(",")) {
    const results = [];
    for (const [slot, size] of sizes.entries()) results.push(await runChild("scale", [dirs[slot], size, work]));
    const cells = results.map(({ ms, peakMb }) => `${showTime(ms)}, ${peakMb} MB`.padStart(24));
    console.log(`${work.padEnd(12)}${cells.join("")}  ${(results.at(-1).ms / results[0].ms).toFixed(1)}×`);
  }
} finally {
  if (!values.dir) fs.rmSync(root, { recursive: true, force: true });
}
