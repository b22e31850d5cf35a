// Whether a group may start another run. These follow the rules in `core/queue/limits.ts`.
import { literal, NOW } from "../connection/sql-text.js";
import { routine } from "./define.js";

/** Of the rows that apply to a group, the most specific one that sets this limit decides. */
const mostSpecific = (column: string): string =>
  `(array_agg(${column} ORDER BY length(prefix) DESC NULLS FIRST) FILTER (WHERE ${column} IS NOT NULL))[1]`;

const COLUMNS = ["concurrency", "rate_max", "rate_per_ms", "paused"];

export const limitRoutines = (schema: string): string[] => [
  // `request` has the caller's own concurrency: `named` for some groups, and `other` for the rest.
  routine(
    schema,
    `limits_of(the_group text, its_name text, request jsonb) RETURNS ${schema}.limits`,
    `DECLARE merged ${schema}.limits; BEGIN
      SELECT ${COLUMNS.map(mostSpecific)} INTO ${COLUMNS.map((column) => `merged.${column}`)} FROM (
        SELECT * FROM ${schema}.limits WHERE grp = the_group AND prefix IS NULL
        UNION ALL SELECT * FROM ${schema}.limits WHERE prefix IS NOT NULL AND starts_with(its_name, prefix)) applying;
      merged.concurrency := least(merged.concurrency, coalesce(request -> 'named' ->> the_group, request ->> 'other')::float8);
      RETURN merged;
    END`,
  ),
  // An owner whose lease has run out may go on, so it counts until its fence has been taken away.
  routine(
    schema,
    `has_room(the_group text, bounds ${schema}.limits) RETURNS boolean`,
    `DECLARE oldest float8; BEGIN
      IF bounds.paused THEN RETURN false; END IF;
      IF bounds.concurrency IS NOT NULL THEN
        IF bounds.concurrency <= (SELECT count(*) FROM ${schema}.queue JOIN ${schema}.leases USING (run_id)
          WHERE state = 'running' AND grp = the_group AND fence IS NOT NULL) THEN RETURN false; END IF;
      END IF;
      IF bounds.rate_max IS NULL THEN RETURN true; END IF;
      SELECT made_at INTO oldest FROM ${schema}.hand_outs WHERE grp = the_group
        AND number = (SELECT max(number) FROM ${schema}.hand_outs WHERE grp = the_group) - bounds.rate_max + 1;
      IF oldest > ${NOW} THEN
        -- The clock has been set back. Hand-outs that lie in the future count as made now.
        UPDATE ${schema}.hand_outs SET made_at = ${NOW}, expires_at = ${NOW} + bounds.rate_per_ms
          WHERE grp = the_group AND made_at > ${NOW};
      END IF;
      RETURN coalesce(oldest + bounds.rate_per_ms <= ${NOW}, true);
    END`,
  ),
  // Whoever holds a group's lock for a second has stalled, and must not hold up the other groups.
  routine(
    schema,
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
  // The last check before a claim is written. It keeps the group's lock until the commit, so the answer holds.
  routine(
    schema,
    `admit_to_group(the_group text, bounds ${schema}.limits) RETURNS text`,
    `DECLARE last bigint; BEGIN
      IF num_nonnulls(bounds.concurrency, bounds.rate_max, bounds.paused) = 0 THEN RETURN 'admitted'; END IF;
      IF NOT ${schema}.lock_group(the_group) THEN RETURN 'stalled'; END IF;
      IF NOT ${schema}.has_room(the_group, bounds) THEN RETURN 'full'; END IF;
      IF bounds.rate_max IS NOT NULL THEN
        SELECT coalesce(max(number), 0) + 1 INTO last FROM ${schema}.hand_outs WHERE grp = the_group;
        INSERT INTO ${schema}.hand_outs VALUES (the_group, last, ${NOW}, ${NOW} + bounds.rate_per_ms);
        DELETE FROM ${schema}.hand_outs WHERE grp = the_group AND number = last - bounds.rate_max;
      END IF;
      RETURN 'admitted';
    END`,
  ),
];
