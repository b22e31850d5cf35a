// Cron patterns, by `croner`. It is loaded on first use, and with `require` because a synchronous store fires schedules too.

import type { Cron } from "croner";
import { invalid, messageOf, quote, RunStoreError } from "../core/errors.js";
import type { TicksOf } from "../core/queue/schedules.js";

let croner: { Cron: typeof Cron } | undefined;

export const ticksOf: TicksOf = ({ cron, timeZone }) => {
  croner ??= process.getBuiltinModule("node:module").createRequire(import.meta.url)("croner") as { Cron: typeof Cron };
  // Croner would take a text with a colon for one date.
  if (cron.includes(":")) throw invalid("cron", "a pattern of five fields, or six with seconds", cron);
  try {
    // Without this rule, a pattern with a list of hours skips a day in spring and can fire twice in autumn.
    const pattern = new croner.Cron(cron, { timezone: timeZone, mode: "5-or-6-parts", fixedTimeRule: "no-wildcard" });
    // An unknown zone shows only once a tick is asked for.
    pattern.nextRun(new Date(0));
    return (after) => pattern.nextRun(new Date(after))?.getTime();
  } catch (cause) {
    const message = `the pattern ${quote(cron)} in the zone ${quote(timeZone)} cannot be used: ${messageOf(cause)}`;
    throw new RunStoreError("INVALID_ARGUMENT", message, { cause });
  }
};
