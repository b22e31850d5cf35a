// Saving, loading and listing in one process.
import assert from "node:assert/strict";
import { openStore } from "../../dist/index.js";
import * as taskflow from "../../dist/taskflow.js";
import { aRun, FLOWS, idOf, scattered } from "../lib/data.mjs";
import { race } from "../lib/measure.mjs";
import { settle } from "../lib/stores.mjs";
import { loadWithBareCalls, saveWithBareCalls } from "../peers/bare-calls.mjs";
import { openFloor } from "../peers/floor.mjs";

const KEEP_ALL = { maxKeep: 0, maxAgeDays: 0 };
const of = (size) => `${size.toLocaleString("en")} runs`;
const isPage = (page) => assert.equal(page.length, 50);

/** Times saves of `run(step)`. With `isRead`, each contender has just loaded the run, as whoever saves one has. */
function raceSaves({ project, ours, floor, sqlite, lmdb }, contenders, run, { isRead, ...options }) {
  function load(step, name) {
    if (name === "floor" || name === "our calls, bare") return floor.load(run(step));
    return ({ SQLite: sqlite.load, LMDB: lmdb.load }[name] ?? ours.loadRun)(run(step).runId);
  }
  function check(saved, step, name) {
    const loaded = load(step, name);
    assert.equal(Object.keys(loaded.phases).length, Object.keys(run(step).phases).length);
    assert.ok(saved ? loaded.updatedAt === saved.updatedAt : Date.now() - loaded.updatedAt < 60_000);
  }
  const savers = Object.entries(contenders).map(([name, save]) => [name, (step) => save(run(step))]);
  settle(project);
  return race(Object.fromEntries(savers), { ...options, prepare: isRead ? load : undefined, check });
}

export async function saves({ stores, large, report }) {
  // V8 has optimised a function that runs once a save only after a few thousand.
  const steady = { rounds: 2000, warmUp: 3000, isRead: true };
  for (const store of stores) {
    const { size, project, dir, ours, floor, sqlite, lmdb } = store;
    const bare = { floor: floor.save, "our calls, bare": (run) => saveWithBareCalls(`${project}/floor`, run) };
    const all = { runstore: ours.saveRun, ...bare, SQLite: sqlite.save, LMDB: lmdb.save };
    const stored = (step) => aRun(scattered(step, size), 6, project);
    const time = async (work, contenders, run, options, atMost) =>
      report.timed(`${work}, ${of(size)}`, await raceSaves(store, contenders, run, options), atMost);

    await time("Save a whole run of 9 KB", all, stored, steady, { floor: 1.8 });
    const dropIn = { "drop-in": (run) => taskflow.saveRun(run, KEEP_ALL), floor: floor.save };
    await time("Save through the drop-in", dropIn, stored, steady, { floor: 2 });
    if (store !== large) continue;

    const untouched = (step) => stored(step + steady.warmUp + steady.rounds);
    await time("Save over a run that was not read first", { runstore: ours.saveRun, ...bare }, untouched, {
      rounds: 1500,
    });
    const viaAsync = await openStore(dir, { durability: "process" });
    const inTurn = { openStore: viaAsync.saveRun, floor: floor.save };
    await time("Save through openStore", inTurn, stored, { rounds: 1500, isRead: true });
    await viaAsync.close();
    // Large bodies go to runs of their own, so that later loads still read 9 KB.
    const own = (first, phases) => (step) => aRun(size + first + (step % 16), phases, project);
    await time("Save a whole run of 50 KB", all, own(0, 35), { rounds: 1500 }, { floor: 1.8 });
    await time("Save a whole run of 1 MB", all, own(16, 720), { rounds: 100 }, { floor: 1.8 });
  }
}

