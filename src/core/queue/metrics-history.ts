// When a run's metrics were added, so that a report counts each amount for its own day however the run is changed later.

import { addMetrics } from "./metrics.js";
import { MAX_HISTORY_AMOUNTS, type Metrics, type MetricsAdded, numberIn, type StoreData } from "./state.js";

/** Additions within one such period count as one. In every time zone, a day starts where a period does. */
const PERIOD_MS = 15 * 60_000;

type Earlier = NonNullable<MetricsAdded["earlier"]>;

/** What adding to a run's metrics changes in its state. */
export function withAddition(state: StoreData, add: Metrics, now: number, createdAt: number): StoreData {
  const metrics = addMetrics(state.metrics, add);
  if (!state.metrics) return { metrics, metricsAdded: { at: now } };
  const { at, earlier = [] } = state.metricsAdded ?? { at: createdAt };
  const isLaterPeriod = Math.floor(now / PERIOD_MS) > Math.floor(at / PERIOD_MS);
  const room = Math.floor(MAX_HISTORY_AMOUNTS / Object.keys(metrics).length);
  const history = thinned(isLaterPeriod ? [...earlier, { at, totals: state.metrics }] : earlier, room, createdAt, now);
  return { metrics, metricsAdded: { at: Math.max(at, now), ...(history.length > 0 && { earlier: history }) } };
}

/** Joins the periods that are shortest for their age. Old amounts lose precision, and never join the newest period. */
function thinned(history: Earlier, room: number, createdAt: number, now: number): Earlier {
  const kept = [...history];
  while (kept.length > room) {
    // Without an entry, the next one covers all the time since the entry before.
    const spans = kept.slice(1).map(({ at }, slot) => (at - (kept[slot - 1]?.at ?? createdAt)) / Math.max(1, now - at));
    kept.splice(spans.indexOf(Math.min(...spans)), 1);
  }
  return kept;
}

/** What was added to a run's metrics at about one time. */
export interface MetricsAddition {
  readonly at: number;
  readonly metrics: Metrics;
}

interface Metered extends Pick<StoreData, "metrics" | "metricsAdded"> {
  readonly createdAt: number;
  readonly updatedAt: number;
}

/** Splits a summary's metrics by when they were added, oldest first. Those without a time count for `createdAt`. */
export function metricsOverTime({ metrics, metricsAdded, createdAt, updatedAt }: Metered): MetricsAddition[] {
  if (!metrics) return [];
  const { at: lastAt = createdAt, earlier = [] } = metricsAdded ?? {};
  const history = [...earlier, { at: lastAt, totals: metrics }];
  // The two times can come from different clocks, and a query finds a run by `updatedAt`.
  return history.map(({ at, totals }, slot) => ({
    at: Math.min(at, updatedAt),
    metrics: growth(history[slot - 1]?.totals, totals),
  }));
}

function growth(before: Metrics | undefined, after: Metrics): Metrics {
  const changed = Object.entries(after).filter(([name, total]) => total !== numberIn(before, name));
  return Object.fromEntries(changed.map(([name, total]) => [name, total - (numberIn(before, name) ?? 0)]));
}
