// The stored retention policy.

import { messageOf, RunStoreError, type WaitOptions } from "../../core/index.js";
import { checkRetention, type Retention } from "../../core/retention/policy.js";
import type { Database } from "../store/database.js";
import type { Store } from "../store/store.js";

export async function getRetention(db: Database, options: WaitOptions): Promise<Retention | undefined> {
  const [[text] = []] = await db.read(options, (sql) => sql(`SELECT retention FROM ${db.schema}.runstore`));
  try {
    return text ? checkRetention(JSON.parse(text), "retention") : undefined;
  } catch (cause) {
    const message = `the stored policy cannot be used: ${messageOf(cause)}; no run is removed by policy until it is set again`;
    throw new RunStoreError("CONFIG_INVALID", message, { cause });
  }
}

export async function setRetention({ db, sweeper }: Store, policy: Retention, options: WaitOptions): Promise<void> {
  const text = JSON.stringify(policy);
  await db.transaction(options, (sql) =>
    sql(`UPDATE ${db.schema}.runstore SET retention = $1, swept_at = NULL`, [text]),
  );
  sweeper.reset();
}
