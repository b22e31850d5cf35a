// A run's messages. A send is one transaction under the run's lock, which an owner that suspends holds too: it stores
// the message, and queues the run if that waits for it. The write that stores a run's marks consumes what they cover.

import { toJson } from "../core/data/encode.js";
import { type RunId, runNotFound, type WaitOptions } from "../core/index.js";
import {
  checkInboxRoom,
  checkRecipient,
  type MessageChange,
  type NewMessage,
  nextMessageNumber,
  type StoredMessage,
  waitsForMessage,
} from "../core/queue/messages.js";
import { type MessageMarks, numberIn, stateOf } from "../core/queue/state.js";
import { queued } from "../core/queue/transitions.js";
import type { CheckedRun } from "../core/runs/run.js";
import type { Sql } from "./connection/connection.js";
import type { Database } from "./connection/database.js";
import { afterRunWrite } from "./queue/follow-up.js";
import { encodeRow } from "./runs/rows.js";
import { readRun, type Store, withRunLocked, writeRun } from "./store.js";

const COLUMNS = "number, name, sent_at, key, payload";
type MessageRow = readonly [string, string, string, string | null, string | null];

function decodeMessage([number, name, sentAt, key, payload]: MessageRow): StoredMessage {
  const header = { number: Number(number), name: JSON.parse(name), sentAt: Number(sentAt), key: key ?? undefined };
  return payload === null ? header : { ...header, payload };
}

async function insertMessages(db: Database, sql: Sql, id: RunId, messages: readonly StoredMessage[]): Promise<void> {
  db.require(2);
  const rows = messages.map(({ number, name, sentAt, key, payload }) => [number, toJson(name), sentAt, key, payload]);
  await sql(
    `INSERT INTO ${db.schema}.messages (run_id, ${COLUMNS})
     SELECT $1, * FROM unnest($2::bigint[], $3::text[], $4::numeric[], $5::text[], $6::text[])`,
    [id, ...[0, 1, 2, 3, 4].map((column) => rows.map((row) => row[column]))],
  );
}

export async function sendMessage(store: Store, id: RunId, message: NewMessage, wait: WaitOptions): Promise<void> {
  const { db } = store;
  const ofRun = `FROM ${db.schema}.messages WHERE run_id = $1`;
  const written = await withRunLocked(store, id, wait, async (sql, status) => {
    const totals = `SELECT count(*), sum(octet_length(payload)), (SELECT max(number) ${ofRun}),
      EXISTS (SELECT ${ofRun} AND key = $2) ${ofRun} AND payload IS NOT NULL`;
    const [[count, bytes, last, isRepeat] = []] = db.version < 2 ? [] : await sql(totals, [id, message.key]);
    if (isRepeat === "t") return undefined;
    checkRecipient(id, status);
    checkInboxRoom({ count: Number(count ?? 0), bytes: Number(bytes ?? 0) }, message);
    const run = (await readRun(db, sql, id)) as CheckedRun;
    const now = Date.now();
    const number = nextMessageNumber(Number(last ?? 0), stateOf(run).consumed, now);
    await insertMessages(db, sql, id, [{ ...message, number, sentAt: now }]);
    return waitsForMessage(run, message.name) ? writeRun(db, sql, encodeRow(queued(run, now)), {}) : undefined;
  });
  if (written) await afterRunWrite(store, written);
  else store.notifications.announce("messages", id);
}

export async function nextMessage(db: Database, sql: Sql, id: RunId, name: string, marks: MessageMarks | undefined) {
  if (!(await db.has(2, sql))) return undefined;
  const [row] = await sql<MessageRow>(
    `SELECT ${COLUMNS} FROM ${db.schema}.messages
     WHERE run_id = $1 AND name = $2 AND number > $3 AND payload IS NOT NULL ORDER BY number LIMIT 1`,
    [id, toJson(name), numberIn(marks, name) ?? 0],
  );
  return row && decodeMessage(row);
}

async function allMessages(db: Database, sql: Sql, id: RunId): Promise<StoredMessage[]> {
  const text = `SELECT ${COLUMNS} FROM ${db.schema}.messages WHERE run_id = $1 ORDER BY number`;
  return (await db.has(2, sql)) ? (await sql<MessageRow>(text, [id])).map(decodeMessage) : [];
}

export function readMessages({ db }: Store, id: RunId, wait: WaitOptions): Promise<StoredMessage[]> {
  return db.read(wait, async (sql) => {
    if ((await sql(`SELECT FROM ${db.schema}.runs WHERE run_id = $1`, [id])).length === 0) throw runNotFound(id);
    return allMessages(db, sql, id);
  });
}

/** For a copy. Returns whether it wrote. */
export function changeMessages(store: Store, id: RunId, change: MessageChange, wait: WaitOptions): Promise<boolean> {
  const { db } = store;
  return withRunLocked(store, id, wait, async (sql, status) => {
    if (status === undefined) throw runNotFound(id);
    const next = change(await allMessages(db, sql, id));
    if (!next) return false;
    db.require(2);
    await sql(`DELETE FROM ${db.schema}.messages WHERE run_id = $1`, [id]);
    await insertMessages(db, sql, id, next);
    return true;
  });
}
