// The work that goes on between calls, on one connection beside the pool: listening for notifications, renewing all of the
// store's leases in one statement, and looking for cancel requests. It runs only while there is a claim or a watch.

import { after, type Cancel, monotonic } from "../../core/async/clock.js";
import type { ClaimedRun } from "../../core/claims/claimed-run.js";
import { POLL_MS, type RunId, refreshIntervalMs, type WaitOptions } from "../../core/index.js";
import { Connection, type Sql } from "../connection/connection.js";
import type { Client, Pool } from "../connection/driver.js";
import { succeeds } from "../connection/failure.js";
import { expiryIn } from "../connection/sql-text.js";
import { reasonOf } from "../rows.js";
import type { Database, Fence } from "./database.js";
import type { Listener, Notifications } from "./notifications.js";

const MIN_ANSWER_MS = 1000;

export interface LeaseHolder {
  readonly id: RunId;
  readonly fence: Fence;
  readonly claimed: ClaimedRun;
  /** By our monotonic clock, and no later than the moment from which the server counts the lease. */
  renewedAt: number;
  cancel(reason: string | undefined): void;
  lose(): void;
  release(wait: WaitOptions): Promise<void>;
}

export class LeaseKeeper {
  readonly holders = new Set<LeaseHolder>();
  private readonly renewEveryMs: number;
  private listening?: Client;
  private cancelTimer?: Cancel;
  private round?: Promise<void>;
  private again = false;
  private closed = false;

  constructor(
    private readonly db: Database,
    private readonly notifications: Notifications,
  ) {
    this.renewEveryMs = refreshIntervalMs(db.settings.leaseMs);
  }

  /** Returns the function that stops it. */
  listen(listener: Listener): () => void {
    this.notifications.listeners.add(listener);
    if (!this.cancelTimer && !this.round) this.wake();
    return () => this.notifications.listeners.delete(listener);
  }

  /** Keeps the claim's lease until the returned function is called. */
  register(holder: LeaseHolder): () => void {
    this.holders.add(holder);
    const stop = this.listen((topic, id) => {
      if (topic === undefined || (topic === "cancel" && id === holder.id)) this.wake();
    });
    return () => {
      this.holders.delete(holder);
      stop();
    };
  }

  async close(): Promise<void> {
    this.closed = true;
    this.cancelTimer?.();
    await this.round;
  }

  private wake(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.again = this.round !== undefined;
    if (this.round || this.closed || this.notifications.listeners.size === 0) return;
    this.round = this.runRound().then(() => {
      this.round = undefined;
      // Between two rounds nothing keeps the process alive.
      const pauseMs = this.again ? 0 : Math.min(POLL_MS, this.renewEveryMs / 2);
      this.cancelTimer = after(pauseMs, () => this.wake(), { keepsAlive: false });
    });
  }

  private async runRound(): Promise<void> {
    const { source, settings } = this.db;
    const answerMs = Math.max(MIN_ANSWER_MS, this.renewEveryMs / 2);
    const visit = (pool: Pool): Promise<boolean> => {
      const connection = new Connection(source, { answerMs });
      const work = connection.use(pool, async (sql) => {
        if (pool !== source.pool) await this.subscribe(sql, connection.client as Client);
        if (this.holders.size > 0) await this.checkLeases(sql);
      });
      return succeeds(work);
    };
    // An owner that is cut off stops before another process may take its run, however long this round takes.
    const deadlines = [...this.holders].map((holder) => {
      const { renewedAt } = holder;
      const leftMs = renewedAt + settings.leaseMs - this.renewEveryMs / 4 - monotonic();
      const check = () => holder.renewedAt === renewedAt && holder.lose();
      // A thread that was blocked for longer gets this round to find out whether it still has the run.
      return leftMs > 0 ? after(leftMs, check, { keepsAlive: false }) : undefined;
    });
    // The server may have no room for one more connection.
    const wasReached = (await visit(source.side)) || (this.holders.size > 0 && (await visit(source.pool)));
    for (const cancel of deadlines) cancel?.();
    if (wasReached) return;
    const safeSince = monotonic() - (settings.leaseMs - this.renewEveryMs);
    for (const holder of this.holders) if (holder.renewedAt < safeSince) holder.lose();
  }

  private async subscribe(sql: Sql, client: Client): Promise<void> {
    if (client === this.listening) return;
    // A pooler may lend the session to others, who would inherit the LISTEN and get its notifications.
    const isOurs = this.db.source.listenOn || (await sql("SELECT pg_backend_pid()"))[0]?.[0] === `${client.processID}`;
    this.listening = client;
    if (!isOurs) return;
    client.on("notification", ({ payload }) => this.notifications.receive(payload));
    // A standby refuses, and then polling does the work.
    if (await succeeds(sql(`LISTEN ${this.notifications.channel}`))) this.notifications.receive();
  }

  private async checkLeases(sql: Sql): Promise<void> {
    const { schema, settings } = this.db;
    const holders = [...this.holders];
    const claims = [holders.map(({ id }) => id), holders.map(({ fence }) => fence.number)];
    const ours = "run_id = ANY ($1) AND fence = ANY ($2)";
    const now = monotonic();
    if (holders.some(({ renewedAt }) => now - renewedAt >= this.renewEveryMs)) {
      // A lease that is locked is being ended, and must not hold up the others.
      const rows = await sql(
        `UPDATE ${schema}.leases SET expires_at = ${expiryIn("$3")}
         WHERE run_id IN (SELECT run_id FROM ${schema}.leases WHERE ${ours} FOR NO KEY UPDATE SKIP LOCKED) RETURNING fence`,
        [...claims, settings.leaseMs],
      );
      const renewed = new Set(rows.flat());
      for (const holder of holders) if (renewed.has(holder.fence.number)) holder.renewedAt = now;
    }
    const rows = await sql<[string, string | null, string | null]>(
      `SELECT fence, requested_at, reason FROM ${schema}.leases LEFT JOIN ${schema}.cancels USING (run_id) WHERE ${ours}`,
      claims,
    );
    const held = new Map(rows.map(([fence, requestedAt, reason]) => [fence, { requestedAt, reason }]));
    for (const holder of holders) {
      const lease = held.get(holder.fence.number);
      if (!lease) holder.lose();
      else if (lease.requestedAt !== null) holder.cancel(reasonOf(lease.reason));
    }
  }
}
