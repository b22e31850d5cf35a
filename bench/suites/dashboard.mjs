// How long the dashboard takes to open in Chromium on a large store, and how long a huge run blocks its tab.
// The parts are files, postgres and huge. With --dir the folders are kept and used again.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { openStore } from "../../dist/index.js";
import { openPostgresStore } from "../../dist/postgres.js";
import { launchChromium } from "../../test/browser/chromium.mjs";
import { aRun, FLOWS } from "../lib/data.mjs";
import { race } from "../lib/measure.mjs";

export const defaults = { small: 1000, runs: 100_000, rounds: 9, pause: 3000 };

const CLI = fileURLToPath(new URL("../../dist/cli.js", import.meta.url));
/** Every run lies in the overview's first period, which is its worst case. */
const SPREAD_MS = 20 * 3_600_000;
/** What each view shows last. */
const VIEWS = {
  list: ["#/runs", "table.runs"],
  overview: ["#/", '.loaded:has(.tiles) [aria-label="Latest failures"]'],
};

function* runsOf(size) {
  const start = Date.now() - SPREAD_MS;
  for (let n = 0; n < size; n++) {
    const time = start + Math.floor((n / size) * SPREAD_MS);
    yield { ...aRun(n, 0), createdAt: time - 5000, updatedAt: time, $runstore: { metrics: { usd: 0.01 } } };
  }
}

async function onFiles({ root }, size) {
  const dir = `${root}/${size}`;
  const isFilled = fs.existsSync(dir);
  const store = await openStore(dir, { durability: "process" });
  if (!isFilled) {
    for (const flowName of FLOWS) fs.mkdirSync(`${dir}/${flowName}`, { recursive: true, mode: 0o700 });
    for (const run of runsOf(size)) fs.writeFileSync(`${dir}/${run.flowName}/${run.runId}.json`, JSON.stringify(run));
    await store.verify({ repair: true });
  }
  return { store, args: ["--dir", dir] };
}

async function onPostgres({ postgres }, size) {
  const [url, schema] = [await postgres({ fsync: "off" }), `dashboard_${size}`];
  const store = await openPostgresStore(url, { schema });
  const runs = runsOf(size);
  const saveSome = async () => {
    for (const run of runs) await store.saveRun(run, { keepUpdatedAt: true });
  };
  await Promise.all(Array.from({ length: 8 }, saveSome));
  return { store, args: ["--url", url, "--schema", schema] };
}

async function withCommand(args, body) {
  const command = spawn(process.execPath, [CLI, "ui", ...args]);
  try {
    return await body((await once(createInterface(command.stdout), "line"))[0]);
  } finally {
    command.kill();
  }
}

/** Both stores get a write before each opening, since a store in use never stands still. */
async function opening(context, browser, fill, where) {
  const { options, report } = context;
  const [large, small] = [await fill(context, options.runs), await fill(context, options.small)];
  const page = await browser.newPage();
  const prepare = async () => {
    await page.goto("about:blank");
    for (const { store } of [large, small]) await store.saveRun({ flowName: FLOWS[0], status: "completed" });
  };
  async function open(url, [address, last]) {
    await page.goto(address ? new URL(address, url).href : url, { waitUntil: "commit" });
    await page.waitForFunction((selector) => document.querySelector(selector) !== null, last);
  }
  const contenders = (urls, view) => ({
    [`${options.runs} runs`]: () => open(urls[0], view),
    [`${options.small} runs`]: () => open(urls[1], view),
  });

  await withCommand(large.args, (first) =>
    withCommand(small.args, async (second) => {
      // The first opening brings the token, and comes when a person would have turned to the browser.
      await page.waitForTimeout(options.pause);
      const cold = await race(contenders([first, second], ["", VIEWS.overview[1]]), { rounds: 1, warmUp: 0, prepare });
      report.timed(`Open the overview for the first time, ${where}`, cold);
      for (const [name, view] of Object.entries(VIEWS)) {
        const results = await race(contenders([first, second], view), { rounds: options.rounds, burst: 1, prepare });
        report.timed(`Open the ${name}, ${where}`, results, { [`${options.small} runs`]: 2 });
      }
    }),
  );
  await Promise.all([page.close(), large.store.close(), small.store.close()]);
}

async function hugeRuns({ root, report }, browser) {
  const outputs = { maxOutputBytes: 0, maxRunBytes: 0 };
  const store = await openStore(fs.mkdtempSync(`${root}/huge-`), { durability: "process", outputs });
  const phases = Array.from({ length: 10_000 }, (_, n) => [
    `step ${n}`,
    { status: "completed", startedAt: n, endedAt: n + 1, result: "x".repeat(200) },
  ]);
  const live = await store.claimRun("steps", { create: { flowName: "huge", phases: Object.fromEntries(phases) } });
  await store.claimRun("output", { create: { flowName: "huge" } });
  const line = `\x1b[32mok\x1b[0m ${"x".repeat(51)}\n`;
  await store.appendOutput("output", "log", line.repeat(2 ** 20));
  await store.saveRun({ runId: "children", flowName: "huge", status: "blocked" });
  const addChild = () => store.saveRun({ flowName: "child", parentRunId: "children", status: "completed" });
  for (let n = 0; n < 2000; n++) await addChild();

  const cases = [
    ["10,000 steps", "steps", ".steps", (n) => live.checkpoint({ phases: { [`step ${n}`]: { status: "failed" } } })],
    ["an output of 64 MiB", "output?tab=outputs", ".terminal", () => store.appendOutput("output", "log", line)],
    ["2,000 children", "children", '[aria-label="Family"]', addChild],
  ];
  await withCommand(["--dir", store.dir], async (url) => {
    const page = await browser.newPage();
    await page.goto(url);
    await page.waitForSelector(".tiles");
    for (const [name, address, last, write] of cases) {
      const longest = await page.evaluateHandle((hash) => {
        const seen = { ms: 0 };
        let before = performance.now();
        setInterval(() => {
          seen.ms = Math.max(seen.ms, performance.now() - before);
          before = performance.now();
        }, 5);
        location.hash = hash;
        return seen;
      }, `#/runs/${address}`);
      await page.waitForSelector(last);
      for (let n = 0; n < 30; n++) await Promise.all([write(n), page.waitForTimeout(100)]);
      report.figure(`The tab's longest pause on a growing run with ${name}`, (await longest.jsonValue()).ms, "ms", {
        atMost: 200,
      });
    }
    await page.close();
  });
  await store.close();
}

export async function run(context) {
  const browser = await launchChromium();
  const parts = {
    files: () => opening(context, browser, onFiles, "on files"),
    postgres: () => opening(context, browser, onPostgres, "on PostgreSQL"),
    huge: () => hugeRuns(context, browser),
  };
  try {
    for (const [, part] of context.only(parts)) await part();
  } finally {
    await browser.close();
  }
}
