import { assert, type FlowDir, type RunId } from "../../core/index.js";
import { type CheckedRun, checkFlowName } from "../../core/runs/run.js";
import { headOf, type Locations } from "../known-runs.js";
import type { HeldLock } from "../lock/index.js";
import type { Copy } from "../runs/locate.js";
import { readLog } from "../runs/log.js";
import { type Reading, readBest } from "../runs/read.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";

/** A run whose locks we hold. */
export class LockedRun {
  /** All of its files. No other process can add or remove one. */
  copies: readonly Copy[] = [];
  readonly locks = new Map<FlowDir, HeldLock>();
  /** A folder that was asked for, and its spelling on disk. They differ only on a case-blind disk. */
  target?: { wanted: FlowDir; dir: FlowDir };
  /** Whether the run has a claim or a log that a write must take care of. */
  hasClaim = false;
  /** Whether its id has just been made, so that nothing is stored under it and no other process knows it. */
  isNew = false;
  /** Whether it is about to be created, and was seen to have no resources, such as a claim. */
  isClean = false;
  /** Set once it is seen to have no cancel request. Those are written under its lock. */
  hasNoRequest = false;
  /** Where to remember the run's folder once it is written. */
  locations?: Locations;
  /** Set by a write's commit, from which on `copies` is out of date. */
  writtenTo?: FlowDir;
  readonly idLock?: HeldLock;

  constructor(
    readonly store: Store,
    readonly id: RunId,
  ) {}

  /** The run as it is stored. Its log is read only if `hasClaim` is set. */
  *read(): Op<Reading> {
    const { store, id } = this;
    return yield* readBest(store, id, this.copies, this.hasClaim ? yield* readLog(store, id) : undefined);
  }

  /** The store's own fields, from a file that is parsed only once for each version. Undefined unless it holds the run. */
  *head(): Op<CheckedRun | undefined> {
    const [only, second] = this.copies;
    const sound = second || this.hasClaim ? undefined : this.store.known.soundFile(this.id, only?.stat);
    if (sound || !only) return sound?.head;
    const reading = yield* this.read();
    return reading.state === "found" ? headOf(reading.run) : undefined;
  }

  /**
   * The lock that fences changes to the run. A rival steals only the locks that it needs, so this is one that every
   * rival needs: that beside a file of the run or, while there is none, that of its id. A new id has no rival.
   */
  get lock(): HeldLock {
    const dir = this.home ?? (this.isNew ? this.target?.dir : undefined);
    const lock = dir === undefined ? this.idLock : this.locks.get(dir);
    assert(lock, "a locked run has a run lock or its id's lock");
    return lock;
  }

  /** A folder in which the run has a file now. */
  get home(): FlowDir | undefined {
    return this.writtenTo ?? this.copies[0]?.dir;
  }

  lockIn(dir: FlowDir): HeldLock {
    const lock = this.locks.get(dir);
    assert(lock, "a run's file is changed only under the lock beside it");
    return lock;
  }

  /** What a body must return instead of writing, if the folder of this flow is not the one that is locked. */
  relockFor(flowName: string): Relock | undefined {
    const wanted = checkFlowName(flowName);
    return this.target?.wanted === wanted ? undefined : new Relock(wanted);
  }

  *releaseRunLocks(): Op<void> {
    for (const lock of [...this.locks.values()].reverse()) yield* lock.release();
    this.locks.clear();
  }
}

/** A run whose id is locked too, so that it can be created, moved or deleted. */
export type ExclusiveRun = LockedRun & { readonly idLock: HeldLock };

/** Asks for a body to be run again, with the run locked in this folder too. */
export class Relock {
  constructor(readonly target: FlowDir) {}
}
