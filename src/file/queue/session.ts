// A claimed run in its owner's process.
//
// A checkpoint is appended to the run's log, as `claims/log-writer.ts` says. If that is refused, or the patch does not
// belong in a log, the session folds: an ordinary write of the whole run, which starts a new log or finds the claim lost.

import type { ClaimedRun } from "../../core/claims/claimed-run.js";
import { claimLost, quote, type RunStoreError } from "../../core/errors.js";
import { KIB, POLL_MS, type RunId, refreshIntervalMs, type WaitOptions } from "../../core/index.js";
import { onStop } from "../../core/queue/decisions.js";
import type { Asking, Decision, Facts } from "../../core/queue/facts.js";
import type { Ending } from "../../core/queue/transitions.js";
import { CLAIMED_RUN, encodeRun, STORED_RUN } from "../../core/runs/encode.js";
import type { Patch } from "../../core/runs/patch.js";
import { type CheckedRun, checkFlowName } from "../../core/runs/run.js";
import { abandonClaim, syncLiveFolder } from "../claims/claim-file.js";
import type { Heartbeat } from "../claims/heartbeat.js";
import { LogWriter } from "../claims/log-writer.js";
import { ensureMetaFolder } from "../context.js";
import { isSameVersion } from "../fs/index.js";
import { controlCancelPath } from "../interop/index.js";
import { type LockHandle, stillOwns } from "../lock/index.js";
import { storePositions } from "../messages/write.js";
import { RESOURCES } from "../resources.js";
import type { Fence } from "../run-locks/existing.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { withRunLocked } from "../run-locks/locking.js";
import { contentHash, patchText } from "../runs/log.js";
import { quarantineCopy } from "../runs/quarantine.js";
import { type Committed, commitDecision } from "../state/commit.js";
import { BRIEFLY, followUp } from "../state/transition.js";
import { type WriteTerms, type Written, writeRun } from "../state/write.js";
import type { Store } from "../store.js";
import { faultOf, type Op, type Stat, sys } from "../sys/index.js";

/** The least gap between a synchronous store's heartbeats, each of which costs a third of a checkpoint. */
const BLOCKING_BEAT_MS = 0.25;
/** A small file is folded soon after a checkpoint, so that people and other programs see it fresh. */
const FRESH_FILE_BYTES = 256 * KIB;
const FRESH_AFTER_MS = 750;

/** A fold that adds no patch only merges the log into the file, and leaves `updatedAt` alone. */
// biome-ignore lint/correctness/useYield: every decision is a generator, and this one needs no facts.
function* onFold(run: CheckedRun, hasPatches: boolean, { now }: Facts): Asking<Decision> {
  return { run: hasPatches ? { ...run, updatedAt: now } : run };
}

export class FileSession implements Fence {
  readonly id: RunId;
  readonly claimed: ClaimedRun;
  /** Called once, when the claim ends for any reason. */
  onEnd?: () => void;
  private log?: LogWriter;
  /** The run's file as we wrote it. */
  private file?: { readonly path: string; readonly stat: Stat | undefined };
  /** The hashes of the contents that we may have written: our last write's, and those of any that failed since. */
  private readonly hashes = new Set<string>();
  /** The monotonic time of the oldest checkpoint that is only in the log. */
  private unfoldedSince?: number;
  private readonly timers: (() => void)[] = [];

  constructor(
    private readonly store: Store,
    private readonly heartbeat: Heartbeat,
  ) {
    this.claimed = heartbeat.claimed;
    this.id = this.claimed.id;
  }

