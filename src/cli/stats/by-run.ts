import { ago, plural, size } from "../../admin/format.js";
import type { Selection } from "../../admin/selection.js";
import { Total } from "../../admin/totals.js";
import type { RunPart, RunSize, RunSummary } from "../../index.js";
import type { Context } from "../command.js";
import { stateCell } from "../format.js";
import { type Cell, table } from "../table.js";
import { safe } from "../text.js";
import { type Share, sharesOf } from "./period.js";
import type { Report, StatsOptions } from "./report.js";
import { metricColumn, metricNames } from "./totals.js";

const DEFAULT_RUNS = 20;
const MAX_PARTS = 3;
/** A part with less than this share of its run does not explain the run's size. */
const MIN_SHARE = 0.05;

const LAYOUT = [
  { title: "ID" },
  { title: "STATUS" },
  { title: "UPDATED", right: true, spare: 1 },
  { title: "PIN" },
  { title: "SIZE", right: true },
  { title: "LARGEST PARTS", least: 30 },
];

const nameOf = ({ kind, name }: RunPart): string =>
  name === undefined ? kind : kind === "output" ? name : `${kind} ${name}`;

/** A thousand small logs are large together. */
function describeParts({ bytes, parts }: RunSize): string {
  const isLarge = (part: { bytes: number }): boolean => part.bytes >= bytes * MIN_SHARE;
  const large = parts.slice(0, MAX_PARTS).filter(isLarge);
  const others = parts.slice(large.length).filter(({ kind }) => kind === "output");
  const noun = large.some(({ kind }) => kind === "output") ? "more output" : "output";
  const named = [
    ...large.map((part) => ({ name: nameOf(part), bytes: part.bytes })),
    { name: plural(others.length, noun), bytes: Total.of(others).bytes },
  ];
  return named
    .filter(isLarge)
    .sort((a, b) => b.bytes - a.bytes)
    .map((part) => `${safe(part.name)} ${size(part.bytes)}`)
    .join(", ");
}

export async function byRun({ store, options }: Context<StatsOptions>, selection: Selection): Promise<Report> {
  const { limit = DEFAULT_RUNS } = options;
  if (options.metric) return byCost(sharesOf(store, selection), options.metric, limit);
  const found = await Promise.all(selection.queries.map((query) => store.getLargestRuns({ ...query, limit })));
  const groups = found
    .flat()
    .sort((a, b) => b.bytes - a.bytes)
    .slice(0, limit || Infinity);
  const now = Date.now();
  const cellsOf = (each: RunSize): Cell[] => {
    const { run, bytes } = each;
    return [
      safe(run.runId),
      stateCell(run),
      ago(run.updatedAt, now),
      run.pinned ? "pin" : "",
      size(bytes),
      describeParts(each),
    ];
  };
  return { isEmpty: groups.length === 0, data: { groups }, lines: () => table(LAYOUT, groups.map(cellsOf)) };
}

/** The runs with the most of the first metric. Each is shown with what it added in the period. */
async function byCost(shares: AsyncIterable<Share>, asked: readonly string[], limit: number): Promise<Report> {
  const runs = [] as RunSummary[];
  const total = new Total();
  for await (const { run, additions } of shares) {
    const { metrics } = Total.of(additions);
    total.add({ metrics });
    if (metrics) runs.push({ ...run, metrics, metricsAdded: undefined });
  }
  const names = total.runs > 0 ? metricNames(total, asked) : [];
  const costOf = ({ metrics = {} }: RunSummary): number =>
    Object.hasOwn(metrics, names[0] ?? "") ? (metrics[names[0] ?? ""] ?? 0) : 0;
  const most = runs.sort((a, b) => costOf(b) - costOf(a)).slice(0, limit || Infinity);
  const sums = names.map((name) =>
    metricColumn(
      most.map((run) => Total.of([run])),
      name,
    ),
  );
  const now = Date.now();
  const layout = [...LAYOUT.slice(0, 3), ...names.map((name) => ({ title: safe(name), right: true }))];
  const rows = most.map((run, slot): Cell[] => [
    safe(run.runId),
    stateCell(run),
    ago(run.updatedAt, now),
    ...sums.map((column) => column[slot] ?? ""),
  ]);
  return {
    isEmpty: most.length === 0,
    data: { groups: most.map((run) => ({ run })) },
    lines: () => table(layout, rows),
  };
}
