// What a watcher has been told, and what it has yet to hear.
//
// Transactions commit in another order than they begin, so no counter can mark how far a watcher has got. A snapshot
// can. Each row names the transaction that last changed it, and a round asks for the rows of those transactions that
// the previous round's snapshot could not see: the ones that were then under way, and all later ones.
import { matches, type RunChange, type Selection } from "../model/query.js";
import type { Sql } from "./connection.js";
import type { Database } from "./database.js";
import { eachBatch } from "./list.js";
import { decodeSummary, SUMMARY_COLUMNS, type SummaryRow } from "./rows.js";

/** How long a deletion is kept on record. A watcher that was away for half of it compares everything instead. */
export const REMOVALS_KEPT_MS = 3_600_000;

/** The rows here are a summary and then `changed`. */
const versionOf = (row: SummaryRow | undefined): unknown => row?.[5];

interface Mark {
  /** As the server spells it: the oldest transaction, the first that had not begun, and those under way. */
  readonly snapshot: string;
  readonly losses: number;
  readonly at: number;
}

export class Feed {
  private readonly told = new Map<string, SummaryRow>();
  /** The latest state of each run that has changed, so that the backlog never outgrows the number of runs. */
  private readonly untold = new Map<string, SummaryRow | undefined>();
  private queue = this.untold.entries();
  private mark?: Mark;
  private started = false;

  constructor(
    private readonly db: Database,
    private readonly selection: Selection,
  ) {}

  async refresh(signal: AbortSignal): Promise<void> {
    const { db, mark } = this;
    this.mark = await db.snapshot({ signal, timeoutMs: Infinity }, async (sql) => {
      const [[snapshot, standby] = []] = await sql<[string, string]>(
        "SELECT pg_current_snapshot(), pg_is_in_recovery()",
      );
      const now = { losses: db.source.losses, at: Date.now() };
      // A server that has crashed or taken over may use a transaction's number again.
      const unbroken = mark?.losses === now.losses && now.at - mark.at < REMOVALS_KEPT_MS / 2;
      if (!unbroken || !snapshot) await this.compareAll(sql);
      else if (snapshot !== mark.snapshot) await this.readChanges(sql, mark.snapshot, snapshot);
      if (!snapshot) return undefined;
      // A standby does not list the transactions under way, so there all since the oldest count as unseen.
      const [oldest] = snapshot.split(":");
      return { snapshot: standby === "t" ? `${oldest}:${oldest}:` : snapshot, ...now };
    });
  }

  take(): RunChange | undefined {
    if (this.untold.size === 0) return undefined;
    let next = this.queue.next();
    if (next.done) {
      this.queue = this.untold.entries();
      next = this.queue.next();
    }
    const [id, row] = next.value as [string, SummaryRow | undefined];
    const run = decodeSummary(row ?? (this.told.get(id) as SummaryRow));
    const stays = row !== undefined && matches(run, this.selection);
    this.untold.delete(id);
    if (stays) this.told.set(id, row);
    else this.told.delete(id);
    return { type: stays ? "saved" : "removed", run };
  }

  private note(id: string, row: SummaryRow | undefined): void {
    const known = this.told.get(id);
    const news = known ? versionOf(known) !== versionOf(row) : row && matches(decodeSummary(row), this.selection);
    if (news) this.untold.set(id, row);
    else this.untold.delete(id);
  }

  private async compareAll(sql: Sql): Promise<void> {
    const { schema } = this.db;
    const current = new Map<string, SummaryRow>();
    await eachBatch(sql, schema, { ...this.selection, after: undefined, limit: Infinity }, ", changed", (rows) => {
      for (const row of rows) current.set(row[0], row);
    });
    const gone = [...new Set([...this.told.keys(), ...this.untold.keys()])].filter((id) => !current.has(id));
    const text = `SELECT ${SUMMARY_COLUMNS}, changed FROM ${schema}.runs WHERE run_id = ANY ($1)`;
    const elsewhere = gone.length > 0 ? await sql<SummaryRow>(text, [gone]) : [];

    for (const [id, row] of current) {
      // Runs beyond the limit are left out of the first snapshot, and reported when they change.
      if (!this.started && this.untold.size >= this.selection.limit) this.told.set(id, row);
      else this.note(id, row);
    }
    for (const id of gone) this.note(id, undefined);
    for (const row of elsewhere) this.note(row[0], row);
    this.started = true;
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
    for (const [id] of removed) this.note(id, undefined);
    for (const row of saved) this.note(row[0], row);
  }
}
