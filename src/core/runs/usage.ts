import type { Status } from "./run.js";

/** The runs of one flow that have one status. */
export interface RunUsage {
  flowName: string;
  status: Status;
  runs: number;
  /** What these runs take with their outputs, events and folders, counted as `maxBytes` counts it. */
  bytes: number;
  /** How many of them have parts that this user may not read, and that `bytes` lacks. Left out if none has. */
  unmeasured?: number;
  /** The sums of their metrics, if any of them has some. */
  metrics?: Record<string, number>;
}

const compare = (a: string, b: string): number => (a < b ? -1 : Number(a > b));

/** Sorts by flow and status, and the metrics of each by name. */
export function inOrder(usage: RunUsage[]): RunUsage[] {
  for (const one of usage) {
    if (one.metrics) one.metrics = Object.fromEntries(Object.entries(one.metrics).sort(([a], [b]) => compare(a, b)));
  }
  return usage.sort((a, b) => compare(a.flowName, b.flowName) || compare(a.status, b.status));
}
