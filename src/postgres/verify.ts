// Checking a store. A crash leaves nothing half written here, so damage comes from a row that was edited by hand.

import { isStoreError, MIB, type Problem, quote, type RunId, RunStoreError, type WaitOptions } from "../core/index.js";
import { keyHashOf } from "../core/queue/requests.js";
import { isRunUnderWay, stateOf } from "../core/queue/state.js";
import { type CheckedRun, normalizeOptionalFields } from "../core/runs/run.js";
import type { Finding, VerifyOptions, VerifyResult } from "../core/verify.js";
import { probeOwners } from "./claims/dead-owners.js";
import { recover } from "./claims/recover.js";
import type { Row, Sql } from "./connection/connection.js";
import { getRetention } from "./retention/config.js";
import { clearLeftovers } from "./retention/sweep.js";
import { columnKey, decodeRun, listedColumns, queueColumns, type RunRow, runColumns } from "./runs/rows.js";
import { readRun, type Store, withRunLocked } from "./store.js";

const BATCH_RUNS = 1024;
const BATCH_BYTES = 16 * MIB;

class Audit {
  readonly problems: Finding[] = [];
  private readonly schema: string;
  private readonly wait: WaitOptions;

  constructor(
    private readonly store: Store,
    private readonly options: VerifyOptions,
  ) {
    this.schema = store.db.schema;
    this.wait = { signal: options.signal, timeoutMs: options.timeoutMs };
  }

  /** False if the store's version is one that we cannot judge. */
  async checkSettings(): Promise<boolean> {
    const tooNew = this.store.db.tooNew();
    try {
      if (tooNew) await this.report({ code: "FORMAT_TOO_NEW", message: tooNew.message });
      else await getRetention(this.store.db, this.wait);
    } catch (error) {
      if (!isStoreError(error, "CONFIG_INVALID")) throw error;
      await this.report({ code: "CONFIG_INVALID", message: error.message });
    }
    return !tooNew;
  }

  async checkRuns(): Promise<void> {
    const { schema } = this;
    const { onProgress } = this.options;
    const total = onProgress ? Number((await this.rows(`SELECT count(*) FROM ${schema}.runs`))[0]?.[0]) : 0;
    const batch = `SELECT ${runColumns(schema)}, run_id, flow, status, parent, to_json(labels), summary
      FROM (SELECT *, sum(octet_length(body)) OVER (ORDER BY run_id) - octet_length(body) AS bytes_before
        FROM ${schema}.runs WHERE run_id > $1 ORDER BY run_id LIMIT ${BATCH_RUNS}) runs
      WHERE bytes_before < ${BATCH_BYTES} ORDER BY run_id`;
    let done = 0;
    for (let rows = await this.rows<RunRow>(batch, [""]); rows.length > 0; ) {
      for (const row of rows) {
        await this.checkRun(row);
        onProgress?.({ done: ++done, total: Math.max(done, total) });
      }
      rows = await this.rows<RunRow>(batch, [rows.at(-1)?.[4]]);
    }
  }

  async checkLeases(): Promise<void> {
    const { schema } = this;
    const { db } = this.store;
    const { isHeld } = await db.read(this.wait, (sql) => probeOwners(db, sql));
    const lapsed = await this.rows<[RunId, string]>(
      `SELECT run_id, status FROM ${schema}.leases JOIN ${schema}.runs USING (run_id) WHERE NOT ${isHeld} ORDER BY run_id`,
    );
    for (const [runId, status] of lapsed) {
      const name = `the run ${quote(runId)}`;
      if (status === "running") {
        const message = `${name} is running, but its owner is dead or its lease has run out; recover it, or claim it again`;
        await this.report({ code: "ABANDONED_RUN", message, runId });
      } else {
        const message = `${name} has stopped, but still has the claim of an owner that is gone; a repair clears it`;
        await this.report({ code: "STALE_CLAIM", message, runId }, () => recover(this.store, runId, this.wait));
      }
    }
  }

