// One process of the soak. It works until it is killed, and prints each thing that the store has acknowledged.
import assert from "node:assert/strict";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { openStore, openStoreSync } from "../../dist/index.js";
import { openPostgresStore } from "../../dist/postgres.js";
import { setUpControls, submitControlled, workControlled } from "./controls.mjs";
import { createDice } from "./dice.mjs";
import { submit, work } from "./pool.mjs";

const [dir, role, seed] = process.argv.slice(2);
const below = createDice(Number(seed));
const say = (fact) => fs.writeSync(1, `${JSON.stringify(fact)}\n`);
const HARMLESS = ["LOCK_STOLEN", "RUN_REMOVED"];
const onWarning = (warning) => HARMLESS.includes(warning.code) || say({ warning });
const URL_OF_SERVER = process.env.RUNSTORE_TEST_PG_URL;

function open() {
  if (URL_OF_SERVER) return openPostgresStore(URL_OF_SERVER, { schema: dir, locks: { leaseMs: 2000 }, onWarning });
  // Only the asynchronous store waits for work.
  const opener = below(2) || role === "work" ? openStore : openStoreSync;
  return opener(dir, { durability: below(8) ? "process" : "power", onWarning });
}
const PHASES_PER_JOB = 300;

async function claimSomeJob(store) {
  const slot = below(5);
  const taken = await store.countRuns({ flowName: `jobs-${slot}`, status: "blocked" });
  try {
    return await store.claimRun(`job-${slot}-${taken}`, { create: { flowName: `jobs-${slot}`, phases: {} } });
  } catch (error) {
    if (error.code !== "RUN_CLAIMED") throw error;
    return sleep(2);
  }
}

const roles = {
  submit: (store) => submit(store, below, say),
  work: (store, round) =>
    work(store, below, say, `${seed}-${round}`).catch((error) => {
      // On a server, a worker that the machine starves for longer than its lease is replaced.
      if (!URL_OF_SERVER || error.code !== "CLAIM_LOST") throw error;
    }),
  async control(store, round) {
    if (round === 0) await setUpControls(store);
    await (below(3) ? workControlled : submitControlled)(store, below, say);
    await sleep(5);
  },
  /** Each phase is numbered by those before it, so a lost checkpoint or a second owner shows as an overwritten phase. */
  async checkpoint(store) {
    const live = await claimSomeJob(store);
    if (!live) return;
    const { runId, phases } = live.run;
    let count = Object.keys(phases).length;
    for (let left = below(40); left > 0; left--, count++) {
      const mark = `${seed}-${count}`;
      await live.checkpoint({ phases: { [`p${count}`]: { mark, text: "x".repeat(below(6000)) } } });
      say({ runId, phase: `p${count}`, mark });
    }
    await (count >= PHASES_PER_JOB ? live.finish("blocked") : below(2) ? live.finish("paused") : live.release());
  },

  /** Makes work for the pruner, and adds to a counter that moves from flow to flow. */
  async save(store, round) {
    const runId = `brief-${seed}-${round}`;
    const pinned = below(20) === 0;
    await store.saveRun({ runId, flowName: `brief-${below(3)}`, status: "completed", pinned });
    if (pinned) await store.writeOutput(runId, "log", runId);
    if (pinned) say({ pinned: runId });
    const bump = (run) => ({ ...run, count: run.count + 1, flowName: `counter-${below(3)}` });
    say({ count: (await store.updateRun("counter", bump)).count });
  },

  /** Closing a store that has written compacts its index. */
  async prune(store) {
    await store.recoverRuns();
    await store.prune({ policy: { maxKeep: 20 + below(200), statuses: ["completed"] } });
    const brief = await open();
    await brief.saveRun({ runId: "compactor", flowName: "compactor", status: "paused" });
    await brief.close();
  },

  async watch() {
    const store = await openStore(dir, { onWarning });
    const seen = new Map();
    for await (const { type, run } of store.watchRuns()) {
      if (run.runId.startsWith("brief-")) continue;
      assert.equal(type, "saved", `${run.runId} was reported as removed`);
      const { count, phases = {} } = await store.loadRun(run.runId);
      const progress = count ?? Object.keys(phases).length;
      assert.ok(progress >= (seen.get(run.runId) ?? 0), `${run.runId} went back in time`);
      seen.set(run.runId, progress);
    }
  },
};

const store = await open();
say({ ready: true });
for (let round = 0; ; round++) await roles[role](store, round);
