// The operations that only read.

import type { RunId, WaitOptions } from "../../core/index.js";
import { type Page, pageOf, type Selection } from "../../core/runs/query.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { type RunSummary, summaryOf, summaryOfRun } from "../../core/runs/summary.js";
import { inOrder, type RunUsage } from "../../core/runs/usage.js";
import type { Entry } from "../index/entry.js";
import { visitAll } from "../names.js";
import { measureRuns } from "../retention/sizes.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";
import { checkedRun, findAndReport } from "./read.js";

export function* loadRun(store: Store, id: RunId): Op<CheckedRun | undefined> {
  return checkedRun(id, yield* findAndReport(store, id));
}

export function* getSummary(store: Store, id: RunId): Op<RunSummary | undefined> {
  const run = yield* loadRun(store, id);
  return run && summaryOfRun(run);
}

export function* listRuns(store: Store, selection: Selection, wait: WaitOptions): Op<Page> {
  return pageOf((yield* store.index.select(selection, selection.limit + 1, wait)).map(summaryOf), selection);
}

export function* snapshotRuns(store: Store, selection: Selection, wait: WaitOptions): Op<readonly Entry[]> {
  return yield* store.index.select(selection, selection.limit, wait);
}

export function* countRuns(store: Store, selection: Selection, wait: WaitOptions): Op<number> {
  return yield* store.index.listing(wait, (view) => view.table.count(selection));
}

export function* getUsage(store: Store, selection: Selection, wait: WaitOptions): Op<RunUsage[]> {
  const runs = yield* store.index.select(selection, Infinity, wait);
  const { sizes, unmeasured } = yield* measureRuns(store, runs, false, wait.signal);
  const groups = new Map<string, RunUsage & { sums: Map<string, number> }>();
  yield* visitAll(runs.entries(), ([slot, { runId, flowName, status, metrics }]) => {
    const key = JSON.stringify([flowName, status]);
    const group: RunUsage & { sums: Map<string, number> } = groups.get(key) ?? {
      flowName,
      status,
      runs: 0,
      bytes: 0,
      sums: new Map(),
    };
    group.runs++;
    if (unmeasured.has(runId)) group.unmeasured = (group.unmeasured ?? 0) + 1;
    group.bytes += sizes[slot] ?? 0;
    for (const [name, amount] of Object.entries(metrics ?? {}))
      group.sums.set(name, (group.sums.get(name) ?? 0) + amount);
    groups.set(key, group);
  });
  const usage = [...groups.values()].map(({ sums, ...rest }) =>
    sums.size > 0 ? { ...rest, metrics: Object.fromEntries(sums) } : rest,
  );
  return inOrder(usage);
}
