// The options that choose runs.
import type { Command } from "commander";
import type { Query, RunStore, Status } from "../index.js";
import { parseLabel, parseStatuses, withoutBareM } from "./amounts.js";
import { parseTime } from "./dates.js";
import { misuse } from "./failure.js";
import { timestamp } from "./format.js";
import { interruption } from "./terminal.js";
import { didYouMean } from "./text.js";

export interface Filters {
  flow?: string;
  status?: Status[];
  label?: Record<string, string>;
  since?: number;
  until?: number;
}

export function addFilters(command: Command, { deletes = false } = {}): Command {
  const time = (text: string): number => parseTime(deletes ? withoutBareM(text) : text, Date.now());
  return command
    .option("--flow <name>", "only runs of this flow")
    .option("-s, --status <list>", "only these of running, completed, failed, paused and blocked", parseStatuses)
    .option("-l, --label <key=value>", "only runs with this label; may be repeated", parseLabel)
    .option("--since <time>", "only runs updated since: 2h, 7d, yesterday or a date", time)
    .option("--until <time>", "only runs last updated before that", time);
}

export const hasFilters = ({ flow, status, label, since, until }: Filters): boolean =>
  [flow, status, label, since, until].some((filter) => filter !== undefined);

export function queryOf({ flow, status, label, since, until }: Filters): Query {
  if (since !== undefined && until !== undefined && since > until) {
    throw misuse(`--since (${timestamp(since)}) is later than --until (${timestamp(until)}), so no run can match`);
  }
  return { flowName: flow, status, labels: label, since, until, signal: interruption.signal };
}

/** The store's flows, or none if `flow` is among them. */
async function otherFlows(store: RunStore, flow: string | undefined): Promise<string[]> {
  const { signal } = interruption;
  if (flow === undefined || (await store.listRuns({ flowName: flow, limit: 1, signal })).runs.length > 0) return [];
  const flows = new Set<string>();
  for await (const { flowName } of store.scanRuns({ signal })) flows.add(flowName);
  return [...flows];
}

/** For a command that only looks: a flow is also found in another letter case or Unicode form, if only one is. */
export async function lenientQueryOf(store: RunStore, filters: Filters): Promise<Query> {
  const fold = (name = ""): string => name.normalize("NFC").toLowerCase();
  const alike = (await otherFlows(store, filters.flow)).filter((name) => fold(name) === fold(filters.flow));
  return queryOf(alike.length === 1 ? { ...filters, flow: alike[0] } : filters);
}

export async function whyNoRuns(store: RunStore, storeName: string, filters: Filters, { flowName }: Query) {
  if (!hasFilters(filters)) return `There are no runs in ${storeName}`;
  return ["No runs match.", ...didYouMean(flowName ?? "", await otherFlows(store, flowName))].join(" ");
}