export async function loads({ stores, report }) {
  for (const { size, dir, ours, sqlite, lmdb, world, worldIds } of stores) {
    const runs = Array.from({ length: size }, (_, n) => ({ runId: idOf(n), flowName: FLOWS[n % FLOWS.length] }));
    // These three read the same folder, so each has runs of its own: a file that another has just read costs less.
    const lanes = { runstore: 1, floor: 2, "our calls, bare": 3 };
    const pick = (step, name) => scattered(step * 5 + (lanes[name] ?? 0), size);
    const bare = openFloor(dir);
    const contenders = {
      runstore: (step) => ours.loadRun(runs[pick(step, "runstore")].runId),
      floor: (step) => bare.load(runs[pick(step, "floor")]),
      "our calls, bare": (step) => loadWithBareCalls(dir, runs[pick(step, "our calls, bare")].runId),
      SQLite: (step) => sqlite.load(runs[pick(step, "SQLite")].runId),
      LMDB: (step) => lmdb.load(runs[pick(step, "LMDB")].runId),
      ...(world && { "world-local": (step) => world.load(worldIds[pick(step, "world-local")]) }),
    };
    const check = (run, step, name) => assert.equal(run.runId, idOf(pick(step, name)));
    report.timed(`Load a run, ${of(size)}`, await race(contenders, { rounds: 4000, check }), { floor: 2 });
  }
}

export async function pages({ stores, large, report }) {
  for (const { size, ours, sqlite, lmdb, world } of stores) {
    const contenders = { runstore: () => ours.listRuns().runs, SQLite: sqlite.newest, LMDB: lmdb.newest };
    const targets = size === large.size ? { SQLite: 1 / 3 } : {};
    report.timed(`Newest 50, ${of(size)}`, await race(contenders, { rounds: 4000, check: isPage }), targets);
    if (!world) continue;
    const slow = { runstore: contenders.runstore, "world-local": world.newest };
    report.timed(`Newest 50 against world-local, ${of(size)}`, await race(slow, { rounds: 3, check: isPage }));
  }

  const { size, project, dir, ours, sqlite } = large;
  const flowOf = (step) => FLOWS[step % FLOWS.length];
  const against = async (work, runstore, SQLite, check) =>
    report.timed(`${work}, ${of(size)}`, await race({ runstore, SQLite }, { rounds: 2000, check }), { SQLite: 1 });
  await against(
    "A page by flow and status",
    (step) => ours.listRuns({ flowName: flowOf(step), status: "failed" }).runs,
    (step) => sqlite.filtered(flowOf(step), "failed"),
    (page, step) =>
      assert.equal(page.filter((run) => run.flowName === flowOf(step) && run.status === "failed").length, 50),
  );
  const { runs, cursor } = ours.listRuns({ limit: Math.floor(size * 0.9) });
  const older = (page) => assert.equal(page.filter((run) => run.updatedAt <= runs.at(-1).updatedAt).length, 50);
  await against(
    "A deep page",
    () => ours.listRuns({ cursor }).runs,
    () => sqlite.after(runs.at(-1)),
    older,
  );
  const counts = FLOWS.map((flowName) => sqlite.count(flowName, "failed"));
  await against(
    "A count by flow and status",
    (step) => ours.countRuns({ flowName: flowOf(step), status: "failed" }),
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
    save: [({ ours }, n) => ours.saveRun(aRun(n)), ({ floor }, n) => floor.save(aRun(n))],
    load: [({ ours }, n) => ours.loadRun(idOf(n)), ({ floor }, n) => floor.load(aRun(n))],
    page: [({ ours }) => ours.listRuns().runs[49]],
  };
  async function compare(title, work, spread, targets) {
    settle(large.project);
    const inStore = (one) => [of(one.size), (step) => work(one, scattered(step, spread ? one.size : small.size))];
    const contenders = Object.fromEntries([large, small].map(inStore));
    report.timed(title, await race(contenders, { rounds: 2000, check: (run) => assert.ok(run.runId) }), targets);
  }
  const target = { [of(small.size)]: 1.3 };
  for (const [name, [ours, floor]] of Object.entries(works)) {
    await compare(`Growth of ${name}`, ours, false, target);
    if (!floor) continue;
    await compare(`Growth of ${name}, spread over all runs`, ours, true, target);
    await compare(`Growth of the floor's ${name}, spread over all runs`, floor, true);
  }
}
