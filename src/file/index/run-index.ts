// One process's view of the index, in two kinds of freshness. Neither writes anything, or takes a lock on disk.
//
// - A hint has what the journal has confirmed. It may miss writes that are under way, and checkpoints.
// - A current view has every write and checkpoint that was committed before the call.
//
// Other programs change run files without the journal. A current view finds those changes by checking its entries
// against the files now and then. A listing is a current view that does so more often, if the store is small.

import { aborted, timedOut } from "../../core/errors.js";
import { KIB, type RunId, SMALL_STORE_RUNS, type WaitOptions } from "../../core/index.js";
import type { Selection } from "../../core/runs/query.js";
import type { Context } from "../context.js";
import { type Op, sys } from "../sys/index.js";
import type { Entry } from "./entry.js";
import { compareTo } from "./order.js";
import { foldersStamp, reconcile } from "./reconcile.js";
import { type DamageCache, followLogs, type IndexState, resolvePending } from "./reread.js";
import { hasMore } from "./snapshot.js";
import { follow, openView, readSnapshot, type View } from "./view.js";

/** A large store is checked against its files once a minute, or less often so as to take under 0.2% of the time. */
const LARGE_CHECK_MS = 60_000;
const LARGE_CHECK_MS_PER_RUN = 6;
const SMALL_CHECK_MS = 10_000;
/** With a watcher's poll on top, an edit in a small store shows within two seconds. */
const LISTING_CHECK_MS = 1200;
/** Holds a page of 50 ordinary entries. */
const FIRST_PIECE_BYTES = 24 * KIB;

/** Hears of each run whose entry has changed, or with no id that any may have. */
export type Listener = (id?: RunId) => void;

type Body<T> = (view: View) => Op<T>;

export class RunIndex {
  readonly listeners = new Set<Listener>();
  private view?: View;
  /** The entries of a view that was given up. They spare reading the files that they still describe. */
  private earlier?: ReadonlyMap<RunId, Entry>;
  private readonly damage: DamageCache = new Map();
  /** When a small store's files were last checked, by the monotonic clock: at all, and for a listing. */
  private readonly checkedAt = { current: -Infinity, listing: -Infinity };
  /** When a large store's folders were last found unchanged. */
  private idleAt = -Infinity;
  private mustCheck = false;

  constructor(private readonly store: Context) {}

  /** Whether all entries are in memory already. */
  get isLoaded(): boolean {
    return this.view !== undefined && !hasMore(this.view.reader);
  }

  /** Whether the view has learnt something that a compaction would spare other processes. */
  get isUnsaved(): boolean {
    return this.view?.unsaved === true && (this.view.table.entries.size > 0 || this.view.snapshot !== undefined);
  }

  /** Runs `body` on a hint. Like the methods below, it lets nothing else change the view meanwhile. */
  hint<T>(wait: WaitOptions, body: Body<T>): Op<T> {
    return this.use(wait, this.hinted(), body);
  }

  current<T>(wait: WaitOptions, body: Body<T>): Op<T> {
    return this.use(wait, this.refresh("current", true), body);
  }

  listing<T>(wait: WaitOptions, body: Body<T>): Op<T> {
    return this.use(wait, this.refresh("listing", true), body);
  }

  /** The first `count` selected entries of a listing. Reads no more of the snapshot than that takes. */
  select(selection: Selection, count: number, wait: WaitOptions): Op<Entry[]> {
    const isNewestFirst = selection.orderBy === "updatedAt" && !selection.ascending;
    const refreshing = this.refresh("listing", !isNewestFirst || count === Infinity);
    return this.use(wait, refreshing, (view) => this.selectFrom(view, selection, count));
  }

  /** A current view that reads the snapshot only if it must check it. A compaction copies the unread part. */
  changes<T>(wait: WaitOptions, body: Body<T>): Op<T> {
    return this.use(wait, this.refreshChanges(), body);
  }

  /** Makes the next current view read this run's file, even if its entry seems to describe it. */
  distrust(id: RunId): void {
    const dir = this.view?.table.entries.get(id)?.dir;
    if (dir !== undefined && !this.view?.pending.has(id)) this.view?.pending.set(id, { dir, mustRead: true });
  }

  /** Makes the next view check every entry against its file's metadata. */
  distrustAll(): void {
    this.mustCheck = true;
  }

  /** Makes the next listing of a small store check the files, however recently one did. */
  expireListing(): void {
    this.checkedAt.listing = -Infinity;
  }

  private *use<T>({ timeoutMs = Infinity, signal }: WaitOptions, refreshing: Op<View>, body: Body<T>): Op<T> {
    const leave = yield* sys.lockKey(this, timeoutMs, signal);
    if (!leave) {
      throw signal?.aborted ? aborted(signal) : timedOut(timeoutMs, "another call to finish reading the index");
    }
    try {
      return yield* body(yield* refreshing);
    } finally {
      this.earlier = undefined;
      leave();
    }
  }

