// Eight real processes checkpoint, save, prune, compact and watch one store, and are killed at random moments.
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
import { createDice } from "./dice.mjs";

const ROLES = ["checkpoint", "checkpoint", "checkpoint", "checkpoint", "save", "save", "prune", "watch"];
const [kills = 1000, seed = Date.now() % 1e6] = process.argv.slice(2).map(Number);
const home = fs.mkdtempSync(path.join(os.tmpdir(), "runstore-soak-"));
process.env.TASKFLOW_AGENT_DIR = path.join(home, "agent");
const store = await openStore(path.join(home, "runs"));
const below = createDice(seed);
const facts = [];
let started = 0;

/** Kills one worker after another in this role, each some moments after it has begun to work. */
async function keepKilling(role) {
  while (started < kills) {
    const args = [fileURLToPath(new URL("worker.mjs", import.meta.url)), store.dir, role, seed * 1e6 + started++];
    const child = spawn(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"] });
    const lines = createInterface({ input: child.stdout }).on("line", (line) => facts.push(JSON.parse(line)));
    const ended = once(child, "close");
    await Promise.race([once(lines, "line"), ended]);
    await sleep(below(below(10) ? 600 : 3000));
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
  await store.recoverRuns();
  await store.prune();
  assert.deepEqual((await store.verify()).problems, []);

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

console.log(`${kills} kills with seed ${seed}, in ${home}`);
await store.saveRun({ runId: "counter", flowName: "counter-0", status: "paused", count: 0 });
await Promise.all(ROLES.map(keepKilling));
console.log(`Nothing lost of ${await check()}; verify is clean.`);
await store.close();
// After a failure the store stays, to be looked at.
fs.rmSync(home, { recursive: true });
