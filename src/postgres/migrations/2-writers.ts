// From version 2 on, the server refuses the processes that know only version 1. They read the version once, when they
// connect, but each of their writes calls `begin_write`. Later ones declare themselves, and read the version each time.
import { routine } from "./1-routines.js";

/** The first argument of `begin_write`. It declares the writer as it is evaluated, which is before the call. */
export const declaring = (lockMs: string | number): string =>
  `CASE WHEN set_config('runstore.writer', 'checks version', true) <> '' THEN ${lockMs}::integer END`;

export function refuseOldWriters(schema: string): string {
  return routine(
    schema,
    "begin_write(lock_ms integer, durable boolean) RETURNS void",
    `DECLARE unused text; BEGIN
      IF coalesce(current_setting('runstore.writer', true), '') = '' THEN
        RAISE 'the store has schema version 2 or later; upgrade runstore' USING ERRCODE = 'read_only_sql_transaction';
      END IF;
      unused := set_config('lock_timeout', lock_ms::text, true);
      IF durable = (current_setting('synchronous_commit') = 'off') THEN
        unused := set_config('synchronous_commit', CASE WHEN durable THEN 'on' ELSE 'off' END, true);
      END IF;
    END`,
  );
}
