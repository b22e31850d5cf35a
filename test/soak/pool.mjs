// A pool of workers on any store, for the soak and the chaos test. Each step notes what the store has acknowledged, and
// `checkPool` holds the store to those notes.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

const FLOW = "task";
const CONCURRENCY = 2;
const GROUPS = 4;
const BACKLOG = 30;
const PLANS = ["plain", "retry", "sleep", "approval", "parent", "doomed", "fragile"];
const VOTES = [0, 1, 2];
const CHILDREN = ["plain", "retry", "sleep"];
/** One clock for all processes of the machine. */
const moment = () => Number(process.hrtime.bigint());

/** The tasks are pinned, so that no pruner takes the evidence. */
function enqueue(store, key, plan, fields, group) {
  const task = { flowName: FLOW, pinned: true, key, plan, group, turns: [], votes: [], ...fields };
  return store.enqueue(task, { key, group, maxAttempts: plan === "fragile" ? 1 : 10_000 });
}

async function vote(store, runId) {
  for (const number of VOTES) {
    try {
      await store.sendMessage(runId, "vote", number, { key: String(number) });
    } catch (error) {
      // Another process has sent the same votes, and the run has had them all.
      if (error.code !== "RUN_COMPLETED") throw error;
    }
  }
}

/** Keys follow the clock, so that several processes submit the same task. */
export async function submit(store, roll, note) {
  if ((await store.countRuns({ flowName: FLOW, substatus: "queued" })) > BACKLOG) return sleep(20);
  const key = `at-${Math.floor(Date.now() / 20)}`;
  const { run, created } = await enqueue(store, key, PLANS[roll(PLANS.length)], {}, `group-${roll(GROUPS)}`);
  const { runId, plan } = run;
  note({ kind: "enqueued", runId, key, created });
  if (plan !== "approval" && plan !== "doomed") return;
  await sleep(roll(100));
  await (plan === "approval" ? vote(store, runId) : store.cancelRun(runId, { tree: true }));
  note({ kind: "answered", runId });
}

async function fanOut(store, live, note) {
  const { runId, spawned, group } = live.run;
  if (spawned) {
    const { runs } = await store.listRuns({ parentRunId: runId });
    note({ kind: "woken", runId, children: runs.map(({ status }) => status) });
    return live.finish("completed");
  }
  for (const plan of CHILDREN) await enqueue(store, `${runId}/${plan}`, plan, { parentRunId: runId }, group);
  return live.suspend({ children: true, patch: { spawned: true } });
}

const ENDINGS = {
  retry: (_, live) => (live.attempt < 3 ? live.requeue({ error: "again" }) : live.finish("completed")),
  sleep(_, live) {
    const notBefore = Date.now() + 50;
    return live.run.notBefore ? live.finish("completed") : live.requeue({ runAt: notBefore, patch: { notBefore } });
  },
  async approval(_, live) {
    while (live.run.votes.length < VOTES.length) {
      const message = await live.receive("vote");
      if (!message) return live.suspend({ message: "vote" });
      await live.checkpoint({ votes: [...live.run.votes, message.payload] });
    }
    return live.finish("completed");
  },
  parent: fanOut,
  doomed: fanOut,
};

/** Takes one task through one attempt. An owner numbers its turns on from what it found, so two would collide. */
export async function work(store, roll, note, token) {
  const live = await store
    .claimNext({ flows: FLOW, concurrency: CONCURRENCY, wait: true, timeoutMs: 300 })
    .catch((error) => {
      if (error.code !== "TIMEOUT") throw error;
    });
  if (!live) return;
  const { runId, plan, group, notBefore = 0 } = live.run;
  const [from, isEarly] = [moment(), Date.now() < notBefore];
  try {
    for (let left = 1 + roll(3); left > 0; left--) {
      await sleep(roll(8));
      const [turn, to] = [live.run.turns.length, moment()];
      await live.checkpoint({ turns: [...live.run.turns, token] }, { add: { turns: 1 } });
      note({ kind: "turn", runId, turn, token, group, from, to, isEarly });
    }
    await (ENDINGS[plan]?.(store, live, note) ?? live.finish("completed"));
  } finally {
    await live.release();
  }
}

