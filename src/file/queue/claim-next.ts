// Handing out the next run:
//
// 1. Catch up with the index, and finish what the dead have left: their runs, a parent to wake, a tree to cancel.
// 2. Take the first due run whose group is not full, and that no cancelled tree takes in.
// 3. Under its lock, read it. Unless it is still due, correct the index and go back to 2.
// 4. If a message was waking it and never arrived, let it wait again. If `cancelRun` has asked for its end, end
//    it. Either way go back to 2.
// 5. Claim it within its group's limit. The write that sets it running is the commit.
//
// The index only proposes. A worker first tries at a glance: it passes over the runs that others are writing, and so
// workers do not crowd the first run. Only the glance after step 1 asks whether those others are alive. A run whose lock
// is taken is tried again, with a short wait, once no other is left.
import { hashOfText } from "../../core/data/hash.js";
import { checkNotAborted, isStoreError, PROBE_MS, type RunId, type WaitOptions } from "../../core/index.js";
import { limitOf, type NextRequest } from "../../core/queue/requests.js";
import { concernsOneRun, recoverRun } from "../claims/recover.js";
import type { FileSession } from "../claims/session.js";
import { prepareToWrite } from "../context.js";
import type { Entry } from "../index/entry.js";
import { runLockPath } from "../layout.js";
import { isBusy, isHeld } from "../lock/index.js";
import { withRunLocked } from "../runs/locking.js";
import type { Store } from "../store.js";
import { isFault, type Op, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { type Filter, groupOfEntry, type Queued } from "./due-runs.js";
import { afterRunWrite, finishQueueWork } from "./follow-up.js";
import { countHolders, Owners, readClaims } from "./groups.js";
import { cancelledTrees, claimedRuns } from "./listings.js";
import { take } from "./take.js";
import { currentQueue, hintedQueue, type QueueView } from "./view.js";

/** Whoever holds a run's lock for longer is suspended, and the caller should hear that there is nothing to do now. */
const BUSY_WAIT_MS = 1000;
/** A worker that has runs to take leaves a gap between two rounds of step 1, which then takes this share of its time. */
const MIN_UPKEEP_GAP_MS = 150;
const MAX_UPKEEP_GAP_MS = 1000;
const UPKEEP_SHARE = 0.02;
const DUE_AT_ONCE = 2048;
/** More locked runs than this at the head of the queue are not those of other workers. */
const MAX_PASSED = 64;

export class Dispatcher {
  /** The runs that this store's other calls are trying just now. */
  private readonly trying = new Set<RunId>();
  private readonly reported = new Map<RunId, number>();
  private upkeepAt = -Infinity;
  /** As step 1 last found them. */
  private owners?: Owners;

  constructor(private readonly store: Store) {}

  /** Gives a session, or how soon a run may be due without any file changing. */
  *next(request: NextRequest, wait: WaitOptions): Op<FileSession | number> {
    const { store } = this;
    if (store.readOnly) yield* prepareToWrite(store);
    const session = (yield* sys.monotonic()) < this.upkeepAt ? yield* this.atAGlance(request, wait) : undefined;
    return session ?? (yield* this.thoroughly(request, wait));
  }

  /** A death changes no file, so a waiting worker asks this between its polls. */
  *hasOwnerDied(): Op<boolean> {
    return this.owners !== undefined && (yield* this.owners.hasOneDied());
  }

  /** With `judgesLocks`, a run is not passed over for the lock of a worker that has died. */
  private *atAGlance(request: NextRequest, wait: WaitOptions, judgesLocks = false): Op<FileSession | undefined> {
    const { store, trying } = this;
    const passed = new Set<RunId>();
    const full = new Set<string>();
    const isSkipped = ({ runId }: Queued) =>
      passed.has(runId) || trying.has(runId) || (!judgesLocks && store.index.isPending(runId));
    for (let view: QueueView | undefined; passed.size < MAX_PASSED; ) {
      if (!view) {
        view = yield* hintedQueue(store, wait);
        // A glance may lack a run that links another to a cancelled tree.
        if (view.wakeable.size > 0 || (yield* cancelledTrees(store)).length > 0) break;
      }
      const run = yield* this.propose(view, request, full, isSkipped);
      if (!run) break;
      passed.add(run.runId);
      const lockPath = runLockPath(store, run.dir, run.runId);
      if (yield* judgesLocks ? tolerate(UNREADABLE, isHeld(lockPath, store.leaseMs)) : sys.lstat(lockPath)) continue;
      const outcome = yield* this.attempt(run, request, wait, false);
      if (typeof outcome === "object") return outcome;
      if (outcome === "full") full.add(groupOfEntry(run));
      view = undefined;
    }
    return undefined;
  }

  private *thoroughly(request: NextRequest, wait: WaitOptions): Op<FileSession | number> {
    const { store } = this;
    const tried = new Set<RunId>();
    const busy = new Set<RunId>();
    const full = new Set<string>();
    let hasKeptUp = false;
    let isPatient = false;
    const began = yield* sys.monotonic();
    let view = yield* currentQueue(store, wait);
    for (let isStale = false; ; ) {
      checkNotAborted(wait.signal);
      if (isStale) view = yield* currentQueue(store, wait);
      isStale = true;
      const upkeepIsDue = (yield* sys.monotonic()) >= this.upkeepAt || view.wakeable.size > 0;
      const roots = yield* cancelledTrees(store);
      const isSkipped = ({ runId }: Queued) =>
        tried.has(runId) ||
        (!isPatient && (busy.has(runId) || this.trying.has(runId))) ||
        roots.some((root) => view.lineOf(runId).has(root));
      const run = upkeepIsDue && !hasKeptUp ? undefined : yield* this.propose(view, request, full, isSkipped);
      if (run) {
        const outcome = yield* this.attempt(run, request, wait, isPatient);
        if (typeof outcome === "object") return outcome;
        if (outcome === "full") full.add(groupOfEntry(run));
        if (outcome === "busy" && !isPatient) busy.add(run.runId);
        else tried.add(run.runId);
      } else if (!hasKeptUp) {
        hasKeptUp = true;
        if ((yield* this.keepUp(view, wait, began)) || roots.length > 0) view = yield* currentQueue(store, wait);
        // Meanwhile other workers have gone on, and this view's first runs are theirs.
        const hasWork = upkeepIsDue
          ? view.due.first({ flows: request.flows, isSkipped, isFull: () => false })
          : undefined;
        const session = hasWork ? yield* this.atAGlance(request, wait, true) : undefined;
        if (session) return session;
        isStale = hasWork !== undefined;
      } else if (!isPatient && busy.size + this.trying.size > 0) isPatient = true;
      else {
        const dueInMs = view.due.nextDueAt - (yield* sys.now());
        return tried.size > 0 ? Math.min(dueInMs, PROBE_MS) : dueInMs;
      }
    }
  }

  /** Step 1. Returns whether it found a dead owner, or a parent to wake. The look at the index before it counts from `began`. */
  private *keepUp(view: QueueView, wait: WaitOptions, began: number): Op<boolean> {
    const { store } = this;
    const briefly = { signal: wait.signal, timeoutMs: BUSY_WAIT_MS };
    const owners = new Owners(store);
    let hasFound = view.wakeable.size > 0;
    // A claim can outlive its run's last write, and on another host would then keep its place in its group for ever.
    const claimed = (yield* claimedRuns(store)).filter((id) => view.entries.get(id)?.attempt !== undefined);
    for (const [id, claim] of yield* readClaims(store, [...new Set([...view.running, ...claimed])])) {
      if (!(yield* owners.isGone(claim))) continue;
      hasFound = true;
      yield* this.forOneRun(view.entries.get(id), recoverRun(store, id, briefly));
      store.index.distrust(id);
    }
    this.owners = owners;
    yield* finishQueueWork(store, view, briefly);
    const now = yield* sys.monotonic();
    this.upkeepAt = now + Math.min(MAX_UPKEEP_GAP_MS, MIN_UPKEEP_GAP_MS + (now - began) / UPKEEP_SHARE);
    return hasFound;
  }

  /** `full` has the groups that an attempt has found full, which the index may not show. */
  private *propose(
    view: QueueView,
    request: NextRequest,
    full: ReadonlySet<string>,
    isSkipped: Filter["isSkipped"],
  ): Op<Queued | undefined> {
    const { store } = this;
    while (!view.due.advance(yield* sys.now(), DUE_AT_ONCE)) yield* sys.yieldToLoop();
    const { flows, concurrency } = request;
    if (!view.due.first({ flows, isSkipped, isFull: () => false })) return undefined;
    const limits = typeof concurrency === "object" ? Object.values(concurrency) : [concurrency ?? Infinity];
    const mayBeFull = limits.some((limit) => view.running.size >= limit);
    const counts = mayBeFull ? yield* countHolders(store, [...view.running]) : undefined;
    const isFull = (group: string) =>
      full.has(group) || (counts !== undefined && (counts.get(hashOfText(group)) ?? 0) >= limitOf(request, group));
    return view.due.first({ flows, isFull, isSkipped });
  }

  private *attempt(
    run: Queued,
    request: NextRequest,
    wait: WaitOptions,
    isPatient: boolean,
  ): Op<FileSession | "busy" | "full" | undefined> {
    const { store, trying } = this;
    const { runId } = run;
    const locking = { signal: wait.signal, timeoutMs: isPatient ? BUSY_WAIT_MS : 0 };
    trying.add(runId);
    try {
      const taking = withRunLocked(store, runId, locking, { mustExist: true }, (held) =>
        take(held, run, request, { signal: wait.signal, timeoutMs: BUSY_WAIT_MS }),
      );
      const taken = yield* this.forOneRun(run, taking);
      if (typeof taken === "string") return taken;
      if (taken) yield* afterRunWrite(store, runId, taken.written);
      else store.index.distrust(runId);
      return taken?.session;
    } finally {
      trying.delete(runId);
    }
  }

  /** What is wrong with one run must not stop a worker. It is reported once for each version of the run. */
  private *forOneRun<T>(entry: Entry | undefined, op: Op<T>): Op<T | "busy" | undefined> {
    try {
      return yield* op;
    } catch (error) {
      if (isFault(error) && isBusy(error)) return "busy";
      if (isStoreError(error, "RUN_CLAIMED", "RUN_NOT_FOUND")) return undefined;
      if (!concernsOneRun(error)) throw error;
      if (!entry || this.reported.get(entry.runId) === entry.updatedAt) return undefined;
      this.reported.set(entry.runId, entry.updatedAt);
      this.store.warn({ code: "NOT_RECOVERED", message: error.message, path: error.path, runId: entry.runId });
      return undefined;
    }
  }
}
