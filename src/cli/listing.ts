// The rows of `ls`.

import { type Condition, conditionOf, whyStuck } from "../admin/condition.js";
import { duration } from "../admin/format.js";
import type { Selection } from "../admin/selection.js";
import { type Branch, Forest } from "../admin/tree.js";
import type { RunStore, RunSummary } from "../index.js";
import { remarkOn } from "./condition.js";
import { pairs, RUN_COLUMNS } from "./format.js";
import { type Column, table } from "./table.js";
import { paint } from "./terminal.js";
import { safe } from "./text.js";

export interface View {
  tree?: boolean;
  stuck?: boolean;
  /** Whether a tree may sum up the many children of one run. */
  condensed?: boolean;
}

export interface Row extends Branch {
  readonly run: Condition | string;
}

export interface Listing {
  readonly rows: Row[];
  readonly hasMore: boolean;
}

/** Hides a database's round trips. */
const BATCH_RUNS = 16;

async function* chosenRuns(store: RunStore, selection: Selection, { stuck }: View): AsyncGenerator<RunSummary> {
  for await (const run of selection.scan()) if (!stuck || (await whyStuck(store, run))) yield run;
}

async function* branchesOf(store: RunStore, selection: Selection, view: View): AsyncGenerator<Branch> {
  if (!view.tree) {
    for await (const run of chosenRuns(store, selection, view)) yield { run, depth: 0, prefix: "" };
    return;
  }
  const { parentRunId, signal } = selection.superset;
  const all = new Map<string, RunSummary>();
  const chosen = [] as RunSummary[];
  for await (const run of store.scanRuns({ signal })) all.set(run.runId, run);
  const atAnyDepth = parentRunId ? selection.withAnyParent() : selection;
  for await (const run of chosenRuns(store, atAnyDepth, view)) chosen.push(all.get(run.runId) ?? run);
  yield* new Forest(all, chosen, parentRunId ?? undefined).walk(view.condensed === true);
}

/** A limit of 0 is none. */
export async function listRows(store: RunStore, selection: Selection, view: View, limit: number): Promise<Listing> {
  let branches = [] as Branch[];
  let hasMore = false;
  if (view.tree || view.stuck) {
    for await (const branch of branchesOf(store, selection, view)) {
      hasMore = branches.length === (limit || Infinity);
      if (hasMore) break;
      branches.push(branch);
    }
  } else {
    const page = await selection.list(limit);
    [branches, hasMore] = [page.runs.map((run) => ({ run, depth: 0, prefix: "" })), page.hasMore];
  }
  const rows: Row[] = [];
  const examine = async ({ run, depth, prefix }: Branch): Promise<Row> => ({
    run: typeof run === "string" ? run : await conditionOf(store, run),
    depth,
    prefix,
  });
  for (let start = 0; start < branches.length; start += BATCH_RUNS) {
    selection.superset.signal?.throwIfAborted();
    rows.push(...(await Promise.all(branches.slice(start, start + BATCH_RUNS).map(examine))));
  }
  return { rows, hasMore };
}

const lengthOf = ({ status, stuck, createdAt, updatedAt }: Condition): number =>
  (status === "running" && !stuck ? Date.now() : updatedAt) - createdAt;

const LAYOUT: Column<Row & { run: Condition }>[] = [
  { title: "ID", cell: ({ run, prefix }) => prefix + safe(run.runId) },
  { title: "FLOW", least: 8, spare: 3, cell: ({ run }) => safe(run.flowName) },
  RUN_COLUMNS.status,
  RUN_COLUMNS.updated,
  {
    title: "TOOK",
    right: true,
    spare: 2,
    cell: ({ run }) => (run.substatus === "queued" ? "" : duration(lengthOf(run))),
  },
  RUN_COLUMNS.pin,
  { title: "LABELS", least: 10, spare: 1, cell: ({ run }) => [pairs(run.labels ?? {}), "dim"] },
  { title: "NOTE", least: 30, cell: ({ run }) => remarkOn(run, Date.now()) },
];

export async function runTable(rows: readonly Row[]): Promise<string[]> {
  // Words for hidden children would widen the column of the ids.
  const ofRuns = rows.filter((row): row is Row & { run: Condition } => typeof row.run !== "string");
  const lines = await table(ofRuns, LAYOUT);
  for (const [slot, { run, prefix }] of rows.entries()) {
    if (typeof run === "string") lines.splice(slot + 1, 0, prefix + paint("dim", safe(run)));
  }
  return lines;
}
