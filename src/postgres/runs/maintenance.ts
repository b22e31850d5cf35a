// What follows a write: a notification, and once a minute in one of all the processes, a pass of retention.

import { after, type Cancel, monotonic } from "../../core/async/clock.js";
import { sleep } from "../../core/async/sleep.js";
import { isStoreError, type RunId, RunStoreError, SMALL_STORE_RUNS } from "../../core/index.js";
import { SWEEP_EVERY_MS } from "../../core/retention/policy.js";
import { getRetention } from "../retention/config.js";
import { Sweep } from "../retention/sweep.js";
import type { Maintenance, Store } from "../store.js";

/** In a small store a write waits this long for its pass. The rest goes on in the background. */
const MAX_WAIT_MS = 1000;
/** A pass deletes for this long even if the store closes or the process is done, so that short lives drain a backlog. */
const MIN_DELETING_MS = 1000;
const MAX_CLOSING_MS = 10_000;

export class BackgroundSweeper implements Maintenance {
  /** When the server was last asked whether a pass is due. */
  private askedAt = -Infinity;
  private readonly closing = new AbortController();
  private pass?: Promise<void>;
  /** Until then the pass keeps the process alive and outlasts `close`. Only one in a large store does. */
  private protectedUntil = 0;

  reset(): void {
    this.askedAt = -Infinity;
  }
  async afterWrite(store: Store, id: RunId): Promise<void> {
    store.notifications.announce("run", id);
    // A pass that began before the policy was set does not stand in for the next.
    const earlier = this.pass;
    if (earlier ? this.askedAt !== -Infinity : monotonic() - this.askedAt < SWEEP_EVERY_MS) return;
    this.askedAt = monotonic();
    let cancel: Cancel | undefined;
    await new Promise<void>((stopWaiting) => {
      const sweep = () => this.sweepIfDue(store, id, stopWaiting);
      const pass = (earlier ? earlier.then(sweep) : sweep()).finally(() => {
        if (this.pass === pass) this.pass = undefined;
        stopWaiting();
      });
      this.pass = pass;
      cancel = after(MAX_WAIT_MS, stopWaiting);
    });
    cancel?.();
  }

  async close(): Promise<void> {
    this.askedAt = Infinity;
    const cancel = after(MAX_CLOSING_MS, () => this.closing.abort());
    if (monotonic() >= this.protectedUntil) this.closing.abort();
    await this.pass;
    cancel();
  }

  private async pace(): Promise<void> {
    this.protectedUntil = Math.min(this.protectedUntil, monotonic() + MIN_DELETING_MS);
    const isProtected = monotonic() < this.protectedUntil;
    if (!isProtected && this.askedAt === Infinity) this.closing.abort();
    await sleep(1, this.closing.signal, isProtected);
  }

  private async sweepIfDue(store: Store, saving: RunId, stopWaiting: () => void): Promise<void> {
    const { db } = store;
    const { signal } = this.closing;
    const takeTurn = `UPDATE ${db.schema}.runstore SET swept_at = now()
      WHERE swept_at IS NULL OR abs(extract(epoch FROM now() - swept_at)) * 1000 >= ${SWEEP_EVERY_MS}
      RETURNING EXISTS (SELECT FROM ${db.schema}.runs OFFSET ${SMALL_STORE_RUNS})`;
    try {
      const [turn] = await db.read({ signal }, (sql) => sql(takeTurn));
      if (!turn) return;
      this.protectedUntil = turn[0] === "t" ? Infinity : 0;
      if (turn[0] === "t") stopWaiting();
      const policy = (await getRetention(db, { signal })) ?? {};
      await new Sweep(store, policy, { signal, saving, pace: () => this.pace() }).run();
    } catch (error) {
      if (!(error instanceof RunStoreError)) throw error;
      if (signal.aborted) return;
      const code = isStoreError(error, "CONFIG_INVALID") ? "CONFIG_INVALID" : "RETENTION_FAILED";
      db.settings.warn({ code, message: `retention was cut short: ${error.message}` });
    }
  }
}
