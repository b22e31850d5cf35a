// The runs that stay for the sake of their tree: see `neededBy`. So does a whole tree while it is being cancelled.

import type { RunId } from "../../core/index.js";
import { covers, type Retention } from "../../core/retention/policy.js";
import { inCancelledTree, neededBy, type Refusal } from "../../core/retention/refusals.js";
import type { Sql } from "../connection/connection.js";
import { IS_UNFINISHED } from "../connection/sql-text.js";

/** Of a row of `runs` that is called `member`. The root of a tree links nothing. */
const hasStoredParent = (schema: string): string => `EXISTS (SELECT FROM ${schema}.runs WHERE run_id = member.parent)`;

/** Maps each run that an unfinished one needs to that run. */
export async function neededRuns(sql: Sql, schema: string, policy: Retention): Promise<Map<string, string>> {
  const unfinished = `SELECT run_id, parent FROM ${schema}.runs WHERE ${IS_UNFINISHED}`;
  return new Map(
    await sql<[string, string]>(
      `WITH RECURSIVE below (id, needed_by) AS (
         SELECT child.run_id, child.parent FROM (${unfinished}) parents JOIN ${schema}.runs AS child ON child.parent = parents.run_id
         UNION SELECT run_id, needed_by FROM below JOIN ${schema}.runs ON parent = id
           WHERE (SELECT NOT ${IS_UNFINISHED} FROM ${schema}.runs WHERE run_id = id)),
       above (id, needed_by) AS (
         SELECT parent, min(run_id) FROM (${unfinished}) children WHERE parent IS NOT NULL GROUP BY parent
         UNION SELECT parent, needed_by FROM above JOIN ${schema}.runs ON run_id = id WHERE NOT ${IS_UNFINISHED}),
       above_lasting (id, needed_by) AS (
         SELECT parent, min(run_id) FROM ${schema}.runs WHERE ${IS_UNFINISHED} AND parent IS NOT NULL
           AND (substatus IS NOT NULL OR status <> ALL ($1)) GROUP BY parent
         UNION SELECT parent, needed_by FROM above_lasting JOIN ${schema}.runs ON run_id = id WHERE parent IS NOT NULL)
       SELECT * FROM above_lasting
       UNION ALL SELECT id, needed_by FROM above JOIN ${schema}.runs AS member ON run_id = id WHERE ${hasStoredParent(schema)}
       UNION ALL SELECT * FROM below`,
      [["paused", "blocked"].filter((status) => covers(policy, status))],
    ),
  );
}

/** Those of the runs that have an unfinished ancestor, or are in a tree that is being cancelled, as things are now. */
export async function neededFromAbove(sql: Sql, schema: string, ids: readonly RunId[]): Promise<Map<RunId, Refusal>> {
  if (ids.length === 0) return new Map();
  const rows = await sql<[RunId, string, string]>(
    `WITH RECURSIVE above (id, relative) AS (
       SELECT id, id FROM unnest($1::text[] COLLATE "C") id
       UNION SELECT id, (SELECT parent FROM ${schema}.runs WHERE run_id = relative) FROM above WHERE relative IS NOT NULL)
     SELECT id, relative, false FROM above JOIN ${schema}.trees ON run_id = relative
     UNION ALL SELECT id, relative, true FROM above
       WHERE relative <> id AND (SELECT ${IS_UNFINISHED} FROM ${schema}.runs WHERE run_id = relative)`,
    [ids],
  );
  return new Map(
    rows.map(([id, relative, isUnfinished]) => [id, (isUnfinished === "t" ? neededBy : inCancelledTree)(relative)]),
  );
}

/** Those of the runs that link an unfinished descendant to its tree, as things are now. */
export async function neededFromBelow(sql: Sql, schema: string, ids: readonly RunId[]): Promise<Map<RunId, Refusal>> {
  if (ids.length === 0) return new Map();
  const rows = await sql<[RunId, string]>(
    `WITH RECURSIVE below (id, relative, is_unfinished) AS (
       SELECT run_id, run_id, false FROM ${schema}.runs AS member WHERE run_id = ANY ($1) AND ${hasStoredParent(schema)}
       UNION SELECT id, children.* FROM below, LATERAL (
         SELECT run_id, ${IS_UNFINISHED} FROM ${schema}.runs WHERE parent = relative OFFSET 0) children WHERE NOT is_unfinished)
     SELECT id, min(relative) FROM below WHERE is_unfinished AND relative <> id GROUP BY id`,
    [ids],
  );
  return new Map(rows.map(([id, relative]) => [id, neededBy(relative)]));
}

/** The run's children that have not ended, or have a descendant that has not. */
export async function childrenInUse(sql: Sql, schema: string, id: RunId): Promise<RunId[]> {
  const rows = await sql<[RunId]>(
    `WITH RECURSIVE below (child, member, is_unfinished) AS (
       SELECT run_id, run_id, ${IS_UNFINISHED} FROM ${schema}.runs WHERE parent = $1 AND run_id <> $1
       UNION SELECT child, children.* FROM below, LATERAL (
         SELECT run_id, ${IS_UNFINISHED} FROM ${schema}.runs WHERE parent = member OFFSET 0) children WHERE NOT is_unfinished)
     SELECT DISTINCT child FROM below
     WHERE is_unfinished OR EXISTS (SELECT FROM ${schema}.queue WHERE run_id = member) ORDER BY child`,
    [id],
  );
  return rows.flat();
}
