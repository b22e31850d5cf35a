// The least SQL that does each job on the store's own tables. It checks no input, signs no receipt and sends no notice.
import { aRun, FLOWS } from "../lib/data.mjs";

export const idOf = (n) => `run-${n}`;
export const runOf = (n) => ({ ...aRun(n), runId: idOf(n), labels: { team: `t${n % 100}` } });

/** Fills the table with what saving `runOf(n)` would write, for each n below `size`. */
export async function fill(pool, schema, size) {
  const statuses = Array.from({ length: 7 }, (_, n) => aRun(n).status);
  const { phases, cwd, createdAt } = aRun(0);
  await pool.query(
    `INSERT INTO ${schema}.runs (run_id, flow, status, labels, created_at, updated_at, changed, summary, body)
     SELECT id, flow, status, ARRAY['team' || chr(9) || team], time, time, pg_current_xact_id(),
       format('{"flowName":"%s","labels":{"team":"%s"}}', flow, team),
       format('{"runId":"%s","flowName":"%s","status":"%s","createdAt":%s,"updatedAt":%s,"labels":{"team":"%s"},%s',
         id, flow, status, time, time, team, $5::text)
     FROM (SELECT 'run-' || n AS id, ($2::text[])[n % ${FLOWS.length} + 1] AS flow, ($3::text[])[n % 7 + 1] AS status,
       $4::bigint + n AS time, 't' || n % 100 AS team FROM generate_series(0, $1 - 1) n) numbered`,
    [size, FLOWS, statuses, createdAt, JSON.stringify({ phases, cwd }).slice(1)],
  );
  await pool.query(`VACUUM ANALYZE ${schema}.runs`);
}

/** With `prepared`, the server parses and plans each statement only once. */
export function bareStore(pool, schema, prepared) {
  const query = (name, text, values) => pool.query({ name: prepared ? name : undefined, text, values });
  return {
    save(run) {
      const { runId, flowName, status, labels, createdAt } = run;
      const keys = Object.entries(labels).map((label) => label.join("\t"));
      return query(
        "save",
        `INSERT INTO ${schema}.runs (run_id, flow, status, labels, created_at, updated_at, changed, summary, body)
         VALUES ($1, $2, $3, $4, $5, $6, pg_current_xact_id(), $7, $8)
         ON CONFLICT (run_id) DO UPDATE SET flow = $2, status = $3, labels = $4, created_at = $5, updated_at = $6,
           changed = pg_current_xact_id(), summary = $7, body = $8
         WHERE NOT EXISTS (SELECT FROM ${schema}.leases WHERE run_id = $1)`,
        [
          runId,
          flowName,
          status,
          keys,
          createdAt,
          Date.now(),
          JSON.stringify({ flowName, labels }),
          JSON.stringify(run),
        ],
      );
    },
    checkpoint: (runId, fence, patch) =>
      query(
        "checkpoint",
        `WITH owned AS (
           UPDATE ${schema}.runs SET updated_at = $3, changed = pg_current_xact_id()
           WHERE run_id = $1 AND EXISTS (SELECT FROM ${schema}.leases WHERE run_id = $1 AND fence = $2) RETURNING run_id)
         INSERT INTO ${schema}.patches (run_id, lines) SELECT run_id, $4 FROM owned`,
        [runId, fence, Date.now(), JSON.stringify([patch, [], []])],
      ),
    async page(last) {
      const { rows } = await query(
        "page",
        `SELECT run_id, status, created_at, updated_at, summary FROM ${schema}.runs
         WHERE (updated_at, run_id) < ($1, $2) ORDER BY updated_at DESC, run_id DESC LIMIT 51`,
        [last.updatedAt, last.runId],
      );
      const runs = rows.slice(0, 50).map((row) => {
        const { flowName, labels } = JSON.parse(row.summary);
        const [createdAt, updatedAt] = [Number(row.created_at), Number(row.updated_at)];
        return { runId: row.run_id, flowName, status: row.status, createdAt, updatedAt, labels };
      });
      return { runs };
    },
  };
}
