// Schedules. One transaction under the schedule's lock enqueues its runs and stores its next tick.

import { clone, decodeValue, encodeValue } from "../../core/data/encode.js";
import { messageOf, quote, RunStoreError, type WaitOptions } from "../../core/index.js";
import {
  firing,
  MAX_SCHEDULE_BYTES,
  parseSchedule,
  type Schedule,
  type ScheduleChange,
  type ScheduleFacts,
} from "../../core/queue/schedules.js";
import { ticksOf } from "../../os/cron.js";
import { answer, ask } from "../changes/facts.js";
import { type Changed, changeTogether } from "../changes/transition.js";
import type { Sql } from "../connection/connection.js";
import { IS_UNFINISHED } from "../connection/sql-text.js";
import { columnKey, escaped } from "../rows.js";
import { serverTime } from "../runs/read.js";
import type { Database } from "../store/database.js";
import type { Store } from "../store/store.js";
import { enqueueIn } from "./enqueue.js";

const TERMS = { what: "the schedule", maxBytes: MAX_SCHEDULE_BYTES };

function decodeSchedule(key: string, body: string): Schedule {
  try {
    return parseSchedule(decodeValue(body));
  } catch (cause) {
    const message = `the schedule ${quote(key)} cannot be used: ${messageOf(cause)}; set it again, or delete it`;
    throw new RunStoreError("CONFIG_INVALID", message, { cause });
  }
}

export async function readSchedules({ db }: Store, wait: WaitOptions): Promise<Schedule[]> {
  const rows = await db.read(wait, (sql) => sql<[string, string]>(`SELECT name, body FROM ${db.schema}.schedules`));
  return rows.map(([name, body]) => decodeSchedule(name, body)).sort((a, b) => (a.name < b.name ? -1 : 1));
}

export async function changeSchedule(store: Store, name: string, change: ScheduleChange, wait: WaitOptions) {
  const { db } = store;
  const { schema } = db;
  const key = columnKey(name);
  let next: Schedule | undefined;
  await changeTogether(store, wait, async (sql) => {
    await sql(`SELECT ${schema}.lock_name($1)`, [`schedule ${key}`]);
    const [[body] = []] = await sql(`SELECT body FROM ${schema}.schedules WHERE key = $1`, [key]);
    let stored: Schedule | undefined;
    try {
      stored = body ? decodeSchedule(name, body) : undefined;
    } catch (error) {
      // Setting or deleting a damaged schedule is how it is mended.
      if (change === firing) throw error;
    }
    const changes: Changed[] = [];
    next = await answer(change(stored, factsOf(db, sql, await serverTime(sql), changes)));
    if (next && next === stored) return changes;
    await sql(`DELETE FROM ${schema}.schedules WHERE key = $1`, [key]);
    if (!next) return changes;
    const { run, paused, nextAt = Infinity, plannedAt } = next;
    const values = [
      key,
      escaped(name),
      columnKey(run.flowName),
      paused ? null : nextAt,
      plannedAt,
      encodeValue(next, TERMS),
    ];
    await sql(`INSERT INTO ${schema}.schedules VALUES ($1, $2, $3, $4, $5, $6)`, values);
    return changes;
  });
  store.notifications.announce("queue", "");
  return next && (clone(next, TERMS) as Schedule);
}

/** Adds what it enqueues to `changes`. */
function factsOf(db: Database, sql: Sql, now: number, changes: Changed[]): ScheduleFacts {
  return {
    now,
    ticksOf,
    *isUnfinished(id) {
      return (yield* ask(sql(`SELECT FROM ${db.schema}.runs WHERE run_id = $1 AND ${IS_UNFINISHED}`, [id]))).length > 0;
    },
    *enqueue(request) {
      for (const [changed] of yield* ask(enqueueIn(db, sql, [request], now))) changes.push(changed);
    },
  };
}
