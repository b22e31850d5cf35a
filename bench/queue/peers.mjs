// The same job on other queues. Each has `add`, and `work`, which takes the next job and ends it.
import assert from "node:assert/strict";
import Database from "better-sqlite3";
import pg from "pg";
import PgBoss from "pg-boss";
import { better, defineQueue } from "plainjob";
import { open, serverUrl } from "./places.mjs";

export function plainjob(file, durability) {
  const db = new Database(file);
  const queue = defineQueue({ connection: better(db) });
  if (durability === "power") db.pragma("synchronous = FULL");
  return {
    add: (job) => queue.add("job", job),
    work() {
      const { id } = queue.getAndMarkJobAsProcessing("job");
      assert.ok(JSON.parse(queue.getJobById(id).data).prompt);
      queue.markJobAsDone(id);
    },
    close: () => queue.close(),
  };
}

export async function pgBoss(schema) {
  const boss = await new PgBoss({ connectionString: serverUrl(), schema, supervise: false, schedule: false }).start();
  await boss.createQueue("job");
  return {
    add: (job) => boss.send("job", job),
    work: async () => boss.complete("job", (await boss.fetch("job"))[0].id),
    close: () => boss.stop({ graceful: false }),
  };
}

/** The least SQL that does the same on the store's own tables, with one statement for each step. */
export async function bareSql(schema) {
  const store = await open(schema);
  await store.enqueue({ flowName: "job" }).then(({ run }) => store.deleteRun(run.runId));
  await store.close();
  const pool = new pg.Pool({ connectionString: serverUrl() });
  const changed = "updated_at = $1, changed = pg_current_xact_id()";
  const add = `WITH run AS (INSERT INTO ${schema}.runs (run_id, flow, status, created_at, updated_at, changed, summary, body)
      VALUES ($2, 'job', 'paused', $1, $1, pg_current_xact_id(), '{}', $3))
    INSERT INTO ${schema}.queue (run_id, flow, grp, state, priority, due_at, queued_at, serial, waits_for_children)
      VALUES ($2, 'job', 'job', 'due', 0, $1, $1, 0, false)`;
  const claim = `WITH next AS (UPDATE ${schema}.queue SET state = 'running' WHERE run_id = (
        SELECT run_id FROM ${schema}.queue WHERE state = 'due'
        ORDER BY priority DESC, due_at, queued_at, serial, run_id LIMIT 1 FOR UPDATE SKIP LOCKED)
      RETURNING run_id),
    lease AS (INSERT INTO ${schema}.leases SELECT run_id, nextval('${schema}.fences'), 0, '', $1, now() + '30 s' FROM next
      RETURNING run_id, fence)
    UPDATE ${schema}.runs SET status = 'running', ${changed} WHERE run_id = (SELECT run_id FROM lease)
    RETURNING run_id, body, (SELECT fence FROM lease)`;
  const finish = `WITH lease AS (DELETE FROM ${schema}.leases WHERE run_id = $2 AND fence = $3 RETURNING run_id),
    place AS (DELETE FROM ${schema}.queue WHERE run_id = $2)
    UPDATE ${schema}.runs SET status = 'completed', body = $4, ${changed} WHERE run_id = (SELECT run_id FROM lease)`;
  return {
    add: (job) => pool.query(add, [Date.now(), crypto.randomUUID(), JSON.stringify(job)]),
    async work() {
      const [{ run_id, fence, body }] = (await pool.query(claim, [Date.now()])).rows;
      const { rowCount } = await pool.query(finish, [Date.now(), run_id, fence, JSON.stringify(JSON.parse(body))]);
      assert.equal(rowCount, 1);
    },
    close: () => pool.end(),
  };
}

/** The least that any queue needs: one table with one index. */
export async function oneTable(schema) {
  const pool = new pg.Pool({ connectionString: serverUrl() });
  await pool.query(`CREATE SCHEMA ${schema};
    CREATE TABLE ${schema}.jobs (id bigserial PRIMARY KEY, status text NOT NULL DEFAULT 'queued', body text NOT NULL,
      priority integer NOT NULL DEFAULT 0, run_at timestamptz NOT NULL DEFAULT now(), lease timestamptz);
    CREATE INDEX ON ${schema}.jobs (priority DESC, run_at, id) WHERE status = 'queued'`);
  const claim = `UPDATE ${schema}.jobs SET status = 'running', lease = now() + '30 s' WHERE id = (
    SELECT id FROM ${schema}.jobs WHERE status = 'queued' AND run_at <= now()
    ORDER BY priority DESC, run_at, id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id, body`;
  return {
    add: (job) => pool.query(`INSERT INTO ${schema}.jobs (body) VALUES ($1)`, [JSON.stringify(job)]),
    async work() {
      const [{ id, body }] = (await pool.query(claim)).rows;
      const finish = `UPDATE ${schema}.jobs SET status = 'completed', lease = NULL, body = $2 WHERE id = $1`;
      await pool.query(finish, [id, JSON.stringify(JSON.parse(body))]);
    },
    close: () => pool.end(),
  };
}
