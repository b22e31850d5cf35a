// Keeping the tables that index the queue in step with a run: `keys`, `lines` and `queue`.
//
// The runs with one exclusive key form a line, and only the one at its head can be due. The others are `held`, so a claim
// never looks at them. Whoever changes a line holds its lock, and lets the new head go.
import { treesAbove } from "../connection/sql-text.js";
import { fieldsOf, routine } from "./define.js";

/** The columns that `placeOf` fills. */
const QUEUE = [
  ...["flow", "grp", "group_name", "state", "priority", "due_at", "queued_at", "serial"],
  ...["deadline", "follows_parent", "waits_for_children", "awaited", "not_before"],
];

const firstInLine = (schema: string, value: string, condition: string, order: string): string =>
  `(SELECT ${value} FROM ${schema}.lines WHERE exclusive = name AND ${condition} ORDER BY ${order} LIMIT 1)`;

export const placeRoutines = (schema: string): string[] => [
  // A `Line`, as the run `id` sees it.
  routine(
    schema,
    "read_line(id text, name text) RETURNS json",
    `BEGIN RETURN json_strip_nulls(json_build_object(
      'holder', ${firstInLine(schema, "run_id", "NOT is_over AND holds_key AND run_id <> id", "ticket")},
      'stopping', (SELECT queue.run_id FROM ${schema}.queue WHERE state = 'running' AND queue.run_id <> id
        AND EXISTS (SELECT FROM ${schema}.trees JOIN ${schema}.lines USING (run_id) WHERE exclusive = name)
        AND EXISTS (SELECT FROM (${treesAbove(schema, "queue.run_id")}) roots JOIN ${schema}.lines USING (run_id)
          WHERE exclusive = name AND roots.run_id <> id) LIMIT 1),
      'first', ${firstInLine(schema, "run_id", "NOT is_over", "ticket, run_id")},
      'lastTicket', ${firstInLine(schema, "ticket", "NOT is_over", "ticket DESC")},
      'replacer', ${firstInLine(schema, "json_build_object('runId', run_id, 'ticket', ticket)", "NOT is_over AND replaces", "ticket DESC")},
      'highest', ${firstInLine(schema, "json_build_object('runId', run_id, 'order', rank)", "rank IS NOT NULL AND run_id <> id", "rank DESC")}));
    END`,
  ),
  // Gives the run at the head.
  routine(
    schema,
    "advance_line(name text) RETURNS text",
    `DECLARE head text; BEGIN
      PERFORM ${schema}.lock_name('line ' || name);
      head := coalesce(${firstInLine(schema, "run_id", "NOT is_over AND holds_key", "ticket")},
        ${firstInLine(schema, "run_id", "NOT is_over", "ticket, run_id")});
      UPDATE ${schema}.queue SET state = CASE WHEN due_at <= queued_at THEN 'due' ELSE 'later' END
        WHERE run_id = head AND state = 'held';
      RETURN head;
    END`,
  ),
  routine(
    schema,
    "place_run(id text, place jsonb, hash bigint, is_new boolean) RETURNS void",
    `DECLARE
      placed ${schema}.queue := jsonb_populate_record(NULL::${schema}.queue, place -> 'queue');
      new_key text := place ->> 'key'; new_line text := place -> 'line' ->> 'exclusive'; old_line text;
    BEGIN
      IF NOT is_new THEN
        DELETE FROM ${schema}.keys WHERE run_id = id AND key IS DISTINCT FROM new_key;
        DELETE FROM ${schema}.lines WHERE run_id = id RETURNING exclusive INTO old_line;
      END IF;
      -- A run that arrives with its key, as a copy does, does not take the key from a run that has it.
      IF new_key IS NOT NULL THEN INSERT INTO ${schema}.keys VALUES (id, new_key) ON CONFLICT DO NOTHING; END IF;
      IF old_line <> coalesce(new_line, '') THEN PERFORM ${schema}.advance_line(old_line); END IF;
      IF new_line IS NOT NULL THEN
        INSERT INTO ${schema}.lines SELECT * FROM jsonb_populate_record(NULL::${schema}.lines, place -> 'line');
        IF ${schema}.advance_line(new_line) <> id AND placed.state <> 'running' THEN placed.state := 'held'; END IF;
      END IF;

      IF placed.state IS NULL THEN DELETE FROM ${schema}.queue WHERE run_id = id; RETURN; END IF;
      IF NOT place @> '{"isPlain": true}' THEN hash := NULL; END IF;
      INSERT INTO ${schema}.queue (run_id, plain_hash, ${QUEUE}) VALUES (id, hash, ${fieldsOf("placed", QUEUE)})
        ON CONFLICT (run_id) DO UPDATE SET (plain_hash, ${QUEUE}) = (hash, ${fieldsOf("placed", QUEUE)});
    END`,
  ),
];