  /** Writes the first state under the locks that the claim was made under. On failure the claim is given up. */
  *begin(held: LockedRun): Op<Written> {
    try {
      this.heartbeat.controlCancel = yield* controlCancelPath(this.store, this.id, this.claimed.run);
      // Made now, so that the owner can watch it.
      yield* ensureMetaFolder(this.store, RESOURCES.cancel.folder);
      const written = yield* this.write(held, this.claimed.run, { was: undefined }, false);
      yield* faultOf(this.movePositions(held));
      yield* this.heartbeat.beat(held.hasNoRequest);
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
    return this.exclusively(this.commit(patches, wait));
  }

  *finish(patches: readonly Patch[], wait: WaitOptions = {}, ending: Ending = {}): Op<CheckedRun> {
    yield* this.exclusively(this.fold(patches, wait, ending));
    return this.claimed.run;
  }

  *release(wait: WaitOptions = {}, sawCancel = this.claimed.sawCancel): Op<void> {
    const leave = yield* sys.lockKey(this, Infinity);
    try {
      const fault = this.claimed.ended
        ? undefined
        : yield* faultOf(this.fold([], wait, this.claimed.releasing(sawCancel)));
      if (fault && this.claimed.ended !== "lost") throw fault;
    } finally {
      yield* this.end("released");
      leave?.();
    }
  }

  *checkClaim(): Op<void> {
    this.claimed.checkOpen();
    if (yield* stillOwns(this.heartbeat.claim)) return;
    // Only abort the signal. Ending the session would close the log under a write that may be in progress.
    this.claimed.letGo("lost");
    throw claimLost(this.id);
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
    if (this.unfoldedSince === undefined) return;
    const isDue =
      this.claimed.runBytes < FRESH_FILE_BYTES && (yield* sys.monotonic()) - this.unfoldedSince >= FRESH_AFTER_MS;
    yield* faultOf(this.exclusively(this.foldInBackground(isDue)));
  }

  /** The log is valid only beside the file that it extends, so if another program changed that, fold at once. */
  private *foldInBackground(isDue: boolean): Op<void> {
    if (!isDue && (yield* this.fileIsOurs())) return;
    yield* sys.background(this.writeWhole([], { timeoutMs: 0 }));
  }

  private *fileIsOurs(): Op<boolean> {
    return this.file?.stat !== undefined && isSameVersion(yield* sys.lstat(this.file.path), this.file.stat);
  }

  /** One write at a time. */
  private *exclusively(work: Op<void>): Op<void> {
    const leave = yield* sys.lockKey(this, Infinity);
    try {
      this.claimed.checkOpen();
      yield* work;
    } finally {
      leave?.();
    }
  }

  private *commit(patches: readonly Patch[], wait: WaitOptions): Op<void> {
    if (!(yield* this.append(patches))) yield* this.fold(patches, wait);
    if (this.claimed.positionsToMove) yield* this.tryUnderLock((held) => this.movePositions(held));
    if (this.log?.takeWishForTail()) yield* this.tryUnderLock((held) => this.makeTail(held));
    // A thread that blocks may never get to its timers.
    const due = (yield* sys.monotonic()) - this.heartbeat.beatAt >= BLOCKING_BEAT_MS;
    if (due && (yield* sys.self()).blocking) yield* this.heartbeat.beat();
  }

  /** False if the patches must be written by a fold instead. */
  private *append(patches: readonly Patch[]): Op<boolean> {
    const { log, file, claimed } = this;
    if (!log || !file?.stat) return false;
    const now = yield* sys.now();
    const mayGrowTo = (bytes: number): boolean => {
      if (!claimed.mayAppend(patches, bytes)) return false;
      claimed.unsure = true;
      return true;
    };
    const texts = patches.map((patch) => patchText(patch.text, now));
    if (!(yield* log.append(texts, file, mayGrowTo))) return false;
    claimed.appended(patches, now);
    this.unfoldedSince ??= yield* sys.monotonic();
    return true;
  }

  /** For work that only makes later checkpoints cheaper. */
  private *tryUnderLock(work: (held: LockedRun) => Op<void>): Op<void> {
    yield* faultOf(withRunLocked(this.store, this.id, BRIEFLY, { mustExist: true }, work));
  }

  private *makeTail({ lock }: LockedRun): Op<void> {
    yield* this.checkClaim();
    if (this.log) yield* this.log.makeTail(lock);
  }

  /** Stores the positions of consumed messages in the inbox, so that checkpoints need not carry them. */
  private *movePositions(held: LockedRun): Op<void> {
    const positions = this.claimed.positionsToMove;
    if (!positions) return;
    yield* this.checkClaim();
    yield* storePositions(held, positions);
    this.claimed.positionsInInbox = positions;
  }

  private *fold(patches: readonly Patch[], wait: WaitOptions, ending?: Ending): Op<void> {
    yield* followUp(this.store, [yield* this.writeWhole(patches, wait, ending)]);
  }

  /** With an ending, this is the owner's last write. */
  private *writeWhole(patches: readonly Patch[], wait: WaitOptions, ending?: Ending): Op<Committed> {
    const { store, claimed } = this;
    // Taking the lock would bring back a store that has been removed or renamed.
    if (!(yield* stillOwns(this.heartbeat.claim))) throw yield* this.lose();
    const decide = (run: CheckedRun | undefined, facts: Facts) =>
      ending ? onStop(run as CheckedRun, facts, ending) : onFold(run as CheckedRun, patches.length > 0, facts);
    return yield* commitDecision(store, claimed.id, decide, {
      wait,
      target: checkFlowName(claimed.fixed.flowName),
      by: "owner",
      was: claimed.run.status,
      read: (held) => this.withPatches(held, patches),
      write: (held, run, terms) => (ending ? this.writeLast(held, run, terms) : this.write(held, run, terms, false)),
    });
  }

  private *withPatches(held: LockedRun, patches: readonly Patch[]): Op<CheckedRun> {
    if (!(yield* stillOwns(this.heartbeat.claim))) throw yield* this.lose();
    held.hasClaim = true;
    return this.claimed.folded(patches, yield* this.storedState(held));
  }

  private *writeLast(held: LockedRun, run: CheckedRun, terms: WriteTerms): Op<Written> {
    // The run is finished even if its claim cannot be removed. The claim is then emptied, and recovery removes it.
    const written = yield* this.write(held, run, { ...terms, claim: "try" }, true);
    yield* this.end("released");
    return written;
  }

  /** The stored run, if a failed write of ours may have changed it. Another program's version is quarantined. */
  private *storedState(held: LockedRun): Op<CheckedRun | undefined> {
    const [only, second] = held.copies;
    if (!this.claimed.unsure && !second && isSameVersion(only?.stat, this.file?.stat)) return undefined;
    const reading = yield* held.read();
    const { path = this.file?.path ?? this.store.root } = reading.state === "missing" ? {} : reading;
    const message = `another program changed or removed ${quote(path)} while the run was claimed, so its owner wrote it again`;
    const problem = { code: "LOG_MISMATCH", message, path, runId: held.id } as const;
    if (reading.state === "missing") this.store.warn(problem);
    if (reading.state !== "found") return undefined;
    const hash = contentHash(reading.bytes);
    const [lastWritten] = this.hashes;
    // If another program has removed the log, its checkpoints are in memory alone.
    const lacksCheckpoints = reading.log ? reading.log.state === "mismatched" : hash === lastWritten;
    if (!this.hashes.has(hash)) yield* quarantineCopy(this.store, problem, reading.bytes);
    else if (this.claimed.unsure && !lacksCheckpoints) return reading.run as CheckedRun;
    return undefined;
  }

  private *write(held: LockedRun, run: CheckedRun, terms: WriteTerms, last: boolean): Op<Written> {
    const bytes = encodeRun(run, last ? STORED_RUN : CLAIMED_RUN);
    const hash = contentHash(bytes);
    const logIsEmpty = this.log?.isEmpty;
    this.hashes.add(hash);
    this.claimed.unsure = true;
    yield* this.closeLog();
    const startLog = last ? undefined : (lock: LockHandle) => this.open(held, run, hash, lock);
    const written = yield* writeRun(held, { run, bytes }, { ...terms, hash, logIsEmpty, startLog });
    this.claimed.written(run, bytes.length);
    this.file = written;
    this.hashes.clear();
    this.hashes.add(hash);
    this.unfoldedSince = undefined;
    return written;
  }

  private *open({ hasClaim }: LockedRun, run: CheckedRun, hash: string, lock: LockHandle): Op<number> {
    this.log = yield* LogWriter.start(this.store, run.runId, lock, hash, run.updatedAt);
    // A power cut must not bring back the log that this one has replaced.
    if (hasClaim) yield* syncLiveFolder(this.store);
    return this.log.bytes;
  }

  private *closeLog(): Op<void> {
    const { log } = this;
    this.log = undefined;
    if (log) yield* log.close();
  }

  private *lose(): Op<RunStoreError> {
    yield* this.end("lost");
    return claimLost(this.id);
  }

  private *end(how: "released" | "lost"): Op<void> {
    if (this.claimed.ended) return;
    this.claimed.ended = how;
    for (const stop of this.timers) stop();
    this.onEnd?.();
    // Before the claim is emptied and the run's lock released, so before another can have the run.
    this.claimed.letGo(how);
    yield* this.closeLog();
    yield* abandonClaim(this.heartbeat.claim);
  }
}
