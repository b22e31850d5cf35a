// Deleting runs. Each is judged again with its row and its lease locked, and all that it has goes in the same commit.

import { parseRecord } from "../../core/data/json.js";
import { quote, type RunId } from "../../core/index.js";
import type { DeleteOptions } from "../../core/retention/policy.js";
import {
  changedSincePlan,
  noSuchRun,
  protectionOf,
  type Refusal,
  type Removal,
  refusal,
} from "../../core/retention/refusals.js";
import { withOptionalFields } from "../../core/runs/summary.js";
import { probeOwners } from "../claims/dead-owners.js";
import type { Sql } from "../connection/connection.js";
import type { Database } from "../connection/database.js";
import { succeeds } from "../connection/failure.js";
import { finishQueueWork } from "../queue/follow-up.js";
import { type Store, withRunLocked } from "../store.js";
import { whyNeeded } from "./ancestors.js";

export interface Target {
  readonly runId: RunId;
  /** The row's `changed` when a policy selected it. Missing when a caller names the run. */
  readonly planned?: string;
  readonly force?: boolean;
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
  const { isHeld } = await probeOwners(db, sql, ids);
  const rows = await sql<State>(
    `SELECT run_id, status, summary, changed, pid, host, ${isHeld}, fence
     FROM ${schema}.runs LEFT JOIN ${schema}.leases USING (run_id) WHERE run_id = ANY ($1)`,
    [ids],
  );
  const states = new Map(rows.map((row) => [row[0], row]));
  const planned = targets.flatMap(({ runId, planned }) => (planned === undefined ? [] : runId));
  const parents = planned.map((id) => [id, parseRecord(states.get(id)?.[2] ?? "")?.parentRunId] as const);
  const needed = await whyNeeded(db, sql, parents);
  return targets.map((target) => whyKept(target, states.get(target.runId)) ?? needed.get(target.runId));
}

export async function removeRuns(sql: Sql, schema: string, ids: readonly RunId[]): Promise<void> {
  await sql(
    `WITH gone AS (DELETE FROM ${schema}.runs WHERE run_id = ANY ($1) RETURNING run_id),
       served AS (DELETE FROM ${schema}.cancels WHERE run_id = ANY ($1))
     INSERT INTO ${schema}.removals (run_id) SELECT run_id FROM gone`,
    [ids],
  );
}

export function announceRemoval({ notifications }: Store, id: RunId): void {
  notifications.announce("run", id);
  notifications.announce("events", id);
}

export async function deleteRun(store: Store, id: RunId, options: DeleteOptions): Promise<Removal> {
  const { db } = store;
  const targets = [{ runId: id, force: options.force }];
  if (options.dryRun) {
    const [kept] = await db.read(options, (sql) => whyEachKept(db, sql, targets, false));
    return kept ?? { removed: true };
  }
  const kept = await withRunLocked(store, id, options, async (sql) => {
    const [reason] = await whyEachKept(db, sql, targets, true);
    if (!reason) await removeRuns(sql, db.schema, [id]);
    return reason;
  });
  if (!kept) announceRemoval(store, id);
  // It may have been the last child that its parent waited for.
  if (!kept && db.version >= 2) await succeeds(finishQueueWork(store, options));
  return kept ?? { removed: true };
}
