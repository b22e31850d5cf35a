// Sums of runs and of their metrics, and the columns that show them.

import type { Metrics } from "../../index.js";
import { misuse } from "../failure.js";
import { amount, decimalsFor } from "../format.js";
import { didYouMean, json } from "../text.js";

export interface Amount {
  readonly runs?: number;
  readonly bytes?: number;
  readonly metrics?: Metrics;
}

export class Total {
  runs = 0;
  bytes = 0;
  /** A map, since a metric may be called "constructor". */
  readonly sums = new Map<string, number>();

  static of(amounts: Iterable<Amount>): Total {
    const total = new Total();
    for (const each of amounts) total.add(each);
    return total;
  }

  /** A summary counts as one run. */
  add({ runs = 1, bytes = 0, metrics = {} }: Amount): void {
    this.runs += runs;
    this.bytes += bytes;
    for (const [name, value] of Object.entries(metrics)) this.sums.set(name, (this.sums.get(name) ?? 0) + value);
  }

  get metrics(): Metrics | undefined {
    return this.sums.size > 0 ? Object.fromEntries(this.sums) : undefined;
  }
}

/** The metrics to show: those that were asked for, in any letter case, or else all. */
export function metricNames(total: Total, asked: readonly string[] | undefined): string[] {
  const names = [...total.sums.keys()].sort();
  const find = (typed: string): string => {
    const name = names.includes(typed) ? typed : names.find((each) => each.toLowerCase() === typed.toLowerCase());
    if (name !== undefined) return name;
    const known = names.length > 0 ? [`They have: ${names.slice(0, 20).join(", ")}`] : [];
    throw misuse(`none of these runs has the metric ${json(typed)}`, ...didYouMean(typed, names), ...known);
  };
  return asked?.map(find) ?? names;
}

/** For each total, its sum of this metric as text. */
export function metricColumn(totals: readonly Total[], name: string): string[] {
  const values = totals.map(({ sums }) => sums.get(name));
  const decimals = decimalsFor(values.filter((value) => value !== undefined));
  return values.map((value) => (value === undefined ? "" : amount(value, decimals)));
}
