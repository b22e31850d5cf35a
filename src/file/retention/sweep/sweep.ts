// A sweep is one round of retention and tidying. This is the state that its steps share; steps.ts lists them.

import { checkNotAborted } from "../../../core/errors.js";
import { FLAT, type FlowDir, type RunId } from "../../../core/index.js";
import { covers, DEFAULT_MIN_KEEP, type Progress, type PruneResult } from "../../../core/retention/policy.js";
import { limitByRank } from "../../../core/retention/prune-plan.js";
import { protectionOf, type Removal } from "../../../core/retention/refusals.js";
import { EVERY_RUN } from "../../../core/runs/query.js";
import { tryCompact } from "../../index/compact.js";
import { describes, type Entry } from "../../index/entry.js";
import { RunIndex } from "../../index/run-index.js";
import type { View } from "../../index/view.js";
import { CONTEXTS } from "../../interop/index.js";
import { flowPath, runPath } from "../../layout.js";
import { isBusy } from "../../lock/index.js";
import { visitAll } from "../../names.js";
import { withReserve } from "../../reserve.js";
import type { ExclusiveRun, Relock } from "../../run-locks/locked-run.js";
import { withIdLocked } from "../../run-locks/locking.js";
import type { Store, SweepPolicy } from "../../store.js";

import { type Fault, faultOf, type Op, sys, tolerate } from "../../sys/index.js";
import { emptyTrash } from "../../trash.js";
import { WORKSPACES } from "../../workspaces/names.js";
import { type DeleteRequest, deleteLocked, dryRunDelete } from "../delete.js";
import { finishDeletion } from "../finish-deletion.js";
import { DeleteContext } from "../remove-resources.js";

/** A run that is locked for longer is being worked on, and the others should not wait for it. */
const PRUNE_WAIT_MS = 1000;
const SAMPLE_SIZE = 128;
/** Small, since a slice of maintenance cannot end in the middle of a batch. */
const STATS_AT_ONCE = 256;

export interface SweepSettings {
  readonly policy?: SweepPolicy;
  /** The run whose save started this automatic sweep. It is never removed. Missing in `prune` and `deleteRun`. */
  readonly saving?: RunId;
  readonly dryRun?: boolean;
  readonly signal?: AbortSignal;
  /** How long to wait for each lock. */
  readonly timeoutMs?: number;
  readonly onProgress?: (progress: Progress) => void;
}

export class Sweep extends DeleteContext {
  readonly policy: SweepPolicy;
  readonly isAutomatic: boolean;
  readonly result: PruneResult = { removed: [], kept: [] };
  /** The folders that may have become empty. */
  private readonly maybeEmpty = new Set<FlowDir>();
  /** A step subtracts one for each run that it takes something from. Reading costs nothing. */
  deletionsLeft = Infinity;
  /** Set once there was more to delete than the budget allowed. */
  ranOut = false;
  /** The runs with a pending write, which `runs` leaves out. Their relatives may still have to be kept for them. */
  pending: readonly Entry[] = [];
  private listed?: Entry[];

  constructor(
    readonly store: Store,
    readonly settings: SweepSettings,
  ) {
    super(settings.saving === undefined, settings.signal);
    this.policy = settings.policy ?? {};
    this.isAutomatic = settings.saving !== undefined;
  }

  /** Ask before each deletion, and stop at the first no. */
  mayDelete(): boolean {
    checkNotAborted(this.signal);
    this.ranOut ||= this.deletionsLeft <= 0;
    return !this.ranOut;
  }

  /** For work that frees little room, an automatic sweep takes a random sample, and leaves the rest to later ones. */
  *sample<T>(items: readonly T[]): Op<readonly T[]> {
    if (!this.isAutomatic || items.length <= SAMPLE_SIZE) return items;
    const start = Number.parseInt((yield* sys.random()).slice(-8), 16);
    return Array.from({ length: SAMPLE_SIZE }, (_, slot) => items[(start + slot) % items.length] as T);
  }

  /** Runs `body` under all of a run's locks, once no deletion of the run is half done. */
  locked<T>(id: RunId, body: (held: ExclusiveRun) => Op<T | Relock>): Op<T> {
    const finish = (held: ExclusiveRun) => finishDeletion(held, this);
    return this.withLocks(id, function* (held) {
      yield* finish(held);
      return yield* body(held);
    });
  }

