// Usage: npm run bench -- [--only saves,loads] [--sizes 100,20000] [--dir DIR] [--json FILE] [--chart FILE]
//                         [--baseline CHECKOUT] [--docs]
// With --dir the stores are kept and used again. `pauses` prunes the largest, so empty that folder after running it.
// --baseline names another checkout of runstore, built, for the suite that compares the two.
// --docs writes the tables of the suites that ran into docs/performance.md.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { drawChart } from "./lib/chart.mjs";
import { describeMachine, Report } from "./lib/report.mjs";
import { closeStores, storesOf } from "./lib/stores.mjs";
import { writeTables } from "./lib/tables.mjs";
import { baseline } from "./suites/baseline.mjs";
import { checkpoints, events } from "./suites/checkpoints.mjs";
import { flows } from "./suites/flows.mjs";
import { bytes, waiting } from "./suites/live.mjs";
import { locks, memory, pauses, startUp, writers } from "./suites/processes.mjs";
import { growth, loads, pages, saves } from "./suites/runs.mjs";

const SUITES = {
  checkpoints,
  events,
  pages,
  startUp,
  loads,
  saves,
  growth,
  flows,
  baseline,
  locks,
  writers,
  memory,
  bytes,
  waiting,
  pauses,
};
const text = { type: "string" };
const { values } = parseArgs({
  options: { only: text, sizes: text, dir: text, json: text, chart: text, baseline: text, docs: { type: "boolean" } },
});
const chosen = values.only?.split(",") ?? Object.keys(SUITES);
const unknown = chosen.find((name) => !Object.hasOwn(SUITES, name));
if (unknown) throw new Error(`there is no suite "${unknown}"; the suites are ${Object.keys(SUITES).join(", ")}`);

const root = values.dir ? path.resolve(values.dir) : fs.mkdtempSync(path.join(os.tmpdir(), "runstore-bench-"));
process.env.TASKFLOW_AGENT_DIR = path.join(root, "agent");

const report = new Report();
try {
  const stores = [];
  for (const size of (values.sizes ?? "100,20000").split(",")) stores.push(await storesOf(root, Number(size)));
  for (const name of chosen) {
    report.suite = name;
    await SUITES[name]({ root, stores, large: stores.at(-1), report, baseline: values.baseline });
  }
  for (const each of stores) await closeStores(each);
} finally {
  if (!values.dir) fs.rmSync(root, { recursive: true, force: true });
}
const machine = describeMachine();
console.log(`\n${machine}, in ${Math.round(process.uptime())} s`);
if (values.docs) writeTables(report.rows, { machine: `The tables were taken on ${machine}.` });
const json = values.json ?? new URL("results.json", import.meta.url);
fs.writeFileSync(json, `${JSON.stringify({ machine, rows: report.rows }, null, 2)}\n`);
if (values.chart) fs.writeFileSync(values.chart, drawChart(report.rows));
