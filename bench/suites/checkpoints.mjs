// A run of many phases, from its claim to its end. The databases write one row for each phase.
import assert from "node:assert/strict";
import { openStore, openStoreSync } from "../../dist/index.js";
import { aPhase, aRun } from "../lib/data.mjs";
import { race } from "../lib/measure.mjs";
import { settle } from "../lib/stores.mjs";
import { appendBare, appendBareAsync } from "../peers/bare-calls.mjs";
import { openSqlite } from "../peers/sqlite.mjs";

const PHASES = Array.from({ length: 500 }, (_, n) => aPhase(n));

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
  for (const phase of PHASES) live.checkpoint({ phases: { [phase.id]: phase } });
  live.finish("completed");
  return () => Object.values(store.loadRun(run.runId).phases);
}

async function inAsyncStore(store, inFlight) {
  const run = newRun();
  const live = await store.claimRun(run.runId, { create: run });
  const queue = PHASES.values();
  const lane = async () => {
    for (const phase of queue) await live.checkpoint({ phases: { [phase.id]: phase } });
  };
  await Promise.all(Array.from({ length: inFlight }, lane));
  await live.finish("completed");
  return async () => Object.values((await store.loadRun(run.runId)).phases);
}

export async function checkpoints({ large: { dir, project, ours, sqlite, sqliteFile, lmdb }, report }) {
  const check = async (readBack) => assert.equal((await readBack()).length, PHASES.length);
  const run = async (work, contenders, targets, rounds) => {
    settle(project);
    report.timed(`Checkpoint 500 phases${work}`, await race(contenders, { rounds, burst: 1, check }), targets);
  };
  const inSqlite = (db) => ({
    SQLite: () => inDatabase(db),
    "SQLite, with updatedAt": () => inDatabase(db, db.savePhaseAndTime),
  });
  const bare = (append, durable, inFlight) => ({
    "our calls, bare": () => append(`${project}/floor/${newRun().runId}`, PHASES, durable, inFlight),
  });
  const blocking = { runstore: () => inSyncStore(ours), ...inSqlite(sqlite), LMDB: () => inDatabase(lmdb) };
  await run("", { ...blocking, ...bare(appendBare) }, { SQLite: 0.4, LMDB: 1 }, 40);
  const viaAsync = await openStore(dir, { durability: "process" });
  const inTurn = { runstore: () => inAsyncStore(viaAsync, 1), ...inSqlite(sqlite), ...bare(appendBareAsync) };
  await run(" through openStore", inTurn, { SQLite: 1 }, 40);

  const [durable, durableAsync, full] = [openStoreSync(dir), await openStore(dir), openSqlite(sqliteFile, "power")];
  const synced = { runstore: () => inSyncStore(durable), ...inSqlite(full), ...bare(appendBare, true) };
  await run(', "power"', synced, { SQLite: 1 }, 15);
  const together = {
    runstore: () => inAsyncStore(durableAsync, 16),
    ...inSqlite(full),
    ...bare(appendBareAsync, true, 16),
  };
  await run(', "power", 16 in flight', together, { SQLite: 0.5 }, 15);
  await Promise.all([viaAsync, durable, durableAsync, full].map((store) => store.close()));
}
