// The queue beside `claimRun`, itself at another size, and its peers, on files or with `--on postgres`.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { race, summarise } from "../lib/measure.mjs";
import { bareSql, oneTable, pgBoss, plainjob } from "../queue/peers.mjs";
import { multiply, onServer, open } from "../queue/places.mjs";

const [SMALL, ROUNDS] = [100, 300];
const JOB = { flowName: "job", prompt: "Review the change, and say what a maintainer would ask for. ".repeat(8) };
const FAR_OFF = Date.now() + 1e10;

/** The run's `root` and `report`, and what its options say. */
let root, report, isFiles, large;
const [places, opened] = [[], []];

function newPlace() {
  places.push(isFiles ? path.join(root, `${process.pid}-${places.length}`) : `queue_${process.pid}_${places.length}`);
  return places.at(-1);
}

function closedLater(thing) {
  opened.push(thing);
  return thing;
}

/** A store with `count` runs that are like the one that `make` stores. */
async function filled(count, make = (store) => store.enqueue({ ...JOB, runId: "filler" }), durability = "process") {
  const place = newPlace();
  const first = await open(place);
  await make(first);
  await first.close();
  await multiply(place, { ...JOB, runId: "filler" }, count - 1);
  return Object.assign(closedLater(await open(place, durability)), { place });
}

const takeNext = async (store, options) => (await store.claimNext(options)).finish("completed");

async function startWorker(place, role, durability = "process") {
  const child = fork(new URL("../queue/worker.mjs", import.meta.url), [place, role, durability]);
  const answer = async () => (await once(child, "message"))[0];
  await answer();
  return { go: (count = 1) => child.send(count) && answer(), kill: () => child.kill("SIGKILL") && once(child, "exit") };
}

async function claims() {
  for (const durability of ["process", "power"]) {
    const [next, byId] = [await filled(SMALL, undefined, durability), await filled(SMALL, undefined, durability)];
    let runId = "filler";
    const contenders = {
      claimNext: () => takeNext(next),
      claimRun: async () => (await byId.claimRun(runId)).finish("completed"),
    };
    async function check(_, __, name) {
      const { run } = await (name === "claimNext" ? next : byId).enqueue(JOB);
      if (name === "claimRun") ({ runId } = run);
    }
    report.timed(`Claim and finish, "${durability}"`, await race(contenders, { rounds: ROUNDS, check }), {
      claimRun: 1.3,
    });
  }
}

/** Times the same step in a large store and a small one. Each keeps its size. */
async function atBothSizes(work, stores, options) {
  const names = [`${large} runs`, `${SMALL} runs`];
  const refill = (store) => store.enqueue(JOB, { group: "open" });
  for (const store of stores) await refill(store);
  async function check({ runId }, _, name) {
    const store = stores[names.indexOf(name)];
    await store.deleteRun(runId);
    await refill(store);
  }
  const contenders = Object.fromEntries(names.map((name, slot) => [name, () => takeNext(stores[slot], options)]));
  report.timed(`claimNext and finish, ${work}`, await race(contenders, { rounds: ROUNDS, check }), { [names[1]]: 1.3 });
}

async function sizes() {
  const both = async (make) => [await filled(large, make), await filled(SMALL, make)];
  const filler = { ...JOB, runId: "filler" };
  const queued = await both();
  const holders = await Promise.all(queued.map((store) => store.claimNext()));
  await atBothSizes("behind a full group", queued, { concurrency: { job: 1 } });
  for (const live of holders) await live.release();
  await atBothSizes("among queued runs", queued);
  await atBothSizes("among delayed runs", await both((store) => store.enqueue(filler, { runAt: FAR_OFF })));
  await atBothSizes("among ended runs", await both((store) => store.enqueue(filler).then(() => takeNext(store))));
}

/** Times the claim alone, beside runs that may not start. */
async function controls() {
  const many = (store, options) => store.enqueueMany(Array.from({ length: 10_000 }, () => ({ run: JOB, options })));
  const limited = (limits) => (store) => store.setLimits("held", limits).then(() => many(store, { group: "held" }));
  const obstacles = {
    "10,000 runs held back by a key": (store) => many(store, { exclusive: "held" }),
    "10,000 paused runs": limited({ paused: true }),
    "10,000 runs held back by a rate": limited({ rate: { max: 1, perMs: 1e9 } }),
    async "1,000 schedules"(store) {
      for (let n = 0; n < 1000; n++) await store.setSchedule(`s${n}`, { cron: "0 0 29 2 *", run: JOB });
    },
  };
  for (const [name, obstruct] of Object.entries(obstacles)) {
    const stores = { beside: closedLater(await open(newPlace())), plain: closedLater(await open(newPlace())) };
    await obstruct(stores.beside);
    await stores.beside.claimNext();
    for (const store of Object.values(stores)) await store.enqueue(JOB);
    const contenders = { beside: () => stores.beside.claimNext(), plain: () => stores.plain.claimNext() };
    const check = (live, _, which) => live.finish("completed").then(() => stores[which].enqueue(JOB));
    report.timed(`claimNext beside ${name}`, await race(contenders, { rounds: ROUNDS, check }), { plain: 1.3 });
  }
}

/**
 * V8 compiles for about the first 2,000 runs of each process, which eight workers reach eight times later than one.
 * Eight that have a store each show what the machine allows when nothing is shared.
 */
