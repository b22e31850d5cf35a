// Gives a column to each value that versions 1 and 2 packed into another, and records the work that a write leaves.

import { allFollowUps, QUEUE_ORDER } from "../connection/sql-text.js";
import { FROM_SUMMARY, limitsInBlobs } from "./old-versions.js";

/** Rows come and go all the time in a table that stays small, so the usual share of dead rows is the wrong trigger. */
const VACUUM_OFTEN = "autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000";

export function version3(schema: string): string {
  const text = 'text COLLATE "C"';
  const ofRun = `${text} NOT NULL REFERENCES ${schema}.runs ON DELETE CASCADE`;
  return `
    -- Logical replication refuses to update a table that has no key.
    ALTER TABLE ${schema}.runstore ADD PRIMARY KEY (version);

    ALTER TABLE ${schema}.runs ADD grp ${text}, ADD substatus ${text}, ADD attempt bigint, ADD metrics jsonb,
      ADD last_consumed bigint, ADD handed_out_at numeric;
    UPDATE ${schema}.runs
      SET substatus = ${FROM_SUMMARY.substatus}, attempt = ${FROM_SUMMARY.attempt}, metrics = ${FROM_SUMMARY.metrics}
      WHERE summary ~ '"(substatus|attempt|metrics)":';

    CREATE INDEX ON ${schema}.runs (grp, updated_at, run_id) WHERE grp IS NOT NULL;

    -- \`plain_hash\` is the hash of the body, if the run can be handed out without a decision.
    ALTER TABLE ${schema}.queue ADD group_name text, ADD priority float8, ADD due_at float8, ADD queued_at float8,
      ADD serial float8, ADD deadline float8, ADD follows_parent boolean, ADD awaited text[] COLLATE "C",
      ADD not_before float8, ADD plain_hash bigint,
      DROP CONSTRAINT queue_state_check, ADD CHECK (state IN ('due', 'later', 'held', 'running'));
    UPDATE ${schema}.queue SET group_name = grp,
      priority = 0 - turn[1], due_at = nullif(turn[2], 'Infinity'), queued_at = turn[3], serial = turn[4];
    ALTER TABLE ${schema}.queue DROP turn;
    CREATE INDEX ON ${schema}.queue (${QUEUE_ORDER}) WHERE state = 'due';
    CREATE INDEX ON ${schema}.queue (flow, ${QUEUE_ORDER}) WHERE state = 'due';
    CREATE INDEX ON ${schema}.queue (flow, grp, ${QUEUE_ORDER}) WHERE state = 'due';
    CREATE INDEX ON ${schema}.queue (due_at) WHERE state = 'later';
    CREATE INDEX ON ${schema}.queue (deadline) WHERE deadline IS NOT NULL;

    CREATE TABLE ${schema}.lines (
      run_id ${ofRun} PRIMARY KEY,
      exclusive ${text} NOT NULL,
      ticket bigint NOT NULL,
      rank float8,
      holds_key boolean NOT NULL,
      replaces boolean NOT NULL,
      is_over boolean NOT NULL
    );
    CREATE INDEX ON ${schema}.lines (exclusive, ticket) WHERE NOT is_over AND holds_key;
    CREATE INDEX ON ${schema}.lines (exclusive, ticket, run_id) WHERE NOT is_over;
    CREATE INDEX ON ${schema}.lines (exclusive, ticket) WHERE NOT is_over AND replaces;
    CREATE INDEX ON ${schema}.lines (exclusive, rank) WHERE rank IS NOT NULL;

    CREATE TABLE ${schema}.limits (
      grp ${text} PRIMARY KEY,
      group_name text NOT NULL,
      prefix text,
      concurrency float8,
      rate_max integer,
      rate_per_ms float8,
      paused boolean
    );
    CREATE INDEX ON ${schema}.limits (grp) WHERE prefix IS NOT NULL;
    CREATE TABLE ${schema}.hand_outs (
      grp ${text},
      number bigint,
      made_at float8 NOT NULL,
      expires_at float8 NOT NULL,
      PRIMARY KEY (grp, number)
    ) WITH (${VACUUM_OFTEN});
    CREATE INDEX ON ${schema}.hand_outs (expires_at);

    -- \`next_at\` is null while the schedule is paused.
    CREATE TABLE ${schema}.schedules (
      key ${text} PRIMARY KEY,
      name text NOT NULL,
      flow ${text} NOT NULL,
      next_at float8,
      planned_at float8 NOT NULL,
      body text NOT NULL
    );
    CREATE INDEX ON ${schema}.schedules (next_at);
    CREATE INDEX ON ${schema}.schedules (planned_at);

    -- \`tree\` is the root of a cancelled tree that waits for this request to be served.
    ALTER TABLE ${schema}.cancels ADD expired boolean NOT NULL DEFAULT false, ADD tree ${text};
    CREATE INDEX ON ${schema}.cancels (tree) WHERE tree IS NOT NULL;
    CREATE TABLE ${schema}.follow_ups (
      number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
      kind text NOT NULL,
      run_id ${text} NOT NULL
    ) WITH (${VACUUM_OFTEN});
    ${allFollowUps(schema)};

    CREATE TABLE ${schema}.output_notes (run_id ${ofRun} PRIMARY KEY, tally text, limits text);
    INSERT INTO ${schema}.output_notes ${limitsInBlobs(schema)};
    DELETE FROM ${schema}.blobs WHERE kind = 'upload' AND name < '!';`;
}
