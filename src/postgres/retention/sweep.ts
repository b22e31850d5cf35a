// One pass of retention. It plans from one snapshot, and acts in batches, each of them a transaction.

import type { RunId, WaitOptions } from "../../core/index.js";
import {
  CANCEL_GRACE_MS,
  type Candidate,
  DAY_MS,
  outputsHaveExpired,
  type PruneOptions,
  type PruneResult,
  type Retention,
  removesRuns,
} from "../../core/retention/policy.js";
import { PrunePlan } from "../../core/retention/prune-plan.js";
import { type Refusal, refusal } from "../../core/retention/refusals.js";
import { EVERY_RUN } from "../../core/runs/query.js";
import { secondsRange } from "../../core/runs/time-units.js";
import type { Sql } from "../connection/connection.js";
import { allFollowUps, NOW } from "../connection/sql-text.js";
import { probeOwners } from "../dead-owners.js";
import { bytesOfRun, decodeSummary, SUMMARY_COLUMNS, type SummaryRow } from "../rows.js";
import { REMOVALS_KEPT_MS } from "../runs/feed.js";
import { BATCH_ROWS, eachBatch } from "../runs/list.js";
import { serverTime } from "../runs/read.js";
import type { Database } from "../store/database.js";
import type { Store } from "../store/store.js";
import { getRetention } from "./config.js";
import { announceRemoval, removeRuns, type Target, whyEachKept } from "./delete.js";
import { neededRuns } from "./trees.js";

const BATCH_RUNS = 256;
const LOCKED = refusal("locked", "another transaction was writing it");

type Listed = Target & Candidate;

export interface SweepOptions extends PruneOptions {
  /** The run whose write began this pass. It stays. */
  saving?: RunId;
  /** Called if the plan takes more than one batch of summaries. */
  onLongPlan?: () => void;
  betweenBatches?: () => Promise<void>;
}

export class Sweep {
  private readonly result: PruneResult = { removed: [], kept: [] };
  private readonly schema: string;
  private hasActed = false;
  private readonly wait: WaitOptions;

  constructor(
    private readonly store: Store,
    private readonly policy: Retention,
    private readonly options: SweepOptions,
  ) {
    this.schema = store.db.schema;
    this.wait = { signal: options.signal, timeoutMs: options.timeoutMs };
  }

  async run(): Promise<PruneResult> {
    // What frees room comes first, so that `maxBytes` does not count it.
    if (!this.options.dryRun) {
      await clearLeftovers(this.store.db, this.wait);
      if (this.policy.outputMaxAgeDays) await this.removeOutputs(this.policy.outputMaxAgeDays);
    }
    if (removesRuns(this.policy)) await this.carryOut(await this.plan());
    return this.result;
  }

  private plan(): Promise<PrunePlan<Listed>> {
    const { policy, schema, store, options, result } = this;
    return store.db.snapshot(this.wait, async (sql) => {
      const now = await serverTime(sql);
      const report = { ...options, result, warn: store.db.settings.warn };
      const plan = new PrunePlan<Listed>(policy, now, await neededRuns(sql, schema, policy), report);
      const { isHeld } = await probeOwners(schema, sql);
      const leased = new Set((await sql(`SELECT run_id FROM ${schema}.leases WHERE ${isHeld}`)).flat());
      const columns = `, changed, ${policy.maxBytes ? bytesOfRun(store.db.schema) : 0}`;
      const seconds = secondsRange(now);
      for (const range of [seconds, { since: seconds.until }, { until: seconds.since }]) {
        await eachBatch(sql, schema, { ...EVERY_RUN, ...range }, columns, (rows) => {
          if (rows.length === BATCH_ROWS) options.onLongPlan?.();
          for (const row of rows) {
            const run = { ...decodeSummary(row), runId: row[0] as RunId, planned: row[6] as string };
            plan.add(run, Number(row[7]), leased.has(run.runId));
          }
        });
      }
      plan.endAdding();
      for (const doubt of plan.doubts()) {
        const [keep] = await whyEachKept(store.db, sql, [doubt.run], false);
        if (keep) plan.mustStay(doubt, keep);
      }
      return plan;
    });
  }

