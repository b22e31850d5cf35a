// What runs inside the server. A routine makes a write of several steps one round trip, and the server keeps its plans
// without our leaving prepared statements in a session.
//
// Whatever changes a run, its lease or its resources first locks the run's row. The exception is an owner's renewal,
// which meets an eviction at the lease's row. A run has patches only while it has a lease.

import { RAISED } from "../connection/failure.js";
import { IS_UNEXPIRED, literal, NOW } from "../connection/sql-text.js";

export function refuse(code: keyof typeof RAISED, format: string, values: string): string {
  return `RAISE '${format}', ${values} USING ERRCODE = '${RAISED[code]}'`;
}

/** Each reads by key. A plan that was made while a table was empty would go on scanning it once it has grown. */
export const routine = (schema: string, head: string, body: string, create = "CREATE OR REPLACE"): string =>
  `${create} FUNCTION ${schema}.${head} LANGUAGE plpgsql SET enable_seqscan = off AS ${literal(body)};`;

export function routines(schema: string): string {
  // The schema may be shared, and a function of the user's must not be replaced.
  const define = (head: string, body: string): string => routine(schema, head, body, "CREATE");
  return [
    define(
      "begin_write(lock_ms integer, durable boolean) RETURNS void",
      `DECLARE unused text; BEGIN
        unused := set_config('lock_timeout', lock_ms::text, true);
        IF durable = (current_setting('synchronous_commit') = 'off') THEN
          unused := set_config('synchronous_commit', CASE WHEN durable THEN 'on' ELSE 'off' END, true);
        END IF;
      END`,
    ),
    define(
      "sign(the_writer uuid, the_number bigint, the_answer text) RETURNS text",
      `BEGIN
        INSERT INTO ${schema}.receipts AS old (writer, number, answer) VALUES (the_writer, the_number, the_answer)
          ON CONFLICT (writer) DO UPDATE SET number = the_number, answer = the_answer, signed_at = now()
          WHERE NOT old.void;
        IF NOT FOUND THEN RAISE 'the writer has given this write up'; END IF;
        RETURN the_answer;
      END`,
    ),
    // Gives the run's status. A run that does not exist has no row to lock, so its id is locked instead.
    define(
      "lock_run(id text) RETURNS text",
      `DECLARE found_status text; BEGIN
        SELECT status INTO found_status FROM ${schema}.runs WHERE run_id = id FOR NO KEY UPDATE;
        IF FOUND THEN RETURN found_status; END IF;
        PERFORM pg_advisory_xact_lock(hashtextextended(${literal(schema)} || id, 0));
        SELECT status INTO found_status FROM ${schema}.runs WHERE run_id = id FOR NO KEY UPDATE;
        RETURN found_status;
      END`,
    ),
    // Lets in the holder of a fence, or anyone if the run has no living owner. Says whether the run has a lease.
    define(
      "admit(id text, the_fence bigint) RETURNS boolean",
      `DECLARE lease record; BEGIN
        SELECT fence, pid, host INTO lease FROM ${schema}.leases WHERE run_id = id;
        IF the_fence IS NOT NULL THEN
          IF lease.fence = the_fence THEN RETURN true; END IF;
          ${refuse("CLAIM_LOST", 'the claim on the run "%" was taken over or removed', "id")};
        END IF;
        IF NOT FOUND THEN RETURN false; END IF;
        UPDATE ${schema}.leases SET fence = NULL WHERE run_id = id AND NOT ${IS_UNEXPIRED};
        IF FOUND THEN RETURN true; END IF;
        ${refuse("RUN_CLAIMED", 'the run "%" is claimed by pid % on %, which holds a lease', "id, lease.pid, to_json(lease.host)")};
      END`,
    ),
    // A missing time is filled in. The answer is both times as stored.
    define(
      `save_run(id text, new_flow text, new_status text, new_parent text, new_labels text[], new_summary text,
        new_body text, created numeric, updated numeric, if_absent boolean, the_fence bigint, keep_lease boolean)
        RETURNS text`,
      `DECLARE old_status text := ${schema}.lock_run(id); leased boolean; BEGIN
        IF if_absent AND old_status IS NOT NULL THEN ${refuse("RUN_EXISTS", 'the run "%" exists already', "id")}; END IF;
        leased := ${schema}.admit(id, the_fence);
        updated := coalesce(updated, ${NOW});
        IF old_status IS NULL THEN
          created := coalesce(created, updated);
          INSERT INTO ${schema}.runs (run_id, flow, status, parent, labels, created_at, updated_at, changed, summary, body)
            VALUES (id, new_flow, new_status, new_parent, new_labels, created, updated, pg_current_xact_id(),
              new_summary, new_body);
        ELSE
          UPDATE ${schema}.runs SET flow = new_flow, status = new_status, parent = new_parent, labels = new_labels,
              created_at = coalesce(created, created_at), updated_at = updated, changed = pg_current_xact_id(),
              summary = new_summary, body = new_body
            WHERE run_id = id RETURNING created_at INTO created;
        END IF;
        IF leased THEN
          DELETE FROM ${schema}.patches WHERE run_id = id;
          IF NOT keep_lease THEN DELETE FROM ${schema}.leases WHERE run_id = id; END IF;
        END IF;
        IF new_status <> 'running' AND (leased OR old_status = 'running') THEN
          DELETE FROM ${schema}.cancels WHERE run_id = id;
        END IF;
        RETURN created || ' ' || updated;
      END`,
    ),
    // The fence is looked at with the row locked, and a refusal undoes the update.
    define(
      "add_patches(id text, the_fence bigint, new_lines text) RETURNS text",
      `DECLARE updated numeric; leased boolean; BEGIN
        UPDATE ${schema}.runs SET updated_at = ${NOW}, changed = pg_current_xact_id()
          WHERE run_id = id RETURNING updated_at INTO updated;
        leased := ${schema}.admit(id, the_fence);
        INSERT INTO ${schema}.patches (run_id, lines) VALUES (id, new_lines);
        RETURN updated;
      END`,
    ),
  ].join("\n");
}
