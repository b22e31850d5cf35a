// npm run test:mutants -- [--quick] [--resume] [--report] [--only regex] [--tests file/lock/steal,...]
//   [--name regex] [--under ms] [protocol or source file]...
import fs from "node:fs";
import path from "node:path";
import { parseArgs } from "node:util";
import { createVitest } from "vitest/node";
import { instrument } from "./instrument.js";
import { filesIn, PROTOCOLS } from "./protocols.js";
import { isCaught, noteResult, RESULTS, readResults } from "./results.js";

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    quick: { type: "boolean" },
    resume: { type: "boolean" },
    report: { type: "boolean" },
    only: { type: "string" },
    tests: { type: "string" },
    name: { type: "string" },
    under: { type: "string" },
  },
});

const sourcesOf = (protocol) => filesIn("src", protocol.sources, ".ts");

function targetOf(name) {
  const named = Object.hasOwn(PROTOCOLS, name) ? PROTOCOLS[name] : undefined;
  const protocol = named ?? Object.values(PROTOCOLS).find((each) => sourcesOf(each).includes(name));
  const tests = flags.tests?.split(",") ?? protocol?.tests;
  if (!tests) throw new Error(`${name} is none of ${Object.keys(PROTOCOLS).join(", ")}, nor part of one: give --tests`);
  const [code, mutants] = [new Map(), []];
  for (const file of named ? sourcesOf(named) : [name]) {
    const instrumented = instrument(file, fs.readFileSync(file, "utf8"), mutants.length);
    code.set(path.resolve(file), instrumented.code);
    mutants.push(...instrumented.mutants);
  }
  const isChosen = ({ file, line, change }) => new RegExp(flags.only ?? "").test(`${file}:${line} ${change}`);
  const keys = mutants.map((mutant) => (isChosen(mutant) ? mutant.key : ""));
  return { name, code, keys, mutants: mutants.filter(isChosen), tests: filesIn("test", tests, ".test.js") };
}

async function runFile(vitest, file) {
  const { testModules } = await vitest.runTestSpecifications(vitest.getModuleSpecifications(path.resolve(file)));
  const module = testModules.find(({ moduleId }) => path.resolve(moduleId) === path.resolve(file));
  const results = [...module.children.allTests()].map((test) => test.result());
  const [error] = [...module.errors(), ...results.flatMap(({ errors }) => errors ?? [])];
  if (error) throw new Error(`${file} fails without a mutant: ${error.message}`);
  if (results.some(({ state }) => state === "pending")) throw new Error(`a mutant ended the worker in ${file}`);
}

async function hunt({ code, keys, mutants, tests }) {
  const options = {
    config: false,
    watch: false,
    cache: false,
    include: tests,
    runner: "test/mutants/runner.js",
    setupFiles: ["test/support/setup.js"],
    reporters: [{}],
    silent: true,
    testTimeout: 0,
    testNamePattern: flags.name,
  };
  const plugin = { name: "mutants", enforce: "pre", load: (id) => code.get(path.resolve(id)) };
  const vitest = await createVitest("test", options, { plugins: [plugin] });
  try {
    await vitest.standalone();
    for (const round of flags.quick ? ["quick"] : flags.resume ? ["whole"] : ["quick", "whole"]) {
      vitest.provide("mutants", {
        keys,
        round,
        followsQuick: round === "whole" && !flags.resume,
        underMs: Number(flags.under ?? Infinity),
      });
      for (const file of tests) {
        if (living(mutants).length === 0) return;
        await runFile(vitest, file);
        console.error(`  ${round}: ${living(mutants).length} of ${mutants.length} live after ${file}`);
      }
    }
  } finally {
    await vitest.close();
  }
}

function living(mutants) {
  const results = readResults();
  return mutants.filter(({ key }) => !isCaught(results.get(key)));
}

function report({ name, mutants }) {
  const [results, left] = [readResults(), living(mutants)];
  for (const { key, file, line, change } of left) {
    console.log(`${file}:${line} ${results.get(key)?.state ?? "untried"}: ${change.slice(0, 140)}`);
  }
  const caught = mutants.length - left.length;
  console.log(`${name}: ${caught} of ${mutants.length} caught, ${Math.floor((100 * caught) / mutants.length)}%\n`);
}

const targets = (positionals.length > 0 ? positionals : Object.keys(PROTOCOLS)).map(targetOf);
fs.mkdirSync(path.dirname(RESULTS), { recursive: true });
fs.appendFileSync(RESULTS, "");
for (const target of targets) {
  if (!flags.report) {
    const known = readResults();
    for (const { key } of target.mutants) if (!flags.resume || !known.has(key)) noteResult(key, "unreached");
    await hunt(target);
  }
  report(target);
}
// Vitest sets a code for the errors that mutants leave unhandled.
process.exitCode = 0;
