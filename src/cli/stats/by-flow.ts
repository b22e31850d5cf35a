import { count, size } from "../../admin/format.js";
import type { Selection } from "../../admin/selection.js";
import { SUBSTATUSES } from "../../admin/selection.js";
import { Total } from "../../admin/totals.js";
import { addTo, tally } from "../../admin/tree.js";
import type { RunStore, RunSummary, RunUsage, Status } from "../../index.js";
import type { Context } from "../command.js";
import { statusCell } from "../format.js";
import { type Cell, type Column, table } from "../table.js";
import { safe } from "../text.js";
import type { Report, StatsOptions } from "./report.js";
import { metricColumn, metricNames } from "./totals.js";

const LAYOUT: Column<ReturnType<typeof rowOf>>[] = [
  { title: "FLOW", least: 12, cell: ({ flow }) => flow },
  { title: "STATUS", cell: ({ status }) => status },
  { title: "RUNS", right: true, cell: ({ runs }) => count(runs) },
  { title: "SIZE", right: true, cell: ({ bytes }) => size(bytes) },
];

const rowOf = (flow: Cell, status: Cell, groups: readonly RunUsage[]) =>
  Object.assign(Total.of(groups), { flow, status });

/** Such as "paused (7 queued)", since `ls` shows those runs as queued. */
function describeStatus(status: Status, refined: readonly RunSummary[]): Cell {
  const [text, style] = statusCell(status);
  const some = refined.filter((run) => run.status === status);
  return [some.length > 0 ? `${text} (${safe(tally(some))})` : text, style];
}

async function refinedRuns(store: RunStore, selection: Selection): Promise<Map<string, RunSummary[]>> {
  const byFlow = new Map<string, RunSummary[]>();
  for await (const run of store.scanRuns({ substatus: SUBSTATUSES, ...selection.superset })) {
    if (selection.has(run)) addTo(byFlow, run.flowName, run);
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
    const rows = groups.map((group) =>
      rowOf(safe(group.flowName), describeStatus(group.status, refined.get(group.flowName) ?? []), [group]),
    );
    const statuses = [...new Set(groups.map(({ status }) => status))].sort();
    const hasSubtotals = statuses.length > 1 && groups.length > statuses.length;
    for (const status of hasSubtotals ? statuses : []) {
      const ofStatus = groups.filter((group) => group.status === status);
      rows.push(rowOf(["all flows", "bold"], describeStatus(status, everywhere), ofStatus));
    }
    rows.push(rowOf(["total", "bold"], "", groups));
    const sums = metricNames(total, options.metric).map((name) => metricColumn(rows, name));
    const all = await table(rows, [...LAYOUT, ...sums]);
    return hasSubtotals ? all.toSpliced(1 + groups.length, 0, "") : all;
  }
  return { isEmpty: groups.length === 0, data: { runs, bytes, metrics, groups }, lines };
}
