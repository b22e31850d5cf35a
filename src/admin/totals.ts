// Sums of runs and of their metrics.

import type { Metrics } from "../index.js";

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
