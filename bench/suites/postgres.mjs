// The PostgreSQL store beside the least SQL that does the same, and the plans that the server runs for it.
import assert from "node:assert/strict";
import pg from "pg";
import { openPostgresStore } from "../../dist/postgres.js";
import { aPhase, scattered } from "../lib/data.mjs";
import { race } from "../lib/measure.mjs";
import { bareStore, fill, runOf } from "../postgres/bare.mjs";
import { checkPlans } from "../postgres/plans.mjs";

const ROUNDS = 2000;
const TARGET = 1.5;

const contenders = (bare, ours, theirs) => ({
  store: ours,
  sql: theirs(bare.sql, 1),
  prepared: theirs(bare.prepared, 2),
});
const wroteOneRow = (result, _, name) => assert(name === "store" || result.rowCount === 1);

/** Each contender has runs of its own, so that none finds the pages that another has just read. */
function raceSaves({ store, bare }, numberOf) {
  const ours = (step) => store.saveRun(runOf(numberOf(step * 3)));
  const theirs = (one, slot) => (step) => one.save(runOf(numberOf(step * 3 + slot)));
  return race(contenders(bare, ours, theirs), { rounds: ROUNDS, check: wroteOneRow });
}

async function raceCheckpoints({ store, bare, pool, schema }) {
  const claims = [];
  for (const slot of [0, 1, 2]) claims.push(await store.claimRun(`live-${slot}`, { create: { flowName: "live" } }));
  const { rows } = await pool.query(`SELECT run_id, fence FROM ${schema}.leases ORDER BY run_id`);
  const patchOf = (step) => ({ phases: { [`phase-${step}`]: aPhase(step) } });
  const ours = (step) => claims[0].checkpoint(patchOf(step));
  const theirs = (one, slot) => (step) => one.checkpoint(rows[slot].run_id, rows[slot].fence, patchOf(step));
  const result = await race(contenders(bare, ours, theirs), { rounds: ROUNDS, check: wroteOneRow });
  for (const { run_id } of rows) assert.deepEqual((await store.loadRun(run_id)).phases, claims[0].run.phases);
  return result;
}

async function racePages({ store, bare }, starts) {
  const at = (step) => starts[step % starts.length];
  const ours = (step) => store.listRuns({ cursor: at(step).cursor });
  const theirs = (one) => (step) => one.page(at(step).last);
  const check = ({ runs }, step) => assert.deepEqual(runs, at(step).expected);
  return race(contenders(bare, ours, theirs), { rounds: ROUNDS, check });
}

/** Places all over the store, each with the page that follows it. */
async function pageStarts({ store, bare }, size) {
  const starts = [];
  for (let step = 0; step < 200; step++) {
    const { runs, cursor } = await store.listRuns({
      until: runOf(100 + scattered(step, size - 100)).updatedAt,
      limit: 1,
    });
    starts.push({ cursor, last: runs[0], expected: (await bare.sql.page(runs[0])).runs });
  }
  return starts;
}

async function measure(place, size, report) {
  const { store, pool, url, schema } = place;
  const [{ version }] = (await pool.query("SELECT current_setting('server_version') AS version")).rows;
  console.log(`${size} runs on PostgreSQL ${version}`);
  await fill(pool, schema, size);
  assert.deepEqual(await store.loadRun(runOf(123).runId), runOf(123));
  const starts = await pageStarts(place, size);
  const target = { sql: TARGET };
  report.timed("A page of 50", await racePages(place, starts), target);
  report.timed("Save a new run", await raceSaves(place, (n) => size + n), target);
  report.timed("Save an existing run", await raceSaves(place, (n) => scattered(n, size)), target);
  report.timed("Checkpoint", await raceCheckpoints(place), target);

  const planned = await checkPlans(url, schema, starts[60].cursor);
  const firstPageMs = planned.find(({ call }) => call === "first page").meanMs;
  for (const { call, plans, scanned, meanMs } of planned) {
    assert(plans > 0, `no plan was seen for ${call}`);
    report.figure(`${call}: sequential scans [${scanned.join(", ")}]`, scanned.length, "tables", { atMost: 0 });
    // Going through a whole index is no sequential scan, but is no better.
    report.figure(`${call}: time, to the first page's`, meanMs / firstPageMs, "×", { atMost: 100 });
  }
}

export const defaults = { runs: 1_000_000 };

export async function run({ options, report, postgres }) {
  assert(Number.isInteger(options.runs) && options.runs >= 10_000, "--runs must be 10000 or more");
  const url = await postgres({ shared_buffers: "2GB", max_wal_size: "8GB" });
  const schema = `bench_${crypto.randomUUID().slice(0, 8)}`;
  // Each contender has a connection of its own, so that none finds its server process warmed up by another.
  const [pool, preparedPool] = [0, 1].map(() => new pg.Pool({ connectionString: url }));
  const store = await openPostgresStore(url, { schema });
  const bare = { sql: bareStore(pool, schema, false), prepared: bareStore(preparedPool, schema, true) };
  try {
    await measure({ store, bare, pool, url, schema }, options.runs, report);
  } finally {
    await store.close();
    await pool.query(`DROP SCHEMA ${schema} CASCADE`);
    await Promise.all([pool.end(), preparedPool.end()]);
  }
}
