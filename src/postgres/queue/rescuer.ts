// What workers do beside claiming, since there is no daemon: they recover the runs of dead owners, end the runs whose
// deadline has passed, and do the follow-ups that other processes have left.

import { monotonic } from "../../core/async/clock.js";
import type { RunId, WaitOptions } from "../../core/index.js";
import { concernsOneRow } from "../connection/failure.js";
import { NOW, QUEUE_ORDER } from "../connection/sql-text.js";
import { type Owners, probeOwners } from "../dead-owners.js";
import type { Store } from "../store/store.js";
import { BRIEFLY, doLeftFollowUps, review } from "./follow-ups.js";
import { HAS_COMPANY, recover } from "./recover.js";

/** A worker that keeps finding runs makes a pass this often. */
export const RESCUE_MS = 125;
const FOLLOW_UPS_A_PASS = 100;

export interface Outlook {
  /** Whether some run may be due now. */
  readonly hasDue: boolean;
  /** When the next delay, deadline or window of a rate ends, by our monotonic clock. */
  readonly nextAt: number;
}

export class Rescuer {
  /** As the last pass found them. */
  owners?: Owners;
  private nextPassAt = -Infinity;
  private readonly reported = new Set<RunId>();

  constructor(private readonly store: Store) {}

  get isDue(): boolean {
    return monotonic() >= this.nextPassAt;
  }

  async pass(wait: WaitOptions): Promise<Outlook> {
    const { store } = this;
    const { schema } = store.db;
    this.nextPassAt = monotonic() + RESCUE_MS;
    const [[orphans, overdue, hasFollowUps, first, nextIn] = []] = await store.db.read(wait, async (sql) => {
      this.owners = await probeOwners(schema, sql);
      return sql(findWork(schema, this.owners.isHeld));
    });
    const nextInMs = Number(nextIn ?? Infinity);
    const nextAt = monotonic() + nextInMs;

    const briefly = { ...BRIEFLY, signal: wait.signal };
    for (const [id, hadCompany] of JSON.parse(orphans ?? "[]") as [RunId, boolean][]) {
      await recover(store, id, briefly, hadCompany).catch((error) => this.report(id, error));
    }
    for (const id of JSON.parse(overdue ?? "[]") as RunId[]) {
      await review(store, id, briefly).catch((error) => this.report(id, error));
    }
    if (hasFollowUps === "t") await doLeftFollowUps(store, FOLLOW_UPS_A_PASS, briefly);
    return { hasDue: Boolean(orphans || overdue || first) || hasFollowUps === "t" || nextInMs <= 0, nextAt };
  }

  /** What is wrong with one run must not stop a worker. */
  report(runId: RunId, error: unknown): void {
    if (!concernsOneRow(error)) throw error;
    if (error.code === "LOCK_TIMEOUT" || this.reported.has(runId)) return;
    this.reported.add(runId);
    this.store.db.settings.warn({ code: "NOT_RECOVERED", message: error.message, runId });
  }
}

/** A run that is not of the queue is recovered only if `cancelRun` waits for it. */
function findWork(schema: string, isHeld: string): string {
  const isAsked = (id: string): string =>
    `EXISTS (SELECT FROM ${schema}.cancels WHERE cancels.run_id = ${id} AND final)`;
  const now = `(SELECT ${NOW}::float8)`;
  return `SELECT
    (SELECT json_agg(json_build_array(run_id, company))
      FROM (SELECT run_id, ${isHeld} AS held, ${HAS_COMPANY} AS company FROM ${schema}.leases) owners
      FULL JOIN (SELECT run_id, state FROM ${schema}.queue WHERE state = 'running') running USING (run_id)
      WHERE held IS NOT TRUE AND (state IS NOT NULL OR ${isAsked("owners.run_id")})),
    (SELECT json_agg(run_id) FROM ${schema}.queue WHERE deadline <= ${now} AND NOT ${isAsked("queue.run_id")}),
    EXISTS (SELECT FROM ${schema}.follow_ups),
    (SELECT run_id FROM ${schema}.queue WHERE state = 'due' ORDER BY ${QUEUE_ORDER} LIMIT 1),
    least((SELECT min(due_at) FROM ${schema}.queue WHERE state = 'later'),
      (SELECT min(deadline) FROM ${schema}.queue WHERE deadline > ${now}),
      (SELECT min(expires_at) FROM ${schema}.hand_outs WHERE expires_at > ${now})) - ${now}`;
}
