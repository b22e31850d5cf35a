// The store as a whole.

import { REFINED } from "../../admin/selection.js";
import { Total } from "../../admin/totals.js";
import type { Substatus } from "../../index.js";
import { badRequest } from "../refusal.js";
import type { Call } from "./call.js";
import { type Cell, slotOf } from "./tallies.js";

const MAX_EDGES = 100;
const MAX_FLOWS = 200;

export async function about({ store, storeName, readOnly, signal }: Call) {
  const timeOf = async (order: "asc" | "desc") =>
    (await store.listRuns({ order, limit: 1, signal })).runs[0]?.updatedAt;
  const [oldestAt, newestAt] = await Promise.all([timeOf("asc"), timeOf("desc")]);
  return { name: storeName, readOnly, oldestAt, newestAt };
}

/** The number of runs that each status or substatus selects, and the sums of their metrics. */
function sumOf(cells: readonly Cell[] = []) {
  const counts = new Map<string, number>();
  for (const { state, total } of cells) {
    const states = Object.hasOwn(REFINED, state) ? [state, REFINED[state as Substatus]] : [state];
    for (const each of states) counts.set(each, (counts.get(each) ?? 0) + total.runs);
  }
  const { runs, sums } = Total.of(cells.map(({ total }) => total));
  return { runs, counts: Object.fromEntries(counts), metrics: [...sums] };
}

export type Sum = ReturnType<typeof sumOf>;

function groupBy<Key>(cells: readonly Cell[], keyOf: (cell: Cell) => Key): Map<Key, Cell[]> {
  const groups = new Map<Key, Cell[]>(cells.map((cell) => [keyOf(cell), []]));
  for (const cell of cells) groups.get(keyOf(cell))?.push(cell);
  return groups;
}

/** `edge` lists the times at which the chart's bars start. Only the browser knows where its days begin. */
export async function overview({ tallies, params, signal }: Call) {
  const edges = params.counts("edge").sort((a, b) => a - b);
  const [since] = edges;
  if (since === undefined || edges.length > MAX_EDGES) throw badRequest(`a chart has 1 to ${MAX_EDGES} bars`);
  const [now, recent] = await Promise.all([
    tallies.of({ status: ["running", "paused", "blocked"], signal }),
    tallies.of({ since, signal }, edges),
  ]);
  // A run of the period may have had metrics added before it.
  const period = recent.filter(({ first }) => first >= since);
  const bySlot = groupBy(period, ({ first }) => slotOf(edges, first));
  const nowByFlow = groupBy(now, ({ flowName }) => flowName);
  const periodByFlow = groupBy(period, ({ flowName }) => flowName);
  const flows = [...new Set([...nowByFlow.keys(), ...periodByFlow.keys()])]
    .map((name) => ({ name, now: sumOf(nowByFlow.get(name)), period: sumOf(periodByFlow.get(name)) }))
    .sort((a, b) => b.now.runs + b.period.runs - (a.now.runs + a.period.runs));
  return {
    now: sumOf(now),
    period: sumOf(period),
    bars: edges.map((edge, slot) => ({ since: edge, ...sumOf(bySlot.get(slot)) })),
    flows: flows.slice(0, MAX_FLOWS).sort((a, b) => a.name.localeCompare(b.name)),
    moreFlows: Math.max(0, flows.length - MAX_FLOWS),
  };
}

export async function flowNames({ tallies, signal }: Call): Promise<string[]> {
  const names = new Set((await tallies.of({ signal })).map(({ flowName }) => flowName));
  return [...names].sort().slice(0, MAX_FLOWS);
}
