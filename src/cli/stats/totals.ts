// The columns that show sums of metrics.

import { amount, decimalsFor } from "../../admin/format.js";
import type { Total } from "../../admin/totals.js";
import { misuse } from "../failure.js";
import { didYouMean, json, safe } from "../text.js";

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

type Sums = Pick<Total, "sums">;

/** Shows the sums of this metric, with one number of decimals for all these rows. */
export function metricColumn(rows: readonly Sums[], name: string) {
  const decimals = decimalsFor(rows.flatMap(({ sums }) => sums.get(name) ?? []));
  const cell = ({ sums }: Sums): string => (sums.has(name) ? amount(sums.get(name) as number, decimals) : "");
  return { title: safe(name), right: true, cell };
}
