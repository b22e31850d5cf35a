// Putting runs into the queue. Each is one write of the run, under the lock of its key if it has one.

import { hashOfText } from "../../core/data/hash.js";
import { MIB, type RunId, type WriteOptions } from "../../core/index.js";
import { onEnqueue } from "../../core/queue/decisions.js";
import type { Asking, Decision } from "../../core/queue/facts.js";
import type { Enqueued, EnqueueRequest } from "../../core/queue/requests.js";
import { CLAIMED_RUN } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { ask, type LockedFacts, withoutFacts } from "../changes/facts.js";
import {
  type Change,
  type Changed,
  changedBy,
  changeIn,
  changeTogether,
  type DecideLocked,
  transition,
} from "../changes/transition.js";
import { type RunWrite, type Written, writeRun, writeRuns } from "../changes/write.js";
import type { Sql } from "../connection/connection.js";
import { encodeRow } from "../rows.js";
import { readRun } from "../runs/read.js";
import { type Database, fenceOf, type TransactionOptions } from "../store/database.js";
import type { Store } from "../store/store.js";

/** How many new runs of a batch go into one statement. */
const RUNS_A_STATEMENT = 200;
const BYTES_A_STATEMENT = 4 * MIB;

/** One request. `at` is taken before any waiting, so that calls in flight together keep their order. */
class Enqueuing {
  readonly id: RunId;
  readonly change: Change;
  /** The run that has the request's key already. */
  private holder?: CheckedRun;

  constructor(
    private readonly db: Database,
    private readonly request: EnqueueRequest,
    private readonly at: number,
  ) {
    this.id = request.create.run.runId;
    this.change = { terms: CLAIMED_RUN, inheritCreatedAt: request.create.inheritCreatedAt };
  }

  /** The write to make if neither the run nor its key is stored, unless the decision needs to know more. */
  asNewRun(): RunWrite | undefined {
    const { request, at } = this;
    const outcome = request.condition
      ? undefined
      : withoutFacts((run, facts) => onEnqueue(run, facts, request, at), undefined, at);
    const terms = { onlyIf: "absent", inheritCreatedAt: request.create.inheritCreatedAt, takesKey: true } as const;
    return outcome?.run && { row: encodeRow(outcome.run, CLAIMED_RUN), outcome, terms };
  }

  readonly decide: DecideLocked = (stored, facts) => this.decideUnderKey(stored, facts);

  private *decideUnderKey(stored: CheckedRun | undefined, facts: LockedFacts): Asking<Decision> {
    const { create, terms } = this.request;
    this.holder =
      terms.key === undefined
        ? undefined
        : yield* ask(this.lockKey(facts.sql, hashOfText(create.run.flowName, terms.key)));
    return this.holder ? {} : yield* onEnqueue(stored, facts, this.request, this.at);
  }

  private async lockKey(sql: Sql, hash: string): Promise<CheckedRun | undefined> {
    const { schema } = this.db;
    const [holder] = await sql<[RunId]>(
      `SELECT ${schema}.lock_name('key ${hash}'); SELECT run_id FROM ${schema}.keys WHERE key = '${hash}'`,
    );
    return holder && readRun(this.db, sql, holder[0]);
  }

  resultOf({ stored, written }: Changed): Enqueued {
    return {
      run: (written?.row.run ?? this.holder ?? stored) as CheckedRun,
      created: written !== undefined && !stored,
    };
  }
}

export async function enqueue(store: Store, request: EnqueueRequest, wait: WriteOptions): Promise<Enqueued> {
  if (wait.client !== undefined) return (await enqueueMany(store, [request], wait))[0] as Enqueued;
  const { db } = store;
  const one = new Enqueuing(db, request, Date.now());
  const shortcut = async (left: TransactionOptions) => {
    const write = one.asNewRun();
    return write && writeRun(db, left, write);
  };
  const options = { ...wait, ...one.change, parent: fenceOf(wait), shortcut, retention: true };
  return one.resultOf(await transition(store, one.id, one.decide, options));
}

export async function enqueueMany(store: Store, requests: readonly EnqueueRequest[], wait: WriteOptions) {
  const at = Date.now();
  let done: [Changed, Enqueued][] = [];
  await changeTogether(store, { ...wait, parent: fenceOf(wait) }, async (sql) => {
    done = await enqueueIn(store.db, sql, requests, at);
    return done.map(([changed]) => changed);
  });
  return done.map(([, result]) => result);
}

/** As a part of a larger transaction. */
export async function enqueueIn(db: Database, sql: Sql, requests: readonly EnqueueRequest[], at: number) {
  const done: [Changed, Enqueued][] = [];
  const batch: [Enqueuing, RunWrite][] = [];
  let bytes = 0;
  async function finish(one: Enqueuing, written?: Written): Promise<void> {
    const changed = written ? changedBy(written) : await changeIn(db, sql, one.id, one.decide, one.change);
    done.push([changed, one.resultOf(changed)]);
  }
  async function flush(): Promise<void> {
    const written = await writeRuns(
      db,
      sql,
      batch.map(([, write]) => write),
    );
    for (const [slot, [one]] of batch.splice(0).entries()) await finish(one, written[slot]);
    bytes = 0;
  }
  for (const request of requests) {
    const one = new Enqueuing(db, request, at);
    const write = one.asNewRun();
    if (write) batch.push([one, write]);
    bytes += write?.row.body.length ?? 0;
    if (!write || batch.length === RUNS_A_STATEMENT || bytes > BYTES_A_STATEMENT) await flush();
    if (!write) await finish(one);
  }
  await flush();
  return done;
}
