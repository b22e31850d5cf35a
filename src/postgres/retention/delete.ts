// Deleting runs. Each is judged again with its row and its lease locked, and all that it has goes in the same commit.

import { type Condition, checkCondition } from "../../core/claims/rules.js";
import { parseRecord } from "../../core/data/json.js";
import { isStoreError, quote, type RunId } from "../../core/index.js";
import { adopted } from "../../core/retention/adoption.js";
import type { DeleteOptions } from "../../core/retention/policy.js";
import {
  changedSincePlan,
  neededBy,
  noSuchRun,
  protectionOf,
  type Refusal,
  type Removal,
  refusal,
} from "../../core/retention/refusals.js";
import { withOptionalFields } from "../../core/runs/summary.js";
import { updateRun } from "../changes/save.js";
import type { Sql } from "../connection/connection.js";
import { IS_UNFINISHED } from "../connection/sql-text.js";
import { probeOwners } from "../dead-owners.js";
import { readRun } from "../runs/read.js";
import type { Database } from "../store/database.js";
import { type FollowUp, type Store, withRunLocked } from "../store/store.js";
import { childrenInUse, neededFromAbove, neededFromBelow } from "./trees.js";

export interface Target {
  readonly runId: RunId;
  /** The row's `changed` when a policy selected it. Missing when a caller names the run. */
  readonly planned?: string;
  readonly force?: boolean;
  readonly keepIfNeeded?: boolean;
  /** A move plans its deletions as a policy does, but the queue goes on in its target. */
  readonly takesQueued?: boolean;
}

type State = readonly [id: RunId, status: string, summary: string, changed: string, ...lease: (string | null)[]];

function whyKept({ runId, planned, force, takesQueued }: Target, state: State | undefined): Refusal | undefined {
  if (!state) return noSuchRun(runId);
  const [, status, text, changed, pid, host, held, fence] = state;
  if (held === "t") return refusal("claimed", `it is claimed by pid ${pid} on ${quote(host)}, which holds a lease`);
  if (force) return undefined;
  const summary = parseRecord(text);
  if (!summary) return refusal("damaged", "its row is damaged, so it may be pinned");
  // Its owner is gone, and nobody has written it since.
  const abandoned = planned === undefined && fence !== null;
  const protection = protectionOf(
    withOptionalFields({ status: abandoned ? undefined : status }, summary),
    planned !== undefined && !takesQueued,
  );
  return protection ?? (planned === undefined || planned === changed ? undefined : changedSincePlan());
}

/** What speaks against removing each target. With `locking`, their rows must be locked, and then the answers hold. */
export async function whyEachKept(db: Database, sql: Sql, targets: readonly Target[], locking: boolean) {
  const { schema } = db;
  const ids = targets.map(({ runId }) => runId);
  if (locking) await sql(`SELECT FROM ${schema}.leases WHERE run_id = ANY ($1) FOR UPDATE`, [ids]);
  const { isHeld } = await probeOwners(schema, sql, ids);
  const rows = await sql<State>(
    `SELECT run_id, status, summary, changed, pid, host, ${isHeld}, fence
     FROM ${schema}.runs LEFT JOIN ${schema}.leases USING (run_id) WHERE run_id = ANY ($1)`,
    [ids],
  );
  const states = new Map(rows.map((row) => [row[0], row]));
  const idsOf = (test: (target: Target) => unknown) => targets.filter(test).map(({ runId }) => runId);
  const above = await neededFromAbove(
    sql,
    schema,
    idsOf(({ planned, keepIfNeeded }) => planned !== undefined || keepIfNeeded),
  );
  const below = await neededFromBelow(
    sql,
    schema,
    idsOf(({ force, keepIfNeeded, takesQueued }) => !takesQueued && (!force || keepIfNeeded)),
  );
  return targets.map(
    (target) => whyKept(target, states.get(target.runId)) ?? above.get(target.runId) ?? below.get(target.runId),
  );
}

