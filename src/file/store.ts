import type { FlowDir, RunId } from "../core/index.js";
import type { Retention } from "../core/retention/policy.js";
import type { Context } from "./context.js";
import type { Entry } from "./index/entry.js";
import type { RunIndex } from "./index/run-index.js";
import type { HeldLock } from "./lock/index.js";
import type { Op } from "./sys/index.js";

export interface SweepPolicy extends Retention {
  /** Runs that the limits neither count nor remove. */
  readonly spares?: (run: Entry) => boolean;
}

/** Makes the policy to follow from the stored one. */
export type PolicyChoice = (stored: Retention | undefined) => SweepPolicy | undefined;

/** What maintenance needs to know of a write. */
export interface WriteReport {
  readonly entry: Entry | undefined;
  readonly journalBytes: number;
  /** It has created the run, which was seen to have no resources. */
  readonly isClean: boolean;
}

/** A run's id, with its lock held. */
export interface LockedId {
  readonly store: Store;
  readonly id: RunId;
  readonly idLock: HeldLock;
}

/** The work around an operation, which the folder `maintenance` does. */
export interface Maintenance {
  /**
   * Finishes a deletion of the run that was cut short. If the run is about to be created in `createdIn`, it also clears
   * whatever else an earlier run of that id has left, and is true if that was nothing. The caller empties `trash` once
   * it holds no lock.
   */
  clearRemains(held: LockedId, trash: string[], createdIn?: FlowDir): Op<boolean>;

  // These follow an operation, once its locks are released, and throw no fault.

  /** `retention` is false for no sweep. */
  afterWrite(id: RunId, written: WriteReport, retention?: PolicyChoice | false): Op<void>;
  afterRemovals(removed: readonly RunId[]): Op<void>;
  /** Saves what the store's view of the index has learnt from the run files. */
  afterRead(): Op<void>;
  beforeClose(): Op<void>;
}

/** An open store: what the operations in this folder act on. It holds a timer only while maintenance is under way. */
export interface Store extends Context {
  readonly index: RunIndex;
  readonly maintenance: Maintenance;
  /** How many of the store's calls hold a run's lock, or wait for one. */
  writers: number;
  hasWritten: boolean;
  /** The traces whose names this store has synced, each with its stamp after our last append. */
  readonly syncedTraces: Map<string, string>;
}
