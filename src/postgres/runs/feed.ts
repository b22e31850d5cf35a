// Feeds a watcher from the table of runs.
//
// Transactions commit in another order than they begin, so no counter can mark how far a watcher has got. A snapshot
// can. Each row names the transaction that last changed it, and a round asks for the rows of those transactions that
// the previous round's snapshot could not see: the ones that were then under way, and all later ones.

import type { Feed } from "../../api/backend.js";
import { realNow } from "../../core/async/clock.js";
import { ChangeTracker } from "../../core/runs/change-tracker.js";
import type { RunChange, Selection } from "../../core/runs/query.js";
import type { RunSummary } from "../../core/runs/summary.js";
import type { Sql } from "../connection/connection.js";
import { decodeSummary, SUMMARY_COLUMNS, type SummaryRow } from "../rows.js";
import type { Database } from "../store/database.js";
import { eachBatch } from "./list.js";

/** How long a deletion is kept on record. A watcher that was away for half of it compares everything instead. */
export const REMOVALS_KEPT_MS = 3_600_000;

/**
 * Changes when the server restarts, which behind a pooler need break no connection of ours. A recovery from a crash keeps
 * the postmaster, but replaces the background processes.
 */
const EPOCH = `concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
  (SELECT min(pid) FROM pg_stat_get_activity(NULL) WHERE datid IS NULL AND usesysid IS NULL))`;

type Version = RunSummary & { readonly changed: unknown };

/** The rows here are a summary and then `changed`. */
const versionOf = (row: SummaryRow): Version => Object.assign(decodeSummary(row), { changed: row[6] });

interface Mark {
  /** As the server spells it: the oldest transaction, the first that had not begun, and those under way. */
  readonly snapshot: string;
  readonly epoch: string;
  readonly at: number;
}

export class SnapshotFeed implements Feed {
  private readonly tracker: ChangeTracker<Version>;
  private mark?: Mark;

  constructor(
    private readonly db: Database,
    selection: Selection,
  ) {
    this.tracker = new ChangeTracker(selection, (a, b) => a.changed === b.changed);
  }

  async refresh(signal: AbortSignal): Promise<void> {
    const { db, mark } = this;
    this.mark = await db.snapshot({ signal, timeoutMs: Infinity }, async (sql) => {
      const [[snapshot, standby, epoch = ""] = []] = await sql<[string, string, string]>(
        `SELECT pg_current_snapshot(), pg_is_in_recovery(), ${EPOCH}`,
      );
      const now = { epoch: `${db.source.losses} ${epoch}`, at: realNow() };
      // A server that has crashed or taken over may use a transaction's number again.
      const unbroken = mark?.epoch === now.epoch && now.at - mark.at < REMOVALS_KEPT_MS / 2;
      if (!unbroken || !snapshot) await this.compareAll(sql);
      else if (snapshot !== mark.snapshot) await this.readChanges(sql, mark.snapshot, snapshot);
      if (!snapshot) return undefined;
      // A standby does not list the transactions under way, so there all since the oldest count as unseen.
      const [oldest] = snapshot.split(":");
      return { snapshot: standby === "t" ? `${oldest}:${oldest}:` : snapshot, ...now };
    });
  }

  take(): RunChange | undefined {
    return this.tracker.take();
  }

  private async compareAll(sql: Sql): Promise<void> {
    const { db, tracker } = this;

    const current = new Map<string, SummaryRow>();
    await eachBatch(
      sql,
      db.schema,
      { ...tracker.selection, after: undefined, limit: Infinity },
      ", changed",
      (rows) => {
        for (const row of rows) current.set(row[0], row);
      },
    );
    for (const row of current.values()) tracker.listed(versionOf(row));
    const gone = tracker.endListing().filter((id) => !current.has(id));
    const text = `SELECT ${SUMMARY_COLUMNS}, changed FROM ${db.schema}.runs WHERE run_id = ANY ($1)`;
    const elsewhere = gone.length > 0 ? await sql<SummaryRow>(text, [gone]) : [];
    for (const id of gone) tracker.update(id, undefined);
    for (const row of elsewhere) tracker.update(row[0], versionOf(row));
  }

  private async readChanges(sql: Sql, before: string, now: string): Promise<void> {
    const { schema } = this.db;
    const [, from, underWay] = before.split(":");
    // The upper bound leaves out rows that were restored from a server whose numbers had got further.
    const unseen = "(changed >= $1 AND changed < $2) OR changed = ANY ($3)";
    const values = [from, now.split(":")[1], `{${underWay}}`];
    const removed = await sql<[string]>(`SELECT run_id FROM ${schema}.removals WHERE ${unseen}`, values);
    const saved = await sql<SummaryRow>(
      `SELECT ${SUMMARY_COLUMNS}, changed FROM ${schema}.runs WHERE ${unseen} ORDER BY changed`,
      values,
    );
    for (const [id] of removed) this.tracker.update(id, undefined);
    for (const row of saved) this.tracker.update(row[0], versionOf(row));
  }
}