/** A run that had not ended may have been the head of its line, or the last child that its parent waited for. */
export async function removeRuns(sql: Sql, schema: string, ids: readonly RunId[]): Promise<FollowUp[]> {
  const lines = await sql(
    `SELECT DISTINCT exclusive FROM ${schema}.lines WHERE run_id = ANY ($1) AND NOT is_over ORDER BY 1`,
    [ids],
  );
  const followUps = await sql<FollowUp>(
    `WITH gone AS (DELETE FROM ${schema}.runs WHERE run_id = ANY ($1) RETURNING run_id, parent, status),
       served AS (DELETE FROM ${schema}.cancels WHERE run_id = ANY ($1) RETURNING tree),
       noted AS (INSERT INTO ${schema}.removals (run_id) SELECT run_id FROM gone)
     INSERT INTO ${schema}.follow_ups (kind, run_id)
       SELECT 'review', parent FROM gone WHERE parent IS NOT NULL AND ${IS_UNFINISHED}
       UNION SELECT 'cancel tree', tree FROM served WHERE tree IS NOT NULL
     RETURNING number, kind, run_id`,
    [ids],
  );
  for (const line of lines) await sql(`SELECT ${schema}.advance_line($1)`, line);
  return followUps;
}

export function announceRemoval({ notifications }: Store, id: RunId): void {
  notifications.announce("run", id);
  notifications.announce("events", id);
  notifications.announce("queue", "");
}

/** The steps of `core/retention/adoption.ts`. */
async function handOverChildren(store: Store, id: RunId, options: DeleteOptions): Promise<Refusal | undefined> {
  const { db } = store;
  const { dryRun, signal, timeoutMs } = options;
  const children = await db.read(options, (sql) => childrenInUse(sql, db.schema, id));
  if (children.length === 0) return undefined;
  let to: string | undefined;
  const kept = await db.read(options, async (sql) => {
    const [row] = await sql<[string]>(`SELECT summary FROM ${db.schema}.runs WHERE run_id = $1`, [id]);
    to = withOptionalFields({}, parseRecord(row?.[0] ?? "") ?? {}).parentRunId;
    const { isHeld } = await probeOwners(db.schema, sql, children);
    const [claimed] = await sql<[RunId]>(
      `SELECT run_id FROM ${db.schema}.leases WHERE run_id = ANY ($1) AND ${isHeld}`,
      [children],
    );
    return (await judge(db, sql, id, { ...options, dryRun: true })) ?? (claimed && neededBy(claimed[0]));
  });
  for (const child of kept || dryRun ? [] : children) {
    try {
      await updateRun(store, child, (run) => adopted(run, id, to), { signal, timeoutMs, keepUpdatedAt: true });
    } catch (error) {
      if (isStoreError(error, "RUN_CLAIMED")) return neededBy(child);
      if (!isStoreError(error, "RUN_NOT_FOUND")) throw error;
    }
  }
  return kept;
}

async function judge(db: Database, sql: Sql, id: RunId, options: DeleteOptions): Promise<Refusal | undefined> {
  const { force, keepIfNeeded, dryRun, if: condition } = options;
  const run = condition && (await readRun(db, sql, id));
  if (run) checkCondition(condition as Condition, run);
  return (await whyEachKept(db, sql, [{ runId: id, force, keepIfNeeded }], !dryRun))[0];
}

export async function deleteRun(store: Store, id: RunId, options: DeleteOptions): Promise<Removal> {
  const { db } = store;
  const needed = await handOverChildren(store, id, options);
  if (needed) return needed;
  if (options.dryRun) return (await db.read(options, (sql) => judge(db, sql, id, options))) ?? { removed: true };
  let followUps: FollowUp[] = [];
  const kept = await withRunLocked(store, id, options, async (sql) => {
    const reason = await judge(db, sql, id, options);
    if (!reason) followUps = await removeRuns(sql, db.schema, [id]);
    return reason;
  });
  if (kept) return kept;
  announceRemoval(store, id);
  await store.followUp(followUps);
  return { removed: true };
}
