// A claimed run in its owner's process. Every write carries the claim's fencing number, which the server compares with
// the lease's under the run's lock, in the statement that writes.

import type { Session } from "../../api/backend.js";
import { after, type Cancel, monotonic } from "../../core/async/clock.js";
import { ClaimedRun } from "../../core/claims/claimed-run.js";
import { cancelled, FENCE, isStoreError, POLL_MS, type RunId, type WaitOptions } from "../../core/index.js";
import { onReview, onStop } from "../../core/queue/decisions.js";
import type { Asking, Decision, Facts } from "../../core/queue/facts.js";
import { type MessagePositions, stateOf } from "../../core/queue/state.js";
import type { Ending } from "../../core/queue/transitions.js";
import { CLAIMED_RUN, STORED_RUN } from "../../core/runs/encode.js";
import type { Patch } from "../../core/runs/patch.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { withoutFacts } from "../changes/facts.js";
import { afterCommit, type Changed, commit, transition } from "../changes/transition.js";
import { type Written, writeRun } from "../changes/write.js";
import { succeeds } from "../connection/failure.js";
import { type EncodedRow, encodeRow, listingOf, positionsColumn } from "../rows.js";
import { nextMessage } from "../runs/inbox.js";
import type { Fence, TransactionOptions } from "../store/database.js";
import type { LeaseHolder } from "../store/lease-keeper.js";
import { inCallOrder, type Store } from "../store/store.js";

export class PostgresSession implements Session<"async">, LeaseHolder {
  readonly id: RunId;
  readonly claimed: ClaimedRun;
  readonly fence: Fence;
  private readonly unregister: () => void;
  private cancelTimer?: Cancel;
  private patchesBytes = 0;
  /** The write that gives the lease up is under way, so its absence is no loss. */
  private ending = false;
  /** The server's clock less our monotonic one. */
  private readonly clockOffset: number;

  constructor(
    private readonly store: Store,
    { run, fileBytes }: EncodedRow,
    number: string,
    public renewedAt: number,
  ) {
    this.id = run.runId;
    this.clockOffset = run.updatedAt - monotonic();
    this.claimed = new ClaimedRun(run);
    this.claimed.written(run, fileBytes);
    this.fence = { id: this.id, number, checkOpen: () => this.claimed.checkOpen(), lose: () => this.lose() };
    this.watchDeadline();
    this.unregister = store.leases.register(this);
  }

  async checkpoint(patches: readonly Patch[], wait: WaitOptions): Promise<void> {
    const { claimed, store, id } = this;
    const folded = await this.write(wait, async (left) => {
      const lines = patches.map(({ text }) => text).join("\n");
      const bytes = this.patchesBytes + Buffer.byteLength(lines);
      if (!claimed.mayAppend(patches, bytes)) return this.writeWhole(patches, left);
      const relisted = claimed.relisted(patches);
      const listing = relisted && listingOf(relisted);
      const consumed = relisted && positionsColumn(stateOf(relisted).consumed);
      const time = await store.db.call(left, "append_patches", [id, this.fence.number, lines, listing, consumed]);
      claimed.appended(patches, Number(time));
      this.patchesBytes = bytes;
      return undefined;
    });
    // The same commit has removed the messages that the positions cover.
    claimed.positionsInInbox = claimed.positionsToMove ?? claimed.positionsInInbox;
    if (folded) await afterCommit(store, folded, {});
    else store.notifications.announce("run", id);
  }

  async finish(patches: readonly Patch[], wait: WaitOptions, ending: Ending): Promise<CheckedRun> {
    const changed = await this.write(wait, async (left) => {
      this.ending = true;
      try {
        const last = await this.writeWhole(patches, left, ending);
        this.end("released");
        return last;
      } finally {
        this.ending = false;
      }
    });
    await afterCommit(this.store, changed, { retention: true });
    return this.claimed.run;
  }

  nextMessage(name: string, positions: MessagePositions | undefined, wait: WaitOptions) {
    const { db } = this.store;
    return db.read(wait, (sql) => nextMessage(sql, db.schema, this.id, [name], positions));
  }

  /** If that cannot be written, the lease runs out. */
  async release(wait: WaitOptions, sawCancel?: boolean): Promise<void> {
    try {
      if (!this.claimed.ended) await this.finish([], wait, this.claimed.releasing(sawCancel));
    } catch (error) {
      if (!this.claimed.ended) throw error;
    } finally {
      this.end("released");
    }
  }

  cancel(reason: string | undefined): void {
    this.claimed.controller.abort(cancelled(this.id, reason));
  }

  lose(): void {
    if (this.claimed.ended || this.ending) return;
    this.end("lost");
  }

  private serverTime(): number {
    return Math.floor(monotonic() + this.clockOffset);
  }

  /** No worker may be free to see the deadline pass, so the owner asks for the cancellation itself. */
  private watchDeadline(): void {
    const { deadline } = this.claimed.state.queue ?? {};
    if (deadline === undefined || this.claimed.controller.signal.aborted) return;
    const check = async (): Promise<void> => {
      await succeeds(transition(this.store, this.id, onReview, {}));
      this.watchDeadline();
    };
    const leftMs = deadline - this.serverTime();
    this.cancelTimer = after(leftMs > 0 ? leftMs + 1 : POLL_MS, check, { keepsAlive: false });
  }

  private async write<T>(wait: WaitOptions, work: (left: WaitOptions) => Promise<T>): Promise<T> {
    try {
      return await inCallOrder(this.store, this.id, { ...wait, [FENCE]: this.fence }, work);
    } catch (error) {
      if (isStoreError(error, "OUTCOME_UNKNOWN")) this.claimed.unsure = true;
      throw error;
    }
  }

  /** Without `ending` the claim goes on. */
  private async writeWhole(patches: readonly Patch[], wait: WaitOptions, ending?: Ending): Promise<Changed> {
    const { claimed, store, id } = this;
    const fence = this.fence.number;
    const known = claimed.unsure ? undefined : claimed.run;
    const terms = ending ? STORED_RUN : CLAIMED_RUN;
    const beforeWrite = () => ending && claimed.letGo();

    function* decide(stored: CheckedRun | undefined, facts: Facts): Asking<Decision> {
      const run = claimed.folded(patches, stored);
      return ending ? yield* onStop(run, facts, ending) : { run, keepsClaim: true };
    }
    const shortcut = async (left: TransactionOptions): Promise<Written | undefined> => {
      const outcome = known && withoutFacts(decide, known, this.serverTime());
      if (!outcome?.run) return undefined;
      const row = encodeRow(outcome.run, terms);
      beforeWrite();
      return writeRun(store.db, left, { row, outcome, terms: { fence } });
    };
    const changed = await commit(store, id, decide, {
      ...wait,
      shortcut,
      fence,
      known,
      terms,
      beforeWrite,
      keepUpdatedAt: false,
    });
    const { run, fileBytes } = (changed.written as Written).row;
    claimed.written(run, fileBytes);
    this.patchesBytes = 0;
    return changed;
  }

  private end(how: "released" | "lost"): void {
    if (this.claimed.ended) return;
    this.claimed.ended = how;
    this.claimed.letGo(how);
    this.cancelTimer?.();
    this.unregister();
  }
}