  finishDeletion(id: RunId): Op<void> {
    return this.withLocks(id, (held) => finishDeletion(held, this));
  }

  /** Empties the trash afterwards. An automatic sweep waits for no lock: the next one tries again. */
  private *withLocks<T>(id: RunId, body: (held: ExclusiveRun) => Op<T | Relock>): Op<T> {
    const { store, signal } = this;
    const { timeoutMs = this.isAutomatic ? 0 : Math.min(PRUNE_WAIT_MS, store.timeoutMs) } = this.settings;
    try {
      return yield* withReserve(store, withIdLocked(store, id, { timeoutMs, signal }, body));
    } finally {
      yield* withReserve(store, emptyTrash(store, this.trash.splice(0), this));
    }
  }

  *deleteRun(id: RunId, request: DeleteRequest): Op<Removal> {
    if (this.settings.dryRun) return yield* dryRunDelete(this.store, id, this, request);
    return yield* this.locked(id, (held) => {
      for (const { dir } of held.copies) this.maybeEmpty.add(dir);
      return deleteLocked(held, this, request);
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

  /** The runs as they were when this was first asked, newest first. Those with a pending write are left out. */
  *runs(): Op<readonly Entry[]> {
    if (this.listed) return this.listed;
    const { store, policy, signal } = this;
    // An index of its own, so that no listing waits for it, and a process that only saves keeps no entries.
    const index = new RunIndex(store);
    const list = () => index.current({ signal }, (view) => this.settledAmong(view));
    // Each run is read again before it is deleted, so an automatic sweep checks only the runs that push others out.
    const indexed = this.isAutomatic && !policy.maxBytes ? yield* list() : undefined;
    if (indexed && (yield* matchTheirFiles(store, yield* newestKept(indexed, policy)))) this.listed = indexed;
    else {
      index.distrustAll();
      this.listed = yield* list();
    }
    if (index.isUnsaved && !this.settings.dryRun) yield* faultOf(tryCompact(store, index));
    return this.listed;
  }

  private *settledAmong({ table, pending }: View): Op<Entry[]> {
    this.pending = [...pending.keys()].flatMap((id) => table.entries.get(id) ?? []);
    const entries = yield* table.select(EVERY_RUN, Infinity);
    return pending.size === 0 ? entries : entries.filter(({ runId }) => !pending.has(runId));
  }

  /** A writer that was about to use one of these folders makes it again. */
  *removeEmptyFolders(): Op<void> {
    for (const dir of this.maybeEmpty) {
      if (dir !== FLAT && dir !== CONTEXTS && dir !== WORKSPACES) yield* faultOf(sys.rmdir(flowPath(this.store, dir)));
    }
  }
}

/** The runs that fill the policy's `maxKeep` and `minKeep`, and so push others out. None if it removes no run. */
function* newestKept(runs: readonly Entry[], policy: SweepPolicy): Op<Entry[]> {
  const wanted = Math.max(policy.maxKeep ?? 0, policy.minKeep ?? DEFAULT_MIN_KEEP);
  const now = yield* sys.now();
  const kept: Entry[] = [];
  let rank = 0;
  let counted = 0;
  let selectsAny = false;
  yield* visitAll(runs, (run) => {
    if (!covers(policy, run.status) || protectionOf(run) || policy.spares?.(run)) return;
    selectsAny ||= limitByRank(policy, rank++, now - run.updatedAt) !== undefined;
    if (counted >= wanted) return;
    kept.push(run);
    // A protected child does not count towards `maxKeep`.
    if (run.parentRunId === undefined) counted++;
  });
  return selectsAny ? kept : [];
}

function* matchTheirFiles(store: Store, runs: readonly Entry[]): Op<boolean> {
  for (let start = 0; start < runs.length; start += STATS_AT_ONCE) {
    const batch = runs.slice(start, start + STATS_AT_ONCE);
    const paths = batch.map(({ dir, runId }) => runPath(store, dir, runId));
    const stats = yield* tolerate(["EACCES", "ELOOP"], sys.lstatAll(paths));
    if (!batch.every((run, slot) => stats?.[slot] && describes(run, run.dir, stats[slot]))) return false;
  }
  return true;
}
