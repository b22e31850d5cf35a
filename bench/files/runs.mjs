// Saving, loading and listing in one process.
import assert from "node:assert/strict";
import * as taskflow from "../../dist/taskflow.js";
import { aRun, FLOWS, idOf, scattered } from "../lib/data.mjs";
import { race, settle } from "../lib/measure.mjs";
import { loadWithBareCalls, saveWithBareCalls } from "../peers/bare-calls.mjs";
import { openFloor } from "../peers/floor.mjs";

const KEEP_ALL = { maxKeep: 0, maxAgeDays: 0 };
const of = (size) => `${size.toLocaleString("en")} runs`;
const runsIn = (page) => page.runs ?? page;
const isPage = (page) => assert.equal(runsIn(page).length, 50);

/** How each contender saves a run, and loads it again. */
function saversOf({ project, floor, lmdb, modes }, durability) {
  const { store, ours, sqlite } = modes[durability];
  const byId = (load) => (run) => load(run.runId);
  const durable = {
    openStore: { save: store.saveRun, load: byId(store.loadRun) },
    openStoreSync: { save: ours.saveRun, load: byId(ours.loadRun) },
    SQLite: { save: sqlite.save, load: byId(sqlite.load) },
  };
  if (durability === "power") return durable;
  const bare = { save: (run) => saveWithBareCalls(`${project}/floor`, run), load: floor.load };
  return { ...durable, LMDB: { save: lmdb.save, load: byId(lmdb.load) }, floor, "bare calls": bare };
}

/**
 * Times saves of `run(step)`. Contenders share folders, so each has a lane of runs of its own. With `isRead`, each
 * has just loaded the run, as whoever saves one has.
 */
function raceSaves(savers, run, { isRead, ...options }) {
  const names = Object.keys(savers);
  const runOf = (step, name) => run(step * names.length + names.indexOf(name));
  const load = (step, name) => savers[name].load(runOf(step, name));
  async function check(saved, step, name) {
    const loaded = await load(step, name);
    assert.equal(Object.keys(loaded.phases).length, Object.keys(runOf(step, name).phases).length);
    assert.ok(saved ? loaded.updatedAt === saved.updatedAt : Date.now() - loaded.updatedAt < 60_000);
  }
  const contenders = names.map((name) => [name, (step) => savers[name].save(runOf(step, name))]);
  return race(Object.fromEntries(contenders), { ...options, prepare: isRead ? load : undefined, check });
}

export async function saves({ stores, large, report }) {
  // V8 has optimised a function that runs once a save only after a few thousand.
  const steady = { rounds: 2000, warmUp: 2000, isRead: true };
  for (const each of stores) {
    const { size, project, ours, floor } = each;
    const all = saversOf(each, "process");
    const stored = (step) => aRun(scattered(step, size), 6, project);
    async function time(work, savers, run, options, atMost) {
      settle(project);
      report.timed(`${work}, ${of(size)}`, await raceSaves(savers, run, options), atMost);
    }

    await time('Save 9 KB, "process"', all, stored, steady, { floor: 2.5 });
    if (each !== large) continue;
    await time('Save 9 KB, "power"', saversOf(each, "power"), stored, { rounds: 500, isRead: true });
    const dropIn = { save: (run) => taskflow.saveRun(run, KEEP_ALL), load: (run) => ours.loadRun(run.runId) };
    await time("Save through the drop-in", { "drop-in": dropIn, floor }, stored, steady);
    const unread = { openStore: all.openStore, floor };
    await time("Save over a run that was not read first", unread, (step) => stored(step + 1), { rounds: 1000 });
    // Large bodies go to runs of their own, so that later loads still read 9 KB. All stores get the same ones, since
    // their counts are compared. 17 is prime, so each lane comes to every run.
    const own = (first, phases) => (step) => aRun(size + first + (step % 17), phases, project);
    await time("Save 50 KB", all, own(0, 35), { rounds: 500 }, { floor: 2.5 });
    await time("Save 1 MB", all, own(17, 720), { rounds: 60 }, { floor: 2.5 });
  }
}

