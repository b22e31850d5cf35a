// What a run writes between its claim and its end. The databases write one row for each phase.
import assert from "node:assert/strict";
import fs from "node:fs";
import { aPhase, aRun } from "../lib/data.mjs";
import { race, settle } from "../lib/measure.mjs";
import { appendWithBareCalls, checkpointWithBareCalls } from "../peers/bare-calls.mjs";
import { longRunWithBareCalls } from "../peers/bare-run.mjs";

const PHASES = Array.from({ length: 500 }, (_, n) => aPhase(n));
const plainPatch = (phase) => ({ phases: { [phase.id]: phase } });

let made = 0;
const newRun = () => ({ ...aRun(0, 0), runId: `long-${process.pid}-${made++}`, status: "running" });

function inDatabase(db, savePhase = db.savePhase) {
  const run = newRun();
  db.save(run);
  for (const phase of PHASES) savePhase(run.runId, phase);
  db.save({ ...run, status: "completed" });
  return () => db.phasesOf(run.runId);
}

function inSyncStore(store) {
  const run = newRun();
  const live = store.claimRun(run.runId, { create: run });
  for (const phase of PHASES) live.checkpoint(plainPatch(phase));
  live.finish("completed");
  return () => Object.values(store.loadRun(run.runId).phases);
}

async function inAsyncStore(store, { inFlight = 1, patchOf = plainPatch } = {}) {
  const run = newRun();
  const live = await store.claimRun(run.runId, { create: run });
  const queue = PHASES.values();
  const lane = async () => {
    for (const phase of queue) await live.checkpoint(patchOf(phase));
  };
  await Promise.all(Array.from({ length: inFlight }, lane));
  await live.finish("completed");
  return async () => Object.values((await store.loadRun(run.runId)).phases);
}

const hasAllPhases = async (readBack) => assert.equal((await readBack()).length, PHASES.length);

export async function checkpoints({ large, report }) {
  const { project, lmdb } = large;
  const bareDir = `${project}/floor`;
  for (const name of ["flow", "live"]) fs.mkdirSync(`${bareDir}/${name}`, { recursive: true });
  async function time(work, contenders, targets, rounds) {
    settle(project);
    const results = await race(contenders, { rounds, burst: 1, check: hasAllPhases });
    report.timed(`500 checkpoints, ${work}`, results, targets);
    return results;
  }
  function contendersIn(durability, inFlight) {
    const { store, ours, sqlite } = large.modes[durability];
    const path = () => `${bareDir}/${newRun().runId}`;
    const durable = durability === "power";
    const wholeRun = () => longRunWithBareCalls(bareDir, newRun().runId, PHASES);
    return {
      openStore: () => inAsyncStore(store, { inFlight }),
      ...(!inFlight && { openStoreSync: () => inSyncStore(ours) }),
      SQLite: () => inDatabase(sqlite, sqlite.savePhaseAndTime),
      "SQLite, the phase alone": () => inDatabase(sqlite),
      "bare appends": () => checkpointWithBareCalls(path(), PHASES, { durable, inFlight }),
      ...(durable && !inFlight && { "bare calls, the whole run": wholeRun }),
    };
  }
  await time('"process"', { ...contendersIn("process"), LMDB: () => inDatabase(lmdb) }, { SQLite: 0.5 }, 160);
  const synced = await time('"power"', contendersIn("power"), { SQLite: 1 }, 40);
  const floor = synced["bare calls, the whole run"].median / synced.SQLite.median;
  report.figure("The design's floor: its bare calls take", floor, "of SQLite's time");
  await time('"power", 16 in flight', contendersIn("power", 16), { SQLite: 0.5 }, 15);

  const patchOf = (phase) => ({ phases: { [phase.id]: phase }, labels: { step: phase.id } });
  const labelled = { labelled: () => inAsyncStore(large.store, { patchOf }), plain: () => inAsyncStore(large.store) };
  await time("each with a new label", labelled, { plain: 3 }, 20);
}

/** One append and one checkpoint of the same 1.3 KB, on a claimed run. */
export async function events({ large: { project, modes }, report }) {
  for (const [durability, { store }] of Object.entries(modes)) {
    const run = newRun();
    const live = await store.claimRun(run.runId, { create: run });
    const phaseAt = (step) => PHASES[step % PHASES.length];
    const contenders = {
      append: (step) => store.appendEvents(run.runId, [phaseAt(step)]),
      checkpoint: (step) => live.checkpoint(plainPatch(phaseAt(step))),
    };
    if (durability === "process")
      contenders["bare calls"] = (step) => appendWithBareCalls(`${project}/floor`, run, phaseAt(step));
    const steps = durability === "process" ? { rounds: 3000, warmUp: 3000 } : { rounds: 1000, warmUp: 200 };
    settle(project);
    report.timed(`Append an event, "${durability}"`, await race(contenders, steps), { checkpoint: 4 });
    await live.finish("completed");
    let count = 0;
    for await (const _ of store.readEvents(run.runId)) count++;
    assert.equal(count, steps.rounds + steps.warmUp);
  }
}
