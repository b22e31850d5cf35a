// Reads only summaries, so it neither opens nor measures a run.

import { count, DAY, timestamp } from "../../admin/format.js";
import type { Selection } from "../../admin/selection.js";
import { Total } from "../../admin/totals.js";
import type { Context } from "../command.js";
import { type Cell, type Column, table } from "../table.js";
import { columns } from "../terminal.js";
import { type Share, sharesOf } from "./period.js";
import type { Report, StatsOptions } from "./report.js";
import { metricColumn, metricNames } from "./totals.js";

const DEFAULT_DAYS = 31;
const MAX_BAR_WIDTH = 30;
const MIN_BAR_WIDTH = 5;
/** A longer pause is not drawn day by day, since one run dated 1970 would make twenty thousand lines. */
const MAX_IDLE_DAYS = 7;

class Day extends Total {
  failed = 0;
  constructor(readonly day: string) {
    super();
  }
}

/** Oldest first, by local time. */
async function daysOf(shares: AsyncIterable<Share>): Promise<Day[]> {
  const days = new Map<number, Day>();
  function dayOf(time: number): Day {
    const start = new Date(time).setHours(0, 0, 0, 0);
    const day = days.get(start) ?? new Day(timestamp(time).split(" ")[0] as string);
    days.set(start, day);
    return day;
  }
  for await (const { run, isInPeriod, additions } of shares) {
    for (const { at, metrics } of additions) dayOf(at).add({ runs: 0, metrics });
    if (!isInPeriod) continue;
    const day = dayOf(run.updatedAt);
    day.runs++;
    if (run.status === "failed") day.failed++;
  }
  return [...days].sort(([a], [b]) => a - b).map(([, day]) => day);
}

function withIdleDays(days: readonly Day[]): Day[] {
  return days.flatMap((each, slot) => {
    const time = Date.parse(each.day);
    const idle = (Date.parse(days[slot + 1]?.day ?? "") - time) / DAY - 1;
    const length = idle <= MAX_IDLE_DAYS ? idle : 0;
    return [
      each,
      ...Array.from({ length }, (_, n) => new Day(new Date(time + (n + 1) * DAY).toISOString().slice(0, 10))),
    ];
  });
}

function bars(days: readonly Day[], amountOf: (day: Day) => number, width: number): (day: Day) => Cell {
  const most = days.reduce((max, day) => Math.max(max, amountOf(day)), 0);
  const lengthOf = (value: number): number => (value > 0 ? Math.max(1, Math.round((value / most) * width)) : 0);
  return (day) => (day.day === "total" ? "" : ["█".repeat(lengthOf(amountOf(day))), "cyan"]);
}

function draw(days: readonly Day[], asked: readonly string[] | undefined, known: Total): Promise<string[]> {
  const total = Object.assign(new Day("total"), { failed: days.reduce((sum, { failed }) => sum + failed, 0) });
  for (const day of days) total.add(day);
  const rows = [...days, total];
  const series = metricNames(known, asked).map((name) => ({
    ...metricColumn(rows, name),
    amountOf: ({ sums }: Day) => sums.get(name) ?? 0,
  }));
  const runs = { title: "RUNS", cell: (day: Day) => count(day.runs), amountOf: (day: Day) => day.runs };
  const failed = { title: "FAILED", cell: (day: Day) => (day.failed > 0 ? count(day.failed) : ""), amountOf: () => 0 };
  const all = [runs, failed, ...series];
  const drawn = series.length > 0 ? series : [runs];
  const used = all.reduce((sum, { title, cell }) => sum + 2 + Math.max(title.length, cell(total).length), 10);
  const width = Math.max(MIN_BAR_WIDTH, Math.min(MAX_BAR_WIDTH, Math.floor((columns() - used) / drawn.length) - 2));

  const layout: Column<Day>[] = [{ title: "DAY", cell: (row) => (row === total ? [row.day, "bold"] : row.day) }];
  for (const [slot, each] of all.entries()) {
    layout.push({ ...each, right: true });
    if (drawn.includes(each)) layout.push({ spare: all.length - slot, cell: bars(days, each.amountOf, width) });
  }
  return table(rows, layout);
}

export async function byDay({ store, options }: Context<StatsOptions>, selection: Selection): Promise<Report> {
  const days = await daysOf(sharesOf(store, selection));
  const total = Total.of(days);
  // A script gets every day, and so does whoever has said where to start.
  const limit = options.limit ?? (options.json || options.since !== undefined ? 0 : DEFAULT_DAYS);
  const groups = days.slice(-limit).map(({ day, runs, failed, metrics }) => ({ day, runs, failed, metrics }));
  const { runs, metrics } = Total.of(groups);
  const all = withIdleDays(days);
  return {
    isEmpty: days.length === 0,
    data: { runs, metrics, groups },
    lines: () => draw(all.slice(-limit), options.metric, total),
    hint:
      limit > 0 && all.length > limit
        ? `These are the last ${limit} days. For more, use --since or --limit all.`
        : undefined,
  };
}