export async function loads({ stores, report }) {
  for (const { size, dir, store, ours, sqlite, lmdb, world, worldIds } of stores) {
    const runs = Array.from({ length: size }, (_, n) => ({ runId: idOf(n), flowName: FLOWS[n % FLOWS.length] }));
    const bare = openFloor(dir);
    const loaders = {
      openStore: (n) => store.loadRun(runs[n].runId),
      openStoreSync: (n) => ours.loadRun(runs[n].runId),
      SQLite: (n) => sqlite.load(runs[n].runId),
      LMDB: (n) => lmdb.load(runs[n].runId),
      floor: (n) => bare.load(runs[n]),
      "bare calls": (n) => loadWithBareCalls(dir, runs[n]),
      ...(world && { "world-local": (n) => world.load(worldIds[n]) }),
    };
    // Four of them read the same folder, so each has a lane of runs of its own: a file that another has just read costs
    // less. A run's first read costs more, so the warm-up goes through the whole lane.
    const names = Object.keys(loaders);
    const lane = Math.floor(size / names.length);
    const pick = (step, name) => scattered((step % lane) * names.length + names.indexOf(name), size);
    const contenders = Object.fromEntries(names.map((name) => [name, (step) => loaders[name](pick(step, name))]));
    const check = (run, step, name) => assert.equal(run.runId, idOf(pick(step, name)));
    const results = await race(contenders, { rounds: 4000, warmUp: Math.max(3000, lane), check });
    report.timed(`Load 9 KB, ${of(size)}`, results, { floor: 2 });
  }
}

export async function pages({ stores, large, report }) {
  for (const { size, store, ours, sqlite, lmdb, world } of stores) {
    const contenders = {
      openStore: () => store.listRuns(),
      openStoreSync: () => ours.listRuns(),
      SQLite: sqlite.newest,
      LMDB: lmdb.newest,
    };
    const targets = size === large.size ? { SQLite: 0.3 } : {};
    report.timed(
      `Newest 50, ${of(size)}`,
      await race(contenders, { rounds: 4000, warmUp: 3000, check: isPage }),
      targets,
    );
    if (!world) continue;
    const slow = await race({ world: world.newest }, { rounds: 5, check: isPage });
    report.figure(`Newest 50 in world-local, ${of(size)}`, slow.world.median, "ms");
  }

  const { size, project, dir, store, ours, sqlite } = large;
  const flowOf = (step) => FLOWS[step % FLOWS.length];
  const against = async (work, openStore, SQLite, check) =>
    report.timed(`${work}, ${of(size)}`, await race({ openStore, SQLite }, { rounds: 2000, check }));
  await against(
    "A page by flow and status",
    (step) => store.listRuns({ flowName: flowOf(step), status: "failed" }),
    (step) => sqlite.filtered(flowOf(step), "failed"),
    (page, step) =>
      assert.equal(runsIn(page).filter((run) => run.flowName === flowOf(step) && run.status === "failed").length, 50),
  );
  const { runs, cursor } = ours.listRuns({ limit: Math.floor(size * 0.9) });
  const older = (page) => assert.equal(runsIn(page).filter((run) => run.updatedAt <= runs.at(-1).updatedAt).length, 50);
  await against(
    "A deep page",
    () => store.listRuns({ cursor }),
    () => sqlite.after(runs.at(-1)),
    older,
  );
  const counts = FLOWS.map((flowName) => sqlite.count(flowName, "failed"));
  await against(
    "A count by flow and status",
    (step) => store.countRuns({ flowName: flowOf(step), status: "failed" }),
    (step) => sqlite.count(flowOf(step), "failed"),
    (count, step) => assert.equal(count, counts[step % FLOWS.length]),
  );

  for (let n = 0; n < 50; n++) ours.saveRun(aRun(n));
  const [newest, bare] = [ours.listRuns().runs, openFloor(dir)];
  const whole = { "drop-in": () => taskflow.listRuns(project, 50), floor: () => newest.map(bare.load) };
  report.timed(`Drop-in listRuns(cwd, 50), ${of(size)}`, await race(whole, { rounds: 300, check: isPage }), {
    floor: 1.5,
  });
}

/**
 * The same work in the largest store and the smallest. Going through all of a large store also outgrows the
 * processor's and the kernel's caches, which slows a bare read as well. So each is timed on the same 100 runs in both
 * stores, and then on all runs, with the floor's growth beside it.
 */
export async function growth({ stores: [small], large, report }) {
  const works = {
    Save: [({ store }, n) => store.saveRun(aRun(n)), ({ floor }, n) => floor.save(aRun(n))],
    Load: [({ store }, n) => store.loadRun(idOf(n)), ({ floor }, n) => floor.load(aRun(n))],
    "Newest 50": [async ({ store }) => (await store.listRuns()).runs[49]],
  };
  async function compare(title, work, spread, targets) {
    settle(large.project);
    const inStore = (one) => [of(one.size), (step) => work(one, scattered(step, spread ? one.size : small.size))];
    const contenders = Object.fromEntries([large, small].map(inStore));
    report.timed(title, await race(contenders, { rounds: 2000, check: (run) => assert.ok(run.runId) }), targets);
  }
  const target = { [of(small.size)]: 1.3 };
  for (const [name, [ours, floor]] of Object.entries(works)) {
    await compare(`${name}, the same runs in both`, ours, false, target);
    if (!floor) continue;
    await compare(`${name}, spread over all runs`, ours, true, target);
    await compare(`${name} with the floor, spread over all runs`, floor, true);
  }
}
