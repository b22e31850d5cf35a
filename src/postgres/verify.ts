// Checking a store. A crash leaves nothing half written here, so damage comes from a row that was edited by hand.

import { isDeepStrictEqual } from "node:util";
import { isStoreError, type Problem, quote, type RunId, RunStoreError, type WaitOptions } from "../core/index.js";
import { type CheckedRun, normalizeOptionalFields } from "../core/runs/run.js";
import { summaryOfRun } from "../core/runs/summary.js";
import type { Finding, VerifyOptions, VerifyResult } from "../core/verify.js";
import { relist } from "./changes/write.js";
import type { Sql } from "./connection/connection.js";
import { probeOwners } from "./dead-owners.js";
import { recover } from "./queue/recover.js";
import { readSchedules } from "./queue/schedules.js";
import { getRetention } from "./retention/config.js";
import { clearLeftovers } from "./retention/sweep.js";
import {
  batchesOfRuns,
  decodeRun,
  decodeSummary,
  listingOf,
  placeOf,
  RUN_COLUMN_COUNT,
  type RunRow,
  SUMMARY_COLUMNS,
  type SummaryRow,
} from "./rows.js";
import { readRun } from "./runs/read.js";
import type { Database } from "./store/database.js";
import { type Store, withRunLocked } from "./store/store.js";

/** For a select from `runs`: all that indexes a run, as JSON. A store that is yet to be migrated has other tables. */
function indexedAs({ schema, isOld }: Database): string {
  const rowOf = (table: string) =>
    `(SELECT to_jsonb(own) FROM ${schema}.${table} AS own WHERE own.run_id = runs.run_id)`;
  const listing = "SELECT flow, grp, status, substatus, parent, labels, attempt, metrics";
  return isOld
    ? "NULL"
    : `json_build_array((SELECT to_json(listing) FROM (${listing}) listing), ${["queue", "lines", "keys"].map(rowOf)})`;
}

/** Whether a row has these values, apart from the ignored ones. Missing and null are the same. */
function agrees(wanted: object | undefined, row: Record<string, unknown> | null, ignored: readonly string[]): boolean {
  if (!wanted || !row) return !wanted && !row;
  return Object.entries(wanted).every(
    ([name, value]) => ignored.includes(name) || isDeepStrictEqual(value ?? null, row[name]),
  );
}

async function isIndexedRight(run: CheckedRun, summary: SummaryRow, isKeyTaken: (key: string) => Promise<boolean>) {
  const indexed = summary.at(-1);
  const [listed, wanted] = [decodeSummary(summary), summaryOfRun(run)];
  // Earlier versions did not list the group.
  if (!indexed) return isDeepStrictEqual({ ...listed, group: "" }, { ...wanted, group: "" });
  if (!isDeepStrictEqual(listed, wanted)) return false;
  const [listing, queueRow, lineRow, keyRow] = JSON.parse(indexed);
  const { queue, line, key } = placeOf(run);
  // A run that was handed out keeps the place that it had, and time or its line moves any other from state to state.
  const isPlaced =
    queue?.state === "running"
      ? queueRow?.state === "running" && queueRow.grp === queue.grp
      : agrees(queue, queueRow, ["state"]) && queueRow?.state !== "running";
  // A copy does not take the key from a run that has it.
  const hasKey = keyRow ? keyRow.key === key : key === undefined || (await isKeyTaken(key));
  return (
    isPlaced && hasKey && agrees(line, lineRow, []) && agrees(listingOf(run), listing, ["summary", "last_consumed"])
  );
}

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
      else await Promise.all([getRetention(this.store.db, this.wait), readSchedules(this.store, this.wait)]);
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
    const columns = `${SUMMARY_COLUMNS}, ${indexedAs(this.store.db)}`;
    let done = 0;
    for await (const rows of batchesOfRuns(this.rows, schema, columns)) {
      for (const row of rows) {
        await this.checkRun(row);
        onProgress?.({ done: ++done, total: Math.max(done, total) });
      }
    }
  }

  async checkLeases(): Promise<void> {
    const { schema } = this;
    const { db } = this.store;
    const { isHeld } = await db.read(this.wait, (sql) => probeOwners(schema, sql));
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
    const summary = row.slice(RUN_COLUMN_COUNT) as unknown as SummaryRow;
    const runId = summary[0] as RunId;
    try {
      const run = decodeRun(runId, row);
      normalizeOptionalFields(run);
      const keys = `SELECT FROM ${this.schema}.keys WHERE key = $1`;
      if (await isIndexedRight(run, summary, async (key) => (await this.rows(keys, [key])).length > 0)) return;
    } catch (error) {
      if (!(error instanceof RunStoreError)) throw error;
      return this.report({ code: "DAMAGED_RUN", message: `${error.message}; correct its body, or delete it`, runId });
    }
    const { store } = this;
    const repair = () =>
      withRunLocked(store, runId, this.wait, async (sql) => {
        const run = await readRun(store.db, sql, runId);
        if (run) await relist(store.db, sql, run);
      });
    const message = `the run ${quote(runId)} is listed or queued otherwise than its body says; a repair corrects that`;
    await this.report({ code: "INDEX_STALE", message, runId }, repair);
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

  private readonly rows: Sql = (text, values) => this.store.db.read(this.wait, (sql) => sql(text, values));
}

export async function verify(store: Store, options: VerifyOptions): Promise<VerifyResult> {
  if (options.repair) await store.db.makeWritable(options);
  const audit = new Audit(store, options);
  if (await audit.checkSettings()) {
    await audit.checkRuns();
    await audit.checkLeases();
    await audit.checkBlobs();
  }
  return { problems: audit.problems };
}
