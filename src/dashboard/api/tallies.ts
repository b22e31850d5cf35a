// Sums over a span of time, at a cost that follows what has changed since they were last asked for.
//
// A write moves a run to the present. So while a span has the same number of runs, the same oldest and the same newest,
// nothing in it has changed, and its sums are reused. A large span that has changed is halved, and most halves have not.

import { type Amount, Total } from "../../admin/totals.js";
import { metricsOverTime, type Query, type RunStore, type Status } from "../../index.js";

/** The runs of one flow and state, and the metrics added to them, between two edges. */
export interface Cell {
  readonly flowName: string;
  /** The substatus, or else the status. */
  readonly state: string;
  /** The times of the first and the last thing that it counts. */
  first: number;
  last: number;
  readonly total: Total;
}

export interface Span {
  readonly since?: number;
  readonly until?: number;
  readonly status?: readonly Status[];
  readonly signal: AbortSignal;
}

const MAX_RUNS_TO_SCAN = 2000;
const MAX_KEPT = 2048;
/** Writes do not land in the order of their times, so a span that is this fresh may change without its ends moving. */
const SETTLED_MS = 5000;

/** The index of the last edge that is no later, or -1. */
export const slotOf = (edges: readonly number[], time: number): number => edges.findLastIndex((edge) => edge <= time);

class Cells {
  private readonly byKey = new Map<string, Cell>();

  constructor(private readonly edges: readonly number[]) {}

  add({ flowName, state, first, last }: Omit<Cell, "total">, amount: Amount): void {
    const key = `${slotOf(this.edges, first)} ${state} ${flowName}`;
    const cell = this.byKey.get(key) ?? { flowName, state, first, last, total: new Total() };
    cell.first = Math.min(cell.first, first);
    cell.last = Math.max(cell.last, last);
    cell.total.add(amount);
    this.byKey.set(key, cell);
  }

  list(): Cell[] {
    return [...this.byKey.values()];
  }
}

/** The roundest binary number above `low` and up to `high`. It stays the same while those two move a little. */
function roundestBetween(low: number, high: number): number {
  for (let step = 2 ** Math.ceil(Math.log2(high - low)) * 2; ; step /= 2) {
    const round = Math.floor(high / step) * step;
    if (round > low) return round;
  }
}

export class Tallies {
  /** The least recently used comes first. */
  private readonly kept = new Map<string, Cell[]>();

  constructor(private readonly store: RunStore) {}

  /** Of the runs that were last updated in the span. No cell lies across one of the `edges`. */
  async of(span: Span, edges: readonly number[] = []): Promise<readonly Cell[]> {
    const endOf = async (order: Query["order"]) => (await this.store.listRuns({ ...span, order, limit: 1 })).runs[0];
    const [oldest, newest, count] = await Promise.all([endOf("asc"), endOf("desc"), this.store.countRuns(span)]);
    if (!oldest || !newest) return [];
    const key = [span.status, count, oldest.updatedAt, oldest.runId, newest.updatedAt, newest.runId].join(" ");
    const isSettled = Date.now() - newest.updatedAt > SETTLED_MS;
    let cells = this.kept.get(key);
    if (!cells?.every(({ first, last }) => slotOf(edges, first) === slotOf(edges, last))) {
      const isSmall = count <= MAX_RUNS_TO_SCAN || newest.updatedAt - oldest.updatedAt < 1;
      cells = await (isSmall
        ? this.scan(span, edges)
        : this.halves(span, edges, roundestBetween(oldest.updatedAt, newest.updatedAt)));
    }
    if (isSettled) this.keep(key, cells);
    return cells;
  }

  private async scan(span: Span, edges: readonly number[]): Promise<Cell[]> {
    const cells = new Cells(edges);
    for (const run of (await this.store.listRuns({ ...span, limit: 0 })).runs) {
      const { flowName, status, substatus: state = status, updatedAt } = run;
      cells.add({ flowName, state, first: updatedAt, last: updatedAt }, { runs: 1 });
      for (const { at, metrics } of metricsOverTime(run))
        cells.add({ flowName, state, first: at, last: at }, { runs: 0, metrics });
    }
    return cells.list();
  }

  private async halves(span: Span, edges: readonly number[], middle: number): Promise<Cell[]> {
    const cells = new Cells(edges);
    for (const half of [{ until: middle }, { since: middle }])
      for (const cell of await this.of({ ...span, ...half }, edges)) cells.add(cell, cell.total);
    return cells.list();
  }

  private keep(key: string, cells: Cell[]): void {
    this.kept.delete(key);
    this.kept.set(key, cells);
    if (this.kept.size > MAX_KEPT) this.kept.delete(this.kept.keys().next().value as string);
  }
}
