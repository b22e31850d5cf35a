// The routines of the queue. `save_run` and `add_patches` wrap those of version 1, and their new arguments have defaults,
// so a process that has not yet seen the version rise calls them correctly.

import { lineOf, literal, NOW } from "../connection/sql-text.js";
import { routine } from "./1-routines.js";

/** How many of the first due runs are tried. It only has to exceed the claims that are under way at one moment. */
const CANDIDATES = 64;

export function queueRoutines(schema: string): string {
  const define = (head: string, body: string): string => routine(schema, head, body, "CREATE");
  const saveTypes = "text, text, text, text, text[], text, text, numeric, numeric, boolean, bigint, boolean";
  const firstDue = (condition: string): string =>
    `SELECT run_id, grp, turn FROM ${schema}.queue WHERE state = 'due' AND ${condition}
     ORDER BY turn, run_id LIMIT ${CANDIDATES}`;
  const mayGo = "grp <> ALL (full_groups) AND run_id <> ALL (skipped)";
  // An owner whose lease has run out may go on, so it counts until its fence has been taken away.
  const holders = `${schema}.queue JOIN ${schema}.leases USING (run_id) WHERE state = 'running' AND fence IS NOT NULL`;
  const limitOf = (group: string): string => `coalesce(limits[array_position(limited, ${group})], other_limit)`;

  return [
    `ALTER FUNCTION ${schema}.save_run(${saveTypes}) RENAME TO save_row;`,
    `ALTER FUNCTION ${schema}.add_patches(text, bigint, text) RENAME TO add_lines;`,
    define(
      "consume(id text, names text[], marks bigint[]) RETURNS void",
      `BEGIN FOR slot IN 1 .. coalesce(cardinality(names), 0) LOOP
        DELETE FROM ${schema}.messages
          WHERE run_id = id AND name = names[slot] AND number <= marks[slot] AND payload IS NOT NULL AND key IS NULL;
        UPDATE ${schema}.messages SET payload = NULL
          WHERE run_id = id AND name = names[slot] AND number <= marks[slot] AND payload IS NOT NULL;
      END LOOP; END`,
    ),
    // A run that arrives with its key, as a copy does, does not take the key from a run that has it.
    define(
      `index_run(id text, new_flow text, new_key text, new_group text, new_state text, new_turn float8[],
        children boolean) RETURNS void`,
      `BEGIN
        DELETE FROM ${schema}.keys WHERE run_id = id AND key IS DISTINCT FROM new_key;
        IF new_key IS NOT NULL THEN INSERT INTO ${schema}.keys VALUES (id, new_key) ON CONFLICT DO NOTHING; END IF;
        IF new_state IS NULL THEN DELETE FROM ${schema}.queue WHERE run_id = id; RETURN; END IF;
        INSERT INTO ${schema}.queue VALUES (id, new_flow, new_group, new_state, new_turn, children)
          ON CONFLICT (run_id) DO UPDATE
          SET flow = new_flow, grp = new_group, state = new_state, turn = new_turn, waits_for_children = children;
      END`,
    ),
    // The answer ends in 1 while a tree is being cancelled.
    define(
      `save_run(id text, new_flow text, new_status text, new_parent text, new_labels text[], new_summary text,
        new_body text, created numeric, updated numeric, if_absent boolean, the_fence bigint, keep_lease boolean,
        names text[] = NULL, marks bigint[] = NULL, new_key text = NULL, new_group text = NULL, new_state text = NULL,
        new_turn float8[] = NULL, children boolean = NULL) RETURNS text`,
      `DECLARE times text := ${schema}.save_row(id, new_flow, new_status, new_parent, new_labels, new_summary, new_body,
        created, updated, if_absent, the_fence, keep_lease);
      BEGIN
        -- An owner keeps its place in its group, whatever status it checkpoints.
        IF NOT keep_lease OR new_state = 'running' THEN
          PERFORM ${schema}.index_run(id, new_flow, new_key, new_group, new_state, new_turn, children);
        END IF;
        IF names IS NOT NULL THEN PERFORM ${schema}.consume(id, names, marks); END IF;
        RETURN times || ' ' || EXISTS (SELECT FROM ${schema}.trees ORDER BY run_id)::integer;
      END`,
    ),
    define(
      `add_patches(id text, the_fence bigint, new_lines text, new_labels text[] = NULL, new_summary text = NULL,
        names text[] = NULL, marks bigint[] = NULL) RETURNS text`,
      `DECLARE updated text := ${schema}.add_lines(id, the_fence, new_lines); BEGIN
        IF new_summary IS NOT NULL THEN
          UPDATE ${schema}.runs SET labels = new_labels, summary = new_summary WHERE run_id = id;
          PERFORM ${schema}.consume(id, names, marks);
        END IF;
        RETURN updated;
      END`,
    ),
    // Whoever holds a group's lock for a second has stalled, and must not hold up the other groups.
    define(
      "lock_group(name text) RETURNS boolean SET lock_timeout = 1000",
      `DECLARE key bigint := hashtextextended(${literal(`${schema} group `)} || name, 0); BEGIN
        IF pg_try_advisory_xact_lock(key) THEN RETURN true; END IF;
        BEGIN
          PERFORM pg_advisory_xact_lock(key);
          RETURN true;
        EXCEPTION WHEN lock_not_available THEN RETURN false;
        END;
      END`,
    ),
    // Locks the run that is to be handed out, and its group if that has a limit. `queue/claim-next.ts` has the steps
    // and the answers. A transaction takes at most one group's lock, and waits for nothing once it has it.
    define(
      `next_run(flows text[], limited text[], limits float8[], other_limit float8, skipped text[]) RETURNS text
        SET jit = off`,
      `DECLARE
        moment float8 := ${NOW};
        full_groups text[] := '{}'; ids text[]; id text; its_group text; its_reason text; outcome text := 'none';
      BEGIN
        PERFORM FROM ${schema}.queue WHERE state = 'later' AND turn[2] <= moment ORDER BY turn[2] LIMIT 1
          FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN RETURN 'behind'; END IF;
        IF other_limit = 0 THEN RETURN 'none'; END IF;
        IF other_limit IS NOT NULL OR cardinality(limited) > 0 THEN
          full_groups := ARRAY(
            SELECT grp FROM ${holders} GROUP BY grp HAVING count(*) >= ${limitOf('grp COLLATE "default"')}
            UNION ALL SELECT name FROM unnest(limited, limits) AS given (name, most) WHERE most = 0);
        END IF;
        FOR pass IN 1 .. 2 LOOP
          IF pass = 2 THEN
            -- The first runs are all in full groups. This steps from one group to the next in the index.
            ids := ARRAY(
              WITH RECURSIVE lanes AS (
                (SELECT flow, grp FROM ${schema}.queue WHERE state = 'due' ORDER BY flow, grp LIMIT 1)
                UNION ALL SELECT next.* FROM lanes, LATERAL (SELECT flow, grp FROM ${schema}.queue
                  WHERE state = 'due' AND (flow, grp) > (lanes.flow, lanes.grp) ORDER BY flow, grp LIMIT 1) next)
              SELECT run_id FROM lanes, LATERAL (SELECT run_id, turn FROM ${schema}.queue
                WHERE state = 'due' AND flow = ANY (ARRAY[lanes.flow]) AND grp = ANY (ARRAY[lanes.grp])
                  AND run_id <> ALL (skipped)
                ORDER BY flow, grp, turn, run_id LIMIT ${CANDIDATES}) heads
              WHERE lanes.grp <> ALL (full_groups) AND (flows IS NULL OR lanes.flow = ANY (flows))
              ORDER BY turn, run_id LIMIT ${CANDIDATES});
          ELSIF flows IS NULL THEN
            ids := ARRAY(SELECT run_id FROM (${firstDue("true")}) heads WHERE ${mayGo} ORDER BY turn, run_id);
          ELSE
            ids := ARRAY(SELECT run_id FROM (
                SELECT heads.* FROM unnest(flows) wanted, LATERAL (${firstDue("flow = wanted")}) heads
                ORDER BY turn, run_id LIMIT ${CANDIDATES}) heads
              WHERE ${mayGo} ORDER BY turn, run_id);
          END IF;
          FOREACH id IN ARRAY ids LOOP
            PERFORM FROM ${schema}.runs WHERE run_id = id FOR NO KEY UPDATE SKIP LOCKED;
            IF NOT FOUND THEN outcome := 'busy'; CONTINUE; END IF;
            SELECT grp INTO its_group FROM ${schema}.queue
              WHERE run_id = id AND state || '' = 'due' AND (flows IS NULL OR flow = ANY (flows));
            IF NOT FOUND THEN outcome := 'busy'; CONTINUE; END IF;
            IF EXISTS (SELECT FROM ${schema}.trees) THEN
              SELECT reason INTO its_reason FROM ${schema}.trees WHERE run_id IN (${lineOf(schema, "id")}) LIMIT 1;
              IF FOUND THEN RETURN concat_ws(' ', 'cancel', id, its_reason); END IF;
            END IF;
            CONTINUE WHEN its_group = ANY (full_groups);
            IF ${limitOf("its_group")} IS NOT NULL THEN
              IF NOT ${schema}.lock_group(its_group) THEN full_groups := full_groups || its_group; CONTINUE; END IF;
              IF (SELECT count(*) FROM ${holders} AND grp = its_group) >= ${limitOf("its_group")} THEN
                RETURN 'again';
              END IF;
            END IF;
            RETURN 'claim ' || id;
          END LOOP;
        END LOOP;
        RETURN outcome;
      END`,
    ),
  ].join("\n");
}
