// The processor time of plain JSON against the last release, and of checkpoints as typed values pile up in a run.
// --against takes a commit, or the folder of a built checkout.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { CHECKOUT, checkoutOf, importBuild, RELEASE_0_2_0 } from "../lib/builds.mjs";
import { aPhase, aRun, idOf } from "../lib/data.mjs";
import { summarise } from "../lib/measure.mjs";

export const defaults = { against: RELEASE_0_2_0, bursts: 200, phases: 10_000 };

const BURST_STEPS = 25;
const RUNS = 50;

/** Of the whole process, so with the kernel and the garbage collector. */
function cpuMsOf(step, first) {
  const before = process.cpuUsage();
  for (let n = first; n < first + BURST_STEPS; n++) step(n);
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1000;
}

/** The median ratio of the first step's time to the second's, over bursts in which they take turns to go first. */
function ratioOf(steps, bursts) {
  const ratios = [];
  for (let burst = 0; burst < 1.5 * bursts; burst++) {
    const times = [];
    for (const slot of burst % 2 ? [0, 1] : [1, 0]) times[slot] = cpuMsOf(steps[slot], burst * BURST_STEPS);
    ratios.push(times[0] / times[1]);
  }
  return summarise(ratios.slice(-bursts)).median;
}

function checkpointsOf(store, runId, phaseOf, earlier = 0) {
  const live = store.claimRun(runId, { create: { flowName: "live" } });
  const step = (n) => live.checkpoint({ phases: { [`phase-${n}`]: phaseOf(n) } });
  for (let n = -earlier; n < 0; n++) step(n);
  return step;
}

const WORKS = {
  save: (store) => (n) => store.saveRun(aRun(n % RUNS)),
  load: (store) => (n) => assert.ok(store.loadRun(idOf(n % RUNS))),
  checkpoint: (store) => checkpointsOf(store, "plain", aPhase),
};

const aTypedPhase = (n) => ({ at: new Date(n), seen: new Map([["id", BigInt(n)]]), hash: Buffer.alloc(32, n) });

export async function run({ options, root, report, only }) {
  const builds = [await importBuild(CHECKOUT), await importBuild(checkoutOf(options.against, root))];
  const open = (build) => build.openStoreSync(fs.mkdtempSync(path.join(root, "store-")), { durability: "process" });
  const stores = builds.map(open);
  for (const store of stores) for (let n = 0; n < RUNS; n++) store.saveRun(aRun(n));
  for (const [work, setUp] of only(WORKS)) {
    const ratio = ratioOf(stores.map(setUp), options.bursts);
    report.figure(`Plain JSON against the last release, ${work}`, ratio, "×", { atMost: 1.05 });
  }
  const steps = [options.phases, 0].map((earlier) =>
    checkpointsOf(stores[0], `after-${earlier}`, aTypedPhase, earlier),
  );
  const work = `A typed checkpoint after ${options.phases} others, against one in a new run`;
  report.figure(work, ratioOf(steps, 40), "×", { atMost: 1.2 });
  for (const store of stores) store.close();
}
