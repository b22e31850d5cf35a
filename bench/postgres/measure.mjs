import assert from "node:assert/strict";
import os from "node:os";
import pg from "pg";
import { openPostgresStore } from "../../dist/postgres.js";
import { aPhase, scattered } from "../lib/data.mjs";
import { race } from "../lib/measure.mjs";
import { bareStore, fill, runOf } from "./bare.mjs";
import { checkPlans } from "./plans.mjs";

const SIZE = Number(process.argv[2] ?? 1_000_000);
assert(Number.isInteger(SIZE) && SIZE >= 10_000, "the number of runs must be 10000 or more");
const ROUNDS = 2000;
const TARGET = 1.5;

const url = process.env.RUNSTORE_TEST_PG_URL;
const schema = `bench_${crypto.randomUUID().slice(0, 8)}`;
// Each contender has a connection of its own, so that none finds its server process warmed up by another.
const [pool, preparedPool] = [0, 1].map(() => new pg.Pool({ connectionString: url }));
const store = await openPostgresStore(url, { schema });
const bare = { sql: bareStore(pool, schema, false), prepared: bareStore(preparedPool, schema, true) };
const contenders = (ours, theirs) => ({
  store: ours,
  sql: theirs(bare.sql, 1),
  prepared: theirs(bare.prepared, 2),
});
const wroteOneRow = (result, _, name) => assert(name === "store" || result.rowCount === 1);

/** Each contender has runs of its own, so that none finds the pages that another has just read. */
function raceSaves(numberOf) {
  const ours = (step) => store.saveRun(runOf(numberOf(step * 3)));
  const theirs = (one, slot) => (step) => one.save(runOf(numberOf(step * 3 + slot)));
  return race(contenders(ours, theirs), { rounds: ROUNDS, check: wroteOneRow });
}

async function raceCheckpoints() {
  const claims = [];
  for (const slot of [0, 1, 2]) claims.push(await store.claimRun(`live-${slot}`, { create: { flowName: "live" } }));
  const { rows } = await pool.query(`SELECT run_id, fence FROM ${schema}.leases ORDER BY run_id`);
  const patchOf = (step) => ({ phases: { [`phase-${step}`]: aPhase(step) } });
  const ours = (step) => claims[0].checkpoint(patchOf(step));
  const theirs = (one, slot) => (step) => one.checkpoint(rows[slot].run_id, rows[slot].fence, patchOf(step));
  const result = await race(contenders(ours, theirs), { rounds: ROUNDS, check: wroteOneRow });
  for (const { run_id } of rows) assert.deepEqual((await store.loadRun(run_id)).phases, claims[0].run.phases);
  return result;
}

async function racePages(starts) {
  const at = (step) => starts[step % starts.length];
  const ours = (step) => store.listRuns({ cursor: at(step).cursor });
  const theirs = (one) => (step) => one.page(at(step).last);
  const check = ({ runs }, step) => assert.deepEqual(runs, at(step).expected);
  return race(contenders(ours, theirs), { rounds: ROUNDS, check });
}

/** Places all over the store, each with the page that follows it. */
async function pageStarts() {
  const starts = [];
  for (let step = 0; step < 200; step++) {
    const { runs, cursor } = await store.listRuns({
      until: runOf(100 + scattered(step, SIZE - 100)).updatedAt,
      limit: 1,
    });
    starts.push({ cursor, last: runs[0], expected: (await bare.sql.page(runs[0])).runs });
  }
  return starts;
}

try {
  const [{ version }] = (await pool.query("SELECT current_setting('server_version') AS version")).rows;
  console.log(
    `${SIZE} runs, PostgreSQL ${version}, Node ${process.version}, ${os.cpus().length} x ${os.cpus()[0].model}\n`,
  );
  await fill(pool, schema, SIZE);
  assert.deepEqual(await store.loadRun(runOf(123).runId), runOf(123));
  const starts = await pageStarts();
  const results = {
    "page of 50": await racePages(starts),
    "save, new run": await raceSaves((n) => SIZE + n),
    "save, existing run": await raceSaves((n) => scattered(n, SIZE)),
    checkpoint: await raceCheckpoints(),
  };
  console.log("| Call | Store, median | Bare SQL | Ratio | Bare SQL, prepared | Ratio | Ratio of means |");
  console.log("| --- | --- | --- | --- | --- | --- | --- |");
  for (const [call, { store: ours, sql, prepared }] of Object.entries(results)) {
    const beside = ({ median }) => `${median.toFixed(2)} ms | ${(ours.median / median).toFixed(2)}`;
    const means = (ours.mean / sql.mean).toFixed(2);
    console.log(`| ${call} | ${ours.median.toFixed(2)} ms | ${beside(sql)} | ${beside(prepared)} | ${means} |`);
    if (ours.median > TARGET * sql.median) process.exitCode = 1;
  }
  console.log("\n| Call | Plans run | Sequential scans | Mean, while explaining |\n| --- | --- | --- | --- |");
  const planned = await checkPlans(url, schema, starts[60].cursor);
  const firstPageMs = planned.find(({ call }) => call === "first page").meanMs;
  for (const { call, plans, scanned, meanMs } of planned) {
    console.log(`| ${call} | ${plans} | ${scanned.join(", ") || "none"} | ${meanMs.toFixed(1)} ms |`);
    // Going through a whole index is no sequential scan, but is no better.
    if (plans === 0 || scanned.length > 0 || meanMs > 100 * firstPageMs) process.exitCode = 1;
  }
  if (process.exitCode)
    console.log(`\nMissed: every ratio to bare SQL within ${TARGET}, and no call that reads every run.`);
} finally {
  await store.close();
  await pool.query(`DROP SCHEMA ${schema} CASCADE`);
  await Promise.all([pool.end(), preparedPool.end()]);
}
