import { invalid } from "../errors.js";
import { checkOptions, type WaitOptions } from "../options.js";
import { isSubstatus, SUBSTATUSES, type Substatus } from "../queue/state.js";
import { decodeCursor, type OrderBy, type Position, type Shown } from "./cursor.js";
import { checkStatus, labelsError, type Status } from "./run.js";
import type { RunSummary } from "./summary.js";
import { refuseOtherUnit } from "./time-units.js";

export type { OrderBy, Position };

export interface Query extends WaitOptions {
  flowName?: string;
  status?: Status | readonly Status[];
  substatus?: Substatus | readonly Substatus[];
  /** The runs of the queue that limits count under this name. */
  group?: string;
  /** A run must have all of these. */
  labels?: Record<string, string>;
  /** `null` selects the runs that have no parent. */
  parentRunId?: string | null;
  /** Runs whose `orderBy` time is this or later. */
  since?: number;
  /** Runs whose `orderBy` time is before this. */
  until?: number;
  /** Newest first by this time, then by id. The default is `updatedAt`. */
  orderBy?: OrderBy;
  /** `asc` lists the oldest first. The default is `desc`. */
  order?: "asc" | "desc";
  /** The default is 50 for a page, and none for a scan or a watch. 0 means none. */
  limit?: number;
  /** Where the previous page ended. */
  cursor?: string;
}

export interface Page {
  runs: RunSummary[];
  /** Present if there are more runs. */
  cursor?: string;
}

export interface Selection {
  readonly flowName?: string;
  readonly group?: string;
  readonly statuses?: readonly Status[];
  /** Never set together with `statuses`, since each implies its status. */
  readonly substatuses?: readonly Substatus[];
  readonly ascending?: boolean;
  /** Sorted by key. */
  readonly labels: readonly (readonly [string, string])[];
  readonly parentRunId?: string | null;
  readonly since: number;
  readonly until: number;
  readonly orderBy: OrderBy;
  readonly limit: number;
  /** Only runs that are listed after this one. */
  readonly after?: Position;
  /** The rest of the cursor. */
  readonly shown?: Shown;
  /** Only runs whose `updatedAt` puts them ahead of `after`, and is before `until`. For `listRuns` alone. */
  readonly updated?: { readonly after: Position; readonly until: number };
}

export const PAGE_SIZE = 50;
const FIELDS = [
  "flowName",
  "group",
  "status",
  "substatus",
  "order",
  "labels",
  "parentRunId",
  "since",
  "until",
  "orderBy",
  "limit",
  "cursor",
];

export const EVERY_RUN: Selection = {
  labels: [],
  since: -Infinity,
  until: Infinity,
  orderBy: "updatedAt",
  limit: Infinity,
};

/** Whether some run may be left out. A field that this does not know counts as a filter. */
export function isFiltered({ orderBy: _, labels, ...rest }: Selection): boolean {
  return (
    labels.length > 0 || Object.entries(rest).some(([field, value]) => value !== EVERY_RUN[field as keyof Selection])
  );
}

function checkString(what: string, value: unknown): string | undefined {
  if (value === undefined || typeof value === "string") return value;
  throw invalid(what, "a string", value);
}

function checkTime(what: string, value: unknown): number | undefined {
  if (value === undefined) return undefined;
  if (typeof value !== "number" || Number.isNaN(value))
    throw invalid(what, "a number of milliseconds since 1970", value);
  return refuseOtherUnit(what, value);
}

function checkLabels(labels: Record<string, string> | undefined): Selection["labels"] {
  if (labels === undefined) return [];
  const fault = labelsError(labels);
  if (fault) throw fault;
  return Object.entries(labels).sort(([a], [b]) => (a < b ? -1 : 1));
}

export function checkQuery(query: Query, defaultLimit: number): Selection {
  checkOptions(query, FIELDS);
  const { status, orderBy = "updatedAt", limit = defaultLimit, cursor } = query;
  if (orderBy !== "updatedAt" && orderBy !== "createdAt") throw invalid("orderBy", "updatedAt or createdAt", orderBy);
  if (limit !== Infinity && !(Number.isInteger(limit) && limit >= 0)) throw invalid("limit", "a whole number", limit);
  const { order = "desc" } = query;
  if (order !== "asc" && order !== "desc") throw invalid("order", "asc or desc", order);
  const statuses =
    status === undefined ? undefined : [...new Set([status].flat())].map((one) => checkStatus("status", one));
  const substatuses = checkSubstatuses(query.substatus)?.filter((one) => statuses?.includes(SUBSTATUSES[one]) ?? true);
  return {
    flowName: checkString("flowName", query.flowName),
    group: checkString("group", query.group),
    statuses: substatuses ? undefined : statuses,
    substatuses,
    ascending: order === "asc" || undefined,
    labels: checkLabels(query.labels),
    parentRunId: query.parentRunId === null ? null : checkString("parentRunId", query.parentRunId),
    since: checkTime("since", query.since) ?? -Infinity,
    until: checkTime("until", query.until) ?? Infinity,
    orderBy,
    limit: limit || Infinity,
    ...(cursor !== undefined && cursor !== null && decodeCursor({ orderBy, ascending: order === "asc" }, cursor)),
  };
}

function checkSubstatuses(given: Query["substatus"]): Substatus[] | undefined {
  const all = given === undefined ? undefined : [...new Set([given].flat())];
  for (const one of all ?? [])
    if (!isSubstatus(one)) throw invalid("substatus", `one of ${Object.keys(SUBSTATUSES).join(", ")}`, one);
  return all;
}

/** Whether a run passes the filters. The cursor and the limit play no part. */
export function matches(run: RunSummary, selection: Selection): boolean {
  const { flowName, group, statuses, substatuses, parentRunId, labels, since, until, orderBy } = selection;
  return (
    (flowName === undefined || run.flowName === flowName) &&
    (group === undefined || run.group === group) &&
    (statuses === undefined || statuses.includes(run.status)) &&
    (substatuses === undefined || substatuses.includes(run.substatus as Substatus)) &&
    (parentRunId === undefined || (run.parentRunId ?? null) === parentRunId) &&
    run[orderBy] >= since &&
    run[orderBy] < until &&
    labels.every(([key, value]) => run.labels?.[key] === value)
  );
}

export interface RunChange {
  /** `removed` also reports a run that no longer matches the query. */
  type: "saved" | "removed";
  run: RunSummary;
}
