// Recovering runs. An owner is dead once its lease has run out by the server's clock, or `dead-owners.ts` has proof.

import type { RecoverRequest } from "../../core/claims/rules.js";
import type { RunId } from "../../core/index.js";
import { onRecover } from "../../core/queue/decisions.js";
import type { Asking, Decision } from "../../core/queue/facts.js";
import { stateOf } from "../../core/queue/state.js";
import { isInAttempt } from "../../core/queue/transitions.js";
import type { CheckedRun } from "../../core/runs/run.js";
import type { LockedFacts } from "../changes/facts.js";
import { transition } from "../changes/transition.js";
import { concernsOneRow } from "../connection/failure.js";
import { IS_UNFINISHED, NOW } from "../connection/sql-text.js";
import { probeOwners } from "../dead-owners.js";
import type { Store } from "../store/store.js";
import { doLeftFollowUps } from "./follow-ups.js";

/** For a row of `runs`. A run of the queue is only ever driven under a claim. `$1` is `unownedForMs`. */
const isUnowned = (schema: string): string => `status = 'running'
  AND NOT EXISTS (SELECT FROM ${schema}.leases WHERE leases.run_id = runs.run_id)
  AND (attempt IS NOT NULL OR ${NOW} - updated_at >= $1::float8)`;

export async function recoverRuns(store: Store, request: RecoverRequest): Promise<{ recovered: string[] }> {
  const { db } = store;
  const { dryRun, unownedForMs } = request;
  const { schema } = db;
  if (!dryRun) await db.makeWritable(request);
  const found = await db.read(request, async (sql) =>
    sql<[RunId, string]>(
      `SELECT run_id, status = 'running' OR attempt IS NOT NULL AND ${IS_UNFINISHED}
         FROM ${schema}.leases JOIN ${schema}.runs USING (run_id)
         WHERE NOT ${(await probeOwners(schema, sql)).isHeld}
       UNION ALL SELECT run_id, true FROM ${schema}.runs WHERE ${isUnowned(schema)} ORDER BY run_id`,
      [unownedForMs],
    ),
  );
  const recovered: string[] = [];
  for (const [id, isInAttempt] of found) {
    try {
      if (dryRun ? isInAttempt === "t" : await recover(store, id, request)) recovered.push(id);
    } catch (error) {
      // What is wrong with one run must not keep the others from being recovered.
      if (!concernsOneRow(error)) throw error;
      db.settings.warn({ code: "NOT_RECOVERED", message: error.message, runId: id });
    }
  }
  if (!dryRun) await doLeftFollowUps(store, null, request);
  return { recovered };
}

/** The run is judged again under its lock, so racing recoverers finalise it once. Returns whether its attempt was ended. */
export async function recover(store: Store, id: RunId, request: RecoverRequest): Promise<boolean> {
  const { unownedForMs = Infinity } = request;
  function* decide(run: CheckedRun | undefined, facts: LockedFacts): Asking<Decision> {
    const isAbandoned = run && isInAttempt(run) && (stateOf(run).attempt || facts.now - run.updatedAt >= unownedForMs);
    return facts.lease || isAbandoned ? yield* onRecover(run, facts, {}) : {};
  }
  const { stored, written } = await transition(store, id, decide, { ...request, retention: true });
  const run = written?.row.run;
  // A run that its owner had stopped only loses its lease.
  return run !== undefined && (run.status !== stored?.status || stateOf(run).substatus !== stateOf(stored).substatus);
}
