// Locking and writing one run.
//
// Whatever changes a run, its lease or its resources first locks the run's row. The exception is an owner's renewal,
// which locks only the lease's row. A run has patches only while it has a lease.

import { expiryIn, literal, NOW, treesAbove, WITH_ADDRESS } from "../connection/sql-text.js";
import { fieldsOf, refuse, routine } from "./define.js";

/** The columns of `runs` that `listingOf` fills. */
const LISTED = [
  "flow",
  "grp",
  "status",
  "substatus",
  "parent",
  "labels",
  "attempt",
  "metrics",
  "last_consumed",
  "summary",
];

export const runRoutines = (schema: string): string[] => [
  // Gives the run's status. A run that does not exist has no row to lock, so its id is locked instead.
  routine(
    schema,
    "lock_run(id text) RETURNS text",
    `DECLARE found_status text; BEGIN
      SELECT status INTO found_status FROM ${schema}.runs WHERE run_id = id FOR NO KEY UPDATE;
      IF FOUND THEN RETURN found_status; END IF;
      PERFORM ${schema}.lock_name('run ' || id);
      SELECT status INTO found_status FROM ${schema}.runs WHERE run_id = id FOR NO KEY UPDATE;
      RETURN found_status;
    END`,
  ),
  // With the run locked.
  routine(
    schema,
    "check_fence(id text, the_fence bigint) RETURNS void",
    `BEGIN
      PERFORM FROM ${schema}.leases WHERE run_id = id AND fence = the_fence;
      IF NOT FOUND THEN ${refuse("CLAIM_LOST", 'the claim on the run "%" was taken over or removed', "id")}; END IF;
    END`,
  ),
  // Gives the new lease's fence.
  routine(
    schema,
    "take_lease(id text, owner jsonb, moment numeric) RETURNS bigint",
    `DECLARE the_fence bigint := nextval(${literal(`${schema}.fences`)}); BEGIN
      INSERT INTO ${schema}.leases (run_id, fence, pid, host, claimed_at, expires_at, process)
        VALUES (id, the_fence, (owner -> 'pid')::integer, owner ->> 'host', moment,
          ${expiryIn("(owner -> 'leaseMs')::float8")}, (owner -> 'process') || ${WITH_ADDRESS});
      RETURN the_fence;
    END`,
  ),
  // `positions` has, for each name, the number up to which messages are consumed.
  routine(
    schema,
    "consume_messages(id text, positions jsonb) RETURNS void",
    `DECLARE last record; BEGIN
      FOR last IN SELECT key AS name, value::bigint AS number FROM jsonb_each(positions) LOOP
        DELETE FROM ${schema}.messages
          WHERE run_id = id AND name = last.name AND number <= last.number AND payload IS NOT NULL AND key IS NULL;
        UPDATE ${schema}.messages SET payload = NULL
          WHERE run_id = id AND name = last.name AND number <= last.number AND payload IS NOT NULL;
      END LOOP;
    END`,
  ),
  // Writes a whole run, and all that follows from it. `changes/write.ts` describes the terms and the answer.
  routine(
    schema,
    "write_run(id text, listing jsonb, new_body text, place jsonb, terms jsonb) RETURNS text",
    `DECLARE
      listed ${schema}.runs := jsonb_populate_record(NULL::${schema}.runs, listing);
      old record; leased boolean := false; the_fence bigint; owed jsonb := terms -> 'followUps';
      created numeric := terms ->> 'createdAt'; updated numeric := terms ->> 'updatedAt';
      keeps_lease boolean := terms @> '{"keepLease": true}';
    BEGIN
      PERFORM ${schema}.lock_run(id);
      SELECT status, parent, attempt, metrics INTO old FROM ${schema}.runs WHERE run_id = id;
      IF FOUND THEN leased := EXISTS (SELECT FROM ${schema}.leases WHERE run_id = id); END IF;
      IF terms ->> 'onlyIf' = 'absent' AND old.status IS NOT NULL THEN RETURN ''; END IF;
      IF terms ->> 'onlyIf' = 'plain' AND (leased OR old.attempt IS NOT NULL OR old.metrics IS NOT NULL OR (old.status IS NOT NULL
        AND (place <> '{}' OR EXISTS (SELECT FROM ${schema}.keys WHERE run_id = id)))) THEN RETURN ''; END IF;
      IF terms ? 'takesKey' AND place ? 'key' THEN
        PERFORM ${schema}.lock_name('key ' || (place ->> 'key'));
        IF EXISTS (SELECT FROM ${schema}.keys WHERE key = place ->> 'key') THEN RETURN ''; END IF;
      END IF;
      IF terms ? 'fence' THEN PERFORM ${schema}.check_fence(id, (terms ->> 'fence')::bigint); END IF;

      updated := coalesce(updated, ${NOW});
      IF old.status IS NULL THEN
        created := coalesce(created, updated);
        INSERT INTO ${schema}.runs (run_id, created_at, updated_at, changed, body, ${LISTED})
          VALUES (id, created, updated, pg_current_xact_id(), new_body, ${fieldsOf("listed", LISTED)});
      ELSE
        UPDATE ${schema}.runs SET created_at = coalesce(created, created_at), updated_at = updated, handed_out_at = NULL,
            changed = pg_current_xact_id(), body = new_body, (${LISTED}) = (${fieldsOf("listed", LISTED)})
          WHERE run_id = id RETURNING created_at INTO created;
      END IF;

      IF leased THEN
        DELETE FROM ${schema}.patches WHERE run_id = id;
        IF NOT keeps_lease THEN DELETE FROM ${schema}.leases WHERE run_id = id; END IF;
      END IF;
      IF terms ? 'owner' THEN the_fence := ${schema}.take_lease(id, terms -> 'owner', updated); END IF;
      IF terms @> '{"servesCancel": true}' OR (listed.status = 'completed' AND old.status <> 'completed') THEN
        DELETE FROM ${schema}.cancels WHERE run_id = id;
      END IF;
      IF terms ? 'consumed' THEN PERFORM ${schema}.consume_messages(id, terms -> 'consumed'); END IF;
      IF old.status IS NOT NULL OR place <> '{}' THEN
        PERFORM ${schema}.place_run(id, place, hashtextextended(new_body, 0), old.status IS NULL);
      END IF;

      IF old.parent <> coalesce(listed.parent, '') THEN
        owed := owed || jsonb_build_object('kind', 'review', 'run_id', old.parent);
      END IF;
      IF NOT keeps_lease AND (leased OR listed.status NOT IN ('completed', 'failed')) THEN
        IF EXISTS (${treesAbove(schema, "id")}) THEN
          owed := owed || jsonb_build_object('kind', 'cancel member', 'run_id', id);
        END IF;
      END IF;
      IF owed <> '[]' THEN
        WITH added AS (INSERT INTO ${schema}.follow_ups (kind, run_id)
          SELECT * FROM jsonb_to_recordset(owed) AS given (kind text, run_id text) RETURNING *)
        SELECT jsonb_agg(jsonb_build_array(number::text, kind, run_id)) INTO owed FROM added;
      END IF;
      RETURN jsonb_build_array(created, updated, the_fence::text, owed);
    END`,
  ),
  // A checkpoint. The fence is checked with the row locked, and a refusal undoes the update.
  routine(
    schema,
    "append_patches(id text, the_fence bigint, new_lines text, listing jsonb, consumed jsonb) RETURNS text",
    `DECLARE listed ${schema}.runs; updated numeric; BEGIN
      UPDATE ${schema}.runs SET updated_at = ${NOW}, changed = pg_current_xact_id()
        WHERE run_id = id RETURNING updated_at INTO updated;
      PERFORM ${schema}.check_fence(id, the_fence);
      INSERT INTO ${schema}.patches (run_id, lines) VALUES (id, new_lines);
      IF listing IS NOT NULL THEN
        listed := jsonb_populate_record(NULL::${schema}.runs, listing);
        UPDATE ${schema}.runs SET (${LISTED}) = (${fieldsOf("listed", LISTED)}) WHERE run_id = id;
      END IF;
      IF consumed IS NOT NULL THEN PERFORM ${schema}.consume_messages(id, consumed); END IF;
      RETURN updated;
    END`,
  ),
];
