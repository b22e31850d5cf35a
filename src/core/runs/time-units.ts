// Times that an import gave in another unit. They are stored as they are, but retention must not take them for 1970.
import { invalid, quote } from "../errors.js";
import type { Warn } from "../problems.js";

/** As seconds this is 1973. Anything smaller may be meant as it is, as in a test. */
const EARLIEST_SECONDS = 1e8;
const YEAR_MS = 365 * 86_400_000;
const MS_PER_UNIT = [1000, 1e-3, 1e-6];

/** The times that are plainly in seconds. */
export const secondsRange = (now: number) => ({ since: EARLIEST_SECONDS, until: (now + YEAR_MS) / 1000 });

/** The time that was meant, if it is plausible only as seconds, microseconds or nanoseconds. Otherwise `time`. */
export function inMilliseconds(time: number, now: number): number {
  for (const factor of MS_PER_UNIT) {
    const meant = time * factor;
    if (meant >= EARLIEST_SECONDS * 1000 && meant < now + YEAR_MS) return meant;
  }
  return time;
}

/** For a bound of a query. A number such as 1e15, which in microseconds is long ago, stands for "no bound". */
export function refuseOtherUnit(what: string, time: number): number {
  const now = Date.now();
  const meant = inMilliseconds(time, now);
  if (meant === time || meant < now - 20 * YEAR_MS) return time;
  throw invalid(what, `milliseconds since 1970, and not ${unitOf(time, meant)}`, time);
}

const unitOf = (time: number, meant: number): string => (meant > time ? "seconds" : "microseconds or nanoseconds");

export function warnOfTimeUnit(run: { runId: string; createdAt?: unknown; updatedAt?: unknown }, warn: Warn): void {
  const now = Date.now();
  for (const field of ["updatedAt", "createdAt"] as const) {
    const time = run[field];
    if (typeof time !== "number" || !(Math.abs(inMilliseconds(time, now) - time) > 0)) continue;
    const unit = unitOf(time, inMilliseconds(time, now));
    const message = `the ${field} of the run ${quote(run.runId)}, ${time}, seems to be in ${unit}; give milliseconds`;
    warn({ code: "TIME_UNIT", message, runId: run.runId });
    return;
  }
}
