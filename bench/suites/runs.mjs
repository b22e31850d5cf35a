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

export async function saves({ stores, large, report }) {
  for (const { size, project, dir, ours, floor, sqlite, lmdb } of stores) {
    const viaAsync = await openStore(dir, { durability: "process" });
    const sizes = size === large.size ? [6, 35, 720] : [6];
    for (const [slot, phases] of sizes.entries()) {
      // Large bodies go to runs of their own, so that later loads still read 9 KB.
      const run = (step) => aRun(slot === 0 ? scattered(step, size) : size + slot * 16 + (step % 16), phases, project);
      const loaders = { runstore: ours.loadRun, SQLite: sqlite.load, LMDB: lmdb.load };
      const check = (saved, step, name) => {
        const isBare = name === "floor" || name === "our calls, bare";
        const loaded = isBare ? floor.load(run(step)) : (loaders[name] ?? ours.loadRun)(run(step).runId);
        assert.equal(Object.keys(loaded.phases).length, phases);
        assert.ok(saved ? loaded.updatedAt === saved.updatedAt : Date.now() - loaded.updatedAt < 60_000);
      };
      const options = { rounds: slot === 2 ? 100 : 1500, check };
      const contenders = {
        runstore: (step) => ours.saveRun(run(step)),
        floor: (step) => floor.save(run(step)),
        "our calls, bare": (step) => saveWithBareCalls(`${project}/floor`, run(step)),
        SQLite: (step) => sqlite.save(run(step)),
        LMDB: (step) => lmdb.save(run(step)),
      };
      const label = ["9 KB", "50 KB", "1 MB"][slot];
      settle(project);
      report.timed(`Save a whole run of ${label}, ${of(size)}`, await race(contenders, options), { floor: 1.8 });
      if (slot > 0) continue;
      const dropIn = { "drop-in": (step) => taskflow.saveRun(run(step), KEEP_ALL), floor: contenders.floor };
      report.timed(`Save through the drop-in, ${of(size)}`, await race(dropIn, options), { floor: 2 });
      const async = { openStore: (step) => viaAsync.saveRun(run(step)), floor: contenders.floor };
      if (size === large.size) report.timed(`Save through openStore, ${of(size)}`, await race(async, options));
    }
    await viaAsync.close();
  }
}

export async function loads({ stores, report }) {
  for (const { size, dir, ours, sqlite, lmdb, world, worldIds } of stores) {
    const runs = Array.from({ length: size }, (_, n) => ({ runId: idOf(n), flowName: FLOWS[n % FLOWS.length] }));
    const pick = (step, name) => scattered(step * 5 + name.length, size);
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
    const slow = world && { runstore: contenders.runstore, "world-local": world.newest };
    if (slow)
      report.timed(`Newest 50 against world-local, ${of(size)}`, await race(slow, { rounds: 10, check: isPage }));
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
