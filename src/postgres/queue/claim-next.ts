// Handing out the next run:
//
// 1. Mark as due the runs whose time has come, and finish what the dead have left: their runs, a parent to wake, a tree
//    to cancel. A worker that finds runs does this only now and then.
// 2. In a transaction, lock the first due run whose group is not full, passing over those that are locked.
// 3. If a cancelled tree takes it in, cancel it and go back to 2.
// 4. If its group has a limit, take the group's advisory lock, and count its owners again.
// 5. Write the run as running with its lease, and commit.
//
// The routine `next_run` does steps 2 to 4.

import { monotonic } from "../../core/async/clock.js";
import { sleep } from "../../core/async/sleep.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import type { NextRequest } from "../../core/queue/requests.js";
import { isRunUnderWay } from "../../core/queue/state.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { reasonOf } from "../claims/cancel.js";
import { type Claim, claiming, startSession, writeClaim } from "../claims/claims.js";
import { type Owners, probeOwners } from "../claims/dead-owners.js";
import { recover } from "../claims/recover.js";
import type { PostgresSession } from "../claims/session.js";
import { concernsOneRow } from "../connection/failure.js";
import { NOW } from "../connection/sql-text.js";
import { columnKey, encodeRow } from "../runs/rows.js";
import { readRun, type Store, type Written, writeRun } from "../store.js";
import { writeCancelled } from "./cancel-run.js";
import { afterRunWrite, finishQueueWork } from "./follow-up.js";
import { wakeable } from "./wake.js";

/** Whoever holds a run's lock for longer is suspended, and the caller should hear that there is nothing to do now. */
const BUSY_WAIT_MS = 1000;
/** The search for what the dead have left is made at most this often, and takes at most this share of a worker's time. */
const UPKEEP_MS = 125;
const UPKEEP_SHARE = 0.01;
/** A search that is quicker than this is also made whenever there is no run to hand out. */
const QUICK_SEARCH_MS = 50;
const DUE_AT_ONCE = 10_000;

/** Undoes the transaction, so that looking for work writes nothing. */
class NoRun {
  /** `behind`: a run has fallen due. `again`: its group has just filled up. `busy`: the due runs are locked. */
  constructor(readonly why: string) {}
}

export class Dispatcher {
  private readonly reported = new Set<RunId>();
  /** As step 1 last found them. */
  owners?: Owners;
  private upkeepAt = -Infinity;
  private searchAt = -Infinity;

  constructor(private readonly store: Store) {}

  /** Gives a session, or how soon a run may be due without anyone notifying. */
  async next(request: NextRequest, wait: WaitOptions): Promise<PostgresSession | number> {
    const { db } = this.store;
    db.checkWritable();
    if (db.version < 2 && !(await db.read(wait, (sql) => db.has(2, sql)))) return Infinity;
    const skipped: RunId[] = [];
    let outlook = monotonic() >= this.upkeepAt ? await this.keepUp(wait) : undefined;
    for (let busyMs = 0; outlook?.hasDue !== false; ) {
      const outcome = await this.attempt(request, skipped, wait);
      if (typeof outcome === "object") return outcome;
      if (outcome === "behind") await this.advance(wait);
      else if (outcome === "busy" && busyMs < BUSY_WAIT_MS) {
        const pauseMs = busyMs / 2 + 1;
        busyMs += pauseMs;
        await sleep(pauseMs, wait.signal);
      } else if (outcome === "again") continue;
      else if (outlook) break;
      else outlook = await this.keepUp(wait);
    }
    const dueInMs = (outlook?.dueAt ?? Infinity) - monotonic();
    // A run that is overdue and was not to be had is locked by a writer that has stalled.
    return dueInMs < -UPKEEP_MS ? UPKEEP_MS : dueInMs;
  }

