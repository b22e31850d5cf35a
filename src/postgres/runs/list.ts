// Queries. A page starts at its cursor's place in an index, so it costs the same at any depth.

import { parseRecord } from "../../core/data/json.js";
import type { WaitOptions } from "../../core/index.js";
import { SUBSTATUSES } from "../../core/queue/state.js";
import { mergePage, selectMoved } from "../../core/runs/paging.js";
import type { Page, Selection } from "../../core/runs/query.js";
import type { Status } from "../../core/runs/run.js";
import type { RunSummary } from "../../core/runs/summary.js";
import { inOrder, MetricSums, type RunUsage, selectMetered } from "../../core/runs/usage.js";
import type { Sql } from "../connection/connection.js";
import { bytesOfRun, columnKey, decodeSummary, labelKey, SUMMARY_COLUMNS, type SummaryRow } from "../rows.js";
import type { Store } from "../store/store.js";

/** How many rows of a long listing come in one answer. */
export const BATCH_ROWS = 4096;
/** A label that at least one in this many recent runs has is found sooner by going through them in order. */
const COMMON_LABEL_SPACING = 200;

const timeColumn = ({ orderBy }: Selection): string => (orderBy === "updatedAt" ? "updated_at" : "created_at");

/** One condition for each status. Adds their parameters to `values`. */
export function conditionsOf(selection: Selection, values: unknown[]): string[] {
  const { flowName, parentRunId, labels, since, until, after, statuses, substatuses, ascending, updated } = selection;
  const time = timeColumn(selection);
  const bind = (value: unknown): string => `$${values.push(value)}`;
  const parts = ["true"];
  if (flowName !== undefined) parts.push(`flow = ${bind(columnKey(flowName))}`);
  if (selection.group !== undefined) parts.push(`grp = ${bind(columnKey(selection.group))}`);
  if (parentRunId === null) parts.push("parent IS NULL");
  else if (parentRunId !== undefined) parts.push(`parent = ${bind(columnKey(parentRunId))}`);
  if (labels.length > 0) parts.push(`labels @> ${bind(labels.map(labelKey))}`);
  if (since !== -Infinity) parts.push(`${time} >= ${bind(since)}`);
  if (until !== Infinity) parts.push(`${time} < ${bind(until)}`);
  if (after)
    parts.push(`(${time}, run_id) ${ascending ? ">" : "<"} (${bind(after.time)}, ${bind(columnKey(after.runId))})`);
  if (updated) {
    parts.push(`(updated_at, run_id) > (${bind(updated.after.time)}, ${bind(columnKey(updated.after.runId))})`);
    if (updated.until !== Infinity) parts.push(`updated_at < ${bind(updated.until)}`);
  }
  const shared = parts.join(" AND ");
  if ((substatuses ?? statuses)?.length === 0) return [`${shared} AND false`];
  if (substatuses) {
    return substatuses.map((one) => `${shared} AND status = ${bind(SUBSTATUSES[one])} AND substatus = ${bind(one)}`);
  }
  return statuses?.map((status) => `${shared} AND status = ${bind(status)}`) ?? [shared];
}

function orderOf(selection: Selection, limit: number): string {
  const order = selection.ascending ? "ASC" : "DESC";
  return `ORDER BY ${timeColumn(selection)} ${order}, run_id ${order} LIMIT ${limit > Number.MAX_SAFE_INTEGER ? "ALL" : limit}`;
}

/** `extra` names more columns, each after a comma. */
function selectText(schema: string, selection: Selection, limit: number, values: unknown[], extra: string): string {
  const order = orderOf(selection, limit);
  const selects = conditionsOf(selection, values).map((condition) => {
    const select = `SELECT ${SUMMARY_COLUMNS}${extra} FROM ${schema}.runs WHERE ${condition}`;
    // The planner takes any label for a common one, and would go through every run in order. OFFSET keeps it from that.
    return selection.labels.length > 0 ? `SELECT * FROM (${select} OFFSET 0) matches ${order}` : `${select} ${order}`;
  });
  // An index gives one status in order. For a list of them the server would read and sort every match.
  return selects.length === 1 ? (selects[0] as string) : `(${selects.join(") UNION ALL (")}) ${order}`;
}

/** Hands over the selected rows in batches, newest first. `sql` must be in a transaction. */
export async function eachBatch(
  sql: Sql,
  schema: string,
  selection: Selection,
  extra: string,
  take: (rows: SummaryRow[]) => void,
): Promise<void> {
  const values: unknown[] = [];
  const select = selectText(schema, selection, selection.limit, values, extra);
  await sql(`DECLARE listing NO SCROLL CURSOR FOR ${select}`, values);
  for (let count = BATCH_ROWS; count === BATCH_ROWS; ) {
    const rows = await sql<SummaryRow>(`FETCH ${BATCH_ROWS} FROM listing`);
    count = rows.length;
    take(rows);
  }
  await sql("CLOSE listing");
}

