// What workers do beside claiming, since there is no daemon: they recover the runs of dead owners, end the runs whose
// deadline has passed, fire schedules, and do the follow-ups that other processes have left.

import { monotonic } from "../../core/async/clock.js";
import { isStoreError, quote, type RunId, type RunStoreError, type WaitOptions } from "../../core/index.js";
import { firing } from "../../core/queue/schedules.js";
import { concernsOneRow } from "../connection/failure.js";
import { NOW, QUEUE_ORDER } from "../connection/sql-text.js";
import { type Owners, probeOwners } from "../dead-owners.js";
import { columnKey, unescaped } from "../rows.js";
import type { Store } from "../store/store.js";
import { doLeftFollowUps, review, STALL_MS } from "./follow-ups.js";
import { HAS_COMPANY, recover } from "./recover.js";
import { changeSchedule } from "./schedules.js";

/** A worker that keeps finding runs makes a pass this often. */
export const RESCUE_MS = 125;
const FOLLOW_UPS_A_PASS = 100;
/** A schedule that was planned this far in the future was planned by a wrong clock, as `scheduleDueAt` has it. */
const SET_BACK_MS = 3 * 3_600_000;

export interface Outlook {
  /** Whether some run may be due now. */
  readonly hasDue: boolean;
  /** When the next tick comes, or delay, deadline or window of a rate ends, by our monotonic clock. */
  readonly nextAt: number;
}

export class Rescuer {
  /** As the last pass found them. */
  owners?: Owners;
  private nextPassAt = -Infinity;
  /** The flows that workers have asked for since the last pass. Undefined stands for all. */
  private flows? = new Set<string>();
  private readonly reported = new Set<string>();

  constructor(private readonly store: Store) {}

  /** Makes a pass if it is time for one. */
  passIfDue(flows: readonly string[] | undefined, wait: WaitOptions): Promise<Outlook> | undefined {
    if (monotonic() >= this.nextPassAt) return this.pass(flows, wait);
    this.noteFlows(flows);
    return undefined;
  }

  private noteFlows(flows: readonly string[] | undefined): void {
    if (!flows) this.flows = undefined;
    for (const flow of flows ?? []) this.flows?.add(flow);
  }

  async pass(flows: readonly string[] | undefined, wait: WaitOptions): Promise<Outlook> {
    this.noteFlows(flows);
    const flowKeys = this.flows && [...this.flows].map(columnKey);
    this.flows = new Set();
    const { store } = this;
    const { schema } = store.db;
    this.nextPassAt = monotonic() + RESCUE_MS;
    const [[orphans, overdue, ticking, hasFollowUps, first, nextIn] = []] = await store.db.read(wait, async (sql) => {
      this.owners = await probeOwners(schema, sql);
      return sql(findWork(schema, this.owners.isHeld), [flowKeys]);
    });
    const nextInMs = Number(nextIn ?? Infinity);
    const nextAt = monotonic() + nextInMs;

    const briefly = { ...wait, maxLockMs: STALL_MS };
    for (const [id, hadCompany] of JSON.parse(orphans ?? "[]") as [RunId, boolean][]) {
      await recover(store, id, briefly, hadCompany).catch((error) => this.report(id, error));
    }
    for (const id of JSON.parse(overdue ?? "[]") as RunId[]) {
      await review(store, id, briefly).catch((error) => this.report(id, error));
    }
    for (const name of JSON.parse(ticking ?? "[]").map(unescaped) as string[]) {
      await changeSchedule(store, name, firing, briefly).catch((error) => this.reportSchedule(name, error));
    }
    if (hasFollowUps === "t") await doLeftFollowUps(store, FOLLOW_UPS_A_PASS, briefly);
    return { hasDue: Boolean(orphans || overdue || ticking || first) || hasFollowUps === "t" || nextInMs <= 0, nextAt };
  }

  /** What is wrong with one run must not stop a worker. */
  report(runId: RunId, error: unknown): void {
    if (!concernsOneRow(error)) throw error;
    this.warnOnce(runId, error, { message: error.message, runId });
  }

  private reportSchedule(name: string, error: unknown): void {
    if (!concernsOneRow(error) && !isStoreError(error, "CONFIG_INVALID", "INVALID_ARGUMENT", "RUN_EXISTS")) throw error;
    const message = `the schedule ${quote(name)} could not be fired, and will be tried again: ${error.message}`;
    this.warnOnce(`schedule ${name}`, error, { message });
  }

  private warnOnce(about: string, { code }: RunStoreError, problem: { message: string; runId?: RunId }): void {
    if (code === "LOCK_TIMEOUT" || this.reported.has(about)) return;
    this.reported.add(about);
    this.store.db.settings.warn({ code: "NOT_RECOVERED", ...problem });
  }
}

/** A run that is not of the queue is recovered only if `cancelRun` waits for it. `$1` is the flows whose schedules count. */
function findWork(schema: string, isHeld: string): string {
  const isAsked = (id: string): string =>
    `EXISTS (SELECT FROM ${schema}.cancels WHERE cancels.run_id = ${id} AND final)`;
  const now = `(SELECT ${NOW}::float8)`;
  const schedules = `${schema}.schedules WHERE ($1::text[] IS NULL OR flow = ANY ($1))`;
  return `SELECT
    (SELECT json_agg(json_build_array(run_id, company))
      FROM (SELECT run_id, ${isHeld} AS held, ${HAS_COMPANY} AS company FROM ${schema}.leases) owners
      FULL JOIN (SELECT run_id, state FROM ${schema}.queue WHERE state = 'running') running USING (run_id)
      WHERE held IS NOT TRUE AND (state IS NOT NULL OR ${isAsked("owners.run_id")})),
    (SELECT json_agg(run_id) FROM ${schema}.queue WHERE deadline <= ${now} AND NOT ${isAsked("queue.run_id")}),
    (SELECT json_agg(name) FROM (SELECT name FROM ${schedules} AND next_at <= ${now}
      UNION SELECT name FROM ${schedules} AND next_at IS NOT NULL AND planned_at > ${now} + ${SET_BACK_MS}) ticking),
    EXISTS (SELECT FROM ${schema}.follow_ups),
    (SELECT run_id FROM ${schema}.queue WHERE state = 'due' ORDER BY ${QUEUE_ORDER} LIMIT 1),
    least((SELECT min(due_at) FROM ${schema}.queue WHERE state = 'later'),
      (SELECT min(next_at) FROM ${schedules} AND next_at > ${now}),
      (SELECT min(deadline) FROM ${schema}.queue WHERE deadline > ${now}),
      (SELECT min(expires_at) FROM ${schema}.hand_outs WHERE expires_at > ${now})) - ${now}`;
}
