// What a pass of `queue/rescuer.ts` has to do. Apart from the claims, it reads only what is due.
import { IS_UNEXPIRED, NOW, QUEUE_ORDER, treesAbove } from "../connection/sql-text.js";
import { routine } from "./define.js";

/** A schedule that was planned this far in the future was planned by a wrong clock, as `scheduleDueAt` has it. */
const SET_BACK_MS = 3 * 3_600_000;

export function findWorkRoutines(schema: string): string[] {
  const isAsked = (id: string): string =>
    `EXISTS (SELECT FROM ${schema}.cancels WHERE cancels.run_id = ${id} AND final)`;
  const schedules = `${schema}.schedules WHERE (flows IS NULL OR flow = ANY (flows))`;
  // A run that is not of the queue is recovered only if `cancelRun` waits for it.
  const orphans = `SELECT json_agg(run_id)
    FROM (SELECT run_id, ${IS_UNEXPIRED} AND fence <> ALL (dead_fences) AS held FROM ${schema}.leases) owners
    FULL JOIN (SELECT run_id, state FROM ${schema}.queue WHERE state = 'running' ORDER BY grp) running USING (run_id)
    WHERE held IS NOT TRUE AND (state IS NOT NULL OR ${isAsked("owners.run_id")})`;
  return [
    routine(
      schema,
      "find_work(flows text[], dead_fences bigint[]) RETURNS json",
      `DECLARE moment float8 := ${NOW}; BEGIN RETURN json_strip_nulls(json_build_object(
        'orphans', (${orphans}),
        'overdue', (SELECT json_agg(run_id) FROM ${schema}.queue WHERE deadline <= moment
          AND NOT (${isAsked("queue.run_id")} AND EXISTS (${treesAbove(schema, "queue.run_id")}))),
        'ticking', (SELECT json_agg(name) FROM (SELECT name FROM ${schedules} AND next_at <= moment
          UNION ALL SELECT name FROM ${schedules} AND next_at IS NOT NULL AND planned_at > moment + ${SET_BACK_MS}) due),
        'hasFollowUps', EXISTS (SELECT FROM ${schema}.follow_ups),
        'firstDue', (SELECT run_id FROM ${schema}.queue WHERE state = 'due' ORDER BY ${QUEUE_ORDER} LIMIT 1),
        'nextInMs', least(
          (SELECT due_at FROM ${schema}.queue WHERE state = 'later' ORDER BY due_at LIMIT 1),
          (SELECT next_at FROM ${schedules} AND next_at > moment ORDER BY next_at LIMIT 1),
          (SELECT deadline FROM ${schema}.queue WHERE deadline > moment ORDER BY deadline LIMIT 1),
          (SELECT expires_at FROM ${schema}.hand_outs WHERE expires_at > moment ORDER BY expires_at LIMIT 1)) - moment));
      END`,
    ),
  ];
}
