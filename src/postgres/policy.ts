// The stored retention policy.
import { messageOf, RunStoreError } from "../model/errors.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { checkRetention, type Retention } from "../model/retention.js";
import type { Store } from "./store.js";

export async function getRetention({ db }: Store, options: WaitOptions = {}): Promise<Retention | undefined> {
  checkOptions(options);
  const [[text] = []] = await db.read(options, (sql) => sql(`SELECT retention FROM ${db.schema}.runstore`));
  try {
    return text ? checkRetention(JSON.parse(text), "retention") : undefined;
  } catch (cause) {
    const message = `the stored policy cannot be used: ${messageOf(cause)}; no run is removed by policy until it is set again`;
    throw new RunStoreError("CONFIG_INVALID", message, { cause });
  }
}

export async function setRetention({ db, upkeep }: Store, policy: unknown, options: WaitOptions = {}): Promise<void> {
  const text = JSON.stringify(checkRetention(policy));
  checkOptions(options);
  await db.transaction(options, (sql) =>
    sql(`UPDATE ${db.schema}.runstore SET retention = $1, swept_at = NULL`, [text]),
  );
  upkeep.askedAt = -Infinity;
}