  /** Step 1. */
  private async keepUp(wait: WaitOptions): Promise<{ hasDue: boolean; dueAt: number }> {
    const { store } = this;
    const { schema } = store.db;
    const began = monotonic();
    const briefly = { signal: wait.signal, timeoutMs: BUSY_WAIT_MS };
    const searches = began >= this.searchAt;
    this.owners = await store.db.read(wait, (sql) => probeOwners(store.db, sql));
    const { isHeld } = this.owners;
    const text = `SELECT
      (SELECT string_agg(run_id, ' ') FROM ${schema}.queue WHERE state = 'running'
        AND NOT EXISTS (SELECT FROM ${schema}.leases WHERE leases.run_id = queue.run_id AND ${isHeld})),
      $1 AND (EXISTS (SELECT FROM ${schema}.trees) OR EXISTS (${wakeable(schema)})),
      (SELECT run_id FROM ${schema}.queue WHERE state = 'due' ORDER BY turn, run_id LIMIT 1),
      (SELECT min(turn[2]) FROM ${schema}.queue WHERE state = 'later') - ${NOW}::float8`;
    const [[orphans, hasWork, first, dueIn] = []] = await store.db.read(wait, (sql) => sql(text, [searches]));
    const now = monotonic();
    const dueInMs = Number(dueIn ?? Infinity);
    this.upkeepAt = now + UPKEEP_MS;
    if (searches && now - began > QUICK_SEARCH_MS) this.searchAt = now + (now - began) / UPKEEP_SHARE;

    for (const id of (orphans?.split(" ") ?? []) as RunId[]) {
      await recover(store, id, briefly).catch((error) => this.report(id, error));
    }
    if (hasWork === "t") await finishQueueWork(store, briefly);
    const hasDue = Boolean(orphans || first) || hasWork === "t" || dueInMs <= 0;
    return { hasDue, dueAt: now + dueInMs };
  }

  /** A row that is locked is being written or marked by someone else. */
  private async advance(wait: WaitOptions): Promise<void> {
    const { schema } = this.store.db;
    const text = `UPDATE ${schema}.queue SET state = 'due' WHERE run_id = ANY (ARRAY(
      SELECT run_id FROM ${schema}.queue WHERE state = 'later' AND turn[2] <= (SELECT ${NOW}::float8)
      ORDER BY turn[2] LIMIT ${DUE_AT_ONCE} FOR NO KEY UPDATE SKIP LOCKED))`;
    await this.store.db.read(wait, (sql) => sql(text));
  }

  /** Steps 2 to 5. Without a session, says why. */
  private async attempt(request: NextRequest, skipped: RunId[], wait: WaitOptions): Promise<PostgresSession | string> {
    const { store } = this;
    const { db } = store;
    const { flows, concurrency = {} } = request;
    const [named, otherLimit] = typeof concurrency === "object" ? [concurrency, null] : [{}, concurrency];
    const limits = Object.entries<number>(named).filter(([, limit]) => limit < Infinity);
    const values = [
      flows?.map(columnKey),
      limits.map(([group]) => columnKey(group)),
      limits.map(([, limit]) => limit),
      otherLimit,
      skipped,
    ];
    let id: RunId | undefined;
    try {
      const done = await db.transaction(claiming(wait), async (sql): Promise<Claim | Written> => {
        id = undefined;
        const [verb, found, ...reason] = (await db.callIn(sql, "next_run", values)).split(" ");
        if (found === undefined) throw new NoRun(verb as string);
        id = found as RunId;
        const run = (await readRun(db, sql, id)) as CheckedRun;
        // Written as it is, a run that was edited by hand gets its row in the queue corrected.
        if (run.status === "running" || !isRunUnderWay(run))
          return writeRun(db, sql, encodeRow(run), { keepUpdatedAt: true });
        if (verb === "claim") return writeClaim(db, sql, run);
        return writeCancelled(db, sql, run, reason.length > 0 ? reasonOf(reason.join(" ")) : undefined);
      });
      if ("fence" in done) return await startSession(store, done);
      await afterRunWrite(store, done);
    } catch (error) {
      if (error instanceof NoRun) return error.why;

      if (!id) throw error;
      this.report(id, error);
      skipped.push(id);
    }
    return "again";
  }

  /** What is wrong with one run must not stop a worker. */
  private report(runId: RunId, error: unknown): void {
    if (!concernsOneRow(error)) throw error;
    if (error.code === "LOCK_TIMEOUT" || this.reported.has(runId)) return;
    this.reported.add(runId);
    this.store.db.settings.warn({ code: "NOT_RECOVERED", message: error.message, runId });
  }
}
