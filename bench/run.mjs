// Runs one benchmark suite: `npm run bench -- <suite> [options]`. Without a suite, it lists them.
//
// A suite is one file in `suites/`. Its first line is a comment that says what it measures, and it exports:
//
//   defaults  Optional: its options, such as `{ runs: 1000 }` for `--runs`. Each has the type of its default.
//   run       An async function, which is given:
//               options   the defaults, with what was typed
//               root      a folder to work in, which is removed afterwards unless `--dir` named it
//               report    takes the results: see `lib/report.mjs`
//               only      filters an object of named parts by `--only a,b`, and returns its entries
//               postgres  returns the URL of a throwaway server with the given settings, or RUNSTORE_TEST_PG_URL
//
// `--json FILE` saves the results. The exit code is 1 if a result missed its target.
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { startServer } from "../test/postgres/server.mjs";
import { describeMachine, Report } from "./lib/report.mjs";

const SUITES = new URL("suites/", import.meta.url);
const COMMON = { only: "", dir: "", json: "" };
const names = fs.readdirSync(SUITES).map((file) => path.basename(file, ".mjs"));

function refuse(message) {
  console.error(message);
  process.exit(2);
}

function usage() {
  const about = (name) => /^\/\/ (.*)/.exec(fs.readFileSync(new URL(`${name}.mjs`, SUITES), "utf8"))[1];
  const lines = names.map((name) => `  ${name.padEnd(12)}${about(name)}`);
  return ["Usage: npm run bench -- <suite> [--help]", "", ...lines].join("\n");
}

async function load(name) {
  if (!names.includes(name)) refuse(`There is no suite "${name}".\n\n${usage()}`);
  try {
    return await import(new URL(`${name}.mjs`, SUITES));
  } catch (error) {
    if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
    refuse(`${error.message}\nThe stores that runstore is measured against install with: npm ci --prefix bench`);
  }
}

function parseOptions(args, defaults) {
  const known = Object.entries(defaults).map(([name, value]) => `  --${name} ${value}`.trimEnd());
  const help = ["The options, with their defaults:", ...known].join("\n");
  const options = Object.fromEntries(Object.keys(defaults).map((name) => [name, { type: "string" }]));
  const parsed = { ...defaults };
  if (args.includes("--help")) refuse(help);
  try {
    for (const [name, text] of Object.entries(parseArgs({ args, options }).values)) {
      parsed[name] = typeof defaults[name] === "number" ? Number(text) : text;
      if (Number.isNaN(parsed[name])) throw new Error(`--${name} takes a number, not "${text}"`);
    }
  } catch (error) {
    refuse(`${error.message}\n\n${help}`);
  }
  return parsed;
}

function only(parts) {
  const chosen = options.only ? options.only.split(",") : Object.keys(parts);
  const unknown = chosen.find((part) => !Object.hasOwn(parts, part));
  if (unknown) throw new Error(`there is no part "${unknown}"; the parts are ${Object.keys(parts).join(", ")}`);
  return chosen.map((part) => [part, parts[part]]);
}

let server;
async function postgres(settings) {
  if (!process.env.RUNSTORE_TEST_PG_URL) {
    server = await startServer(settings);
    process.env.RUNSTORE_TEST_PG_URL = server.url;
  }
  return process.env.RUNSTORE_TEST_PG_URL;
}

async function cleanUp() {
  await server?.remove();
  if (!options.dir) fs.rmSync(root, { recursive: true, force: true, maxRetries: 3 });
}

const [name = "--help", ...args] = process.argv.slice(2);
if (name === "--help") refuse(usage());
const suite = await load(name);
const options = parseOptions(args, { ...suite.defaults, ...COMMON });
const root = options.dir ? path.resolve(options.dir) : fs.mkdtempSync(path.join(os.tmpdir(), "runstore-bench-"));
fs.mkdirSync(root, { recursive: true });
process.env.TASKFLOW_AGENT_DIR = path.join(root, "agent");
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => cleanUp().finally(() => process.exit(128 + os.constants.signals[signal])));
}

const report = new Report();
try {
  await suite.run({ options, root, report, only, postgres });
} finally {
  await cleanUp();
}
const machine = describeMachine();
console.log(`\n${machine}, in ${Math.round(process.uptime())} s`);
if (options.json) fs.writeFileSync(options.json, `${JSON.stringify({ machine, rows: report.rows }, null, 2)}\n`);
if (report.missed.length > 0) {
  console.log(["\nMissed:", ...report.missed].join("\n  "));
  process.exitCode = 1;
}