/** Finishes what killed submitters began, and then works until every task has ended. */
export async function drain(store, roll, notes, patienceMs = 120_000) {
  const answered = new Set(notes.flatMap((one) => (one.kind === "answered" ? one.runId : [])));
  const unfinished = { flowName: FLOW, status: ["running", "paused", "blocked"], limit: 0 };
  for (const { runId } of (await store.listRuns(unfinished)).runs) {
    if ((await store.loadRun(runId)).plan === "approval" && !answered.has(runId)) await vote(store, runId);
  }
  const deadline = Date.now() + patienceMs;
  for (let count = 0; (await store.countRuns(unfinished)) > 0; count++) {
    if (Date.now() > deadline) assert.fail(`stuck: ${JSON.stringify((await store.listRuns(unfinished)).runs)}`);
    await work(store, roll, (one) => notes.push(one), `drain-${count}`);
  }
}

/** An owner held its run from the claim to the start of its last acknowledged checkpoint. */
function checkLimit(turns) {
  const reigns = [...new Map(turns.map((turn) => [turn.token, turn])).values()];
  const edges = reigns.flatMap(({ group, from, to }) => [
    [from, group, 1],
    [to, group, -1],
  ]);
  const held = {};
  for (const [, group, change] of edges.sort((a, b) => a[0] - b[0])) {
    held[group] = (held[group] ?? 0) + change;
    assert.ok(held[group] <= CONCURRENCY, `${group} had ${held[group]} owners`);
  }
}

/** Returns a line about what was checked. */
export async function checkPool(store, notes) {
  const of = (kind) => notes.filter((one) => one.kind === kind);
  const tasks = new Map();
  for await (const summary of store.scanRuns({ flowName: FLOW })) {
    tasks.set(summary.runId, { ...(await store.loadRun(summary.runId)), ...summary });
  }
  assert.equal(new Set([...tasks.values()].map(({ key }) => key)).size, tasks.size, "a key has two runs");
  for (const { runId, key } of of("enqueued")) assert.equal(tasks.get(runId)?.key, key, `${runId} was lost`);
  const creations = of("enqueued").filter(({ created }) => created);
  assert.equal(new Set(creations.map(({ key }) => key)).size, creations.length, "a key was created twice");

  const isDoomed = (task) => (tasks.get(task.parentRunId) ?? task).plan === "doomed";
  for (const task of tasks.values()) {
    const { runId, plan, status, substatus, turns, votes, metrics } = task;
    const mayFailAs = isDoomed(task) ? "cancelled" : plan === "fragile" ? "crashed" : "nothing";
    assert.ok(status === "completed" || substatus === mayFailAs, `${runId} is ${substatus ?? status}`);
    assert.equal(metrics?.turns ?? 0, turns.length, `${runId} has the wrong sum`);
    if (plan === "approval") assert.deepEqual(votes, VOTES, `${runId} lost a message, or had one twice`);
    const reigns = turns.filter((owner, slot) => owner !== turns[slot - 1]);
    assert.equal(new Set(reigns).size, reigns.length, `an owner of ${runId} wrote after its successor`);
  }
  for (const { runId, turn, token, isEarly } of of("turn")) {
    assert.equal(tasks.get(runId).turns[turn], token, `${runId} had two owners, or lost a checkpoint`);
    assert.ok(!isEarly, `${runId} was started before its time`);
  }
  for (const { runId, children } of of("woken")) {
    const ended = children.filter((status) => status === "completed" || status === "failed");
    assert.equal(ended.length, CHILDREN.length, `${runId} was woken with children that were ${children}`);
  }
  checkLimit(of("turn"));
  assert.ok(of("turn").length > 0, "the pool did no work");
  return `${tasks.size} queued runs with ${of("turn").length} turns`;
}
