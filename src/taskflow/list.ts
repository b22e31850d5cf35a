import { isFiniteNumber } from "../core/data/json.js";
import { FLAT } from "../core/index.js";
import { measureRun, STORED_RUN } from "../core/runs/encode.js";
import { EVERY_RUN } from "../core/runs/query.js";
import type { StoredRun } from "../core/runs/run.js";
import { listRoot } from "../file/context.js";
import type { Entry } from "../file/index/entry.js";
import { runPath } from "../file/layout.js";
import { type Found, findRun, type Reading, readCopy } from "../file/runs/read.js";
import type { Store } from "../file/store.js";
import { type Op, tolerate, UNREADABLE } from "../file/sys/index.js";

/** A run as taskflow would read it. Its types stay in it as data, so that a host which saves it again keeps them. */
export function asJson({ run, isTyped, log }: Found): StoredRun {
  return isTyped || log ? (measureRun(run, { ...STORED_RUN, maxBytes: Infinity }).data as StoredRun) : run;
}

/** The newest whole runs. One that cannot be read, or has no numeric `updatedAt`, uses no slot. */
export function* listWholeRuns(store: Store, limit: number): Op<StoredRun[]> {
  const runs = new Map<string, StoredRun>();
  const dirs = new Set([FLAT, ...(yield* listRoot(store)).flowDirs]);
  for (let selection = EVERY_RUN; runs.size < limit; ) {
    const wanted = limit - runs.size;
    const entries = yield* store.index.select(selection, wanted, {});
    for (const entry of entries) {
      const reading = yield* tolerate(UNREADABLE, readListed(store, entry, dirs.has(entry.dir)));
      if (reading?.state === "found" && isFiniteNumber(reading.run.updatedAt)) runs.set(entry.runId, asJson(reading));
      if (reading?.state !== "found" || reading.run.updatedAt !== entry.updatedAt) store.index.distrust(entry.runId);
    }
    const last = entries[wanted - 1];
    if (!last) break;
    selection = { ...EVERY_RUN, after: { time: last.updatedAt, runId: last.runId } };
  }
  yield* store.maintenance.afterRead();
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
