// The same job on other queues. Each has `add`, and `work`, which takes the next job and ends it.
import assert from "node:assert/strict";
import Database from "better-sqlite3";
import pg from "pg";
import PgBoss from "pg-boss";
import { better, defineQueue } from "plainjob";
import { URL_OF_SERVER } from "./places.mjs";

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
  const boss = await new PgBoss({ connectionString: URL_OF_SERVER, schema, supervise: false, schedule: false }).start();
  await boss.createQueue("job");
  return {
    add: (job) => boss.send("job", job),
    work: async () => boss.complete("job", (await boss.fetch("job"))[0].id),
    close: () => boss.stop({ graceful: false }),
  };
}

/** One table, and one statement for each step. */
export async function bareSql(schema) {
  const pool = new pg.Pool({ connectionString: URL_OF_SERVER });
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
