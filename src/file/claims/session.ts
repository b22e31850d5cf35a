// A claimed run in its owner's process.
//
// A checkpoint appends its patch to the log, syncs it in "power" mode, and then checks that the log has exactly the
// size that our own appends gave it. Whoever takes the claim away appends first, so that one `fstat` is the fence.
// A fold is an ordinary write of the whole run, which starts a new log.

import type { ClaimedRun } from "../../core/claims/claimed-run.js";
import { claimLost, KIB, POLL_MS, type RunStoreError, refreshIntervalMs, type WaitOptions } from "../../core/index.js";
import { CLAIMED_RUN, encodeRun, STORED_RUN } from "../../core/runs/encode.js";
import type { Patch } from "../../core/runs/patch.js";
import { type CheckedRun, checkFlowName } from "../../core/runs/run.js";
import { writeAll } from "../fs/index.js";
import { type LockHandle, stillOwns } from "../lock/index.js";
import type { LockedRun } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { afterWrite } from "../runs/maintenance.js";
import { findRun } from "../runs/read.js";
import { type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { faultOf, type Op, sys } from "../sys/index.js";
import { abandonClaim, type OpenLog, removeClaim, startLog } from "./claim-file.js";
import type { Heartbeat } from "./heartbeat.js";
import { patchRecord } from "./log.js";

/** A heartbeat costs as much as a third of a checkpoint, so a burst of checkpoints shares one. */
const BLOCKING_BEAT_MS = 0.25;
/** A small file is folded soon after a checkpoint, so that people and other programs see it fresh. */
const FRESH_FILE_BYTES = 256 * KIB;
const FRESH_AFTER_MS = 750;

export class FileSession {
  readonly claimed: ClaimedRun;
  /** Called once, when the claim ends for any reason. */
  onEnd?: () => void;
  private log?: OpenLog;
  private unfoldedSince?: number;
  private readonly timers: (() => void)[] = [];

  constructor(
    private readonly store: Store,
    private readonly heartbeat: Heartbeat,
  ) {
    this.claimed = heartbeat.claimed;
  }

  /** Writes the first state under the locks that the claim was made under. On failure the claim is given up. */
  *begin(held: LockedRun): Op<Written> {
    try {
      const written = yield* this.write(held, this.claimed.run, false);
      yield* this.heartbeat.beat();
      const beatMs = Math.min(POLL_MS, refreshIntervalMs(this.store.leaseMs) / 2);
      // Two timers, so that a slow fold cannot hold up the heartbeat.
      this.timers.push(
        yield* sys.every(beatMs, () => this.beat()),
        yield* sys.every(POLL_MS, () => this.foldIfStale()),
      );
      return written;
    } catch (error) {
      yield* this.end("released");
      throw error;
    }
  }

  checkpoint(patches: readonly Patch[], wait: WaitOptions = {}): Op<void> {
    return this.inTurn(this.commit(patches, wait));
  }

  *finish(patches: readonly Patch[], wait: WaitOptions = {}): Op<CheckedRun> {
    yield* this.inTurn(this.fold(patches, true, wait));
    return this.claimed.run;
  }

  *release(wait: WaitOptions = {}): Op<void> {
    const leave = yield* sys.lockKey(this, Infinity);
    try {
      const fault = this.claimed.ended ? undefined : yield* faultOf(this.fold([], true, wait));
      if (fault && this.claimed.ended !== "lost") throw fault;
    } finally {
      yield* this.end("released");
      leave?.();
    }
  }

  /** Renews the lease if that is due, and aborts the signal if the run was cancelled or the claim lost. */
  *beat(): Op<void> {
    if (this.claimed.ended) return;
    yield* this.heartbeat.beat();
    const leave = this.heartbeat.displaced ? yield* sys.lockKey(this, 0) : undefined;
    if (leave && !this.claimed.ended) yield* this.lose();
    leave?.();
  }

  /** A fold that fails loses nothing, and the next checkpoint reports the cause. */
  private *foldIfStale(): Op<void> {
    const { unfoldedSince = Infinity } = this;
    if (this.claimed.runBytes >= FRESH_FILE_BYTES || (yield* sys.monotonic()) - unfoldedSince < FRESH_AFTER_MS) return;
    yield* faultOf(this.inTurn(this.fold([], false, { timeoutMs: 0 }, true)));
  }

  private *inTurn(work: Op<void>): Op<void> {
    const leave = yield* sys.lockKey(this, Infinity);
    try {
      this.claimed.checkOpen();
      yield* work;
    } finally {
      leave?.();
    }
  }

  private *commit(patches: readonly Patch[], wait: WaitOptions): Op<void> {
    if (!(yield* this.append(patches))) yield* this.fold(patches, false, wait);
    // A thread that blocks may never get to its timers.
    const due = (yield* sys.monotonic()) - this.heartbeat.beatAt >= BLOCKING_BEAT_MS;
    if (due && (yield* sys.self()).blocking) yield* this.heartbeat.beat();
  }

  /** False if the patches must be written by a fold instead. */
  private *append(patches: readonly Patch[]): Op<boolean> {
    const { log, claimed } = this;
    if (!log) return false;
    const now = yield* sys.now();
    const records = patches.map((patch) => patchRecord(patch.text, now));
    const bytes = records.length === 1 ? (records[0] as Buffer) : Buffer.concat(records);
    const size = log.bytes + bytes.length;
    if (!claimed.mayAppend(patches, size)) return false;

    claimed.unsure = true;
    yield* writeAll(log.file, bytes);
    if (this.store.durable) yield* sys.fsync(log.file);
    const stat = yield* sys.fstat(log.file);
    if (stat.size !== size || stat.nlink === 0) return false;

    log.bytes = size;
    claimed.appended(patches, now);
    this.unfoldedSince ??= yield* sys.monotonic();
    return true;
  }

  private *fold(patches: readonly Patch[], last: boolean, wait: WaitOptions, keepTime = false): Op<void> {
    const { store, claimed } = this;
    const intent = { target: checkFlowName(claimed.fixed.flowName) };
    if (!(yield* stillOwns(this.heartbeat.claim))) throw yield* this.lose();
    const written = yield* withRunLocked(store, claimed.id, wait, intent, (held) =>
      this.foldLocked(held, patches, last, keepTime),
    );
    yield* afterWrite(store, claimed.id, written);
  }

  private *foldLocked(held: LockedRun, patches: readonly Patch[], last: boolean, keepTime: boolean): Op<Written> {
    const { store, claimed } = this;
    if (!(yield* stillOwns(this.heartbeat.claim))) throw yield* this.lose();
    held.hasClaim = true;
    const reading = claimed.unsure ? yield* findRun(store, claimed.id) : undefined;
    const isUsable = reading?.state === "found" && reading.log?.state !== "mismatched";
    const next = claimed.folded(patches, last, isUsable ? (reading.run as CheckedRun) : undefined);
    if (!keepTime) next.updatedAt = yield* sys.now();
    const written = yield* this.write(held, next, last);
    if (last) {
      // The run is finished either way. A claim that cannot be removed is emptied, and cleared by recovery.
      yield* faultOf(removeClaim(store, claimed.id, held.lock));
      yield* this.end("released");
    }
    return written;
  }

  private *write(held: LockedRun, run: CheckedRun, last: boolean): Op<Written> {
    const bytes = encodeRun(run, last ? STORED_RUN : CLAIMED_RUN);
    this.claimed.unsure = true;
    yield* this.closeLog();
    const written = yield* writeRun(
      held,
      { run, bytes },
      last ? undefined : (hash, lock) => this.open(run, hash, lock),
    );
    this.claimed.written(run, bytes.length);
    this.unfoldedSince = undefined;
    return written;
  }

  private *open(run: CheckedRun, hash: string, lock: LockHandle): Op<number> {
    this.log = yield* startLog(this.store, run.runId, lock, hash, run.updatedAt);
    return this.log.bytes;
  }

  private *closeLog(): Op<void> {
    const { log } = this;
    this.log = undefined;
    if (log) yield* faultOf(sys.close(log.file));
  }

  private *lose(): Op<RunStoreError> {
    const { id, controller } = this.claimed;
    yield* this.end("lost");
    controller.abort(claimLost(id));
    return claimLost(id);
  }

  private *end(how: "released" | "lost"): Op<void> {
    if (this.claimed.ended) return;
    this.claimed.ended = how;
    for (const stop of this.timers) stop();
    this.onEnd?.();
    yield* this.closeLog();
    yield* abandonClaim(this.heartbeat.claim);
  }
}
