// Sending a message is one transaction under the run's lock, which an owner that suspends holds too. It stores the
// message, and queues the run if that waits for it.

import type { RunId, WaitOptions } from "../../core/index.js";
import { onMessage } from "../../core/queue/decisions.js";
import { checkInboxRoom, checkRecipient, type NewMessage, nextMessageNumber } from "../../core/queue/messages.js";
import { afterCommit, changeIn } from "../changes/transition.js";
import { NOW } from "../connection/sql-text.js";
import { insertMessages } from "../runs/inbox.js";
import { type Store, withRunLocked } from "../store/store.js";

export async function sendMessage(store: Store, id: RunId, message: NewMessage, wait: WaitOptions): Promise<void> {
  const { db } = store;
  const { schema } = db;
  const ofRun = `FROM ${schema}.messages WHERE run_id = $1`;
  const totals = `SELECT count(*), sum(octet_length(payload)), (SELECT max(number) ${ofRun}),
      EXISTS (SELECT ${ofRun} AND key = $2), (SELECT substatus FROM ${schema}.runs WHERE run_id = $1),
      (SELECT last_consumed FROM ${schema}.runs WHERE run_id = $1), ${NOW}
    ${ofRun} AND payload IS NOT NULL`;
  const changed = await withRunLocked(store, id, wait, async (sql, status) => {
    const [[count, bytes, last, isRepeat, substatus, lastConsumed, time] = []] = await sql(totals, [id, message.key]);
    if (isRepeat === "t") return undefined;
    checkRecipient(id, status);
    checkInboxRoom({ count: Number(count), bytes: Number(bytes) }, message);
    const now = Number(time);
    const number = nextMessageNumber(Math.max(Number(last), Number(lastConsumed)), undefined, now);
    await insertMessages(sql, schema, id, [{ ...message, number, sentAt: now }]);
    // Only a waiting run is read, so that a send does not cost more as a claimed run grows.
    if (substatus !== "waiting") return undefined;
    return changeIn(db, sql, id, (run, facts) => onMessage(run, facts, message.name), {});
  });
  store.notifications.announce("messages", id);
  if (changed) await afterCommit(store, id, changed, { retention: true });
}
