// Putting a run into the queue is one write of the run, under the lock of its key if it has one.

import { hashOfText } from "../../core/data/hash.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import { onEnqueue } from "../../core/queue/decisions.js";
import type { Asking, Decide, Decision } from "../../core/queue/facts.js";
import type { Enqueued, EnqueueRequest } from "../../core/queue/requests.js";
import { CLAIMED_RUN } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { ask, type LockedFacts, withoutFacts } from "../changes/facts.js";
import { transition } from "../changes/transition.js";
import { type Written, writeRun } from "../changes/write.js";
import type { Sql } from "../connection/connection.js";
import { literal } from "../connection/sql-text.js";
import { encodeRow } from "../rows.js";
import { readRun } from "../runs/read.js";
import type { Database, WriteOptions } from "../store/database.js";
import type { Store } from "../store/store.js";

export async function enqueue(store: Store, request: EnqueueRequest, wait: WaitOptions): Promise<Enqueued> {
  const { db } = store;
  // Taken before any waiting, so that calls in flight together keep their order.
  const at = Date.now();
  const { create, terms, condition } = request;
  const { inheritCreatedAt } = create;
  let holder: CheckedRun | undefined;

  const decideNew: Decide = (stored, facts) => onEnqueue(stored, facts, request, at);
  async function shortcut(left: WriteOptions): Promise<Written | undefined> {
    const outcome = condition || terms.key !== undefined ? undefined : withoutFacts(decideNew, undefined, at);
    if (!outcome?.run) return undefined;
    return writeRun(db, left, encodeRow(outcome.run, CLAIMED_RUN), outcome, { onlyIf: "absent", inheritCreatedAt });
  }
  function* decide(stored: CheckedRun | undefined, facts: LockedFacts): Asking<Decision> {
    holder =
      terms.key === undefined ? undefined : yield* ask(lockEnqueueKey(db, facts.sql, create.run.flowName, terms.key));
    return holder ? {} : yield* decideNew(stored, facts);
  }
  const change = { shortcut, terms: CLAIMED_RUN, inheritCreatedAt, retention: true };
  const { stored, written } = await transition(store, create.run.runId, decide, { ...wait, ...change });
  return { run: (written?.row.run ?? holder ?? stored) as CheckedRun, created: written !== undefined && !stored };
}

/** Gives the run that has the key. */
async function lockEnqueueKey(db: Database, sql: Sql, flowName: string, key: string): Promise<CheckedRun | undefined> {
  const { schema } = db;
  const hash = literal(hashOfText(flowName, key));
  const [holder] = await sql<
    [RunId]
  >(`SELECT pg_advisory_xact_lock(hashtextextended(${literal(`${schema} key `)} || ${hash}, 0));
    SELECT run_id FROM ${schema}.keys WHERE key = ${hash}`);
  return holder && readRun(db, sql, holder[0]);
}