async function workers() {
  const [batch, ends] = [1000, [5, 16, 23]];
  const total = batch * ends.at(-1);
  for (const durability of ["process", "power"]) {
    const crews = [];
    for (const [name, stores, size] of [
      ["8 working", 1, 8],
      ["1 working", 1, 1],
      ["8 with a store each", 8, 8],
    ]) {
      const places = [];
      while (places.length < stores) places.push((await filled(total / stores)).place);
      const starting = Array.from({ length: size }, (_, n) => startWorker(places[n % stores], "work", durability));
      crews.push({ name, places, all: await Promise.all(starting), times: [] });
    }
    for (let round = 0; round < ends.at(-1); round++) {
      for (const { all, times } of crews) {
        const began = performance.now();
        await Promise.all(all.map(({ go }) => go(batch / all.length)));
        times.push((performance.now() - began) / batch);
      }
    }
    for (const { all, places } of crews) {
      await Promise.all(all.map(({ kill }) => kill()));
      for (const place of places)
        assert.equal(await closedLater(await open(place)).countRuns({ status: "completed" }), total / places.length);
    }
    for (const [slot, end] of ends.entries()) {
      const start = ends[slot - 1] ?? 0;
      const part = Object.fromEntries(crews.map(({ name, times }) => [name, summarise(times.slice(start, end))]));
      const work = `Each of runs ${start * batch + 1} to ${end * batch}, "${durability}"`;
      report.timed(work, part, start > 0 ? { "1 working": 1 } : {});
    }
  }
}

async function latency() {
  const place = newPlace();
  const store = closedLater(await open(place));
  await store.enqueue(JOB, { runAt: FAR_OFF });
  const waiter = await startWorker(place, "wait");
  async function timeUntilClaim(step, act) {
    const claimed = waiter.go();
    await sleep(50 + ((step * 37) % 125));
    const began = process.hrtime.bigint();
    const [at] = await Promise.all([claimed, act()]);
    return Number(BigInt(at) - began) / 1e6;
  }
  function say(what, samples, atMost) {
    const { median, p99 } = summarise(samples);
    report.figure(`${what} (worst ${p99.toFixed(1)} ms)`, median, "ms", { atMost });
  }
  const [wakes, takeovers] = [[], []];
  for (let step = 0; step < 50; step++) wakes.push(await timeUntilClaim(step, () => store.enqueue(JOB)));
  say("From the start of enqueue to a waiting worker", wakes, 20);
  for (let step = 0; step < 15; step++) {
    await store.enqueue(JOB);
    const victim = await startWorker(place, "hold");
    await victim.go();
    takeovers.push(await timeUntilClaim(step, victim.kill));
  }
  say("From a worker's kill to its run's next owner", takeovers, 250);
  await waiter.kill();
}

async function idle() {
  const cases = [
    ["nothing", SMALL],
    ["nothing", large],
    ["8 runs", SMALL],
  ];
  const all = [];
  for (const [running, count] of cases) {
    const store = await filled(count, (first) => first.enqueue({ ...JOB, runId: "filler" }, { runAt: FAR_OFF }));
    for (let left = Number.parseInt(running, 10); left > 0; left--)
      await store.enqueue(JOB).then(() => store.claimNext());
    all.push(await startWorker(store.place, "idle"));
  }
  for (const [slot, share] of (await Promise.all(all.map(({ go }) => go()))).entries()) {
    const [running, count] = cases[slot];
    report.figure(`A waiting worker, ${count} delayed runs and ${running} running`, share, "% of a core", {
      atMost: 1,
    });
    await all[slot].kill();
  }
}

async function peers() {
  for (const durability of isFiles ? ["process", "power"] : ["power"]) {
    const store = closedLater(await open(newPlace(), durability));
    const others = isFiles
      ? { plainjob: plainjob(`${newPlace()}.db`, durability) }
      : {
          "pg-boss": await pgBoss(newPlace()),
          "bare SQL": await bareSql(newPlace()),
          "one table": await oneTable(newPlace()),
        };
    Object.values(others).forEach(closedLater);
    const all = Object.entries({ runstore: { add: store.enqueue, work: () => takeNext(store) }, ...others });
    for (const [work, step] of [
      ["Enqueue", (one) => one.add(JOB)],
      ["Take and finish", (one) => one.work()],
    ]) {
      const contenders = Object.fromEntries(all.map(([name, one]) => [name, () => step(one)]));
      report.timed(
        `${work}, "${durability}"`,
        await race(contenders, { rounds: 1000 }),
        isFiles ? {} : { "bare SQL": 1.5, ...(work !== "Enqueue" && { "pg-boss": 1.2 }) },
      );
    }
  }
}

export const defaults = { on: "files", runs: 100_000 };

export async function run(context) {
  const { options, only, postgres } = context;
  assert(["files", "postgres"].includes(options.on), "--on takes files or postgres");
  [root, report, isFiles, large] = [context.root, context.report, options.on === "files", options.runs];
  if (!isFiles) await postgres({ shared_buffers: "1GB" });
  try {
    for (const [, measure] of only({ claims, sizes, controls, workers, latency, idle, peers })) {
      await measure();
      for (const thing of opened.splice(0)) await thing.close();
    }
  } finally {
    if (!isFiles) await onServer(places.map((name) => `DROP SCHEMA IF EXISTS ${name} CASCADE`).join(";"));
  }
}
