// Searching the runs' rows. The server rules most of them out, and the rest are searched here.

import { isStoreError, KIB, type RunId, type WaitOptions } from "../../core/index.js";
import type { Selection } from "../../core/runs/query.js";
import type { Search, SearchHit } from "../../core/runs/search.js";
import type { RunSummary } from "../../core/runs/summary.js";
import { decodeRun, type RunRow } from "../rows.js";
import type { Store } from "../store/store.js";
import { snapshotRuns } from "./list.js";
import { readRun } from "./read.js";

const BATCH_RUNS = 256;
/** A larger run is fetched by itself, so that a batch stays small. */
const MAX_BATCHED_BYTES = 32 * KIB;

export class RowSearch {
  private runs?: Iterator<RunSummary>;

  constructor(
    private readonly store: Store,
    private readonly search: Search,
    private readonly selection: Selection,
    private readonly wait: WaitOptions,
  ) {}

  /** The hits among the next runs. Undefined after the last. */
  async next(): Promise<SearchHit[] | undefined> {
    this.runs ??= (await snapshotRuns(this.store, this.selection, this.wait))[Symbol.iterator]();
    const batch: RunSummary[] = [];
    for (let step = this.runs.next(); !step.done; step = this.runs.next()) {
      if (batch.push(step.value) === BATCH_RUNS) break;
    }
    if (batch.length === 0) return undefined;
    const candidates = await this.sift(batch.map(({ runId }) => runId));
    const hits: SearchHit[] = [];
    for (const run of batch) {
      const found = candidates.has(run.runId) && (await this.findIn(run.runId as RunId, candidates.get(run.runId)));
      if (found) hits.push({ run, ...found });
    }
    return hits;
  }

  /** The runs that may have the text, with the rows of those that are small and have no checkpoints. */
  private async sift(ids: readonly string[]): Promise<Map<string, RunRow | undefined>> {
    const { db } = this.store;
    const anchors = this.search.anchors();
    const hasAnchor = anchors.map((_, slot) => `strpos(lower(body COLLATE "C"), $${slot + 2}) > 0`);
    const isPatched = `(handed_out_at IS NOT NULL
      OR EXISTS (SELECT FROM ${db.schema}.patches WHERE patches.run_id = runs.run_id))`;
    const text = `SELECT run_id, created_at, updated_at,
        CASE WHEN octet_length(body) <= ${MAX_BATCHED_BYTES} AND NOT ${isPatched} THEN body END
      FROM ${db.schema}.runs WHERE run_id = ANY ($1) AND (${hasAnchor.join(" OR ")} OR ${isPatched})`;
    const rows = await db.read(this.wait, (sql) =>
      sql<[string, string, string, string | null]>(text, [ids, ...anchors]),
    );
    return new Map(
      rows.map(([id, created, updated, body]) => [
        id,
        body === null ? undefined : [created, updated, body, null, null],
      ]),
    );
  }

  private async findIn(id: RunId, row: RunRow | undefined): Promise<Omit<SearchHit, "run"> | undefined> {
    const { db } = this.store;
    try {
      const run = row ? decodeRun(id, row) : await db.read(this.wait, (sql) => readRun(db, sql, id));
      return run && this.search.find(run);
    } catch (error) {
      if (!isStoreError(error, "RUN_DAMAGED")) throw error;
      db.settings.warn({ code: "DAMAGED_RUN", message: error.message, runId: id });
      return undefined;
    }
  }
}
