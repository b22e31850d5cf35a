// Real workers run flows in one store, and are killed at random moments. With RUNSTORE_TEST_PG_URL it is on that server.
// Usage: npm run soak:worker -- [kills] [seed]
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore } from "../../dist/index.js";
import { openPostgresStore } from "../../dist/postgres.js";
import { createDice } from "./dice.mjs";
import { checkFlows, workOnFlows } from "./flows.mjs";

const WORKERS = 3;
const { RUNSTORE_TEST_PG_URL: url, SOAK_WORKER_OF: given } = process.env;
const open = (place) => (url ? openPostgresStore(url, { schema: place }) : openStore(place));

if (given) await workOnFlows(await open(given), (fact) => fs.writeSync(1, `${JSON.stringify(fact)}\n`));

const [kills = 1000, seed = Date.now() % 1e6] = process.argv.slice(2).map(Number);
const home = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-soak-"));
process.env.TASKFLOW_AGENT_DIR = path.join(home, "agent");
const place = url ? `soak_${process.pid}` : path.join(home, "runs");
const below = createDice(seed);
const facts = [];
let started = 0;

async function keepKilling() {
  while (started++ < kills) {
    const env = { ...process.env, SOAK_WORKER_OF: place };
    const child = spawn(process.execPath, [process.argv[1]], { env, stdio: ["ignore", "pipe", "inherit"] });
    const lines = createInterface({ input: child.stdout }).on("line", (line) => facts.push(JSON.parse(line)));
    const ended = once(child, "close");
    // A worker lives for a number of notes, so that a slow machine gets as much done as a quick one.
    let linesLeft = 1 + below(below(10) ? 20 : 100);
    const hasWorked = new Promise((resolve) => lines.on("line", () => --linesLeft || resolve()));
    await Promise.race([hasWorked, sleep(10_000, undefined, { ref: false }), ended]);
    await sleep(below(30));
    child.kill("SIGKILL");
    const [code] = await ended;
    if (code === null) continue;
    started = kills;
    facts.push({ warning: `a worker ended by itself, with code ${code}` });
  }
}

console.log(`${kills} kills with seed ${seed}, in ${place}`);
const store = await open(place);
await Promise.all(Array.from({ length: WORKERS }, keepKilling));
assert.deepEqual(
  facts.flatMap((fact) => fact.warning ?? []),
  [],
);
const done = await checkFlows(store, facts);
await store.prune();
assert.deepEqual((await store.verify()).problems, []);
console.log(`All of ${done} ended correctly; verify is clean.`);
await store.close();
// After a failure the store stays, to be looked at.
fs.rmSync(home, { recursive: true });
