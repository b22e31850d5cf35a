// A claimed run in its owner's process. Every write carries the claim's fencing number, which the server compares with
// the lease's under the run's lock, in the statement that writes.
import type { AsyncSession } from "../api/live-run.js";
import { cancelled, claimEnded, claimLost, isStoreError } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import { parseJson } from "../model/json.js";
import { logHasRoom } from "../model/live.js";
import type { WaitOptions } from "../model/options.js";
import { advance, applyPatches, changesListing, type Listed, listedIn, type Patch } from "../model/patch.js";
import type { CheckedRun } from "../model/run.js";
import type { Sql } from "./connection.js";
import { type EncodedRow, encodeRow } from "./rows.js";
import type { Tenant } from "./sentry.js";
import { inTurn, readRun, type Store, writeRun } from "./store.js";

export class Session implements AsyncSession, Tenant {
  readonly id: RunId;
  private readonly controller = new AbortController();
  readonly signal: AbortSignal = this.controller.signal;
  private readonly leave: () => void;
  private base: CheckedRun;
  private unapplied: string[] = [];
  private updatedAt: number;
  private bodyLength: number;
  private listed: Listed;
  private patchesLength = 0;
  private ended?: "released" | "lost";
  /** The write that gives the lease up is under way, so its absence is no loss. */
  private ending = false;
  /** A write's outcome is unknown, so the server may hold more than was acknowledged. */
  private unsure = false;

  constructor(
    private readonly store: Store,
    { run, bodyLength }: EncodedRow,
    readonly fence: string,
    public renewedAt: number,
  ) {
    this.id = run.runId;
    this.base = run;
    this.updatedAt = run.updatedAt;
    this.bodyLength = bodyLength;
    this.listed = listedIn(run);
    this.leave = store.sentry.attend(this);
  }

  get fixed(): CheckedRun {
    return this.base;
  }

  get run(): CheckedRun {
    if (this.unapplied.length > 0) this.base = advance(this.base, this.unapplied.splice(0), this.updatedAt);
    return this.base;
  }

  checkpoint(patches: readonly Patch[], options?: WaitOptions): Promise<void> {
    return this.write(options, async (left) => {
      const lines = patches.map(({ text }) => text).join("\n");
      const length = this.patchesLength + lines.length;
      const plain = !this.unsure && !changesListing(patches, this.listed);
      if (!plain || !logHasRoom(length, this.bodyLength)) return this.fold(patches, false, left);
      this.updatedAt = Number(await this.store.db.call(left, "add_patches", [this.id, this.fence, lines]));
      this.patchesLength = length;
      for (const { text } of patches) this.unapplied.push(text);
    });
  }

  async finish(patches: readonly Patch[], options?: WaitOptions): Promise<CheckedRun> {
    await this.write(options, async (left) => {
      this.ending = true;
      try {
        await this.fold(patches, true, left);
        this.end("released");
      } finally {
        this.ending = false;
      }
    });
    await this.store.upkeep.afterWrite(this.store, this.id);
    return this.base;
  }

  /** The claim ends even if that cannot be written: its lease then runs out. */
  async release(options?: WaitOptions): Promise<void> {
    try {
      if (!this.ended) await this.finish([], options);
    } catch (error) {
      if (!this.ended) throw error;
    } finally {
      this.end("released");
    }
  }

  cancel(reason: string | null): void {
    const parsed = parseJson(reason ?? "");
    const text = parsed.ok && typeof parsed.value === "string" ? parsed.value : reason;
    this.controller.abort(cancelled(this.id, text ?? undefined));
  }

  lose(): void {
    if (this.ended || this.ending) return;
    this.end("lost");
    this.controller.abort(claimLost(this.id));
  }

  private async write(options: WaitOptions | undefined, work: (left: WaitOptions) => Promise<void>): Promise<void> {
    try {
      await inTurn(this.store, this.id, options ?? {}, (left) => {
        if (this.ended) throw this.ended === "lost" ? claimLost(this.id) : claimEnded(this.id);
        return work(left);
      });
      this.store.notices.announce("run", this.id);
    } catch (error) {
      if (isStoreError(error, "OUTCOME_UNKNOWN")) this.unsure = true;
      if (!isStoreError(error, "CLAIM_LOST")) throw error;
      this.lose();
      throw claimLost(this.id);
    }
  }

  private async fold(patches: readonly Patch[], last: boolean, left: WaitOptions): Promise<void> {
    const { db } = this.store;
    const texts = patches.map(({ text }) => text);
    const save = async (current: CheckedRun, via: Sql | WaitOptions): Promise<EncodedRow> => {
      const next = applyPatches(current, texts, current.updatedAt);
      if (last && next.status === "running") next.status = "paused";
      const row = encodeRow(next);
      await writeRun(db, via, row, { fence: this.fence, keepLease: !last });
      return row;
    };
    // Readers may have seen what the write in doubt left, and must not be taken back to before it.
    const { run, bodyLength } = this.unsure
      ? await db.transaction(left, async (sql) => save((await readRun(db, sql, this.id)) ?? this.run, sql))
      : await save(this.run, left);
    this.base = run;
    this.unapplied = [];
    this.updatedAt = run.updatedAt;
    this.bodyLength = bodyLength;
    this.listed = listedIn(run);
    this.patchesLength = 0;
    this.unsure = false;
  }

  private end(how: "released" | "lost"): void {
    if (this.ended) return;
    this.ended = how;
    this.leave();
  }
}
