// Rows that have served their purpose, or whose writer has died.
import type { WaitOptions } from "../model/options.js";
import { CANCEL_GRACE_MS, DAY_MS } from "../model/retention.js";
import type { Database } from "./database.js";
import { REMOVALS_KEPT_MS } from "./feed.js";

/** Far longer than a packet can be under way, or a writer go on asking what became of it. */
const RECEIPTS_KEPT_MS = 7 * DAY_MS;

const olderThan = (column: string, ms: number): string => `${column} < now() - ${ms} * interval '1 millisecond'`;

export async function clearLeftovers(db: Database, options: WaitOptions): Promise<void> {
  const { schema } = db;
  const unclaimed = `NOT EXISTS (SELECT FROM ${schema}.runs WHERE runs.run_id = cancels.run_id)`;
  const conditions = {
    blobs: "expires_at < now()",
    cancels: `${olderThan("requested_at", CANCEL_GRACE_MS)} AND ${unclaimed}`,
    removals: olderThan("removed_at", REMOVALS_KEPT_MS),
    receipts: olderThan("signed_at", RECEIPTS_KEPT_MS),
  };
  const statements = Object.entries(conditions).map(
    ([table, spent]) => `DELETE FROM ${schema}.${table} WHERE ${spent}`,
  );
  await db.transaction(options, (sql) => sql(statements.join("; ")));
}
