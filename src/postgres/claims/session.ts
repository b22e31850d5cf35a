// A claimed run in its owner's process. Every write carries the claim's fencing number, which the server compares with
// the lease's under the run's lock, in the statement that writes.

import type { Session } from "../../api/backend.js";
import { ClaimedRun } from "../../core/claims/claimed-run.js";
import { parseJson } from "../../core/data/json.js";
import { cancelled, claimLost, isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import { CLAIMED_RUN, STORED_RUN } from "../../core/runs/encode.js";
import type { Patch } from "../../core/runs/patch.js";
import type { CheckedRun } from "../../core/runs/run.js";
import type { Sql } from "../connection/connection.js";
import { type EncodedRow, encodeRow } from "../runs/rows.js";
import { inTurn, readRun, type Store, writeRun } from "../store.js";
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

  checkpoint(patches: readonly Patch[], wait: WaitOptions): Promise<void> {
    return this.write(wait, async (left) => {
      const lines = patches.map(({ text }) => text).join("\n");
      const bytes = this.patchesBytes + Buffer.byteLength(lines);
      if (!this.claimed.mayAppend(patches, bytes)) return this.fold(patches, false, left);
      this.claimed.appended(
        patches,
        Number(await this.store.db.call(left, "add_patches", [this.id, this.fence, lines])),
      );
      this.patchesBytes = bytes;
    });
  }

  async finish(patches: readonly Patch[], wait: WaitOptions): Promise<CheckedRun> {
    const servesCancel = this.claimed.controller.signal.aborted;
    await this.write(wait, async (left) => {
      this.ending = true;
      try {
        await this.fold(patches, true, left, servesCancel);
        this.end("released");
      } finally {
        this.ending = false;
      }
    });
    await this.store.maintenance.afterWrite(this.store, this.id);
    return this.claimed.run;
  }

  /** If that cannot be written, the lease runs out. */
  async release(wait: WaitOptions): Promise<void> {
    try {
      if (!this.claimed.ended) await this.finish([], wait);
    } catch (error) {
      if (!this.claimed.ended) throw error;
    } finally {
      this.end("released");
    }
  }

  cancel(reason: string | null): void {
    const parsed = parseJson(reason ?? "");
    const text = parsed.ok && typeof parsed.value === "string" ? parsed.value : reason;
    this.claimed.controller.abort(cancelled(this.id, text ?? undefined));
  }

  lose(): void {
    if (this.claimed.ended || this.ending) return;
    this.end("lost");
    this.claimed.controller.abort(claimLost(this.id));
  }

  private async write(wait: WaitOptions, work: (left: WaitOptions) => Promise<void>): Promise<void> {
    try {
      await inTurn(this.store, this.id, wait, (left) => {
        this.claimed.checkOpen();
        return work(left);
      });
      this.store.notifications.announce("run", this.id);
    } catch (error) {
      if (isStoreError(error, "OUTCOME_UNKNOWN")) this.claimed.unsure = true;
      if (!isStoreError(error, "CLAIM_LOST")) throw error;
      this.lose();
      throw claimLost(this.id);
    }
  }

  private async fold(patches: readonly Patch[], last: boolean, left: WaitOptions, servesCancel = false): Promise<void> {
    const { claimed, store } = this;
    const { db } = store;
    const save = async (stored: CheckedRun | undefined, via: Sql | WaitOptions): Promise<EncodedRow> => {
      const row = encodeRow(claimed.folded(patches, last, stored), last ? STORED_RUN : CLAIMED_RUN);
      await writeRun(db, via, row, { fence: this.fence, keepLease: !last, servesCancel });
      return row;
    };
    const { run, fileBytes } = claimed.unsure
      ? await db.transaction(left, async (sql) => save(await readRun(db, sql, this.id), sql))
      : await save(undefined, left);
    claimed.written(run, fileBytes);
    this.patchesBytes = 0;
  }

  private end(how: "released" | "lost"): void {
    if (this.claimed.ended) return;
    this.claimed.ended = how;
    this.unregister();
  }
}
