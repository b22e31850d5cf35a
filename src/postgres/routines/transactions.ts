// How every write begins and ends.

import { literal } from "../connection/sql-text.js";
import { refuse, routine } from "./define.js";

/** The server has room for only a few thousand locks in all. */
const MAX_NAMED_LOCKS = 1000;

export const transactionRoutines = (schema: string): string[] => [
  // Reading `runstore` holds a migration off until this transaction has ended. Nulls leave a caller's settings alone.
  routine(
    schema,
    "start_write(known_version integer, lock_ms integer, durable boolean) RETURNS void",
    `DECLARE unused text; stored integer; BEGIN
      IF lock_ms IS NOT NULL THEN unused := set_config('lock_timeout', lock_ms::text, true); END IF;
      SELECT version INTO stored FROM ${schema}.runstore;
      IF stored > known_version THEN
        ${refuse("FORMAT_TOO_NEW", "the store has schema version %, and this runstore writes version %; upgrade runstore", "stored, known_version")};
      END IF;
      IF durable = (current_setting('synchronous_commit') = 'off') THEN
        unused := set_config('synchronous_commit', CASE WHEN durable THEN 'on' ELSE 'off' END, true);
      END IF;
    END`,
  ),
  // Locks what has no row, until the commit. A transaction that needs very many such locks takes one on all names.
  routine(
    schema,
    "lock_name(name text) RETURNS void",
    `DECLARE
      every_name bigint := hashtextextended(${literal(schema)}, 0);
      taken integer := coalesce(nullif(current_setting('runstore.named_locks', true), ''), '0');
    BEGIN
      IF taken >= ${MAX_NAMED_LOCKS} THEN PERFORM pg_advisory_xact_lock(every_name); RETURN; END IF;
      PERFORM pg_advisory_xact_lock_shared(every_name), pg_advisory_xact_lock(hashtextextended(name, every_name)),
        set_config('runstore.named_locks', (taken + 1)::text, true);
    END`,
  ),
  // For a write to another run, which must not outlast this claim. The lock leaves the lease free to be renewed.
  routine(
    schema,
    "hold_claim(id text, the_fence bigint) RETURNS void",
    `BEGIN
      PERFORM FROM ${schema}.leases WHERE run_id = id AND fence = the_fence FOR KEY SHARE;
      IF NOT FOUND THEN ${refuse("CLAIM_LOST", 'the claim on the run "%" was taken over or removed', "id")}; END IF;
    END`,
  ),
  // Step 2 of `connection/commit-tokens.ts`. It keeps the answer's first line. A call that has written nothing can be
  // repeated, and needs no receipt.
  routine(
    schema,
    "sign(the_writer uuid, the_number bigint, the_answer text) RETURNS text",
    `BEGIN
      IF pg_current_xact_id_if_assigned() IS NULL THEN RETURN the_answer; END IF;
      INSERT INTO ${schema}.receipts AS old (writer, number, answer)
        VALUES (the_writer, the_number, split_part(the_answer, chr(10), 1))
        ON CONFLICT (writer) DO UPDATE SET number = the_number, answer = excluded.answer, signed_at = now()
        WHERE NOT old.void;
      IF NOT FOUND THEN RAISE 'the writer has given this write up'; END IF;
      RETURN the_answer;
    END`,
  ),
];
