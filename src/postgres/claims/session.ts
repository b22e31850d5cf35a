// A claimed run in its owner's process. Every write carries the claim's fencing number, which the server compares with
// the lease's under the run's lock, in the statement that writes.

import type { Session } from "../../api/backend.js";
import { ClaimedRun } from "../../core/claims/claimed-run.js";
import { cancelled, claimLost, isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import type { StoredMessage } from "../../core/queue/messages.js";
import { type MessageMarks, stateOf } from "../../core/queue/state.js";
import { type Ending, servesCancel, stopped } from "../../core/queue/transitions.js";
import { CLAIMED_RUN, STORED_RUN } from "../../core/runs/encode.js";
import type { Patch } from "../../core/runs/patch.js";
import type { CheckedRun } from "../../core/runs/run.js";
import type { Sql } from "../connection/connection.js";
import { nextMessage } from "../messages.js";
import { afterRunWrite } from "../queue/follow-up.js";
import { type EncodedRow, encodeRow, listedColumns, markColumns } from "../runs/rows.js";
import { inTurn, readRun, type Store, type Written, writeRun } from "../store.js";
import { readCancel, reasonOf } from "./cancel.js";
import type { LeaseHolder } from "./lease-keeper.js";

export class PostgresSession implements Session<"async">, LeaseHolder {
  readonly id: RunId;
  readonly claimed: ClaimedRun;
  private readonly unregister: () => void;
  private patchesBytes = 0;
  /** The write that gives the lease up is under way, so its absence is no loss. */
  private ending = false;

  constructor(
    private readonly store: Store,
    { run, fileBytes }: EncodedRow,
    readonly fence: string,
    public renewedAt: number,
  ) {
    this.id = run.runId;
    this.claimed = new ClaimedRun(run);
    this.claimed.written(run, fileBytes);
    this.unregister = store.leases.register(this);
  }

  async checkpoint(patches: readonly Patch[], wait: WaitOptions): Promise<void> {
    await this.write(wait, async (left): Promise<unknown> => {
      const lines = patches.map(({ text }) => text).join("\n");
      const bytes = this.patchesBytes + Buffer.byteLength(lines);
      const { db } = this.store;
      const relisted = this.claimed.relisted(patches);
      // Version 1 cannot change a listing along with a patch. A fold raises the version if the run needs that.
      if (!this.claimed.mayAppend(patches, bytes) || (relisted && db.version < 2)) return this.fold(patches, left);
      const listing = relisted ? [...listedColumns(relisted).slice(4), ...markColumns(relisted)] : [];
      const time = await db.call(left, "add_patches", [this.id, this.fence, lines, ...listing]);
      this.claimed.appended(patches, Number(time));
      this.patchesBytes = bytes;
      return time;
    });
    this.store.notifications.announce("run", this.id);
  }

  async finish(patches: readonly Patch[], wait: WaitOptions, ending: Ending): Promise<CheckedRun> {
    const written = await this.write(wait, async (left) => {
      this.ending = true;
      try {
        const last = await this.fold(patches, left, ending);
        this.end("released");
        return last;
      } finally {
        this.ending = false;
      }
    });
    await afterRunWrite(this.store, written);
    return this.claimed.run;
  }

  nextMessage(name: string, marks: MessageMarks | undefined, wait: WaitOptions): Promise<StoredMessage | undefined> {
    const { db } = this.store;
    return db.read(wait, (sql) => nextMessage(db, sql, this.id, name, marks));
  }

  /** If that cannot be written, the lease runs out. */
  async release(
    wait: WaitOptions,
    ending: Ending = { sawCancel: this.claimed.controller.signal.aborted },
  ): Promise<void> {
    try {
      if (!this.claimed.ended) await this.finish([], wait, ending);
    } catch (error) {
      if (!this.claimed.ended) throw error;
    } finally {
      this.end("released");
    }
  }

  cancel(reason: string | null): void {
    this.claimed.controller.abort(cancelled(this.id, reasonOf(reason)));
  }

  lose(): void {
    if (this.claimed.ended || this.ending) return;
    this.end("lost");
    this.claimed.controller.abort(claimLost(this.id));
  }

  private async write<T>(wait: WaitOptions, work: (left: WaitOptions) => Promise<T>): Promise<T> {
    try {
      return await inTurn(this.store, this.id, wait, (left) => {
        this.claimed.checkOpen();
        return work(left);
      });
    } catch (error) {
      if (isStoreError(error, "OUTCOME_UNKNOWN")) this.claimed.unsure = true;
      if (!isStoreError(error, "CLAIM_LOST")) throw error;
      this.lose();
      throw claimLost(this.id);
    }
  }

  private async fold(patches: readonly Patch[], left: WaitOptions, ending?: Ending): Promise<Written> {
    const { claimed, store, id, fence } = this;
    const { db } = store;
    let bytes = 0;
    const save = (run: CheckedRun, via: Sql | WaitOptions, serves?: boolean): Promise<Written> => {
      const row = encodeRow(run, ending ? STORED_RUN : CLAIMED_RUN);
      bytes = row.fileBytes;
      return writeRun(db, via, row, { fence, keepLease: !ending, servesCancel: serves });
    };
    // How the run stops depends on its requests and messages, which are written under the same lock.
    const saveLocked = async (sql: Sql): Promise<Written> => {
      await db.callIn(sql, "lock_run", [id]);
      const run = claimed.unsure ? claimed.folded(patches, await readRun(db, sql, id)) : next;
      if (!ending) return save(run, sql);
      const cancel = await readCancel(db, sql, id);
      const name = ending.suspend?.message;
      const hasMessage =
        name !== undefined && (await nextMessage(db, sql, id, name, stateOf(run).consumed)) !== undefined;
      return save(stopped(run, ending, { now: Date.now(), cancel, hasMessage }), sql, servesCancel(ending, cancel));
    };
    const next = claimed.folded(patches);
    const isPlain = !claimed.unsure && (!ending || (next.status === "completed" && !ending.requeue && !ending.suspend));
    const written = await (isPlain ? save(next, left) : db.transaction(left, saveLocked));
    claimed.written(written.run, bytes);
    this.patchesBytes = 0;
    return written;
  }

  private end(how: "released" | "lost"): void {
    if (this.claimed.ended) return;
    this.claimed.ended = how;
    this.unregister();
  }
}
