// Flows for real workers that are killed at random, and the check of what they did. Each execution of a step notes
// itself, so the notes say how often a step ran and the store says which execution was recorded.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { defineFlow, NonRetryableError, startWorker } from "../../dist/worker.js";

const BACKLOG = 12;
const PARTS = ["api", "web", "cli"];
const VOTES = [0, 1, 2];
/** The soak kills more often than any default allows for. */
const ENDLESS = { maxAttempts: 10_000 };

function flowsOf(note) {
  function step(ctx, name, ms, check = () => {}) {
    async function work({ runId, attempt, add }) {
      const execution = randomUUID();
      note({ kind: "step", runId, name, attempt, execution });
      await sleep(ms);
      check(attempt);
      add({ steps: 1 });
      return execution;
    }
    return ctx.step(name, work, { retry: { ...ENDLESS, delayMs: 5, maxDelayMs: 300 } });
  }

  const part = defineFlow("soak-part", async (ctx, name) => {
    await step(ctx, "fetch", 0);
    await step(ctx, "flaky", 5, (attempt) => assert(attempt > 1));
    if (name === "cli") throw new NonRetryableError("broken");
    return name;
  });

  const order = defineFlow("soak-order", async (ctx) => {
    await Promise.all([step(ctx, "quick", 0), step(ctx, "slow", 120), ctx.sleep("nap", 20)]);
    const racers = ["left", "right"].map((name) => step(ctx, name, 10).then(() => name));
    const winner = await Promise.race([...racers, ctx.waitFor("unwanted")]);
    note({ kind: "winner", runId: ctx.runId, winner });
    const children = await Promise.allSettled(PARTS.map((name) => ctx.child(name, part, name, ENDLESS)));
    const votes = [];
    for (const _ of VOTES) votes.push((await ctx.waitFor("vote")).payload);
    await step(ctx, "last", 0);
    return { winner, votes, parts: children.map(({ value, reason }) => value ?? reason.message) };
  });
  return { order, part };
}

/** Sends what a run that has got past its race still lacks. The keys make that safe to repeat. */
async function feed(store, order) {
  for (const { runId } of (await store.listRuns({ flowName: order.name, substatus: "waiting" })).runs) {
    if (!(await store.loadRun(runId))?.phases?.api) continue;
    const { send } = order.handle(store, runId);
    try {
      await send("unwanted", null, { key: "once" });
      for (const vote of VOTES) await send("vote", vote, { key: String(vote) });
    } catch (error) {
      if (error.code !== "RUN_COMPLETED") throw error;
    }
  }
}

const unfinished = (store) => store.countRuns({ flowName: "soak-order", status: ["running", "paused", "blocked"] });

/** Starts, feeds and works on runs until the process is killed. */
export async function workOnFlows(store, note) {
  const { order, part } = flowsOf(note);
  startWorker(store, { flows: [order, part], slots: 3, onError: (error) => note({ warning: error.stack }) });
  for (;;) {
    if ((await unfinished(store)) < BACKLOG) {
      note({ kind: "started", runId: (await order.start(store, null, ENDLESS)).runId });
    }
    await feed(store, order);
    await sleep(30);
  }
}

export async function checkFlows(store, facts) {
  const { order, part } = flowsOf((fact) => facts.push(fact));
  const worker = startWorker(store, { flows: [order, part], slots: 3, onError: assert.ifError });
  const giveUpAt = Date.now() + 300_000;
  for (; (await unfinished(store)) > 0; await sleep(50)) {
    assert(Date.now() < giveUpAt, "a flow's run never ends");
    await feed(store, order);
  }
  await worker.stop();

  const notes = new Map();
  for (const fact of facts) notes.set(fact.runId, [...(notes.get(fact.runId) ?? []), fact]);
  const { runs } = await store.listRuns({ flowName: order.name, limit: 0 });
  const ids = new Set(runs.map(({ runId }) => runId));
  for (const { kind, runId } of facts) if (kind === "started") assert(ids.has(runId), `${runId} is lost`);
  let steps = 0;
  for (const runId of ids) {
    const { winner, ...rest } = await order.handle(store, runId).result();
    assert.deepEqual(rest, { votes: VOTES, parts: ["api", "web", "broken"] }, runId);
    for (const fact of notes.get(runId)) assert.equal(fact.winner ?? winner, winner, `${runId} changed its winner`);
    const unread = (await store.listMessages(runId)).map(({ name }) => name);
    assert.deepEqual(unread, ["unwanted"], `the unread messages of ${runId}`);
    const children = (await store.listRuns({ parentRunId: runId })).runs;
    assert.equal(children.length, PARTS.length, `the children of ${runId}`);
    for (const id of [runId, ...children.map((child) => child.runId)])
      steps += checkSteps(await store.loadRun(id), notes.get(id));
  }
  assert(runs.length > 0, "no flow was run");
  return `${runs.length} flows with ${steps} steps`;
}

/** Each attempt ran at most once, and the recorded one was the last. */
function checkSteps({ runId, phases, $runstore }, notes) {
  const recorded = Object.entries(phases).filter(([, { kind, status }]) => kind === "step" && status === "completed");
  for (const [name, { result }] of recorded) {
    const executions = notes.filter((fact) => fact.name === name).sort((a, b) => a.attempt - b.attempt);
    assert.equal(
      new Set(executions.map(({ attempt }) => attempt)).size,
      executions.length,
      `${runId} ${name} repeated an attempt`,
    );
    assert.equal(executions.at(-1).execution, result, `${runId} ${name} ran again after it was recorded`);
  }
  assert.equal($runstore.metrics.steps, recorded.length, `the metrics of ${runId}`);
  return recorded.length;
}
