// What workers do beside claiming, since there is no daemon: they recover the runs of dead owners, end the runs whose
// deadline has passed, fire schedules, and do the follow-ups that other processes have left.

import { monotonic } from "../../core/async/clock.js";
import { isStoreError, quote, type RunId, type RunStoreError, type WaitOptions } from "../../core/index.js";
import { firing } from "../../core/queue/schedules.js";
import { concernsOneRow } from "../connection/failure.js";
import { type Owners, probeOwners } from "../dead-owners.js";
import { columnKey, unescaped } from "../rows.js";
import type { Store } from "../store/store.js";
import { doLeftFollowUps, review, STALL_MS } from "./follow-ups.js";
import { recover } from "./recover.js";
import { changeSchedule } from "./schedules.js";

/** A worker that keeps finding runs makes a pass this often. */
export const RESCUE_MS = 125;
const FOLLOW_UPS_A_PASS = 100;

export interface Outlook {
  /** Whether some run may be due now. */
  readonly hasDue: boolean;
  /** When the next tick comes, or delay, deadline or window of a rate ends, by our monotonic clock. */
  readonly nextAt: number;
}

/** What the routine `find_work` answers. */
interface Work {
  /** The runs of dead owners. */
  readonly orphans?: RunId[];
  readonly overdue?: RunId[];
  /** The names of the schedules to fire. */
  readonly ticking?: string[];
  readonly hasFollowUps: boolean;
  readonly firstDue?: RunId;
  readonly nextInMs?: number;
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
    const work: Work = await store.db.read(wait, async (sql) => {
      this.owners = await probeOwners(schema, sql);
      return JSON.parse(await store.db.callIn(sql, "find_work", [flowKeys, this.owners.deadFences]));
    });
    const { orphans, overdue, ticking, hasFollowUps, firstDue, nextInMs = Infinity } = work;
    const nextAt = monotonic() + nextInMs;

    const briefly = { ...wait, maxLockMs: STALL_MS };
    for (const id of orphans ?? []) {
      await recover(store, id, briefly).catch((error) => this.report(id, error));
    }
    for (const id of overdue ?? []) {
      await review(store, id, briefly).catch((error) => this.report(id, error));
    }
    for (const name of ticking?.map(unescaped) ?? []) {
      await changeSchedule(store, name, firing, briefly).catch((error) => this.reportSchedule(name, error));
    }
    if (hasFollowUps) await doLeftFollowUps(store, FOLLOW_UPS_A_PASS, briefly);
    return { hasDue: Boolean(orphans || overdue || ticking || firstDue) || hasFollowUps || nextInMs <= 0, nextAt };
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
