// The first tables. JSON is kept as text, because `jsonb` refuses NUL and lone surrogates and reorders keys. Ids are compared
// as bytes, so that the order of runs is the file store's under any collation. Times are `numeric`, which holds any
// JavaScript number exactly.
import { literal } from "../connection/sql-text.js";

export function version1(schema: string): string {
  const id = 'text COLLATE "C"';
  const ofRun = `${id} NOT NULL REFERENCES ${schema}.runs ON DELETE CASCADE`;
  // Several times faster than the default, but not in every build.
  const compress = `BEGIN
    ALTER TABLE ${schema}.runs ALTER body SET COMPRESSION lz4;
    ALTER TABLE ${schema}.patches ALTER lines SET COMPRESSION lz4;
    ALTER TABLE ${schema}.pieces ALTER data SET COMPRESSION lz4;
  EXCEPTION WHEN feature_not_supported THEN NULL; END`;
  return `
    CREATE TABLE ${schema}.runstore (version integer NOT NULL, retention text, swept_at timestamptz);
    INSERT INTO ${schema}.runstore (version) VALUES (1);

    CREATE TABLE ${schema}.runs (
      run_id ${id} PRIMARY KEY,
      flow ${id} NOT NULL,
      status ${id} NOT NULL,
      parent ${id},
      labels text[] COLLATE "C",
      created_at numeric NOT NULL,
      updated_at numeric NOT NULL,
      changed xid8 NOT NULL,
      summary text NOT NULL,
      body text NOT NULL
    );
    CREATE INDEX ON ${schema}.runs (updated_at, run_id);
    CREATE INDEX ON ${schema}.runs (created_at, run_id);
    CREATE INDEX ON ${schema}.runs (flow, updated_at, run_id);
    CREATE INDEX ON ${schema}.runs (flow, created_at, run_id);
    CREATE INDEX ON ${schema}.runs (status, updated_at, run_id);
    CREATE INDEX ON ${schema}.runs (status, created_at, run_id);
    CREATE INDEX ON ${schema}.runs (parent, updated_at, run_id) WHERE parent IS NOT NULL;
    CREATE INDEX ON ${schema}.runs USING gin (labels) WITH (fastupdate = off) WHERE labels IS NOT NULL;
    CREATE INDEX ON ${schema}.runs (changed);

    CREATE SEQUENCE ${schema}.fences;
    CREATE TABLE ${schema}.leases (
      run_id ${ofRun} PRIMARY KEY,
      fence bigint,
      pid integer NOT NULL,
      host text NOT NULL,
      claimed_at numeric NOT NULL,
      expires_at timestamptz NOT NULL
    );
    CREATE TABLE ${schema}.patches (
      run_id ${ofRun},
      number bigint GENERATED ALWAYS AS IDENTITY,
      lines text NOT NULL,
      PRIMARY KEY (run_id, number)
    );
    -- A few runs have all the patches. Knowing that, the planner would read the whole table for any other run too.
    ALTER TABLE ${schema}.patches ALTER run_id SET (n_distinct = -0.5);
    CREATE TABLE ${schema}.cancels (
      run_id ${id} PRIMARY KEY,
      reason text,
      requested_at timestamptz NOT NULL DEFAULT now()
    );

    CREATE TABLE ${schema}.blobs (
      blob bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
      run_id ${ofRun},
      kind text NOT NULL CHECK (kind IN ('output', 'upload', 'events')),
      name ${id} NOT NULL,
      size bigint NOT NULL DEFAULT 0,
      cuts integer NOT NULL DEFAULT 0,
      expires_at timestamptz
    );
    CREATE INDEX ON ${schema}.blobs (run_id, kind, name);
    CREATE INDEX ON ${schema}.blobs (expires_at) WHERE expires_at IS NOT NULL;
    CREATE TABLE ${schema}.pieces (
      blob bigint NOT NULL REFERENCES ${schema}.blobs ON DELETE CASCADE,
      start bigint NOT NULL,
      data bytea NOT NULL,
      PRIMARY KEY (blob, start)
    );

    CREATE TABLE ${schema}.removals (
      changed xid8 NOT NULL DEFAULT pg_current_xact_id(),
      run_id ${id} NOT NULL,
      removed_at timestamptz NOT NULL DEFAULT now(),
      PRIMARY KEY (changed, run_id)
    );
    CREATE TABLE ${schema}.receipts (
      writer uuid PRIMARY KEY,
      number bigint NOT NULL,
      answer text NOT NULL,
      void boolean NOT NULL DEFAULT false,
      signed_at timestamptz NOT NULL DEFAULT now()
    );
    DO ${literal(compress)};`;
}