  /** The rows of `queue` and `keys` that the run calls for, against those that are there. */
  private async checkQueue(run: CheckedRun): Promise<void> {
    const { store, schema } = this;
    if (!(await store.db.read(this.wait, (sql) => store.db.has(2, sql)))) return;
    const stale = `SELECT FROM (VALUES ($1, $2, $3, $4, $5, $6::float8[], $7::boolean)) wanted (id, flow, key, grp, state, turn, children)
      LEFT JOIN ${schema}.queue ON run_id = id
      WHERE (key IS NOT NULL AND NOT EXISTS (SELECT FROM ${schema}.keys WHERE keys.key = wanted.key))
        OR (queue.grp, queue.turn, waits_for_children, queue.state = 'running')
          IS DISTINCT FROM (wanted.grp, wanted.turn, children, wanted.state = 'running')`;
    const valuesOf = (run: CheckedRun): unknown[] => [run.runId, columnKey(run.flowName), ...queueColumns(run)];
    const isStale = async (sql: Sql, run?: CheckedRun) => run && (await sql(stale, valuesOf(run))).length > 0;
    const { runId } = run;
    if (!(await store.db.read(this.wait, (sql) => isStale(sql, run)))) return;
    // The run may have moved on since its batch was read.
    if (!(await store.db.snapshot(this.wait, async (sql) => isStale(sql, await readRun(store.db, sql, runId))))) return;
    const message = `the queue has the run ${quote(runId)} otherwise than its body says; a repair corrects the queue`;
    await this.report({ code: "INDEX_STALE", message, runId }, () => this.relist(runId));
  }

  async checkBlobs(): Promise<void> {
    const { schema } = this;
    const rows = await this.rows<[RunId, string, string]>(
      `SELECT run_id, kind, name FROM ${schema}.blobs WHERE CASE WHEN kind = 'upload' THEN expires_at < now()
         ELSE size <> (SELECT coalesce(sum(length(data)), 0) FROM ${schema}.pieces WHERE pieces.blob = blobs.blob) END
       ORDER BY run_id, name`,
    );
    for (const [runId, kind, name] of rows) {
      const what = `${kind === "events" ? "the events" : `the output ${quote(name)}`} of the run ${quote(runId)}`;
      if (kind === "upload") {
        const message = `a writer died while streaming in ${what}; a repair removes what had arrived`;
        await this.report({ code: "LEFTOVER", message, runId }, () => clearLeftovers(this.store.db, this.wait));
      } else {
        await this.report({ code: "DAMAGED_RECORD", message: `bytes of ${what} are missing; restore them`, runId });
      }
    }
  }

  private async checkRun(row: RunRow): Promise<void> {
    const [id, flow, status, parent, labels, summary] = row.slice(4);
    const runId = id as RunId;
    try {
      const run = decodeRun(runId, row);
      normalizeOptionalFields(run);
      if (stateOf(run).queue && (isRunUnderWay(run) || keyHashOf(run))) await this.checkQueue(run);
      const stored = [id, flow, status, parent, JSON.parse(labels ?? "null"), summary];
      if (JSON.stringify(stored) === JSON.stringify(listedColumns(run))) return;
    } catch (error) {
      if (!(error instanceof RunStoreError)) throw error;
      return this.report({ code: "DAMAGED_RUN", message: `${error.message}; correct its body, or delete it`, runId });
    }
    const message = `the run ${quote(runId)} is listed otherwise than its body says; a repair corrects the listing`;
    await this.report({ code: "INDEX_STALE", message, runId }, () => this.relist(runId));
  }

  private async relist(id: RunId): Promise<void> {
    const { store, schema } = this;
    await withRunLocked(store, id, this.wait, async (sql) => {
      const run = await readRun(store.db, sql, id);
      const text = `UPDATE ${schema}.runs SET flow = $2, status = $3, parent = $4, labels = $5, summary = $6,
        changed = pg_current_xact_id() WHERE run_id = $1`;
      if (!run) return;
      await sql(text, listedColumns(run));
      if (store.db.version >= 2)
        await store.db.callIn(sql, "index_run", [id, columnKey(run.flowName), ...queueColumns(run)]);
    });
  }

  private async report(problem: Problem, repair?: () => Promise<unknown>): Promise<void> {
    const finding = { ...problem, repairable: repair !== undefined, repaired: false };
    this.problems.push(finding);
    if (!repair || !this.options.repair) return;
    try {
      await repair();
      finding.repaired = true;
    } catch (error) {
      if (!isStoreError(error, "RUN_DAMAGED", "LOCK_TIMEOUT")) throw error;
      finding.message += `, but this one failed: ${error.message}`;
    }
  }

  private rows<T extends Row>(text: string, values?: unknown[]): Promise<T[]> {
    return this.store.db.read(this.wait, (sql) => sql<T>(text, values));
  }
}

export async function verify(store: Store, options: VerifyOptions): Promise<VerifyResult> {
  if (options.repair) store.db.checkWritable();
  const audit = new Audit(store, options);
  if (await audit.checkSettings()) {
    await audit.checkRuns();
    await audit.checkLeases();
    await audit.checkBlobs();
  }
  return { problems: audit.problems };
}