  private async carryOut(plan: PrunePlan<Listed>): Promise<void> {
    const { store, options } = this;
    for (
      let batch = plan.next(BATCH_RUNS, options.saving);
      batch.length > 0;
      batch = plan.next(BATCH_RUNS, options.saving)
    ) {
      const targets = batch.flatMap(({ run, keep }) => (keep ? [] : run));
      const refusals = await this.act(targets, (sql, ids) => removeRuns(sql, this.schema, ids));
      for (const expired of batch) {
        const kept = expired.keep ?? refusals.get(expired.run.runId);
        if (!kept && !options.dryRun) announceRemoval(store, expired.run.runId);
        plan.record(expired, kept);
      }
    }
  }

  private async removeOutputs(maxAgeDays: number): Promise<void> {
    const { schema, policy } = this;
    const targets = await this.store.db.read(this.wait, async (sql) => {
      const now = await serverTime(sql);
      const rows = await sql<SummaryRow>(
        `SELECT ${SUMMARY_COLUMNS}, changed FROM ${schema}.runs
         WHERE updated_at < $1 AND run_id IN (SELECT run_id FROM ${schema}.blobs WHERE kind = 'output')`,
        [now - maxAgeDays * DAY_MS],
      );
      return rows
        .filter((row) => row[0] !== this.options.saving && outputsHaveExpired(policy, decodeSummary(row), now))
        .map((row) => ({ runId: row[0] as RunId, planned: row[6] as string }));
    });
    const text = `DELETE FROM ${schema}.blobs WHERE run_id = ANY ($1) AND kind = 'output'`;
    for (let start = 0; start < targets.length; start += BATCH_RUNS) {
      await this.act(targets.slice(start, start + BATCH_RUNS), (sql, ids) => sql(text, [ids]));
    }
  }

  /** Calls `remove` for those targets that may still go, and says why the others stay. It waits for no run's lock. */
  private async act(targets: readonly Target[], remove: (sql: Sql, ids: RunId[]) => Promise<unknown>) {
    const { db } = this.store;
    const { dryRun, betweenBatches } = this.options;
    const ids = targets.map(({ runId }) => runId);
    const body = async (sql: Sql): Promise<Map<RunId, Refusal | undefined>> => {
      const lock = `SELECT run_id FROM ${db.schema}.runs WHERE run_id = ANY ($1) FOR UPDATE SKIP LOCKED`;
      const locked = new Set(dryRun ? ids : (await sql(lock, [ids])).flat());
      const found = await whyEachKept(db, sql, targets, !dryRun);
      const refusals = new Map(ids.map((id, slot) => [id, found[slot] ?? (locked.has(id) ? undefined : LOCKED)]));
      const doomed = ids.filter((id) => !refusals.get(id));
      if (!dryRun) await remove(sql, doomed);
      return refusals;
    };
    if (this.hasActed) await betweenBatches?.();
    this.hasActed = true;
    return dryRun ? db.read(this.wait, body) : db.transaction(this.wait, body);
  }
}

export async function prune(store: Store, settings: PruneOptions): Promise<PruneResult> {
  const { signal, timeoutMs } = settings;
  const policy = settings.policy ?? (await getRetention(store.db, { signal, timeoutMs }));
  return new Sweep(store, policy ?? {}, settings).run();
}

/** Far longer than a packet can be under way, or a writer go on asking what became of it. */
const RECEIPTS_KEPT_MS = 7 * DAY_MS;

const olderThan = (column: string, ms: number): string => `${column} < now() - ${ms} * interval '1 millisecond'`;

export async function clearLeftovers(db: Database, options: WaitOptions): Promise<void> {
  const { schema } = db;
  const unclaimed = `NOT EXISTS (SELECT FROM ${schema}.runs WHERE runs.run_id = cancels.run_id)`;
  const conditions = {
    blobs: "expires_at < now()",
    cancels: `${olderThan("requested_at", CANCEL_GRACE_MS)} AND ${unclaimed}`,
    hand_outs: `expires_at < ${NOW}`,
    removals: olderThan("removed_at", REMOVALS_KEPT_MS),
    receipts: olderThan("signed_at", RECEIPTS_KEPT_MS),
  };
  const statements = Object.entries(conditions).map(
    ([table, spent]) => `DELETE FROM ${schema}.${table} WHERE ${spent}`,
  );
  // A follow-up that failed on a damaged run, or that an edit by hand left out, gets another chance.
  await db.transaction(options, (sql) => sql([...statements, allFollowUps(schema)].join("; ")));
}
