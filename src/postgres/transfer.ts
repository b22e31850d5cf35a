// The PostgreSQL back end's part in copying and moving runs.

import { bindAll } from "../api/methods.js";
import type { Removable, Transfer } from "../api/transfer.js";
import { type RunId, runNotFound, type WaitOptions } from "../core/index.js";
import { changedSincePlan, noSuchRun, type Removal } from "../core/retention/refusals.js";
import type { Sql } from "./connection/connection.js";
import { restartEvents } from "./events.js";
import { announceRemoval, removeRuns, whyEachKept } from "./retention/delete.js";
import { changeMessages } from "./runs/inbox.js";
import type { Database } from "./store/database.js";
import { type Store, withRunLocked } from "./store/store.js";

/** Every write to a run sets `changed`, and every write to a blob its size or its count of cuts. A message has a new number. */
async function stampIn(db: Database, sql: Sql, id: RunId): Promise<string> {
  const { schema } = db;
  const messages = `(SELECT md5(string_agg(concat_ws(' ', number, key), ',' ORDER BY number))
    FROM ${schema}.messages WHERE messages.run_id = runs.run_id)`;
  const rows = await sql(
    `SELECT changed, (SELECT md5(string_agg(concat_ws(' ', blob, kind, size, cuts), ',' ORDER BY blob))
       FROM ${schema}.blobs WHERE blobs.run_id = runs.run_id), ${messages},
       (SELECT requested_at FROM ${schema}.cancels WHERE cancels.run_id = runs.run_id)
     FROM ${schema}.runs WHERE run_id = $1`,
    [id],
  );
  return JSON.stringify(rows);
}

async function remove(store: Store, id: RunId, what: Removable, stamp: string, wait: WaitOptions): Promise<Removal> {
  const { schema } = store.db;
  const kept = await withRunLocked(store, id, wait, async (sql, status) => {
    if (status === undefined) return noSuchRun(id);
    const [[planned = ""] = []] = JSON.parse(stamp) as string[][];
    const [reason] = await whyEachKept(store.db, sql, [{ runId: id, planned, takesQueued: true }], true);
    if (reason || (await stampIn(store.db, sql, id)) !== stamp) return reason ?? changedSincePlan();
    if (what === "run") await removeRuns(sql, schema, [id]);
    else await sql(`DELETE FROM ${schema}.blobs WHERE run_id = $1 AND kind = 'output'`, [id]);
    return undefined;
  });
  if (!kept) announceRemoval(store, id);
  return kept ?? { removed: true };
}

export function postgresTransfer(store: Store): Transfer {
  const { db } = store;
  return {
    settings: db.settings,
    async identify(wait) {
      // Two URLs can lead to one server, and no two servers start in the same microsecond.
      const text = "SELECT extract(epoch FROM pg_postmaster_start_time()), current_database()";
      return JSON.stringify([await db.read(wait, (sql) => sql(text)), db.schemaName]);
    },
    stamp: (id, wait) => db.read(wait, (sql) => stampIn(db, sql, id)),
    leftOut: async () => [],
    // A commit that waits for the disk takes all earlier ones with it.
    flush: (id, wait) =>
      withRunLocked(store, id, { ...wait, durable: true }, async (_, status) => {
        if (status === undefined) throw runNotFound(id);
      }),
    whyNotMovable: async () => undefined,
    ...bindAll(store, { restartEvents, changeMessages, remove }),
  };
}
