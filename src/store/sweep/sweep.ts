// One pass of retention over a store: what its steps share.
import { emptyTrash } from "../../artifacts/trash.js";
import { Catalog } from "../../catalog/catalog.js";
import { describes, type Entry } from "../../catalog/entry.js";
import { STRIDE } from "../../catalog/order.js";
import { checkNotAborted, isStoreError } from "../../model/errors.js";
import { FLAT, type FlowDir, type RunId } from "../../model/ids.js";
import { flowPath, runPath } from "../../model/layout.js";
import { SMALL_STORE_RUNS } from "../../model/limits.js";
import { EVERY_RUN } from "../../model/query.js";
import {
  covers,
  DEFAULT_MIN_KEEP,
  type Progress,
  type PruneResult,
  planByRank,
  type Removal,
  type Retention,
} from "../../model/retention.js";
import { WORKSPACES } from "../../model/spaces.js";
import { Clearance, CONTEXTS } from "../../retention/belongings.js";
import { waitFor } from "../../runs/site.js";
import { type Fault, faultOf, tolerate } from "../../sys/failure.js";
import { type Op, sys } from "../../sys/op.js";
import { deleteLocked, type Grounds, rehearse } from "../delete.js";
import { type HeldRun, withRunLocked } from "../locking.js";
import type { Store } from "../store.js";

/** What a pass inside a save may do, so that the save stays quick. */
const SAVE_DELETIONS = 64;
const SAVE_WAIT_MS = 250;
/** A run that is locked for longer is being worked on, and the others should not wait for it. */
const PRUNE_WAIT_MS = 1000;
const SAVE_SAMPLE = 128;
const BATCH = 256;

export interface SweepSettings {
  readonly policy?: Retention;
  /** The run whose save makes this pass. Missing in a pass that was asked for. */
  readonly saving?: RunId;
  readonly dryRun?: boolean;
  readonly signal?: AbortSignal;
  /** For each lock. */
  readonly timeoutMs?: number;
  readonly onProgress?: (progress: Progress) => void;
}

export class Sweep extends Clearance {
  readonly policy: Retention;
  readonly inSave: boolean;
  readonly result: PruneResult = { removed: [], kept: [] };
  /** The folders that may have become empty. */
  private readonly thinned = new Set<FlowDir>();
  /** A step subtracts one for each run that it takes something from. Looks are free. */
  deletionsLeft: number;
  waitLeftMs: number;
  /** Set once there was more to delete than the budget allowed. */
  ranOut = false;
  private listed?: Entry[];

  constructor(
    readonly store: Store,
    readonly settings: SweepSettings,
  ) {
    super(settings.saving === undefined, settings.signal);
    this.policy = settings.policy ?? {};
    this.inSave = settings.saving !== undefined;
    this.deletionsLeft = this.inSave ? SAVE_DELETIONS : Infinity;
    this.waitLeftMs = this.inSave ? SAVE_WAIT_MS : Infinity;
  }

  /** Ask before each deletion, and stop at the first no. */
  mayDelete(): boolean {
    checkNotAborted(this.signal);
    this.ranOut ||= this.deletionsLeft <= 0;
    return !this.ranOut;
  }

  /** For work that frees little room, a save takes a stretch at random, and leaves the rest to later passes. */
  *share<T>(items: readonly T[]): Op<readonly T[]> {
    if (!this.inSave || items.length <= SAVE_SAMPLE) return items;
    const start = Number.parseInt((yield* sys.random()).slice(-8), 16);
    return Array.from({ length: SAVE_SAMPLE }, (_, slot) => items[(start + slot) % items.length] as T);
  }

  /** Runs `body` under all of a run's locks, within the pass's time for waiting, and then empties the trash. */
  *locked<T>(id: RunId, body: (held: HeldRun) => Op<T>): Op<T> {
    const { store, signal } = this;
    const lock = (timeoutMs: number, action: typeof body) =>
      withRunLocked(store, id, waitFor(store, { timeoutMs, signal }), { exclusive: true }, action);
    const { timeoutMs = Math.min(PRUNE_WAIT_MS, store.timeoutMs) } = this.settings;
    try {
      return yield* lock(this.inSave ? 0 : timeoutMs, body);
    } catch (error) {
      // Only the time spent on a lock that is taken counts as waiting.
      if (!this.inSave || this.waitLeftMs <= 0 || !isStoreError(error, "LOCK_TIMEOUT")) throw error;
      const began = yield* sys.monotonic();
      try {
        return yield* lock(this.waitLeftMs, body);
      } finally {
        this.waitLeftMs -= (yield* sys.monotonic()) - began;
      }
    } finally {
      yield* emptyTrash(store, this.trash.splice(0), this);
    }
  }

