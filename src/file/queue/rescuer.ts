// The rescuer does the work that no living process is responsible for. Inside a worker's `claimNext`, it:
//
// - recovers the runs whose owners have died;
// - reviews the runs that the index proposes: past their deadline, replaced, left by a failed parent, or due to wake;
// - carries on with the trees that are being cancelled.
//
// An ordinary round looks only at what has changed in the index, and probes each owning process once. A full round,
// made every so often, also reads every claim and every tree's record, since those can change without the index.

import { isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import { isBusy, judgeClaim, type LockRecord } from "../lock/index.js";
import { continueTree, isTreeWaiting, treesInProgress } from "../state/cancel-tree.js";
import type { Committed } from "../state/commit.js";
import { BRIEFLY, followUp, review } from "../state/transition.js";
import { cancelledRoots } from "../state/trees.js";
import { currentQueue, type QueueView } from "../state/view.js";
import type { Store } from "../store.js";
import { faultOf, isFault, type Op, sys } from "../sys/index.js";
import { ClaimCache } from "./groups.js";
import { Owners } from "./owners.js";
import { concernsOneRun, recoverRun } from "./recover.js";

/** The gap between two full rounds is long enough for them to take this share of a worker's time, within these bounds. */
const FULL_ROUND_SHARE = 0.02;
const MIN_FULL_ROUND_GAP_MS = 150;
const MAX_FULL_ROUND_GAP_MS = 5000;
/** A worker that finds runs to take spends at most this share of its time on ordinary rounds, over this period. */
const ROUND_SHARE = 0.01;
const ROUND_PERIOD_MS = 2000;

export class Rescuer {
  readonly claims: ClaimCache;
  /** The runs that have a dead owner and cannot be read. They do not count against their groups' limits. */
  readonly unrecoverable = new Set<RunId>();
  private readonly owners = new Owners();
  /** Runs whose claims the next round is to read. */
  private readonly doubted = new Set<RunId>();
  private readonly reported = new Map<RunId, number | undefined>();
  private fullRoundAt = -Infinity;
  /** `runIfDue` makes no ordinary round before this time, which keeps them within `ROUND_SHARE`. */
  private nextRoundAt = -Infinity;

  /** `isOurs` says whether this store has a session for the run. */
  constructor(
    private readonly store: Store,
    private readonly isOurs: (id: RunId) => boolean,
  ) {
    this.claims = new ClaimCache(store);
  }

  /** Has the next round read this run's claim. */
  doubt(id: RunId): void {
    this.doubted.add(id);
  }

  /** A death changes no file, so a waiting worker asks this between its polls. It looks at no file either. */
  hasOwnerDied(): Op<boolean> {
    return this.owners.hasOneDied();
  }

  /** Makes a round, unless rounds have used up their share of the time. */
  *runIfDue(view: QueueView, wait: WaitOptions): Op<QueueView> {
    const began = yield* sys.monotonic();
    if (began < this.nextRoundAt && began < this.fullRoundAt) return view;
    const isFull = began >= this.fullRoundAt;
    const after = yield* this.run(isFull ? yield* currentQueue(this.store, wait) : view, wait);
    const costMs = isFull ? 0 : (yield* sys.monotonic()) - began;
    this.nextRoundAt = Math.min(
      Math.max(this.nextRoundAt, began - ROUND_PERIOD_MS) + costMs / ROUND_SHARE,
      this.fullRoundAt,
    );
    return after;
  }

  /** Makes a round, and returns a view that shows what it has done. */
  *run(view: QueueView, { signal }: WaitOptions, mayBeFull = true): Op<QueueView> {
    const wait = { ...BRIEFLY, signal };
    const began = yield* sys.monotonic();
    const isFull = mayBeFull && began >= this.fullRoundAt;
    // Set at once, so that this store's other calls do not begin full rounds beside this one.
    if (isFull) this.fullRoundAt = began + MIN_FULL_ROUND_GAP_MS;
    const count =
      (yield* this.recoverDead(view, wait, isFull)) + (yield* finishEffects(this.store, view, wait, isFull));
    if (isFull) {
      const now = yield* sys.monotonic();
      this.fullRoundAt =
        now + Math.min(MAX_FULL_ROUND_GAP_MS, MIN_FULL_ROUND_GAP_MS + (now - began) / FULL_ROUND_SHARE);
    }
    return count > 0 ? yield* currentQueue(this.store, { signal }) : view;
  }

  /** Returns how many runs had a dead owner. */
  private *recoverDead(view: QueueView, wait: WaitOptions, isFull: boolean): Op<number> {
    const { store, owners, doubted, unrecoverable } = this;
    const isClaimed = (id: RunId) => view.claimed.get(view.entries.get(id)?.group as string)?.has(id) === true;
    const ids = new Set([...doubted, ...view.newClaims, ...(yield* owners.takeDoubtful(store, isClaimed))]);
    doubted.clear();
    view.newClaims.clear();
    if (isFull) {
      for (const id of yield* this.claims.list()) ids.add(id);
      for (const group of view.claimed.values()) for (const id of group) ids.add(id);
    }
    // A run outside the queue is left to `recoverRuns`.
    const isOfQueue = (id: RunId, claim?: LockRecord) => claim?.record?.group ?? view.entries.get(id)?.attempt;
    const claims = yield* this.claims.read([...ids].filter((id) => !this.isOurs(id)));
    const dead = new Set<RunId>();
    for (const [id, claim] of claims) {
      if (!(claim ? isOfQueue(id, claim) : isClaimed(id))) continue;
      if (!claim || (yield* judgeClaim(store, claim)).verdict.ownerIsGone) dead.add(id);
      else owners.add(id, claim);
    }
    for (const id of dead) {
      const outcome = yield* this.forOneRun(view, id, recoverRun(store, id, wait));
      if (outcome === "unusable") unrecoverable.add(id);
      else unrecoverable.delete(id);
      if (outcome === "busy") doubted.add(id);
      store.index.distrust(id);
    }
    return dead.size;
  }

  /** What is wrong with one run must not stop a worker. It is reported once for each version of the run. */
  *forOneRun<T>(view: QueueView, runId: RunId, op: Op<T>): Op<T | "busy" | "unusable" | undefined> {
    try {
      return yield* op;
    } catch (error) {
      if (isFault(error) && isBusy(error)) return "busy";
      if (isStoreError(error, "RUN_CLAIMED", "RUN_NOT_FOUND")) return undefined;
      if (!concernsOneRun(error)) throw error;
      const version = view.entries.get(runId)?.updatedAt;
      if (!this.reported.has(runId) || this.reported.get(runId) !== version)
        this.store.warn({ code: "NOT_RECOVERED", message: error.message, path: error.path, runId });
      this.reported.set(runId, version);
      return "unusable";
    }
  }
}

/**
 * Carries on with cancelled trees and due reviews, which their own processes may have left undone. Returns how many
 * decisions it made. Without `readsAll`, it skips the trees that the index shows to be waiting for an owner.
 */
export function* finishEffects(store: Store, view: QueueView, wait: WaitOptions, readsAll: boolean): Op<number> {
  const commits: Committed[] = [];
  const onCommit = (committed: Committed): void => void commits.push(committed);
  const roots = yield* cancelledRoots(store);
  for (const root of treesInProgress(store).keys()) if (!roots.has(root)) treesInProgress(store).delete(root);
  for (const root of roots)
    if (readsAll || !isTreeWaiting(store, root, view)) yield* faultOf(continueTree(store, root, { wait, onCommit }));
  view.expire(yield* sys.now());
  for (const id of [...view.toReview])
    if (view.toReview.has(id)) yield* faultOf(review(store, view, id, wait, onCommit));
  yield* followUp(store, commits);
  return commits.length;
}
