import { metricsOverTime } from "../queue/metrics-history.js";
import type { Selection } from "./query.js";
import type { Status } from "./run.js";
import type { RunSummary } from "./summary.js";

/** The runs of one flow that have one status. */
export interface RunUsage {
  flowName: string;
  status: Status;
  runs: number;
  /** What these runs take with their outputs, events and folders, counted as `maxBytes` counts it. */
  bytes: number;
  /** How many of them have parts that this user may not read, and that `bytes` lacks. Left out if none has. */
  unmeasured?: number;
  /** The sums of their metrics, if any has some. With `since` or `until` on `updatedAt`, of what was added in that time. */
  metrics?: Record<string, number>;
}

/**
 * The runs to which metrics may have been added in the selection's period, which include those that were updated after
 * it. Undefined if the selection has no period of `updatedAt`, and so counts each run's metrics whole.
 */
export function selectMetered(selection: Selection): Selection | undefined {
  const { orderBy, since, until } = selection;
  if (orderBy !== "updatedAt" || (since === -Infinity && until === Infinity)) return undefined;
  return { ...selection, until: Infinity, limit: Infinity };
}

const keyOf = ({ flowName, status }: Pick<RunUsage, "flowName" | "status">): string => `${status} ${flowName}`;

/** Sums the metrics of runs by flow and status. */
export class MetricSums {
  private readonly groups = new Map<string, { usage: RunUsage; sums: Map<string, number> }>();
  private readonly hasPeriod: boolean;

  constructor(private readonly selection: Selection) {
    this.hasPeriod = selectMetered(selection) !== undefined;
  }

  add(run: RunSummary): void {
    if (!run.metrics) return;
    const { since, until } = this.selection;
    const parts = this.hasPeriod ? metricsOverTime(run).filter(({ at }) => at >= since && at < until) : [run];
    for (const [name, amount] of parts.flatMap(({ metrics = {} }) => Object.entries(metrics))) {
      const { sums } = this.groupOf(run);
      sums.set(name, (sums.get(name) ?? 0) + amount);
    }
  }

  /** The usage with these sums as its metrics. Those of runs that were updated after the period may need a row more. */
  into(usage: readonly RunUsage[]): RunUsage[] {
    const rows = new Map(usage.map(({ metrics: _, ...row }): [string, RunUsage] => [keyOf(row), row]));
    for (const [key, group] of this.groups) {
      rows.set(key, { ...(rows.get(key) ?? group.usage), metrics: Object.fromEntries(group.sums) });
    }
    return inOrder([...rows.values()]);
  }

  private groupOf({ flowName, status }: RunSummary) {
    const key = keyOf({ flowName, status });
    const group = this.groups.get(key) ?? { usage: { flowName, status, runs: 0, bytes: 0 }, sums: new Map() };
    this.groups.set(key, group);
    return group;
  }
}

const compare = (a: string, b: string): number => (a < b ? -1 : Number(a > b));

/** Sorts by flow and status, and the metrics of each by name. */
export function inOrder(usage: RunUsage[]): RunUsage[] {
  for (const one of usage) {
    if (one.metrics) one.metrics = Object.fromEntries(Object.entries(one.metrics).sort(([a], [b]) => compare(a, b)));
  }
  return usage.sort((a, b) => compare(a.flowName, b.flowName) || compare(a.status, b.status));
}