  private *hinted(): Op<View> {
    const view = yield* this.readJournal(true);
    const isUsable = (yield* readSnapshot(this.store, view)) && !view.suspect;
    return isUsable ? view : yield* this.refresh("current", true);
  }

  private *refreshChanges(): Op<View> {
    const view = yield* this.readJournal(false);
    if (view.suspect || this.mustCheck) return yield* this.refresh("current", true);
    yield* resolvePending(this.stateOf(view));
    yield* followLogs(this.stateOf(view));
    return view;
  }

  /** Unless `isWhole`, the snapshot of a large store stays unread. */
  private *refresh(purpose: "current" | "listing", isWhole: boolean): Op<View> {
    const view = yield* this.readJournal(false);
    const isLarge = (view.manifest?.count ?? 0) > SMALL_STORE_RUNS;
    const isDue = isLarge && (yield* this.isLargeCheckDue(view));
    const readsAll = isWhole || !isLarge || isDue || view.suspect || this.mustCheck;
    if (readsAll && !(yield* readSnapshot(this.store, view))) return yield* this.refresh(purpose, isWhole);

    const state = this.stateOf(view);
    if (view.pending.size > 0) yield* resolvePending(state);
    const isSmall = !hasMore(view.reader) && view.table.entries.size <= SMALL_STORE_RUNS;
    const isCostly = isDue || view.suspect;
    if (isCostly || this.mustCheck || (isSmall && (yield* this.isSmallCheckDue(purpose)))) {
      const now = yield* sys.monotonic();
      yield* reconcile(state, { edits: true, earlier: this.earlier });
      this.checkedAt.current = this.checkedAt[purpose] = now;
      this.mustCheck = false;
      view.unsaved ||= isCostly && view.table.entries.size > SMALL_STORE_RUNS;
    } else if (isSmall && purpose === "listing") yield* reconcile(state, { edits: false, earlier: this.earlier });
    // No checkpoint that is only in a log changes a status, a parent or a place in the queue.
    if (purpose === "listing" && view.table.live.size > 0) yield* followLogs(state);
    return view;
  }

  private *selectFrom(first: View, selection: Selection, count: number): Op<Entry[]> {
    for (let view = first, pieces = 0; ; pieces++) {
      const found = yield* view.table.select(selection, count);
      const horizon = view.reader.last;
      if (!hasMore(view.reader) || (horizon && horizon.updatedAt < selection.since)) return found;
      const last = found[count - 1];
      if (last && horizon && compareTo(last, "updatedAt", horizon.updatedAt, horizon.runId) >= 0) return found;
      const read = yield* readSnapshot(this.store, view, pieces < 3 ? FIRST_PIECE_BYTES * 4 ** pieces : undefined);
      if (!read || view.suspect) view = yield* this.refresh("listing", true);
    }
  }

  private *readJournal(isHint: boolean): Op<View> {
    const known = this.view;
    // A view that fails half way through its journals cannot be carried on.
    this.view = undefined;
    if (known && (yield* follow(this.store, known, isHint))) {
      this.view = known;
      return known;
    }
    this.earlier ??= known?.table.entries;
    const view = yield* openView(this.store);
    view.table.listeners.push((id) => this.notify(id));
    this.view = view;
    this.notify();
    return view;
  }

  private stateOf(view: View): IndexState {
    return { store: this.store, view, damage: this.damage };
  }

  private notify(id?: RunId): void {
    for (const listener of this.listeners) listener(id);
  }

  private *isSmallCheckDue(purpose: "current" | "listing"): Op<boolean> {
    const periodMs = purpose === "listing" ? LISTING_CHECK_MS : SMALL_CHECK_MS;
    return (yield* sys.monotonic()) - this.checkedAt[purpose] > periodMs;
  }

  private *isLargeCheckDue({ manifest, reconciled }: View): Op<boolean> {
    const now = yield* sys.now();
    // A read-only store cannot save the result. It waits one period, so that short-lived readers never check.
    if (this.store.readOnly && this.idleAt === -Infinity) this.idleAt = now;
    // Periods differ by pid, so that one process makes the check and saves it before the others would begin.
    const jitter = 1 - ((yield* sys.self()).identity.pid % 31) / 200;
    const periodMs = jitter * Math.max(LARGE_CHECK_MS, (manifest?.count ?? 0) * LARGE_CHECK_MS_PER_RUN);
    const at = reconciled?.at ?? manifest?.reconciledAt ?? 0;
    if (Math.abs(now - at) < periodMs || Math.abs(now - this.idleAt) < LARGE_CHECK_MS) return false;
    if ((yield* foldersStamp(this.store)) !== (reconciled?.folders ?? manifest?.folders)) return true;
    this.idleAt = now;
    return false;
  }
}
