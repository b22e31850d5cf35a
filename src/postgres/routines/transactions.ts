// How every write begins and ends.
import { refuse, routine } from "./define.js";

export const transactionRoutines = (schema: string): string[] => [
  // Reading `runstore` holds a migration off until this transaction has ended.
  routine(
    schema,
    "start_write(known_version integer, lock_ms integer, durable boolean) RETURNS void",
    `DECLARE unused text := set_config('lock_timeout', lock_ms::text, true); stored integer; BEGIN
      SELECT version INTO stored FROM ${schema}.runstore;
      IF stored > known_version THEN
        ${refuse("FORMAT_TOO_NEW", "the store has schema version %, and this runstore writes version %; upgrade runstore", "stored, known_version")};
      END IF;
      IF durable = (current_setting('synchronous_commit') = 'off') THEN
        unused := set_config('synchronous_commit', CASE WHEN durable THEN 'on' ELSE 'off' END, true);
      END IF;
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
