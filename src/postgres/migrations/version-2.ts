// The tables of the queue and of messages. `queue` and `keys` only index what the runs say.
import { IS_UNFINISHED } from "../connection/sql-text.js";

export function version2(schema: string): string {
  const text = 'text COLLATE "C"';
  const ofRun = `${text} NOT NULL REFERENCES ${schema}.runs ON DELETE CASCADE`;
  return `
    CREATE TABLE ${schema}.queue (
      run_id ${ofRun} PRIMARY KEY,
      flow ${text} NOT NULL,
      grp ${text} NOT NULL,
      state text NOT NULL CHECK (state IN ('due', 'later', 'running')),
      -- The negated priority, the due time, the time of queueing and the serial number: the lowest goes first.
      turn float8[] NOT NULL,
      waits_for_children boolean NOT NULL
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
    CREATE INDEX ON ${schema}.queue (turn, run_id) WHERE state = 'due';
    CREATE INDEX ON ${schema}.queue (flow, turn, run_id) WHERE state = 'due';
    CREATE INDEX ON ${schema}.queue (flow, grp, turn, run_id) WHERE state = 'due';
    CREATE INDEX ON ${schema}.queue ((turn[2])) WHERE state = 'later';
    CREATE INDEX ON ${schema}.queue (grp) WHERE state = 'running';
    CREATE INDEX ON ${schema}.queue (run_id) WHERE waits_for_children;
    CREATE INDEX ON ${schema}.runs (parent) WHERE parent IS NOT NULL AND ${IS_UNFINISHED};

    CREATE TABLE ${schema}.keys (run_id ${ofRun} PRIMARY KEY, key ${text} NOT NULL UNIQUE);
    CREATE TABLE ${schema}.trees (run_id ${ofRun} PRIMARY KEY, reason text);
    ALTER TABLE ${schema}.leases ADD IF NOT EXISTS process jsonb;
    ALTER TABLE ${schema}.cancels ADD final boolean NOT NULL DEFAULT false;

    -- A message that has been consumed stays only if it has a key, and then without its payload.
    CREATE TABLE ${schema}.messages (
      run_id ${ofRun},
      number bigint NOT NULL,
      name ${text} NOT NULL,
      key ${text},
      sent_at numeric NOT NULL,
      payload text,
      PRIMARY KEY (run_id, number)
    );
    CREATE UNIQUE INDEX ON ${schema}.messages (run_id, key) WHERE key IS NOT NULL;
    CREATE INDEX ON ${schema}.messages (run_id, name, number) WHERE payload IS NOT NULL;`;
}
