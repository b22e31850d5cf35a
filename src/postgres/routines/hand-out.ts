// Choosing the next run and claiming it, in one round trip. `queue/claim-next.ts` has the steps and the answers.
import { NOW, QUEUE_ORDER, treesAbove } from "../connection/sql-text.js";
import { routine } from "./define.js";

/** How many of the first due runs are tried. It only has to exceed the claims that are under way at one moment. */
const CANDIDATES = 32;
const DUE_AT_ONCE = 10_000;

const FIRST = `ORDER BY ${QUEUE_ORDER} LIMIT ${CANDIDATES}`;

export function handOutRoutines(schema: string): string[] {
  const due = `${schema}.queue WHERE state = 'due' AND run_id <> ALL (skipped)`;
  return [
    // With `by_group` it steps from one group to the next in the index, and so finds the runs that may start behind any
    // number that are held back.
    routine(
      schema,
      `first_runs(flows text[], skipped text[], full_groups text[], request jsonb, by_group boolean)
        RETURNS SETOF ${schema}.queue`,
      `BEGIN
        IF by_group THEN
          RETURN QUERY WITH RECURSIVE lanes AS (
              (SELECT flow, grp, group_name FROM ${schema}.queue WHERE state = 'due' ORDER BY flow, grp LIMIT 1)
              UNION ALL SELECT next.* FROM lanes, LATERAL (SELECT flow, grp, group_name FROM ${schema}.queue
                WHERE state = 'due' AND (flow, grp) > (lanes.flow, lanes.grp) ORDER BY flow, grp LIMIT 1) next)
            SELECT heads.* FROM (SELECT * FROM lanes WHERE CASE
                WHEN grp = ANY (full_groups) OR flow <> ALL (coalesce(flows, ARRAY[flow])) THEN false
                ELSE ${schema}.has_room(grp, ${schema}.limits_of(grp, group_name, request)) END OFFSET 0) open,
              LATERAL (SELECT * FROM ${due} AND (flow, grp) >= (open.flow, open.grp)
                ORDER BY flow, grp, ${QUEUE_ORDER} LIMIT ${CANDIDATES}) heads
            WHERE (heads.flow, heads.grp) = (open.flow, open.grp) ${FIRST};
        ELSIF flows IS NULL THEN
          RETURN QUERY SELECT * FROM ${due} ${FIRST};
        ELSE
          RETURN QUERY SELECT heads.* FROM unnest(flows) wanted, LATERAL (SELECT * FROM ${due} AND flow = wanted ${FIRST}) heads
            ${FIRST};
        END IF;
      END`,
    ),
    // A transaction takes at most one group's lock, and waits for nothing once it has it.
    routine(
      schema,
      "hand_out(flows text[], skipped text[], request jsonb, owner jsonb) RETURNS text",
      `DECLARE
        moment numeric := ${NOW}; full_groups text[] := '{}'; outcome text := 'none';
        id text; place ${schema}.queue; bounds ${schema}.limits; run record; verdict text; has_seen boolean := false;
      BEGIN
        UPDATE ${schema}.queue SET state = 'due' WHERE run_id = ANY (ARRAY(
          SELECT run_id FROM ${schema}.queue WHERE state = 'later' AND due_at <= moment::float8
          ORDER BY due_at LIMIT ${DUE_AT_ONCE} FOR NO KEY UPDATE SKIP LOCKED));
        IF FOUND THEN RETURN '["again"]'; END IF;

        FOR pass IN 1 .. 2 LOOP
          FOR place IN SELECT * FROM ${schema}.first_runs(flows, skipped, full_groups, request, pass = 2) LOOP
            has_seen := true;
            CONTINUE WHEN place.grp = ANY (full_groups);
            bounds := ${schema}.limits_of(place.grp, place.group_name, request);
            IF NOT ${schema}.has_room(place.grp, bounds) THEN full_groups := full_groups || place.grp; CONTINUE; END IF;

            id := place.run_id;
            SELECT parent, hashtextextended(body, 0) AS hash INTO run
              FROM ${schema}.runs WHERE run_id = id FOR NO KEY UPDATE SKIP LOCKED;
            -- The run may have changed before it was locked.
            IF NOT FOUND OR place IS DISTINCT FROM (SELECT queue FROM ${schema}.queue WHERE run_id = id) THEN
              outcome := 'busy'; CONTINUE;
            END IF;
            IF run.hash IS DISTINCT FROM place.plain_hash OR place.deadline <= moment
              OR EXISTS (SELECT FROM ${schema}.cancels WHERE run_id = id)
              OR (place.follows_parent AND (SELECT status FROM ${schema}.runs WHERE run_id = run.parent) = 'failed')
              OR EXISTS (${treesAbove(schema, "id")})
            THEN RETURN jsonb_build_array('decide', id); END IF;

            verdict := ${schema}.admit_to_group(place.grp, bounds);
            IF verdict = 'full' THEN RETURN '["again"]'; END IF;
            IF verdict = 'stalled' THEN full_groups := full_groups || place.grp; CONTINUE; END IF;
            UPDATE ${schema}.queue SET state = 'running', waits_for_children = false WHERE run_id = id;
            UPDATE ${schema}.runs SET status = 'running', substatus = NULL, updated_at = moment, handed_out_at = moment,
              changed = pg_current_xact_id() WHERE run_id = id RETURNING created_at, body INTO run;
            RETURN jsonb_build_array('claimed', id, ${schema}.take_lease(id, owner, moment)::text, run.created_at::text,
              moment::text)::text || chr(10) || run.body;
          END LOOP;
          EXIT WHEN NOT has_seen;
        END LOOP;
        RETURN jsonb_build_array(outcome);
      END`,
    ),
  ];
}
