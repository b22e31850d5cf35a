// What follows a write: a notification, and once a minute in one of all the processes, a pass of retention.

import { after, type Cancel, monotonic } from "../../core/async/clock.js";
import { sleep } from "../../core/async/sleep.js";
import { isStoreError, type RunId, RunStoreError } from "../../core/index.js";
import { SWEEP_EVERY_MS } from "../../core/retention/policy.js";
import { getRetention } from "../retention/config.js";
import { Sweep } from "../retention/sweep.js";
import type { Maintenance, Store } from "../store.js";

/** A write waits this long for its pass. The rest goes on in the background. */
const MAX_WAIT_MS = 1000;

export class BackgroundSweeper implements Maintenance {
  /** When the server was last asked whether a pass is due. */
  private askedAt = -Infinity;
  private readonly closing = new AbortController();
  private pass?: Promise<void>;

  reset(): void {
    this.askedAt = -Infinity;
  }
  async afterWrite(store: Store, id: RunId): Promise<void> {
    store.notifications.announce("run", id);
    if (this.pass || monotonic() - this.askedAt < SWEEP_EVERY_MS) return;
    this.askedAt = monotonic();
    const pass = this.sweepIfDue(store, id).finally(() => (this.pass = undefined));
    this.pass = pass;
    // The timer keeps the process alive while the write is pending. After it, the pass's pauses let the process end.
    let cancel: Cancel | undefined;
    await Promise.race([pass, new Promise<void>((resolve) => (cancel = after(MAX_WAIT_MS, resolve)))]);
    cancel?.();
  }

  async close(): Promise<void> {
    this.askedAt = Infinity;
    this.closing.abort();
    await this.pass;
  }

  private async sweepIfDue(store: Store, saving: RunId): Promise<void> {
    const { db } = store;
    const { signal } = this.closing;
    const pace = (): Promise<void> => sleep(1, signal, false);
    const takeTurn = `UPDATE ${db.schema}.runstore SET swept_at = now()
      WHERE swept_at IS NULL OR abs(extract(epoch FROM now() - swept_at)) * 1000 >= ${SWEEP_EVERY_MS} RETURNING true`;
    try {
      if ((await db.read({ signal }, (sql) => sql(takeTurn))).length === 0) return;
      await new Sweep(store, (await getRetention(db, { signal })) ?? {}, { signal, saving, pace }).run();
    } catch (error) {
      if (!(error instanceof RunStoreError)) throw error;
      if (signal.aborted) return;
      const code = isStoreError(error, "CONFIG_INVALID") ? "CONFIG_INVALID" : "RETENTION_FAILED";
      db.settings.warn({ code, message: `retention was cut short: ${error.message}` });
    }
  }
}
