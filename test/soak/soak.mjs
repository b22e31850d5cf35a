// Real processes work a queue, checkpoint, save, prune, compact and watch one store, and are killed at random moments.
// With RUNSTORE_TEST_PG_URL they work a queue on that server instead.
// Usage: npm run soak -- [kills] [seed]
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { openStore } from "../../dist/index.js";
import { openPostgresStore } from "../../dist/postgres.js";
import { checkControls, drainControls } from "./controls.mjs";
import { createDice } from "./dice.mjs";
import { checkPool, drain } from "./pool.mjs";

const URL_OF_SERVER = process.env.RUNSTORE_TEST_PG_URL;
const POOL = ["submit", "submit", "work", "work", "work", "work", "control", "control"];
const ROLES = URL_OF_SERVER ? POOL : [...POOL, "checkpoint", "checkpoint", "save", "save", "prune", "watch"];
const SILENT = ["prune", "watch"];
const [kills = 1000, seed = Date.now() % 1e6] = process.argv.slice(2).map(Number);
const home = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-soak-"));
process.env.TASKFLOW_AGENT_DIR = path.join(home, "agent");
const place = URL_OF_SERVER ? `soak_${process.pid}` : path.join(home, "runs");
const store = await (URL_OF_SERVER ? openPostgresStore(URL_OF_SERVER, { schema: place }) : openStore(place));
const below = createDice(seed);
const facts = [];
let started = 0;

/** Kills one worker after another in this role, each in the middle of its work. */
async function keepKilling(role) {
  while (started < kills) {
    const args = [fileURLToPath(new URL("worker.mjs", import.meta.url)), place, role, seed * 1e6 + started++];
    const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
    const lines = createInterface({ input: child.stdout }).on("line", (line) => facts.push(JSON.parse(line)));
    const ended = once(child, "close");
    // A worker lives for a number of acknowledgements, so that a slow machine gets as much done as a quick one.
    let linesLeft = SILENT.includes(role) ? 1 : 2 + below(below(10) ? 20 : 200);
    const hasWorked = new Promise((resolve) => lines.on("line", () => --linesLeft || resolve()));
    const hasIdled = once(lines, "line").then(() => sleep(10_000, undefined, { ref: false }));
    await Promise.race([hasWorked, hasIdled, ended]);
    await sleep(below(SILENT.includes(role) ? 3000 : 30));
    child.kill("SIGKILL");
    const [code] = await ended;
    if (code === null) continue;
    started = kills;
    facts.push({ warning: `a worker in the role "${role}" ended by itself, with code ${code}` });
  }
}

async function check() {
  assert.deepEqual(
    facts.filter((fact) => fact.warning),
    [],
  );
  await drain(store, below, facts);
  await drainControls(store, below, facts);
  const pool = `${await checkPool(store, facts)}, ${await checkControls(store, facts)}`;
  await store.recoverRuns();
  await store.prune();
  assert.deepEqual((await store.verify()).problems, []);
  return URL_OF_SERVER ? pool : `${pool}, ${await checkWrites()}`;
}

async function checkWrites() {
  const runs = new Map();
  for await (const { runId, flowName, status, updatedAt } of store.scanRuns()) {
    const run = await store.loadRun(runId);
    assert.deepEqual([run.flowName, run.status, run.updatedAt], [flowName, status, updatedAt], `${runId} as listed`);
    assert.notEqual(status, "running", `${runId} is running, and has no owner`);
    runs.set(runId, run);
  }
  const checkpoints = facts.filter((fact) => fact.phase);
  for (const { runId, phase, mark } of checkpoints)
    assert.equal(runs.get(runId)?.phases[phase]?.mark, mark, `${runId} ${phase}`);
  const pins = facts.filter((fact) => fact.pinned);
  for (const { pinned } of pins) assert.equal(runs.has(pinned) && (await store.readOutput(pinned, "log")).text, pinned);
  const counts = facts.flatMap((fact) => fact.count ?? []);
  assert.equal(new Set(counts).size, counts.length, "two updates gave the same count");
  assert.ok(
    counts.every((count) => count <= runs.get("counter").count),
    "the counter went back",
  );
  assert.ok(checkpoints.length > 0 && counts.length > 0, "the workers did no work");
  return `${checkpoints.length} checkpoints, ${counts.length} updates and ${pins.length} pinned runs`;
}

console.log(`${kills} kills with seed ${seed}, in ${place}`);
await store.saveRun({ runId: "counter", flowName: "counter-0", status: "paused", count: 0 });
await Promise.all(ROLES.map(keepKilling));
console.log(`Nothing lost of ${await check()}; verify is clean.`);
await store.close();
// After a failure the store stays, to be looked at.
fs.rmSync(home, { recursive: true });
