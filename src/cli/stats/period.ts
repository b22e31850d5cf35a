// What --since and --until mean for a sum: a run counts for its last update, and a metric for when it was added.

import type { Selection } from "../../admin/selection.js";
import { type MetricsAddition, metricsOverTime, type RunStore, type RunSummary } from "../../index.js";

export interface Share {
  readonly run: RunSummary;
  /** Whether the run itself counts. */
  readonly isInPeriod: boolean;
  readonly additions: readonly MetricsAddition[];
}

/** What each of the chosen runs adds to the period. One that was updated after it may have spent something in it. */
export async function* sharesOf(store: RunStore, selection: Selection): AsyncGenerator<Share> {
  const { until = Infinity, ...query } = selection.superset;
  const { since = -Infinity } = query;
  for await (const run of store.scanRuns(query)) {
    if (!selection.has(run)) continue;
    const additions = metricsOverTime(run).filter(({ at }) => at >= since && at < until);
    const isInPeriod = run.updatedAt < until;
    if (isInPeriod || additions.length > 0) yield { run, isInPeriod, additions };
  }
}
