// The stored limits of groups, `getGroups` and `explainRun`. `routines/limits.ts` enforces the limits.

import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { describeGroups, type Explanation, explain, type GroupInfo } from "../../core/queue/explain.js";
import { handOutsInWindow, LimitTable, rateFreesAt, type StoredLimits } from "../../core/queue/limits.js";
import { stateOf } from "../../core/queue/state.js";
import { groupOf } from "../../core/queue/transitions.js";
import type { Sql } from "../connection/connection.js";
import { NOW, unfinishedChildrenOf } from "../connection/sql-text.js";
import { columnKey, escaped, unescaped } from "../rows.js";
import { readRun, serverTime } from "../runs/read.js";
import type { Store } from "../store/store.js";

async function limitsIn(sql: Sql, schema: string): Promise<StoredLimits> {
  const rows = await sql<
    [string, string]
  >(`SELECT group_name, json_strip_nulls(json_build_object('concurrency', concurrency,
    'rate', CASE WHEN rate_max IS NOT NULL THEN json_build_object('max', rate_max, 'perMs', rate_per_ms) END, 'paused', paused))
    FROM ${schema}.limits ORDER BY grp`);
  return Object.fromEntries(rows.map(([name, limits]) => [unescaped(name), JSON.parse(limits)]));
}

export const readLimits = ({ db }: Store, wait: WaitOptions) => db.read(wait, (sql) => limitsIn(sql, db.schema));

export async function changeLimits(store: Store, change: (stored: StoredLimits) => StoredLimits, wait: WaitOptions) {
  const { schema } = store.db;
  async function rewrite(sql: Sql): Promise<void> {
    const stored = await limitsIn(sql, schema);
    const [before, after] = [new Map(Object.entries(stored)), new Map(Object.entries(change(stored)))];
    for (const group of new Set([...before.keys(), ...after.keys()])) {
      const limits = after.get(group);
      if (limits === before.get(group)) continue;
      await sql(`DELETE FROM ${schema}.limits WHERE grp = $1`, [columnKey(group)]);
      if (!limits) continue;
      const prefix = group.endsWith("*") ? escaped(group.slice(0, -1)) : null;
      const values = [
        columnKey(group),
        escaped(group),
        prefix,
        limits.concurrency,
        limits.rate?.max,
        limits.rate?.perMs,
        limits.paused,
      ];
      await sql(`INSERT INTO ${schema}.limits VALUES ($1, $2, $3, $4, $5, $6, $7)`, values);
    }
  }
  await store.db.transaction(wait, rewrite, `SELECT ${schema}.lock_name('limits')`);
  store.notifications.announce("queue", "");
}

export function getGroups({ db }: Store, wait: WaitOptions): Promise<GroupInfo[]> {
  const isDue = `state <> 'running' AND due_at <= greatest(queued_at, (SELECT ${NOW}))`;
  const text = `SELECT min(group_name), json_strip_nulls(json_build_object(
      'queued', count(*) FILTER (WHERE substatus = 'queued'), 'due', count(*) FILTER (WHERE ${isDue}),
      'running', count(*) FILTER (WHERE state = 'running'), 'waiting', count(*) FILTER (WHERE substatus = 'waiting'),
      'oldestDueAt', min(due_at) FILTER (WHERE ${isDue})))
    FROM ${db.schema}.queue JOIN ${db.schema}.runs USING (run_id) GROUP BY queue.grp`;
  return db.snapshot(wait, async (sql) => {
    const groups = (await sql<[string, string]>(text)).map(([name, counts]) => ({
      group: unescaped(name),
      ...JSON.parse(counts),
    }));
    return describeGroups(groups, new LimitTable(await limitsIn(sql, db.schema)));
  });
}

export function explainRun({ db }: Store, id: RunId, wait: WaitOptions): Promise<Explanation> {
  const { schema } = db;
  return db.snapshot(wait, async (sql) => {
    const run = await readRun(db, sql, id);
    if (!run) throw runNotFound(id);
    const now = await serverTime(sql);
    const group = groupOf(run);
    if (group === undefined) return explain(run, { now, limits: {} });
    const column = async (text: string, value: string) => (await sql<[string]>(text, [columnKey(value)])).flat();
    const limits = new LimitTable(await limitsIn(sql, schema)).of(group);
    const { rate } = limits;
    const handOuts = await column(`SELECT made_at FROM ${schema}.hand_outs WHERE grp = $1 ORDER BY number`, group);
    const exclusive = stateOf(run).queue?.exclusive;
    return explain(run, {
      now,
      limits,
      holders: await column(`SELECT run_id FROM ${schema}.queue WHERE state = 'running' AND grp = $1`, group),
      unfinished: await column(`${unfinishedChildrenOf(schema, "$1")} ORDER BY 1`, id),
      rateFreesAt: rate && rateFreesAt(handOutsInWindow(handOuts.map(Number), rate, now), rate),
      line:
        exclusive === undefined ? undefined : JSON.parse(await db.callIn(sql, "read_line", [id, columnKey(exclusive)])),
    });
  });
}
