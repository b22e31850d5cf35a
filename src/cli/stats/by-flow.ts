import { count, size } from "../../admin/format.js";
import type { Selection } from "../../admin/selection.js";
import { SUBSTATUSES } from "../../admin/selection.js";
import { Total } from "../../admin/totals.js";
import { tally } from "../../admin/tree.js";
import type { RunStore, RunSummary, Status } from "../../index.js";
import type { Context } from "../command.js";
import { statusCell } from "../format.js";
import { type Cell, table } from "../table.js";
import { safe } from "../text.js";
import type { Report, StatsOptions } from "./report.js";
import { metricColumn, metricNames } from "./totals.js";

const LAYOUT = [
  { title: "FLOW", least: 12 },
  { title: "STATUS" },
  { title: "RUNS", right: true },
  { title: "SIZE", right: true },
];

/** Such as "paused (7 queued)", since `ls` shows those runs as queued. */
function describeStatus(status: Status, refined: readonly RunSummary[]): Cell {
  const [text, style] = statusCell(status);
  const some = refined.filter((run) => run.status === status);
  return [some.length > 0 ? `${text} (${safe(tally(some))})` : text, style];
}

async function refinedRuns(store: RunStore, selection: Selection): Promise<Map<string, RunSummary[]>> {
  const byFlow = new Map<string, RunSummary[]>();
  for await (const run of store.scanRuns({ substatus: SUBSTATUSES, ...selection.superset })) {
    if (!selection.has(run)) continue;
    if (!byFlow.has(run.flowName)) byFlow.set(run.flowName, []);
    byFlow.get(run.flowName)?.push(run);
  }
  return byFlow;
}

export async function byFlow({ store, options }: Context<StatsOptions>, selection: Selection): Promise<Report> {
  const groups = (await Promise.all(selection.queries.map((query) => store.getUsage(query)))).flat();
  groups.sort((a, b) => (a.flowName < b.flowName ? -1 : Number(a.flowName > b.flowName)));
  const total = Total.of(groups);
  const { runs, bytes, metrics } = total;

  async function lines(): Promise<string[]> {
    const refined = await refinedRuns(store, selection);
    const everywhere = [...refined.values()].flat();
    const rows = groups.map((group): [Cell, Cell, Total] => [
      safe(group.flowName),
      describeStatus(group.status, refined.get(group.flowName) ?? []),
      Total.of([group]),
    ]);
    const statuses = [...new Set(groups.map(({ status }) => status))].sort();
    const hasSubtotals = statuses.length > 1 && groups.length > statuses.length;
    for (const status of hasSubtotals ? statuses : []) {
      rows.push([
        ["all flows", "bold"],
        describeStatus(status, everywhere),
        Total.of(groups.filter((group) => group.status === status)),
      ]);
    }
    rows.push([["total", "bold"], "", total]);
    const names = metricNames(total, options.metric);
    const sums = names.map((name) =>
      metricColumn(
        rows.map((row) => row[2]),
        name,
      ),
    );
    const cells = rows.map(([flow, status, each], slot): Cell[] => [
      flow,
      status,
      count(each.runs),
      size(each.bytes),
      ...sums.map((column) => column[slot] ?? ""),
    ]);
    if (hasSubtotals) cells.splice(groups.length, 0, []);
    return table([...LAYOUT, ...names.map((name) => ({ title: safe(name), right: true }))], cells);
  }
  return { isEmpty: groups.length === 0, data: { runs, bytes, metrics, groups }, lines };
}
