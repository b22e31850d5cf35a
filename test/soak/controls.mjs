// Queue controls and a schedule under load, on any store. As in `pool.mjs`, each step notes what the store has
// acknowledged, and `checkControls` holds the store to those notes.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

const FLOWS = ["deploy", "call", "tick"];
const RATE = { max: 3, perMs: 400 };
const BACKLOG = 10;
const FAR_OFF = Date.UTC(2100, 0);
/** Pinned, so that no pruner takes the evidence. */
const task = (flowName, fields) => ({ flowName, pinned: true, ...fields });
/** In milliseconds, by one clock for all processes of the machine. */
const moment = () => Number(process.hrtime.bigint()) / 1e6;

/** Every process calls this when it starts. */
export async function setUpControls(store) {
  await store.setLimits("call", { rate: RATE });
  await store.setSchedule("each second", { cron: "* * * * * *", run: task("tick"), missed: "all", overlap: "allow" });
}

export async function submitControlled(store, roll, note) {
  const [key, order] = [`key-${roll(2)}`, Date.now() + roll(2000) + roll(1000) / 1000];
  const flowName = ["deploy", "call", "review", "late"][roll(4)];
  if ((await store.countRuns({ flowName, substatus: "queued" })) > BACKLOG) return;
  const options = {
    deploy: { exclusive: key },
    review: { exclusive: `review ${key}`, replace: { order } },
    late: { runAt: FAR_OFF, deadline: Date.now() + 1 + roll(200) },
  };
  const { run } = await store.enqueue(task(flowName, { key, order }), { ...options[flowName], maxAttempts: 10_000 });
  note({ kind: "controlled", runId: run.runId });
}

/** A deploy sleeps half way, and must keep its key meanwhile. */
export async function workControlled(store, roll, note) {
  const asked = moment();
  const live = await store.claimNext({ flows: FLOWS });
  if (!live) return;
  const { runId, flowName, key, hasSlept } = live.run;
  const from = moment();
  if (flowName === "call") note({ kind: "handed out", asked, answered: from });
  try {
    await sleep(roll(8));
    const to = moment();
    await live.checkpoint({ hasSlept: true });
    if (flowName === "deploy") note({ kind: "deploying", runId, key, from, to });
    await (flowName === "deploy" && !hasSlept ? live.suspend({ until: Date.now() + 20 }) : live.finish("completed"));
  } finally {
    await live.release();
  }
}

/** Stops the schedule, and works until only the newest reviews are left. A key that is stuck fails it. */
export async function drainControls(store, roll, notes, patienceMs = 120_000) {
  await store.setSchedule("each second", { paused: true });
  const deadline = Date.now() + patienceMs;
  const unfinished = async (flowName) => store.countRuns({ flowName, status: ["running", "paused", "blocked"] });
  for (const flowName of [...FLOWS, "late", "review"]) {
    while ((await unfinished(flowName)) > (flowName === "review" ? 2 : 0)) {
      if (Date.now() > deadline) assert.fail(`runs of the flow ${flowName} are stuck`);
      await workControlled(store, roll, (one) => notes.push(one));
      await sleep(5);
    }
  }
}

function checkExclusion(notes) {
  const spans = new Map();
  for (const { runId, key, from, to } of notes) {
    const earlier = spans.get(runId) ?? { from, to };
    spans.set(runId, { key, from: Math.min(from, earlier.from), to: Math.max(to, earlier.to) });
  }
  const freeAt = {};
  for (const { key, from, to } of [...spans.values()].sort((a, b) => a.from - b.from)) {
    assert.ok(from > (freeAt[key] ?? 0), `two runs of ${key} overlapped`);
    freeAt[key] = to;
  }
}

/** A hand-out happened between the call and its answer. Stores count whole milliseconds. */
function checkRate(notes) {
  for (const first of notes) {
    const within = notes.filter(
      ({ asked, answered }) => asked >= first.asked && answered < first.asked + RATE.perMs - 2,
    );
    assert.ok(within.length <= RATE.max, `${within.length} runs were handed out in one window`);
  }
}

/** Returns a line about what was checked. */
export async function checkControls(store, notes) {
  const of = (kind) => notes.filter((one) => one.kind === kind);
  const runs = [];
  for (const flowName of [...FLOWS, "late", "review"])
    for await (const { runId } of store.scanRuns({ flowName })) runs.push(await store.loadRun(runId));
  const ofFlow = (name) => runs.filter(({ flowName }) => flowName === name);
  const stored = new Set(runs.map(({ runId }) => runId));
  for (const { runId } of of("controlled")) assert.ok(stored.has(runId), `${runId} was lost`);

  checkExclusion(of("deploying"));
  checkRate(of("handed out"));
  for (const run of ofFlow("late")) assert.equal(run.$runstore.substatus, "expired", `${run.runId} did not expire`);
  for (const key of new Set(ofFlow("review").map((run) => run.key))) {
    const reviews = ofFlow("review").filter((run) => run.key === key);
    const left = reviews.filter(({ $runstore }) => $runstore.substatus !== "cancelled").map(({ order }) => order);
    assert.deepEqual(left, [Math.max(...reviews.map(({ order }) => order))], `not just the newest of ${key} is left`);
  }
  const ticks = ofFlow("tick").map(({ $runstore }) => $runstore.schedule.tick);
  const [first] = ticks.sort((a, b) => a - b);
  assert.deepEqual(
    ticks,
    ticks.map((_, count) => first + count * 1000),
    "a tick was lost or doubled",
  );
  for (const name of [...FLOWS, "late", "review"]) assert.ok(ofFlow(name).length > 0, `no run of ${name} was made`);
  return `${runs.length} runs under queue controls, ${ticks.length} of them ticks`;
}
