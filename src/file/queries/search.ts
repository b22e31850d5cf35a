// Searching the runs' files. Each is sifted as bytes, and only those that may have the text are loaded.

import { parseRecord } from "../../core/data/json.js";
import { checkNotAborted, FLAT, MAX_RUN_BYTES, type RunId, type WaitOptions } from "../../core/index.js";
import { reviveRun } from "../../core/runs/encode.js";
import { isFiltered, type Selection } from "../../core/runs/query.js";
import type { Search, SearchHit } from "../../core/runs/search.js";
import { summaryOf } from "../../core/runs/summary.js";
import { listRoot } from "../context.js";
import { namesIn, readFile } from "../fs/index.js";
import { type Entry, entryOf } from "../index/entry.js";
import { flowPath, runIdOfFile, runPath } from "../layout.js";
import { runsWith } from "../resources.js";
import { countMoves } from "../runs/locate.js";
import { describeDamage, findRun } from "../runs/read.js";
import type { Store } from "../store.js";
import { all, DENIED, failedWith, type Op, sys, tolerate } from "../sys/index.js";
import { snapshotRuns } from "./list.js";

const BATCH_RUNS = 256;
/** A text is rare while no more than a batch of runs, and this share of the rest, may have it. */
const RARE_SHARE = 0.02;

type Test = (content: Buffer) => boolean;
type Searched = Map<Entry, ReturnType<Search["find"]>>;

function* testFile(path: string, test: Test): Op<boolean> {
  const content = yield* tolerate(DENIED, readFile(path, MAX_RUN_BYTES));
  return typeof content !== "object" || test(content.bytes);
}

export class FileSearch {
  private entries?: readonly Entry[];
  private position = 0;

  constructor(
    private readonly store: Store,
    private readonly search: Search,
    private readonly selection: Selection,
    private readonly wait: WaitOptions,
  ) {}

  /** The hits among the next runs. Undefined after the last. */
  *next(): Op<SearchHit[] | undefined> {
    const { store, selection, wait } = this;
    if (!this.entries) {
      const hits =
        !isFiltered(selection) && !store.index.isLoaded ? yield* tolerate(DENIED, this.findIfRare()) : undefined;
      this.entries = hits ? [] : yield* snapshotRuns(store, selection, wait);
      if (hits) return hits;
    }
    const batch = this.entries.slice(this.position, this.position + BATCH_RUNS);
    if (batch.length === 0) return undefined;
    this.position += batch.length;
    const searched: Searched = new Map();
    const paths = batch.map(({ dir, runId }) => runPath(store, dir, runId));
    const mayHave = yield* this.sift(paths, this.searchingOnSight(batch, searched));
    const hits: SearchHit[] = [];
    for (const [slot, entry] of batch.entries()) {
      if (!mayHave[slot] && entry.logBytes === undefined) continue;
      const hit = searched.has(entry) ? searched.get(entry) : yield* this.findIn(entry.runId);
      if (hit) hits.push({ ...hit, run: summaryOf(entry) });
    }
    return hits;
  }

  /** A test for `sift` that spares loading a run again, if its file is all of it and is what its entry describes. */
  private searchingOnSight(batch: readonly Entry[], searched: Searched): Test {
    const { search } = this;
    const entries = new Map<unknown, Entry>(batch.map((entry) => [entry.runId, entry]));
    return (content) => {
      if (!search.mayBeIn(content)) return false;
      const run = parseRecord(content) ?? {};
      const entry = entries.get(run.runId);
      if (entry && entry.logBytes === undefined && entry.updatedAt === run.updatedAt)
        searched.set(entry, search.find(reviveRun(run)));
      return true;
    };
  }

  /**
   * Loading a large index costs about as much as reading every file, and a few hits can be put in order without it.
   * Undefined if there are many, or if a run may have been missed because it moved.
   */
  private *findIfRare(): Op<SearchHit[] | undefined> {
    const { store } = this;
    const movesBefore = yield* countMoves(store);
    // Listed first: a log that is gone by then is already part of its run's file.
    const logged = yield* runsWith(store, "log");
    const candidates: RunId[] = [];
    let sifted = 0;
    for (const dir of [...(yield* listRoot(store)).flowDirs, FLAT]) {
      const names = yield* namesIn(flowPath(store, dir));
      for (let start = 0; start < names.length; start += BATCH_RUNS) {
        const ids = names.slice(start, start + BATCH_RUNS).flatMap((name) => runIdOfFile(dir, name) ?? []);
        const mayHave = yield* this.sift(ids.map((id) => runPath(store, dir, id)));
        candidates.push(...ids.filter((_, slot) => mayHave[slot]));
        sifted += ids.length;
        if (candidates.length > BATCH_RUNS + sifted * RARE_SHARE) return undefined;
      }
    }
    if ((yield* countMoves(store)) !== movesBefore) return undefined;
    const hits: SearchHit[] = [];
    for (const id of new Set([...logged, ...candidates])) {
      const hit = yield* this.findIn(id);
      if (hit) hits.push(hit);
    }
    const { orderBy } = this.selection;
    return hits.sort(({ run: a }, { run: b }) => b[orderBy] - a[orderBy] || (a.runId < b.runId ? 1 : -1));
  }

  /** Whether each file may have the text. One that is gone or cannot be read may: its run can be elsewhere. */
  private *sift(paths: readonly string[], test = this.search.mayBeIn): Op<boolean[]> {
    checkNotAborted(this.wait.signal);
    const verdicts = yield* sys.testFiles(paths, test);
    const untested = paths.filter((_, slot) => verdicts[slot] === undefined);
    const late = (yield* all(untested.map((path) => testFile(path, test)))).values();
    return verdicts.map((verdict) => verdict ?? late.next().value === true);
  }

  private *findIn(id: RunId): Op<SearchHit | undefined> {
    const { store } = this;
    try {
      const reading = yield* findRun(store, id);
      if (reading.state === "damaged") {
        store.warn({ code: "DAMAGED_RUN", message: describeDamage(reading), path: reading.path, runId: id });
      }
      if (reading.state !== "found") return undefined;
      const found = this.search.find(reading.run);
      const entry = found && entryOf(reading.run, reading.dir, undefined);
      return entry && { run: summaryOf(entry), ...found };
    } catch (error) {
      if (!failedWith(error, DENIED)) throw error;
      store.warn({
        code: "UNREADABLE",
        message: `a run was not searched: ${error.message}`,
        path: error.path,
        runId: id,
      });
      return undefined;
    }
  }
}
