import { plural, size } from "../../admin/format.js";
import type { Selection } from "../../admin/selection.js";
import { Total } from "../../admin/totals.js";
import type { RunPart, RunSize, RunSummary } from "../../index.js";
import type { Context } from "../command.js";
import { RUN_COLUMNS } from "../format.js";
import { type Column, table } from "../table.js";
import { safe } from "../text.js";
import { type Share, sharesOf } from "./period.js";
import type { Report, StatsOptions } from "./report.js";
import { metricColumn, metricNames } from "./totals.js";

const DEFAULT_RUNS = 20;
const MAX_PARTS = 3;
/** A part with less than this share of its run does not explain the run's size. */
const MIN_SHARE = 0.05;

const FIRST_COLUMNS = [RUN_COLUMNS.id, RUN_COLUMNS.status, { ...RUN_COLUMNS.updated, spare: 1 }];
const LAYOUT: Column<RunSize>[] = [
  ...FIRST_COLUMNS,
  RUN_COLUMNS.pin,
  { title: "SIZE", right: true, cell: ({ bytes }) => size(bytes) },
  { title: "LARGEST PARTS", least: 30, cell: describeParts },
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
  return { isEmpty: groups.length === 0, data: { groups }, lines: () => table(groups, LAYOUT) };
}

/** The runs with the most of the first metric. Each is shown with what it added in the period. */
async function byCost(shares: AsyncIterable<Share>, asked: readonly string[], limit: number): Promise<Report> {
  const runs: { run: RunSummary; sums: Total["sums"] }[] = [];
  const total = new Total();
  for await (const { run, additions } of shares) {
    const { metrics, sums } = Total.of(additions);
    total.add({ metrics });
    if (metrics) runs.push({ run: { ...run, metrics, metricsAdded: undefined }, sums });
  }
  const names = total.runs > 0 ? metricNames(total, asked) : [];
  const costOf = ({ sums }: Pick<Total, "sums">): number => sums.get(names[0] ?? "") ?? 0;
  const most = runs.sort((a, b) => costOf(b) - costOf(a)).slice(0, limit || Infinity);
  const lines = () =>
    table<(typeof most)[number]>(most, [...FIRST_COLUMNS, ...names.map((name) => metricColumn(most, name))]);
  return { isEmpty: most.length === 0, data: { groups: most.map(({ run }) => ({ run })) }, lines };
}
