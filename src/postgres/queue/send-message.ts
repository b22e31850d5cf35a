// Sending a message is one transaction under the run's lock, which an owner that suspends holds too. It stores the
// message, and queues the run if that waits for it.

import type { RunId, WriteOptions } from "../../core/index.js";
import { onMessage } from "../../core/queue/decisions.js";
import { checkInboxRoom, checkRecipient, type NewMessage, nextMessageNumber } from "../../core/queue/messages.js";
import { afterCommit, type Changed, changeIn, changeTogether } from "../changes/transition.js";
import type { Sql } from "../connection/connection.js";
import { NOW } from "../connection/sql-text.js";
import { insertMessages } from "../runs/inbox.js";
import { inCallOrder, type Store } from "../store/store.js";

export async function sendMessage(store: Store, id: RunId, message: NewMessage, wait: WriteOptions): Promise<void> {
  const { db } = store;
  const { schema } = db;
  const ofRun = `FROM ${schema}.messages WHERE run_id = $1`;
  const totals = `SELECT count(*), sum(octet_length(payload)), (SELECT max(number) ${ofRun}),
      EXISTS (SELECT ${ofRun} AND key = $2), (SELECT substatus FROM ${schema}.runs WHERE run_id = $1),
      (SELECT last_consumed FROM ${schema}.runs WHERE run_id = $1), ${NOW}
    ${ofRun} AND payload IS NOT NULL`;
  async function send(sql: Sql): Promise<Changed[]> {
    const status = (await db.callIn(sql, "lock_run", [id])) ?? undefined;
    const [[count, bytes, last, isRepeat, substatus, lastConsumed, time] = []] = await sql(totals, [id, message.key]);
    if (isRepeat === "t") return [];
    checkRecipient(id, status);
    checkInboxRoom({ count: Number(count), bytes: Number(bytes) }, message);
    const now = Number(time);
    const number = nextMessageNumber(Math.max(Number(last), Number(lastConsumed)), undefined, now);
    await insertMessages(sql, schema, id, [{ ...message, number, sentAt: now }]);
    // Only a waiting run is read, so that a send does not cost more as a claimed run grows.
    if (substatus !== "waiting") return [];
    return [await changeIn(db, sql, id, (run, facts) => onMessage(run, facts, message.name), {})];
  }
  // The caller's transaction may hold the run's lock, for which this store's earlier writes may be waiting.
  if (wait.client !== undefined) return changeTogether(store, wait, send);
  const [changed] = await inCallOrder(store, id, wait, (left) => db.transaction(left, send));
  store.notifications.announce("messages", id);
  if (changed) await afterCommit(store, changed, { retention: true });
}
