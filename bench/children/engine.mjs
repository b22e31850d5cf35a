// Times runs of no-op steps on one engine, from the first submission until all are stored as completed, and prints the
// milliseconds of each round.
// Usage: <runstore|OpenWorkflow> <folder> <durability> <work as JSON>
import assert from "node:assert/strict";
import path from "node:path";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

const [name, dir, durability] = process.argv.slice(2);
const work = JSON.parse(process.argv[5]);
const { steps, slots, rounds, idleMs, isExample, runsBefore } = work;
let onReturn;

async function body(step) {
  let sum = 0;
  for (let n = 0; n < steps; n++) sum += await step(`step ${n}`, () => 1);
  onReturn();
  return sum;
}

async function example(ctx, input) {
  const findings = await ctx.step("lint", async () => [`a typo in #${input.pr}`]);
  const approval = await ctx.waitFor("approval", { timeoutMs: 86_400_000 });
  const result = approval && (await ctx.step("post", async () => `posted ${findings.length} comment`));
  onReturn();
  return result;
}

/** Each gives `start`, which submits a run and gives a function that waits for its result, and `close`. */
const ENGINES = {
  async runstore() {
    const { openStore } = await import("../../dist/index.js");
    const { defineFlow, startWorker } = await import("../../dist/worker.js");
    const store = await openStore(dir, { durability });
    const flow = defineFlow("job", isExample ? example : (ctx) => body(ctx.step));
    const worker = startWorker(store, { flows: [flow], slots });
    return {
      async start(pr) {
        const run = await (isExample ? flow.start(store, { pr }, { key: `pr-${pr}` }) : flow.start(store));
        if (isExample) await run.send("approval");
        return run.result;
      },
      close: () => worker.stop().then(() => store.close()),
    };
  },

  async OpenWorkflow() {
    const { OpenWorkflow } = await import("openworkflow");
    const { BackendSqlite } = await import("openworkflow/sqlite");
    const backend = BackendSqlite.connect(path.join(dir, "runs.db"));
    backend.db.exec(`PRAGMA synchronous = ${durability === "power" ? "FULL" : "NORMAL"}`);
    const client = new OpenWorkflow({ backend });
    const flow = client.defineWorkflow({ name: "job" }, ({ step }) => body((name, fn) => step.run({ name }, fn)));
    const worker = client.newWorker({ concurrency: slots });
    let isOpen = true;
    // Unless idleness is the point, its worker is ticked without a pause, so that storage is compared and not polling.
    async function tick() {
      for (; isOpen; await nextTurn()) await worker.tick();
    }
    const working = idleMs ? worker.start() : tick();
    async function resultOf(workflowRunId) {
      for (; ; await nextTurn()) {
        const { status, output } = await backend.getWorkflowRun({ workflowRunId });
        if (status !== "running") return output;
      }
    }
    return {
      start: async () => resultOf.bind(undefined, (await flow.run()).workflowRun.id),
      async close() {
        isOpen = false;
        await Promise.all([working, worker.stop()]);
        await backend.stop();
      },
    };
  },
};

const engine = await ENGINES[name]();
let started = 0;

async function timeRound(runs) {
  let left = runs;
  const returned = new Promise((resolve) => (onReturn = () => --left || resolve()));
  const began = performance.now();
  const results = [];
  for (let n = 0; n < runs; n++) results.push(await engine.start(started++));
  await returned;
  // No more runs than there are slots can be unfinished by now.
  await Promise.all(results.slice(-2 * slots).map((result) => result()));
  const tookMs = performance.now() - began;
  for (const result of results) assert.equal(await result(), isExample ? "posted 1 comment" : steps);
  return tookMs;
}

if (runsBefore) await timeRound(runsBefore);
const samples = [];
for (let round = 0; round < rounds; round++) {
  await sleep(idleMs ?? 0);
  samples.push(await timeRound(work.runs));
}
await engine.close();
console.log(JSON.stringify(samples));
