// A claimed run in its owner's process.
//
// A checkpoint appends its patch to the log, syncs it in "power" mode, and then checks that the log has exactly the
// size that our own appends gave it. Whoever takes the claim away appends first, so that one look is the fence.
// A fold is an ordinary write of the whole run, which starts a new log.
import { writeAll } from "../disk/write.js";
import { abandonClaim, type OpenLog, removeClaim, startLog } from "../live/claim.js";
import type { Vigil } from "../live/vigil.js";
import { type Holding, stillOwns } from "../lock/hold.js";
import { refreshIntervalMs } from "../lock/take.js";
import { encodeRun } from "../model/encode.js";
import { claimEnded, claimLost, type RunStoreError } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import { KIB } from "../model/limits.js";
import { logHasRoom } from "../model/live.js";
import type { WaitOptions } from "../model/options.js";
import {
  type Applicable,
  advance,
  applyPatches,
  changesListing,
  type Listed,
  listedIn,
  type Patch,
} from "../model/patch.js";
import { type CheckedRun, checkFlowName } from "../model/run.js";
import { patchRecord } from "../runs/log.js";
import { findRun } from "../runs/read.js";
import { waitFor } from "../runs/site.js";
import { faultOf } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { type HeldRun, withRunLocked } from "./locking.js";
import type { Store } from "./store.js";
import { afterWrite } from "./upkeep.js";
import { type Written, writeRun } from "./write.js";

const TICK_MS = 500;
/** A look costs as much as a third of a checkpoint, so a burst of checkpoints shares one. */
const BLOCKING_LOOK_MS = 0.25;
/** A small file is folded soon after a checkpoint, so that people and taskflow see it fresh. */
const FRESH_FILE_BYTES = 256 * KIB;
const FRESH_AFTER_MS = 750;

export class Session {
  /** Called once, when the claim ends for any reason. */
  onEnd?: () => void;
  private ended?: "released" | "lost";
  private unapplied: Applicable[] = [];
  private updatedAt: number;
  private log?: OpenLog;
  private fileBytes = 0;
  private listed: Listed = {};
  /** A write failed half way, so the disk may hold more than was acknowledged. */
  private unsure = false;
  private unfoldedSince?: number;
  private readonly timers: (() => void)[] = [];

  constructor(
    private readonly store: Store,
    private base: CheckedRun,
    private readonly vigil: Vigil,
  ) {
    this.updatedAt = base.updatedAt;
  }

  get id(): RunId {
    return this.base.runId;
  }

  get signal(): AbortSignal {
    return this.vigil.controller.signal;
  }

  /** The fields that no patch can change, without the cost of applying any. */
  get fixed(): CheckedRun {
    return this.base;
  }

  /** The run with every acknowledged checkpoint. */
  get run(): CheckedRun {
    if (this.unapplied.length > 0) this.base = advance(this.base, this.unapplied.splice(0), this.updatedAt);
    return this.base;
  }

  /** Writes the first state under the locks that the claim was made under. On failure the claim is given up. */
  *begin(held: HeldRun): Op<Written> {
    try {
      const written = yield* this.write(held, this.base, false);
      yield* this.vigil.look();
      const lookMs = Math.min(TICK_MS, refreshIntervalMs(this.store.leaseMs) / 2);
      // Two timers, so that a slow fold cannot hold up the heartbeat.
      this.timers.push(yield* sys.every(lookMs, () => this.look()), yield* sys.every(TICK_MS, () => this.freshen()));
      return written;
    } catch (error) {
      yield* this.end("released");
      throw error;
    }
  }

  /** Makes the patches durable together, in order. */
  checkpoint(patches: readonly Patch[], options?: WaitOptions): Op<void> {
    return this.inTurn(this.commit(patches, options));
  }

  /** Applies the patches, which set the final status, and gives up the claim. On failure the claim stays. */
  *finish(patches: readonly Patch[], options?: WaitOptions): Op<CheckedRun> {
    yield* this.inTurn(this.fold(patches, true, options));
    return this.base;
  }

  /** Pauses the run if it is still running. The claim ends even if that cannot be written. */
  *release(options?: WaitOptions): Op<void> {
    const leave = yield* sys.enter(this, Infinity);
    try {
      const fault = this.ended ? undefined : yield* faultOf(this.fold([], true, options));
      if (fault && this.ended !== "lost") throw fault;
    } finally {
      yield* this.end("released");
      leave?.();
    }
  }

  /** Renews the lease if that is due, and aborts `signal` if the run was cancelled or the claim lost. */
  *look(): Op<void> {
    if (this.ended) return;
    yield* this.vigil.look();
    const leave = this.vigil.displaced ? yield* sys.enter(this, 0) : undefined;
    if (leave && !this.ended) yield* this.lose();
    leave?.();
  }

