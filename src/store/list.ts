// The operations that only read.
import type { Entry } from "../catalog/entry.js";
import { UNREADABLE } from "../catalog/view.js";
import { checkNotAborted } from "../model/errors.js";
import { checkRunId, FLAT } from "../model/ids.js";
import { isFiniteNumber } from "../model/json.js";
import { runPath } from "../model/layout.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { checkQuery, EVERY_RUN, PAGE_SIZE, type Page, pageOf, type Query } from "../model/query.js";
import { type CheckedRun, type RunSummary, type StoredRun, summaryOf } from "../model/run.js";
import { checkedRun, findAndReport, findRun, type Reading, readCopy } from "../runs/read.js";
import { listRoot } from "../runs/site.js";
import { tolerate } from "../sys/failure.js";
import type { Op } from "../sys/op.js";
import type { Store } from "./store.js";

export function* loadRun(store: Store, runId: unknown, options?: WaitOptions): Op<CheckedRun | undefined> {
  const id = checkRunId(runId);
  if (options !== undefined) checkOptions(options);
  checkNotAborted(options?.signal);
  return checkedRun(id, yield* findAndReport(store, id));
}

export function* listRuns(store: Store, query: Query = {}): Op<Page> {
  const selection = checkQuery(query, PAGE_SIZE);
  checkNotAborted(query.signal);
  store.catalog.beginListing();
  return pageOf((yield* store.catalog.select(selection, selection.limit + 1, query)).map(summaryOf), selection);
}

/** The runs as they were at one moment, so that none is skipped or repeated while others write. */
export function* snapshotRuns(store: Store, query: Query = {}): Op<readonly RunSummary[]> {
  const selection = checkQuery(query, Infinity);
  checkNotAborted(query.signal);
  store.catalog.beginListing();
  return yield* store.catalog.select(selection, selection.limit, query);
}

export function* countRuns(store: Store, query: Query = {}): Op<number> {
  const selection = checkQuery(query, Infinity);
  checkNotAborted(query.signal);
  store.catalog.beginListing();
  return yield* store.catalog.use({ read: "all" }, query, (view) => view.table.count(selection));
}

/** The newest whole runs, for the drop-in. One that cannot be read, or has no numeric `updatedAt`, uses no slot. */
export function* listWholeRuns(store: Store, limit: number): Op<StoredRun[]> {
  store.catalog.beginListing();
  const runs = new Map<string, StoredRun>();
  const dirs = new Set([FLAT, ...(yield* listRoot(store)).flowDirs]);
  for (let selection = EVERY_RUN; runs.size < limit; ) {
    const wanted = limit - runs.size;
    const entries = yield* store.catalog.select(selection, wanted, {});
    for (const entry of entries) {
      const reading = yield* tolerate(UNREADABLE, readListed(store, entry, dirs.has(entry.dir)));
      if (reading?.state === "found" && isFiniteNumber(reading.run.updatedAt)) runs.set(entry.runId, reading.run);
      if (reading?.state !== "found" || reading.run.updatedAt !== entry.updatedAt) store.catalog.doubt(entry);
    }
    const last = entries[wanted - 1];
    if (!last) break;
    selection = { ...EVERY_RUN, after: { time: last.updatedAt, runId: last.runId } };
  }
  return [...runs.values()].sort((a, b) => (b.updatedAt as number) - (a.updatedAt as number));
}

function* readListed(store: Store, entry: Entry, inRealFolder: boolean): Op<Reading> {
  const { runId, dir } = entry;
  if (inRealFolder && entry.logBytes === undefined) {
    const reading = yield* readCopy(runId, { dir, path: runPath(store, dir, runId) });
    if (reading.state === "found" && reading.run.updatedAt === entry.updatedAt) return reading;
  }
  return yield* findRun(store, runId);
}
