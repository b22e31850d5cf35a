// A retention policy as options, and as text.

import type { Command } from "commander";
import { count, DAY, duration, size } from "../admin/format.js";
import type { Retention, Status } from "../index.js";
import { orNoLimit, parseCount, parseDuration, parseSize, parseStatuses, withoutBareM } from "./amounts.js";
import { withoutUndefined } from "./format.js";
import { aligned } from "./table.js";

export interface Limits {
  maxKeep?: number;
  maxAge?: number;
  maxSize?: number;
  minKeep?: number;
  statuses?: Status[];
  outputMaxAge?: number;
}

const days = orNoLimit((text) => parseDuration(withoutBareM(text)) / DAY);

export function addLimits(command: Command): Command {
  return command
    .option("--max-keep <n>", "keep only this many of the newest runs", orNoLimit(parseCount))
    .option("--max-age <age>", "remove runs last updated longer ago, such as 30d", days)
    .option("--max-size <size>", "remove the oldest runs until all fit, such as 10GB", orNoLimit(parseSize))
    .option("--min-keep <n>", "spare this many of the newest from --max-age (10 if unset)", parseCount)
    .option("--statuses <list>", "what may be removed (completed,failed if unset)", parseStatuses)
    .option("--output-max-age <age>", "remove older runs' outputs, and keep the runs", days);
}

/** Only the fields that were given. */
export function policyOf({ maxKeep, maxAge, maxSize, minKeep, statuses, outputMaxAge }: Limits): Retention {
  const fields = { maxKeep, maxAgeDays: maxAge, maxBytes: maxSize, minKeep, statuses, outputMaxAgeDays: outputMaxAge };
  return withoutUndefined(fields) as Retention;
}

export const hasLimits = ({ maxKeep, maxAgeDays, maxBytes, outputMaxAgeDays }: Retention): boolean =>
  Boolean(maxKeep || maxAgeDays || maxBytes || outputMaxAgeDays);

export const ageOf = (inDays: number): string => duration(Math.round(inDays * DAY));

export async function describePolicy(policy: Retention): Promise<string[]> {
  if (!hasLimits(policy)) return ["No limits: no run is removed unasked."];
  const { maxKeep, maxAgeDays, maxBytes, minKeep = 10, statuses = ["completed", "failed"], outputMaxAgeDays } = policy;
  const rows = [
    ["max-keep", maxKeep ? count(maxKeep) : ""],
    ["max-age", maxAgeDays ? ageOf(maxAgeDays) : ""],
    ["min-keep", maxAgeDays ? count(minKeep) : ""],
    ["max-size", maxBytes ? size(maxBytes) : ""],
    ["output-max-age", outputMaxAgeDays ? ageOf(outputMaxAgeDays) : ""],
    ["statuses", statuses.join(", ") || "none"],
  ];
  return aligned(rows.filter(([, value]) => value));
}
