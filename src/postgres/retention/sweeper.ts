// Retention as a part of writing: once a minute, one write in one of all the processes starts a pass.
//
// A pass works in slices. The write waits for the first, which in a small store is all of it. The rest goes on in the
// background.

import { after, type Cancel, monotonic } from "../../core/async/clock.js";
import { sleep } from "../../core/async/sleep.js";
import { isStoreError, type RunId, RunStoreError } from "../../core/index.js";
import { SWEEP_EVERY_MS } from "../../core/retention/policy.js";
import type { Store } from "../store/store.js";
import { getRetention } from "./config.js";
import { Sweep } from "./sweep.js";

/** A write waits no longer than this, even if the first slice is held up. */
const MAX_WAIT_MS = 1000;
/** A pass deletes for this long even if the store closes or the process is done, so that short lives drain a backlog. */
const MIN_DELETING_MS = 1000;
const MAX_CLOSING_MS = 10_000;

export class Sweeper {
  /** When to ask the server again whether a pass is due. */
  private nextAt = -Infinity;
  private passes = Promise.resolve();
  private isClosing = false;
  private readonly stop = new AbortController();

  reset(): void {
    this.nextAt = -Infinity;
  }

  async afterWrite(store: Store, id: RunId): Promise<void> {
    if (this.isClosing || monotonic() < this.nextAt) return;
    this.nextAt = Infinity;
    let cancel: Cancel | undefined;
    await new Promise<void>((stopWaiting) => {
      cancel = after(MAX_WAIT_MS, stopWaiting);
      this.passes = this.passes.then(() => this.sweepIfDue(store, id, stopWaiting)).finally(stopWaiting);
    });
    cancel?.();
  }

  async close(): Promise<void> {
    this.isClosing = true;
    const cancel = after(MAX_CLOSING_MS, () => this.stop.abort());
    await this.passes;
    cancel();
  }

  private async sweepIfDue(store: Store, saving: RunId, stopWaiting: () => void): Promise<void> {
    const { db } = store;
    const { signal } = this.stop;
    const startPass = `UPDATE ${db.schema}.runstore SET swept_at = now()
      WHERE swept_at IS NULL OR abs(extract(epoch FROM now() - swept_at)) * 1000 >= ${SWEEP_EVERY_MS} RETURNING version`;
    let keepsAliveUntil = Infinity;
    const betweenBatches = async (): Promise<void> => {
      stopWaiting();
      keepsAliveUntil = Math.min(keepsAliveUntil, monotonic() + MIN_DELETING_MS);
      const keepsAlive = monotonic() < keepsAliveUntil;
      if (!keepsAlive && this.isClosing) this.stop.abort();
      await sleep(1, signal, keepsAlive);
    };
    try {
      if ((await db.read({ signal }, (sql) => sql(startPass))).length === 0) return;
      const policy = (await getRetention(db, { signal })) ?? {};
      await new Sweep(store, policy, { signal, saving, onLongPlan: stopWaiting, betweenBatches }).run();
    } catch (error) {
      if (!(error instanceof RunStoreError)) throw error;
      if (signal.aborted) return;
      const code = isStoreError(error, "CONFIG_INVALID") ? "CONFIG_INVALID" : "RETENTION_FAILED";
      db.settings.warn({ code, message: `retention was cut short: ${error.message}` });
    } finally {
      // A policy that was set during the pass has reset the time, and is followed by the next write.
      if (this.nextAt === Infinity) this.nextAt = monotonic() + SWEEP_EVERY_MS;
    }
  }
}
