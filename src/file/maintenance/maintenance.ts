// The work around an operation: clearing what an earlier run of its id has left, compacting the index, and sweeping.

import { type FlowDir, isStoreError, KIB, type RunId } from "../../core/index.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { isVisitor, listRoot, lockWait } from "../context.js";
import { isFormatCurrent } from "../format.js";
import { compact, tryCompact } from "../index/compact.js";
import type { Entry } from "../index/entry.js";
import { journalPath } from "../index/journal.js";
import { RunIndex } from "../index/run-index.js";
import { indexPath, traceSegments } from "../layout.js";
import { isBusy } from "../lock/index.js";
import { readManifest } from "../manifest.js";
import { keepReserve } from "../reserve.js";
import { finishDeletion } from "../retention/finish-deletion.js";
import { removeInheritance } from "../retention/orphans.js";
import { DeleteContext } from "../retention/remove-resources.js";
import type { LockedId, Maintenance, PolicyChoice, Store, WriteReport } from "../store.js";
import { failedWith, faultOf, type Op, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { releaseAfterEnd } from "../workspaces/scratch.js";
import type { Mirror } from "./mirror.js";
import { Scheduler } from "./scheduler.js";
import { Sweeper } from "./sweeper.js";

/** About 400 saves. */
const MIN_JOURNAL_BYTES = 128 * KIB;
/** A new process reads the whole journal, and a compaction copies the whole snapshot. This ratio keeps both small. */
const SNAPSHOT_TO_JOURNAL = 32;
const INDEX_LOCK_WAIT_MS = 2000;
const RETRY_SAVING_MS = 5000;
/** Closing a store of up to this many runs updates `index.json` for taskflow. In a larger one it would not be quick. */
const CLOSING_COMPACTION_RUNS = 10_000;
/** What one save of the drop-in deletes before it returns. The next save goes on. */
const DROP_IN_DELETIONS = 64;

export class FileMaintenance implements Maintenance {
  readonly scheduler: Scheduler;
  private readonly sweeper: Sweeper;
  /** The journal's size at which a write next considers a compaction. */
  private compactAtBytes = 0;
  private saveFailedAt = -Infinity;

  /** Only the taskflow drop-in gives a `mirror`. */
  constructor(
    private readonly store: Store,
    private readonly mirror?: Mirror,
  ) {
    this.scheduler = new Scheduler(store);
    this.sweeper = new Sweeper(store, (removed) => this.noteRemovals(removed));
  }

  *clearRemains(held: LockedId, trash: string[], createdIn?: FlowDir): Op<boolean> {
    const deleting = new DeleteContext(false, undefined, trash);
    yield* finishDeletion(held, deleting);
    if (createdIn === undefined) return false;
    // Taskflow's engine starts a trace before it first saves the run.
    return !(yield* removeInheritance(held, deleting, this.mirror ? undefined : traceSegments(createdIn, held.id)));
  }

  *afterWrite(id: RunId, { entry, journalBytes, isClean }: WriteReport, retention?: PolicyChoice | false): Op<void> {
    const { store, scheduler } = this;
    if (!store.hasReserve) yield* keepReserve(store);
    if (hasRunEnded(entry?.status) && !isClean) yield* releaseAfterEnd(store, id);
    if (this.mirror) yield* this.updateMirror(id, entry);
    const sweep = retention === false || scheduler.has("sweep") ? undefined : yield* this.sweeper.due(id, retention);
    if (sweep && this.mirror && (yield* this.mirror.isKept(store))) {
      // Taskflow's callers expect the deletions to be done when their save returns.
      sweep.limitDeletions?.(DROP_IN_DELETIONS);
      yield* sweep.op;
    } else if (sweep) yield* scheduler.start("sweep", sweep);
    if (journalBytes >= this.compactAtBytes) yield* this.considerCompacting();
    if (!scheduler.isIdle) yield* scheduler.afterWrite();
  }

  *afterRemovals(removed: readonly RunId[]): Op<void> {
    yield* this.noteRemovals(removed);
    if (!this.scheduler.isIdle) yield* this.scheduler.afterWrite();
  }

  /** Saves what a read has learnt to the index. That only adds speed, so a busy or unwritable store is left alone. */
  *afterRead(): Op<void> {
    const { store } = this;
    if (!store.index.isUnsaved || store.readOnly) return;
    const now = yield* sys.monotonic();
    if (now - this.saveFailedAt < RETRY_SAVING_MS) return;
    const fault = yield* faultOf(this.saveView());
    if (!fault) return;
    const isExpected =
      isBusy(fault) || failedWith(fault, ["EACCES", "EPERM", "EROFS"]) || isStoreError(fault, "FORMAT_TOO_NEW");
    if (!isExpected && this.saveFailedAt === -Infinity) this.warnNotWritten(fault);
    this.saveFailedAt = now;
  }

  *beforeClose(): Op<void> {
    yield* this.scheduler.finish();
    if (!this.store.hasWritten) return;
    const fault = yield* faultOf(this.compactForTaskflow());
    if (fault && !isBusy(fault)) this.warnNotWritten(fault);
  }

  private *noteRemovals(removed: readonly RunId[]): Op<void> {
    const last = removed.at(-1);
    if (last === undefined) return;
    if (this.mirror) yield* this.updateMirror(last, undefined);
    yield* this.considerCompacting();
  }

  private *considerCompacting(): Op<void> {
    const { store, scheduler } = this;
    if (scheduler.has("compaction")) return;
    const [journal, snapshot] =
      (yield* tolerate(UNREADABLE, sys.lstatAll([journalPath(store), indexPath(store)]))) ?? [];
    if (!journal || journal.size < this.compactAtBytes) return;
    this.compactAtBytes = Math.max(MIN_JOURNAL_BYTES, (snapshot?.size ?? 0) / SNAPSHOT_TO_JOURNAL);
    if (journal.size >= this.compactAtBytes)
      yield* scheduler.start("compaction", { op: this.compactOrBackOff(journal.size) });
  }

  /** Uses an index of its own, so that no listing waits for it, and a process that only saves keeps no entries. */
  private *compactOrBackOff(journalBytes: number): Op<void> {
    const { store } = this;
    let isDone = false;
    function* attempt(): Op<void> {
      isDone = yield* tryCompact(store, new RunIndex(store));
    }
    const fault = yield* faultOf(attempt());
    if (fault && !isBusy(fault)) {
      this.compactAtBytes = journalBytes * 2;
      this.warnNotWritten(fault);
    } else if (!isDone) this.compactAtBytes = journalBytes + MIN_JOURNAL_BYTES / 4;
  }

  private *saveView(): Op<void> {
    const { store } = this;
    // A read must not upgrade the format, which would lock earlier releases out.
    if ((yield* listRoot(store)).hasMeta && !(yield* isFormatCurrent(store))) return;
    if (!(yield* isVisitor(store))) yield* compact(store, store.index, lockWait(store, { timeoutMs: 0 }));
  }

  /** Makes taskflow's listing show a change. No entry means that the run was removed. */
  private *updateMirror(id: RunId, entry: Entry | undefined): Op<void> {
    const { store, mirror } = this;
    function* update(): Op<void> {
      if (!mirror || !(yield* mirror.lags(store, id, entry))) return;
      yield* compact(store, store.index, lockWait(store, { timeoutMs: INDEX_LOCK_WAIT_MS }));
    }
    const fault = yield* faultOf(update());
    if (fault) this.warnNotWritten(fault);
  }

  private *compactForTaskflow(): Op<void> {
    const { store } = this;
    // A store that was removed while open is not brought back.
    if (!(yield* listRoot(store)).hasMeta || ((yield* readManifest(store))?.count ?? 0) > CLOSING_COMPACTION_RUNS)
      return;
    yield* compact(store, new RunIndex(store), lockWait(store, { timeoutMs: INDEX_LOCK_WAIT_MS }));
  }

  private warnNotWritten(fault: Error): void {
    const message = `the index could not be written, which makes listing slower: ${fault.message}`;
    this.store.warn({ code: "INDEX_NOT_WRITTEN", message, path: indexPath(this.store) });
  }
}