  *deleteRun(id: RunId, grounds: Grounds): Op<Removal> {
    if (this.settings.dryRun) return yield* rehearse(this.store, id, this, grounds);
    return yield* this.locked(id, (held) => {
      for (const { dir } of held.copies) this.thinned.add(dir);
      return deleteLocked(held, this, grounds);
    });
  }

  /** For work on one thing, whose failure must not stop the work on others. Returns the fault, if there was one. */
  *attempt(op: Op<unknown>): Op<Fault | undefined> {
    const fault = yield* faultOf(op);
    checkNotAborted(this.signal);
    return fault;
  }

  /** Like `attempt`, but reports the fault, unless it only says that somebody else is at work there. */
  *tidy(op: Op<unknown>, runId?: RunId): Op<void> {
    const fault = yield* this.attempt(op);
    if (!fault || isBusy(fault)) return;
    this.store.warn({ code: "LEFTOVER", message: `a clean-up failed: ${fault.message}`, path: fault.path, runId });
  }

  /** The runs as they were when this was first asked, newest first. Those in doubt are left out. */
  *runs(): Op<readonly Entry[]> {
    if (this.listed) return this.listed;
    const { store, policy, signal } = this;
    // A catalog of its own, so that a process that only saves holds no summaries afterwards.
    const site = this.settings.dryRun ? { ...store, readOnly: true } : store;
    const catalog = store.catalog.isLoaded && site === store ? store.catalog : new Catalog(site);
    const list = (reconcile: boolean) =>
      catalog.use({ read: "all", reconcile }, { signal }, function* ({ table, doubts }) {
        const entries = yield* table.select(EVERY_RUN, Infinity);
        return doubts.size === 0 ? entries : entries.filter(({ runId }) => !doubts.has(runId));
      });
    // Each run is read again before it goes, so a save need only prove that the runs which outrank it exist.
    const quick = this.inSave && !policy.maxBytes ? yield* list(false) : [];
    const proven = quick.length > SMALL_STORE_RUNS && (yield* areReal(store, yield* witnessesAmong(quick, policy)));
    this.listed = proven ? quick : yield* list(true);
    return this.listed;
  }

  /** Folders that others are about to fill are made again by them. */
  *removeEmptyFolders(): Op<void> {
    for (const dir of this.thinned) {
      if (dir !== FLAT && dir !== CONTEXTS && dir !== WORKSPACES) yield* faultOf(sys.rmdir(flowPath(this.store, dir)));
    }
  }
}

export const isBusy = (fault: Fault): boolean => isStoreError(fault, "LOCK_TIMEOUT", "LOCK_DEADLOCK", "LOCK_LOST");

/** The newest runs, by which the others are outranked. None if the policy selects no run. */
function* witnessesAmong(runs: readonly Entry[], policy: Retention): Op<Entry[]> {
  const wanted = Math.max(policy.maxKeep ?? 0, policy.minKeep ?? DEFAULT_MIN_KEEP);
  const judge = planByRank(policy, yield* sys.now());
  const witnesses: Entry[] = [];
  let selectsAny = false;
  for (const [slot, run] of runs.entries()) {
    if (witnesses.length < wanted && covers(policy, run.status) && !run.pinned) witnesses.push(run);
    const selected = judge(run);
    selectsAny ||= selected !== undefined && !selected.keep;
    if (slot % STRIDE === 0) yield* sys.breathe();
  }
  return selectsAny ? witnesses : [];
}

function* areReal(store: Store, runs: readonly Entry[]): Op<boolean> {
  for (let start = 0; start < runs.length; start += BATCH) {
    const batch = runs.slice(start, start + BATCH);
    const stats = yield* tolerate(
      ["EACCES", "ELOOP"],
      sys.lstatAll(batch.map(({ dir, runId }) => runPath(store, dir, runId))),
    );
    if (!batch.every((run, slot) => stats?.[slot] && describes(run, run.dir, stats[slot]))) return false;
  }
  return true;
}
