// The options that choose runs.
import type { Command } from "commander";
import { timestamp } from "../admin/format.js";
import { Selection, type State } from "../admin/selection.js";
import type { RunStore } from "../index.js";
import { parseLabel, parseStates, withoutBareM } from "./amounts.js";
import type { Caution } from "./command.js";
import { parseTime } from "./dates.js";
import { misuse } from "./failure.js";
import { findId, findTarget } from "./find.js";
import { interruption } from "./terminal.js";
import { didYouMean } from "./text.js";

export interface Filters {
  flow?: string;
  group?: string;
  status?: State[];
  label?: Record<string, string>;
  /** False selects the runs that have none. */
  parent?: string | false;
  since?: number;
  until?: number;
}

export function addFilters(command: Command, { changes = false } = {}): Command {
  const time = (text: string): number => parseTime(changes ? withoutBareM(text) : text, Date.now());
  const states = "running, completed, failed, paused, blocked, queued, waiting, cancelled, expired and crashed";
  return command
    .option("--flow <name>", "only runs of this flow")
    .option("--group <name>", "only runs of this group of the queue")
    .option("-s, --status <list>", `only these of ${states}`, parseStates)
    .option("-l, --label <key=value>", "only runs with this label; may be repeated", parseLabel)
    .option("--parent <id>", "only the children of this run")
    .option("--no-parent", "only runs that have no parent")
    .option("--since <time>", "only runs updated since: 2h, 7d, yesterday or a date", time)
    .option("--until <time>", "only runs last updated before that", time);
}

export const hasFilters = ({ flow, group, status, label, parent, since, until }: Filters): boolean =>
  [flow, group, status, label, parent, since, until].some((filter) => filter !== undefined);

type Finder = (store: RunStore, typed: string) => Promise<string>;

/** The children of a run can outlive it. */
async function findParent(store: RunStore, typed: string, find: Finder): Promise<string> {
  const { runs } = await store.listRuns({ parentRunId: typed, limit: 1, signal: interruption.signal });
  return runs.length > 0 ? typed : find(store, typed);
}

async function select(
  store: RunStore,
  { flow, group, status, label, parent, since, until }: Filters,
  find: Finder,
): Promise<Selection> {
  if (since !== undefined && until !== undefined && since > until) {
    throw misuse(`--since (${timestamp(since)}) is later than --until (${timestamp(until)}), so no run can match`);
  }
  const parentRunId =
    typeof parent === "string" ? await findParent(store, parent, find) : parent === false ? null : undefined;
  return new Selection(
    store,
    { flowName: flow, group, labels: label, parentRunId, since, until, signal: interruption.signal },
    status,
  );
}

/** The store's flows, or none if `flow` is among them. */
async function otherFlows(store: RunStore, flow: string | undefined): Promise<string[]> {
  const { signal } = interruption;
  if (flow === undefined || (await store.listRuns({ flowName: flow, limit: 1, signal })).runs.length > 0) return [];
  const flows = new Set<string>();
  for await (const { flowName } of store.scanRuns({ signal })) flows.add(flowName);
  return [...flows];
}

/** For a command that changes the runs. */
export const selectTargets = (store: RunStore, options: Filters & Caution): Promise<Selection> =>
  select(store, options, (_, typed) => findTarget(store, typed, options));

/** For a command that only looks: a flow is also found in another letter case or Unicode form, if only one is. */
export async function selectLeniently(store: RunStore, filters: Filters): Promise<Selection> {
  const fold = (name = ""): string => name.normalize("NFC").toLowerCase();
  const alike = (await otherFlows(store, filters.flow)).filter((name) => fold(name) === fold(filters.flow));
  return select(store, alike.length === 1 ? { ...filters, flow: alike[0] } : filters, findId);
}

export async function whyNoRuns(store: RunStore, storeName: string, filters: Filters, { superset }: Selection) {
  if (!hasFilters(filters)) return `There are no runs in ${storeName}`;
  const { flowName } = superset;
  return ["No runs match.", ...didYouMean(flowName ?? "", await otherFlows(store, flowName))].join(" ");
}
