// A run's ancestors and descendants.

import { phasesOf } from "../../admin/phases.js";
import { Forest } from "../../admin/tree.js";
import type { RunSummary } from "../../index.js";
import type { Call } from "./call.js";
import { loadRun } from "./run.js";

const MAX_ANCESTORS = 8;
/** Each costs a query. A run further down shows its own family on its own page. */
const MAX_PARENTS = 40;
const MAX_ROWS = 100;

async function ancestorsOf({ store, signal }: Call, run: RunSummary): Promise<RunSummary[]> {
  const line = [run];
  for (let id = run.parentRunId; id !== undefined && line.length <= MAX_ANCESTORS; id = line[0]?.parentRunId) {
    // A parent's id may be any text, and its run may be gone or damaged.
    const parent = await store.getSummary(id, { signal }).catch(() => undefined);
    if (!parent || line.some(({ runId }) => runId === id)) break;
    line.unshift(parent);
  }
  return line.slice(0, -1);
}

export async function family(call: Call) {
  const { store, params, signal } = call;
  const top = await store.getSummary(params.text("id"), { signal });
  if (!top) return { rows: [], children: 0 };
  const known = new Map([[top.runId, top]]);
  const childCounts = new Map<string, number>();
  const walk = () => [...new Forest(known, known.values(), top.runId).walk(true)];

  // Only the runs that are shown are asked for their children, so a fan-out costs one query.
  for (let parents = [top]; parents.length > 0; ) {
    for (const { runId } of parents) {
      const { runs } = await store.listRuns({ parentRunId: runId, limit: 0, signal });
      childCounts.set(runId, runs.length);
      for (const child of runs) known.set(child.runId, child);
    }
    parents = walk()
      .flatMap(({ run }) => (typeof run === "string" || childCounts.has(run.runId) ? [] : [run]))
      .slice(0, MAX_PARENTS - childCounts.size);
  }

  const above = await ancestorsOf(call, top);
  // The id of a flow's child says little, and the name that its parent gave it more.
  const names = new Map(phasesOf(await loadRun(call), 0).map(({ runId, name }) => [runId, name]));
  const rows = [
    ...above.map((run, depth) => ({ run, depth })),
    ...walk().map(({ run, depth }) => ({ run, depth: depth + above.length })),
  ];
  const named = rows
    .slice(0, MAX_ROWS)
    .map((row) => ({ ...row, name: typeof row.run === "string" ? undefined : names.get(row.run.runId) }));
  return { rows: named, children: childCounts.get(top.runId) ?? 0 };
}