  /** A fold that fails loses nothing, and the next checkpoint reports the cause. */
  private *freshen(): Op<void> {
    const { unfoldedSince = Infinity, fileBytes } = this;
    if (fileBytes >= FRESH_FILE_BYTES || (yield* sys.monotonic()) - unfoldedSince < FRESH_AFTER_MS) return;
    yield* faultOf(this.inTurn(this.fold([], false, { timeoutMs: 0 }, true)));
  }

  private *inTurn(work: Op<void>): Op<void> {
    const leave = yield* sys.enter(this, Infinity);
    try {
      if (this.ended) throw this.ended === "lost" ? claimLost(this.id) : claimEnded(this.id);
      yield* work;
    } finally {
      leave?.();
    }
  }

  private *commit(patches: readonly Patch[], options?: WaitOptions): Op<void> {
    const plain = !changesListing(patches, this.listed);
    if (!plain || !(yield* this.append(patches))) yield* this.fold(patches, false, options);
    // A thread that blocks may never get to its timers.
    const due = (yield* sys.monotonic()) - this.vigil.lookedAt >= BLOCKING_LOOK_MS;
    if (due && (yield* sys.self()).blocking) yield* this.vigil.look();
  }

  /** False if the patches must be written by a fold instead. */
  private *append(patches: readonly Patch[]): Op<boolean> {
    const { log } = this;
    if (!log || this.unsure) return false;
    const now = yield* sys.now();
    const records = patches.map((patch) => patchRecord(patch.text, now));
    const bytes = records.length === 1 ? (records[0] as Buffer) : Buffer.concat(records);
    const size = log.bytes + bytes.length;
    if (!logHasRoom(size, this.fileBytes)) return false;

    this.unsure = true;
    yield* writeAll(log.file, bytes);
    if (this.store.durable) yield* sys.fsync(log.file);
    const stat = yield* sys.fstat(log.file);
    if (stat.size !== size || stat.nlink === 0) return false;
    this.unsure = false;
    log.bytes = size;
    for (const patch of patches) this.unapplied.push(patch.change);
    this.updatedAt = now;
    this.unfoldedSince ??= yield* sys.monotonic();
    return true;
  }

  private *fold(patches: readonly Patch[], last: boolean, options?: WaitOptions, keepTime = false): Op<void> {
    const { store, id } = this;
    const intent = { target: checkFlowName(this.base.flowName) };
    if (!(yield* stillOwns(this.vigil.claim))) throw yield* this.lose();
    const written = yield* withRunLocked(store, id, waitFor(store, options), intent, (held) =>
      this.foldLocked(held, patches, last, keepTime),
    );
    yield* afterWrite(store, id, written);
  }

  private *foldLocked(held: HeldRun, patches: readonly Patch[], last: boolean, keepTime: boolean): Op<Written> {
    if (!(yield* stillOwns(this.vigil.claim))) throw yield* this.lose();
    held.hasClaim = true;
    let current = this.run;
    if (this.unsure) {
      // Readers may have seen what the failed write left, and must not be taken back to before it.
      const reading = yield* findRun(this.store, this.id);
      if (reading.state === "found" && reading.log?.state !== "mismatched") current = reading.run as CheckedRun;
    }
    const changes = patches.map((patch) => patch.change);
    const next = applyPatches(current, changes, keepTime ? current.updatedAt : yield* sys.now());
    if (last && next.status === "running") next.status = "paused";
    const written = yield* this.write(held, next, last);
    if (last) {
      // The run is finished either way. A claim that cannot be removed is emptied, and cleared by recovery.
      yield* faultOf(removeClaim(this.store, this.id, held.lock));
      yield* this.end("released");
    }
    return written;
  }

  private *write(held: HeldRun, run: CheckedRun, last: boolean): Op<Written> {
    const [bytes, listed] = [encodeRun(run), listedIn(run)];
    this.unsure = true;
    yield* this.closeLog();
    const written = yield* writeRun(
      held,
      { run, bytes },
      last ? undefined : (hash, lock) => this.open(run, hash, lock),
    );
    this.base = run;
    this.updatedAt = run.updatedAt;
    this.fileBytes = bytes.length;
    this.listed = listed;
    this.unfoldedSince = undefined;
    this.unsure = false;
    return written;
  }

  private *open(run: CheckedRun, hash: string, lock: Holding): Op<number> {
    this.log = yield* startLog(this.store, this.id, lock, hash, run.updatedAt);
    return this.log.bytes;
  }

  private *closeLog(): Op<void> {
    const { log } = this;
    this.log = undefined;
    if (log) yield* faultOf(sys.close(log.file));
  }

  private *lose(): Op<RunStoreError> {
    yield* this.end("lost");
    this.vigil.controller.abort(claimLost(this.id));
    return claimLost(this.id);
  }

  private *end(how: "released" | "lost"): Op<void> {
    if (this.ended) return;
    this.ended = how;
    for (const stop of this.timers) stop();
    this.onEnd?.();
    yield* this.closeLog();
    yield* abandonClaim(this.vigil.claim);
  }
}
