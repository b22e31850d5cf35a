// The operations that only read.

import type { RunId, WaitOptions } from "../../core/index.js";
import { isRunUnderWay } from "../../core/queue/state.js";
import { mergePage, selectMoved, wasUpdated } from "../../core/runs/paging.js";
import type { Page, Selection } from "../../core/runs/query.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { type RunSummary, summaryOf, summaryOfRun } from "../../core/runs/summary.js";
import { MetricSums, type RunUsage, selectMetered } from "../../core/runs/usage.js";
import type { Entry } from "../index/entry.js";
import { visitAll } from "../names.js";
import { measureRuns } from "../retention/sizes.js";
import { checkedRun, findAndReport } from "../runs/read.js";
import { syncStatus } from "../runs/sync.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";

export function* loadRun(store: Store, id: RunId): Op<CheckedRun | undefined> {
  return checkedRun(id, yield* findAndReport(store, id));
}

/** A waiter acts on a run's end, so no power cut may take that back. */
export function* loadAwaitedRun(store: Store, id: RunId): Op<CheckedRun | undefined> {
  const run = yield* loadRun(store, id);
  if (run && !isRunUnderWay(run)) yield* syncStatus(store, id);
  return run;
}

export function* getSummary(store: Store, id: RunId): Op<RunSummary | undefined> {
  const run = yield* loadRun(store, id);
  return run && summaryOfRun(run);
}

export function* listRuns(store: Store, selection: Selection, wait: WaitOptions): Op<Page> {
  const found = yield* store.index.select(selection, selection.limit + 1, wait);
  const others = selectMoved(selection, found);
  const moved = others && (yield* store.index.select(others, Infinity, wait)).filter((run) => wasUpdated(run, others));
  const page = mergePage(selection, found, moved?.slice(0, others?.limit));
  page.runs = page.runs.map(summaryOf);
  return page;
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
  const groups = new Map<string, RunUsage>();
  yield* visitAll(runs.entries(), ([slot, { runId, flowName, status }]) => {
    const key = JSON.stringify([flowName, status]);
    const group: RunUsage = groups.get(key) ?? { flowName, status, runs: 0, bytes: 0 };
    group.runs++;
    if (unmeasured.has(runId)) group.unmeasured = (group.unmeasured ?? 0) + 1;
    group.bytes += sizes[slot] ?? 0;
    groups.set(key, group);
  });
  const metered = selectMetered(selection);
  const sums = new MetricSums(selection);
  yield* visitAll(metered ? yield* store.index.select(metered, Infinity, wait) : runs, (run) => sums.add(run));
  return sums.into([...groups.values()]);
}