/** The first `limit` runs with the labels, if they are among the newest that pass the other filters. */
async function amongNewest(sql: Sql, schema: string, selection: Selection, limit: number) {
  const values: unknown[] = [selection.labels.map(labelKey)];
  const newest = selectText(schema, { ...selection, labels: [] }, limit * COMMON_LABEL_SPACING, values, ", labels");
  const text = `SELECT ${SUMMARY_COLUMNS} FROM (${newest}) newest WHERE labels @> $1 ${orderOf(selection, limit)}`;
  const rows = await sql<SummaryRow>(text, values);
  return rows.length === limit ? rows : undefined;
}

export async function listRuns(store: Store, selection: Selection, wait: WaitOptions): Promise<Page> {
  const found = await firstRuns(store, selection, selection.limit + 1, wait);
  const others = selectMoved(selection, found);
  return mergePage(selection, found, others && (await firstRuns(store, others, others.limit, wait)));
}

async function firstRuns({ db }: Store, selection: Selection, limit: number, wait: WaitOptions): Promise<RunSummary[]> {
  const values: unknown[] = [];
  const text = selectText(db.schema, selection, limit, values, "");
  const mayBeCommon = selection.labels.length > 0 && limit < Infinity;
  const rows = await db.read(wait, async (sql) => {
    return (mayBeCommon && (await amongNewest(sql, db.schema, selection, limit))) || sql<SummaryRow>(text, values);
  });
  return rows.map(decodeSummary);
}

/** The runs wait here, packed: a connection that was held for the caller's loop could be the one that its body needs. */
export async function snapshotRuns(
  { db }: Store,
  selection: Selection,
  wait: WaitOptions,
): Promise<Iterable<RunSummary>> {
  const batches = await db.snapshot(wait, async (sql) => {
    const packed: Buffer[] = [];
    await eachBatch(sql, db.schema, selection, "", (rows) => packed.push(Buffer.from(JSON.stringify(rows))));
    return packed;
  });
  return (function* () {
    for (let batch = batches.shift(); batch; batch = batches.shift()) {
      for (const row of JSON.parse(batch.toString())) yield decodeSummary(row);
    }
  })();
}

export async function countRuns({ db }: Store, selection: Selection, wait: WaitOptions): Promise<number> {
  const values: unknown[] = [];
  const conditions = conditionsOf(selection, values);
  const text = `SELECT count(*) FROM ${db.schema}.runs WHERE (${conditions.join(") OR (")})`;
  return Number((await db.read(wait, (sql) => sql(text, values)))[0]?.[0] ?? 0);
}

export async function getUsage(store: Store, selection: Selection, wait: WaitOptions): Promise<RunUsage[]> {
  const usage = await usageOfWholeRuns(store, selection, wait);
  const metered = selectMetered(selection);
  if (!metered) return usage;
  const { db } = store;
  const sums = await db.snapshot(wait, async (sql) => {
    const summed = new MetricSums(selection);
    await eachBatch(sql, db.schema, metered, "", (rows) => {
      for (const row of rows) summed.add(decodeSummary(row));
    });
    return summed;
  });
  return sums.into(usage);
}

async function usageOfWholeRuns({ db }: Store, selection: Selection, wait: WaitOptions): Promise<RunUsage[]> {
  const values: unknown[] = [];
  const conditions = conditionsOf(selection, values);
  const runs = `${db.schema}.runs WHERE (${conditions.join(") OR (")})`;
  // The column `flow` may hold a hash, so the name comes from any one summary.
  const text = `WITH amounts AS (
      SELECT flow, status, key, sum(value::numeric) AS amount
      FROM (SELECT flow, status, metrics FROM ${runs}) selected, jsonb_each(metrics) GROUP BY flow, status, key)
    SELECT min(summary COLLATE "C"), status, count(*), sum(${bytesOfRun(db.schema)}),
      (SELECT json_object_agg(key, amount) FROM amounts WHERE amounts.flow = runs.flow AND amounts.status = runs.status)
    FROM ${runs} GROUP BY flow, status`;
  const rows = await db.read(wait, (sql) => sql<[string, Status, string, string, string | null]>(text, values));
  const usage = rows.map(([summary, status, count, bytes, metrics]): RunUsage => {
    const flowName = String(parseRecord(summary)?.flowName ?? "");
    return {
      flowName,
      status,
      runs: Number(count),
      bytes: Number(bytes),
      ...(metrics && { metrics: JSON.parse(metrics) }),
    };
  });
  return inOrder(usage);
}
