// One pass of retention. It plans from one snapshot, and acts in batches, each of them a transaction.
import { quote } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import type { WaitOptions } from "../model/options.js";
import { EVERY_RUN } from "../model/query.js";
import {
  checkPruneOptions,
  DAY_MS,
  outputsHaveExpired,
  type PruneOptions,
  type PruneResult,
  planByBytes,
  planByRank,
  type Refusal,
  type Retention,
  refusal,
  removesRuns,
  type Selected,
} from "../model/retention.js";
import type { RunSummary } from "../model/run.js";
import type { Sql } from "./connection.js";
import { announceRemoval, examine, removeRuns, type Target } from "./delete.js";
import { clearLeftovers } from "./leftovers.js";
import { eachBatch } from "./list.js";
import { getRetention } from "./policy.js";
import { NOW } from "./routines.js";
import { bytesOfRun, decodeSummary, SUMMARY_COLUMNS, type SummaryRow } from "./rows.js";
import type { Store } from "./store.js";

const BATCH_RUNS = 256;
const LOCKED = refusal("locked", "another transaction was writing it");

interface Candidate extends Target, Pick<RunSummary, "status" | "updatedAt" | "pinned"> {
  readonly bytes: number;
  readonly byRank?: Selected;
}

export interface SweepOptions extends PruneOptions {
  /** The run whose write began this pass. It stays. */
  saving?: RunId;
  /** Awaited before each batch. */
  pace?: () => Promise<void>;
}

export class Sweep {
  private readonly result: PruneResult = { removed: [], kept: [] };
  private readonly schema: string;
  private readonly wait: WaitOptions;
  private storedBytes = 0;
  private done = 0;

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

  /** Oldest first. */
  private plan(): Promise<Candidate[]> {
    const { policy, schema } = this;
    return this.store.db.snapshot(this.wait, async (sql) => {
      const judge = planByRank(policy, await serverTime(sql));
      const queue: Candidate[] = [];
      this.storedBytes = 0;
      await eachBatch(sql, schema, EVERY_RUN, `, changed, ${policy.maxBytes ? bytesOfRun(schema) : 0}`, (rows) => {
        for (const row of rows) {
          const { runId, status, updatedAt, pinned } = decodeSummary(row);
          const [byRank, planned, bytes] = [judge({ status, updatedAt, pinned }), row[5] as string, Number(row[6])];
          this.storedBytes += bytes;
          if (!byRank && !policy.maxBytes) continue;
          queue.push({ runId: runId as RunId, status, updatedAt, pinned, planned, bytes, byRank });
        }
      });
      return queue.reverse();
    });
  }

  /** From `start`, the runs that are past a limit if each before them goes. A run that stays can bring on more. */
  private select(queue: readonly Candidate[], start: number, limit: number) {
    const chosen: (readonly [Candidate, Selected])[] = [];
    let [next, left] = [start, this.storedBytes];
    for (let slot = start; slot < queue.length && chosen.length < limit; slot++) {
      const run = queue[slot] as Candidate;
      const selected = run.byRank ?? planByBytes(this.policy, run, left);
      if (!selected || run.runId === this.options.saving) continue;
      chosen.push([run, selected]);
      if (!selected.keep) left -= run.bytes;
      next = slot + 1;
    }
    return { chosen, next };
  }

  private async carryOut(queue: readonly Candidate[]): Promise<void> {
    const total = this.options.onProgress ? this.select(queue, 0, Infinity).chosen.length : 0;
    for (let batch = this.select(queue, 0, BATCH_RUNS); batch.chosen.length > 0; ) {
      const targets = batch.chosen.flatMap(([run, { keep }]) => (keep ? [] : run));
      const refusals = await this.act(targets, (sql, ids) => removeRuns(sql, this.schema, ids));
      for (const [run, selected] of batch.chosen) {
        this.record(run, selected, selected.keep ?? refusals.get(run.runId));
        this.options.onProgress?.({ done: ++this.done, total: Math.max(this.done, total) });
      }
      batch = this.select(queue, batch.next, BATCH_RUNS);
    }
  }

  private record({ runId, bytes }: Candidate, { limit }: Selected, kept: Refusal | undefined): void {
    if (kept && kept.reason !== "missing") {
      this.result.kept.push({ runId, reason: kept.reason, detail: kept.detail });
      return;
    }
    this.storedBytes -= bytes;
    if (kept) return;
    this.result.removed.push(runId);
    if (this.options.dryRun) return;
    announceRemoval(this.store, runId);
    this.store.db.settings.warn({ code: "RUN_REMOVED", message: `the run ${quote(runId)} was past ${limit}`, runId });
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
        .map((row) => ({ runId: row[0] as RunId, planned: row[5] as string }));
    });
    const text = `DELETE FROM ${schema}.blobs WHERE run_id = ANY ($1) AND kind = 'output'`;
    for (let start = 0; start < targets.length; start += BATCH_RUNS) {
      await this.act(targets.slice(start, start + BATCH_RUNS), (sql, ids) => sql(text, [ids]));
    }
  }

  /** Calls `remove` for those targets that may still go, and says why the others stay. It waits for no run's lock. */
  private async act(targets: readonly Target[], remove: (sql: Sql, ids: RunId[]) => Promise<unknown>) {
    const { db } = this.store;
    const { dryRun, pace } = this.options;
    const ids = targets.map(({ runId }) => runId);
    const body = async (sql: Sql): Promise<Map<RunId, Refusal | undefined>> => {
      const lock = `SELECT run_id FROM ${db.schema}.runs WHERE run_id = ANY ($1) FOR UPDATE SKIP LOCKED`;
      const locked = new Set(dryRun ? ids : (await sql(lock, [ids])).flat());
      const found = await examine(sql, db.schema, targets, !dryRun);
      const refusals = new Map(ids.map((id, slot) => [id, found[slot] ?? (locked.has(id) ? undefined : LOCKED)]));
      const doomed = ids.filter((id) => !refusals.get(id));
      if (!dryRun) await remove(sql, doomed);
      return refusals;
    };
    await pace?.();
    return dryRun ? db.read(this.wait, body) : db.transaction(this.wait, body);
  }
}

/** Ages are by the clock that stamped the runs, so a machine whose own is wrong removes nothing early. */
const serverTime = async (sql: Sql): Promise<number> => Number((await sql(`SELECT ${NOW}`))[0]?.[0]);

export async function prune(store: Store, options: PruneOptions = {}): Promise<PruneResult> {
  const settings = checkPruneOptions(options);
  const { signal, timeoutMs } = settings;
  const policy = settings.policy ?? (await getRetention(store, { signal, timeoutMs }));
  return new Sweep(store, policy ?? {}, settings).run();
}
