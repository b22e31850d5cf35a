// A run's messages. The write that stores a run's consumed positions removes the messages that they cover.

import { toJson } from "../../core/data/encode.js";
import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import type { MessageChange, StoredMessage } from "../../core/queue/messages.js";
import { type MessagePositions, numberIn } from "../../core/queue/state.js";
import type { Sql } from "../connection/connection.js";
import type { Database } from "../store/database.js";
import { type Store, withRunLocked } from "../store/store.js";

const COLUMNS = "number, name, sent_at, key, payload";
type MessageRow = readonly [string, string, string, string | null, string | null];

function decodeMessage([number, name, sentAt, key, payload]: MessageRow): StoredMessage {
  const header = { number: Number(number), name: JSON.parse(name), sentAt: Number(sentAt), key: key ?? undefined };
  return payload === null ? header : { ...header, payload };
}

export async function insertMessages(
  sql: Sql,
  schema: string,
  id: RunId,
  messages: readonly StoredMessage[],
): Promise<void> {
  const rows = messages.map(({ number, name, sentAt, key, payload }) => [number, toJson(name), sentAt, key, payload]);
  await sql(
    `INSERT INTO ${schema}.messages (run_id, ${COLUMNS})
     SELECT $1, * FROM unnest($2::bigint[], $3::text[], $4::numeric[], $5::text[], $6::text[])`,
    [id, ...[0, 1, 2, 3, 4].map((column) => rows.map((row) => row[column]))],
  );
}

/** The oldest message with one of these names that lies behind the positions. */
export async function nextMessage(
  sql: Sql,
  schema: string,
  id: RunId,
  names: readonly string[],
  positions?: MessagePositions,
) {
  const [row] = await sql<MessageRow>(
    `SELECT next.* FROM unnest($2::text[], $3::bigint[]) wanted (its_name, position), LATERAL (
       SELECT ${COLUMNS} FROM ${schema}.messages
       WHERE run_id = $1 AND name = its_name AND number > position AND payload IS NOT NULL ORDER BY number LIMIT 1) next
     ORDER BY number LIMIT 1`,
    [id, names.map((name) => toJson(name)), names.map((name) => numberIn(positions, name) ?? 0)],
  );
  return row && decodeMessage(row);
}

async function allMessages(db: Database, sql: Sql, id: RunId): Promise<StoredMessage[]> {
  const text = `SELECT ${COLUMNS} FROM ${db.schema}.messages WHERE run_id = $1 ORDER BY number`;
  return (await sql<MessageRow>(text, [id])).map(decodeMessage);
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
    await sql(`DELETE FROM ${db.schema}.messages WHERE run_id = $1`, [id]);
    await insertMessages(sql, db.schema, id, next);
    return true;
  });
}
