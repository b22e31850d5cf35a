// The descendants of a run that is under way stay. So does a whole tree while it is being cancelled.

import { isRunId, type RunId } from "../../core/index.js";
import { isUnderWay } from "../../core/queue/state.js";
import { inCancelledTree, MAX_ANCESTORS, neededBy, type Refusal } from "../../core/retention/refusals.js";
import type { RunSummary } from "../../core/runs/summary.js";
import type { Sql } from "../connection/connection.js";
import { decodeSummary, SUMMARY_COLUMNS, type SummaryRow } from "../rows.js";
import type { Database } from "../store/database.js";

/** Maps each descendant of a run that is under way to that run. */
export async function neededRuns(sql: Sql, schema: string): Promise<Map<string, string>> {
  const unended = await sql<SummaryRow>(
    `SELECT ${SUMMARY_COLUMNS} FROM ${schema}.runs AS parents WHERE status IN ('running', 'paused', 'blocked')
     AND EXISTS (SELECT FROM ${schema}.runs WHERE parent = parents.run_id)`,
  );
  const roots = unended.flatMap((row) => (isUnderWay(decodeSummary(row)) ? row[0] : []));
  if (roots.length === 0) return new Map();
  const descendants = await sql<[string, string]>(
    `WITH RECURSIVE tree (run_id, root) AS (
       SELECT run_id, parent FROM ${schema}.runs WHERE parent = ANY ($1)
       UNION SELECT runs.run_id, root FROM ${schema}.runs JOIN tree ON runs.parent = tree.run_id
         WHERE tree.run_id <> ALL ($1))
     SELECT run_id, root FROM tree`,
    [roots],
  );
  return new Map(descendants);
}

type Link = readonly [id: RunId, ancestor: unknown];

/** Looks upward from some runs, each given with its parent, as things are now. */
export async function whyNeeded(db: Database, sql: Sql, parents: readonly Link[]): Promise<Map<RunId, Refusal>> {
  const { schema } = db;
  const refusals = new Map<RunId, Refusal>();
  const roots = new Set(parents.length > 0 ? (await sql(`SELECT run_id FROM ${schema}.trees`)).flat() : []);
  for (const [id] of parents) if (roots.has(id)) refusals.set(id, inCancelledTree(id));
  for (let [links, level] = [parents, 0]; level < MAX_ANCESTORS; level++) {
    const ids = links.map(([, ancestor]) => ancestor).filter(isRunId);
    if (ids.length === 0) break;
    const rows = await sql<SummaryRow>(`SELECT ${SUMMARY_COLUMNS} FROM ${schema}.runs WHERE run_id = ANY ($1)`, [ids]);
    const found = new Map<unknown, RunSummary>(rows.map((row) => [row[0], decodeSummary(row)]));
    links = links.flatMap(([id, ancestorId]): Link[] => {
      const ancestor = found.get(ancestorId);
      if (!ancestor) return [];
      if (isUnderWay(ancestor)) refusals.set(id, neededBy(ancestor.runId));
      else if (roots.has(ancestor.runId)) refusals.set(id, inCancelledTree(ancestor.runId));
      else return [[id, ancestor.parentRunId]];
      return [];
    });
  }
  return refusals;
}
