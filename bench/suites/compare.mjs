// This checkout against the last release, over the main work on files and PostgreSQL. Under three minutes.
// --against takes a commit, or the folder of a built checkout.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import pg from "pg";
import { CHECKOUT, checkoutOf, importBuild, RELEASE_0_2_0 } from "../lib/builds.mjs";
import { aPhase, aRun, idOf, scattered } from "../lib/data.mjs";
import { race, settle } from "../lib/measure.mjs";
import { showTime } from "../lib/report.mjs";

const MAX_RATIO = 1.1;
const JOB = { flowName: "job", prompt: "Review the change, and say what a maintainer would ask for. ".repeat(8) };

export const defaults = {
  against: RELEASE_0_2_0,
  on: "process,power,sync,postgres",
  runs: 1200,
  rounds: 150,
  passes: 3,
};

const isRun = (run) => assert.ok(run.runId);
const isCompleted = (run) => assert.equal(run.status, "completed");
const claimNew = (store, runId) => store.claimRun(runId, { create: { flowName: "live" } });

/**
 * Each sets its work up on a store of `size` runs. `step` is timed, and `prepare`, `check` and `end` are not. Work that
 * takes microseconds has `repeats` times the rounds.
 */
const WORKS = {
  load: (store, size) => ({ step: (n) => store.loadRun(idOf(scattered(n, size))), check: isRun, repeats: 5 }),
  list: (store) => ({ step: () => store.listRuns(), check: ({ runs }) => assert.equal(runs.length, 50), repeats: 5 }),
  save: (store, size) => ({ step: (n) => store.saveRun(aRun(scattered(n, size))), check: isRun }),
  create: (store, size) => ({ step: (n) => store.saveRun(aRun(size + n)), check: isRun }),
  async checkpoint(store) {
    const live = await claimNew(store, "long");
    return {
      step: (n) => live.checkpoint({ phases: { [`phase-${n}`]: aPhase(n) } }),
      check: (_, n) => assert.ok(live.run.phases[`phase-${n}`]),
      end: () => live.finish("completed"),
      repeats: 3,
    };
  },
  append: (store) => ({ step: (n) => store.appendEvents(idOf(0), [aPhase(n)]) }),
  claim: (store) => ({
    prepare: (n) => store.saveRun({ ...aRun(n), runId: `paused-${n}`, status: "paused" }),
    step: async (n) => (await store.claimRun(`paused-${n}`)).finish("completed"),
    check: isCompleted,
  }),
  enqueue: (store) => ({
    step: () => store.enqueue({ ...JOB, flowName: "later" }),
    check: ({ created }) => assert.ok(created),
  }),
  claimNext: (store) => ({
    prepare: () => store.enqueue(JOB),
    step: async () => (await store.claimNext({ flows: JOB.flowName })).finish("completed"),
    check: isCompleted,
  }),
  async send(store) {
    await store.saveRun({ ...aRun(0), runId: "inbox", status: "paused" });
    return { step: (n) => store.sendMessage("inbox", "note", { n }) };
  },
  async receive(store) {
    const live = await claimNew(store, "reader");
    return {
      prepare: (n) => store.sendMessage("reader", "note", { n }),
      step: async () => live.checkpoint({ last: (await live.receive("note")).payload.n }),
      check: (_, n) => assert.equal(live.run.last, n),
      end: () => live.finish("completed"),
    };
  },
};

function onFiles(opener, durability) {
  return (build, { root }) => {
    const dir = fs.mkdtempSync(path.join(root, "store-"));
    return { open: (options) => build[opener](dir, { durability, ...options }) };
  };
}

async function onPostgres(build, { postgres }) {
  const [url, schema] = [await postgres(), `bench_${crypto.randomUUID().slice(0, 8)}`];
  async function remove() {
    const client = new pg.Client(url);
    await client.connect();
    await client.query(`DROP SCHEMA ${schema} CASCADE`).finally(() => client.end());
  }
  return { open: (options) => build.openPostgresStore(url, { schema, ...options }), remove };
}

const PLACES = {
  process: onFiles("openStore", "process"),
  power: onFiles("openStore", "power"),
  sync: onFiles("openStoreSync", "process"),
  postgres: onPostgres,
};

async function fill({ open }, size) {
  const store = await open({ durability: "process" });
  for (let n = 0; n < size; n++) await store.saveRun(aRun(n));
  await store.close();
}

async function raceWork(setUp, stores, { runs, rounds }) {
  const works = {};
  for (const [name, store] of Object.entries(stores)) works[name] = await setUp(store, runs);
  const count = rounds * (works.ours.repeats ?? 1);
  const results = await race(
    { ours: works.ours.step, theirs: works.theirs.step },
    {
      rounds: count,
      warmUp: Math.ceil(count / 3),
      burst: 5,
      prepare: (n, name) => works[name].prepare?.(n),
      check: (result, n, name) => works[name].check?.(result, n),
    },
  );
  for (const { end } of Object.values(works)) await end?.();
  return { ...results, ratio: results.ours.median / results.theirs.median };
}

/** Races every work once, on a new store for each build. */
async function onePass(builds, newPlace, context) {
  const places = [];
  const stores = {};
  for (const [name, build] of builds) {
    const place = await newPlace(build, context);
    await fill(place, context.options.runs);
    stores[name] = await place.open();
    places.push(place);
  }
  settle(context.root);
  const results = {};
  for (const [work, setUp] of context.only(WORKS)) results[work] = await raceWork(setUp, stores, context.options);
  for (const store of Object.values(stores)) await store.close();
  for (const { remove } of places) await remove?.();
  return results;
}

export async function run(context) {
  const { options, root, report } = context;
  const builds = [
    ["ours", await importBuild(CHECKOUT)],
    ["theirs", await importBuild(checkoutOf(options.against, root))],
  ];
  for (const place of options.on.split(",")) {
    assert(Object.hasOwn(PLACES, place), `--on takes ${Object.keys(PLACES).join(", ")}`);
    // Where a store lies on the disk changes its speed. So each pass has new stores, made in the other order, and the
    // pass with the middle ratio counts.
    const passes = [];
    while (passes.length < options.passes) passes.push(await onePass(builds.reverse(), PLACES[place], context));
    for (const work of Object.keys(passes[0])) {
      const sorted = passes.map((pass) => pass[work]).sort((a, b) => a.ratio - b.ratio);
      const { ours, theirs, ratio } = sorted[Math.floor(sorted.length / 2)];
      const times = `${showTime(ours.median)} against ${showTime(theirs.median)}`;
      const ratios = `passes ${sorted.map((one) => one.ratio.toFixed(2)).join(" ")}, means ${(ours.mean / theirs.mean).toFixed(2)}`;
      report.figure(`${place}, ${work} (${times}; ${ratios})`, ratio, "×", { atMost: MAX_RATIO });
    }
  }
}
