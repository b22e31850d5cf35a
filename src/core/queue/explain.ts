// What the queue tells an operator: the state of each group, and why a run is not running.

import type { CheckedRun } from "../runs/run.js";
import type { Line } from "./facts.js";
import type { Limits, LimitTable } from "./limits.js";
import { stateOf } from "./state.js";
import { isDue, isInAttempt } from "./transitions.js";

export interface GroupInfo {
  readonly group: string;
  readonly queued: number;
  /** The queued or waiting runs whose time has come. */
  readonly due: number;
  readonly running: number;
  readonly waiting: number;
  readonly oldestDueAt?: number;
  /** Those in force, its prefixes' included. */
  readonly limits: Limits;
}

export type GroupCounts = Omit<GroupInfo, "limits">;

/** The groups that have unfinished runs or limits of their own, in order of name. */
export function describeGroups(counts: readonly GroupCounts[], table: LimitTable): GroupInfo[] {
  const groups = new Map(counts.map((each) => [each.group, each]));
  for (const group of Object.keys(table.stored))
    if (!groups.has(group)) groups.set(group, { group, queued: 0, due: 0, running: 0, waiting: 0 });
  return [...groups.values()]
    .map((each) => ({ ...each, limits: { ...table.of(each.group) } }))
    .sort((a, b) => (a.group < b.group ? -1 : 1));
}

export interface Explanation {
  /** `due` means that nothing holds the run back, so no worker of its flow is free. `ended` is any run that nothing will start. */
  readonly reason:
    | "due"
    | "delayed"
    | "paused"
    | "concurrency"
    | "rate"
    | "exclusive"
    | "message"
    | "children"
    | "running"
    | "ended";
  /** The runs in its way. */
  readonly heldBy?: string[];
  /** When the reason ends by itself. */
  readonly until?: number;
}

/** A back end gathers these without a lock, and may leave out what does not apply to the run. */
export interface ExplainFacts {
  readonly now: number;
  readonly limits: Limits;
  /** The claimed runs of its group. */
  readonly holders?: readonly string[];
  readonly rateFreesAt?: number;
  readonly line?: Line;
  /** Its children that have not ended. */
  readonly unfinished?: readonly string[];
}

export function explain(run: CheckedRun, facts: ExplainFacts): Explanation {
  const { now, limits, holders = [], rateFreesAt, line, unfinished = [] } = facts;
  const { substatus, runAt, waitingFor, queue } = stateOf(run);
  if (isInAttempt(run)) return { reason: "running" };
  if (substatus !== "queued" && substatus !== "waiting") return { reason: "ended" };
  if (!isDue(run, now)) {
    const until = runAt === undefined ? {} : { until: runAt };
    const { children, message } = (substatus === "waiting" && waitingFor) || {};
    const awaited = new Set(children === true ? unfinished : children);
    if (children) return { reason: "children", heldBy: unfinished.filter((id) => awaited.has(id)), ...until };
    return { reason: message === undefined ? "delayed" : "message", ...until };
  }
  if (limits.paused) return { reason: "paused" };
  const ahead =
    line?.holder ?? line?.stopping ?? (queue?.holdsKey || line?.first === run.runId ? undefined : line?.first);
  if (ahead !== undefined) return { reason: "exclusive", heldBy: [ahead] };
  if (holders.length >= (limits.concurrency ?? Infinity)) return { reason: "concurrency", heldBy: [...holders].sort() };
  return rateFreesAt === undefined ? { reason: "due" } : { reason: "rate", until: rateFreesAt };
}
