// One process's way into the index: it keeps a view current, decides when to check it against the files, and saves it.

import { aborted, isStoreError, timedOut } from "../../core/errors.js";
import { KIB, type RunId, SMALL_STORE_RUNS, type WaitOptions } from "../../core/index.js";
import type { Selection } from "../../core/runs/query.js";
import { type Context, isVisitor, listRoot, lockWait, prepareToWrite } from "../context.js";
import { isFormatCurrent } from "../format.js";
import { indexPath } from "../layout.js";
import { type LockWait, underLock } from "../lock/index.js";
import { failedWith, faultOf, type Op, sys } from "../sys/index.js";
import { compact } from "./compact.js";
import type { Entry } from "./entry.js";
import { compareTo } from "./order.js";
import { foldersStamp, reconcile } from "./reconcile.js";
import { planRefresh, type RefreshOptions } from "./refresh-plan.js";
import { type DamageCache, followLogs, type IndexState, resolvePending } from "./reread.js";
import { hasMore } from "./snapshot.js";
import { follow, openView, readSnapshot, type View } from "./view.js";

/** A large store is checked against its files once a minute, or less often so as to take under 0.2% of the time. */
const RECONCILE_MS = 60_000;
const RECONCILE_MS_PER_RUN = 6;
/** With a watcher's poll on top, an edit in a small store shows within two seconds. */
const SMALL_RECONCILE_MS = 1200;
/** Holds a page of 50 ordinary entries. */
const FIRST_PIECE_BYTES = 24 * KIB;
const RETRY_SAVING_MS = 5000;

/** Hears of each run whose entry has changed, or with no id that any may have. */
export type Listener = (id?: RunId) => void;

export class RunIndex {
  readonly listeners = new Set<Listener>();
  private view?: View;
  private readonly damage: DamageCache = new Map();
  /** When the files of a small store were last checked for edits. */
  private checkedAt = -Infinity;
  private hasListed = false;
  private idleAt = -Infinity;
  private saveFailedAt = -Infinity;

  constructor(private readonly store: Context) {}

  /** Whether all summaries are in memory already. */
  get isLoaded(): boolean {
    return this.view !== undefined && !hasMore(this.view.reader);
  }

  hint<T>(wait: WaitOptions, body: (view: View) => Op<T>): Op<T> {
    return this.use({ read: "all", quick: true, glance: true, lookOnly: true }, wait, body);
  }

  current<T>(wait: WaitOptions, body: (view: View) => Op<T>): Op<T> {
    return this.use({ read: "all", quick: true, mayLag: true, lookOnly: true }, wait, body);
  }

  /** Runs `body` on a current view that nothing else changes meanwhile. */
  *use<T>(need: RefreshOptions, options: WaitOptions, body: (view: View) => Op<T>): Op<T> {
    const leave = yield* this.enter(options);
    try {
      const { view } = yield* this.refresh(need);
      if (view.unsaved && !need.lookOnly) yield* this.saveQuietly(view);
      return yield* body(this.view ?? view);
    } finally {
      leave();
    }
  }

  /** The first `count` selected entries, newest first. Reads no more of the snapshot than that takes. */
  select(selection: Selection, count: number, options: WaitOptions): Op<Entry[]> {
    const read = selection.orderBy === "updatedAt" && !selection.ascending && count < Infinity ? "page" : "all";
    return this.use({ read }, options, (view) => this.selectFrom(view, selection, count));
  }

  /** Call before a listing. The first shows edited files, even if a sweep or a recovery has looked for them before. */
  beginListing(): void {
    if (!this.hasListed) this.checkedAt = -Infinity;
    this.hasListed = true;
  }

  /** Whether the run's entry may be out of date. */
  isPending(id: RunId): boolean {
    return this.view?.pending.has(id) === true;
  }

  /** Makes the next use look at this run's file. */
  markPending({ runId, dir }: Pick<Entry, "runId" | "dir">): void {
    if (this.view && !this.view.pending.has(runId)) this.view.pending.set(runId, { dir });
  }

  /** Makes the next use read this run's file, even if its entry seems to describe it. */
  distrust(id: RunId): void {
    const dir = this.view?.table.entries.get(id)?.dir;
    if (dir !== undefined && !this.view?.pending.has(id)) this.view?.pending.set(id, { dir, mustRead: true });
  }

  /** Writes `index.json` anew. */
  *compact(need: RefreshOptions, wait: LockWait): Op<void> {
    const leave = yield* this.enter({ signal: wait.signal });
    try {
      yield* this.compactNow(need, wait);
    } finally {
      leave();
    }
  }

  private *enter({ timeoutMs = Infinity, signal }: WaitOptions): Op<() => void> {
    const leave = yield* sys.lockKey(this, timeoutMs, signal);
    if (leave) return leave;
    if (signal?.aborted) throw aborted(signal);
    throw timedOut(timeoutMs, "another call to finish reading or rebuilding the index");
  }

  private *selectFrom(first: View, selection: Selection, count: number): Op<Entry[]> {
    for (let view = first, pieces = 0; ; pieces++) {
      const found = yield* view.table.select(selection, count);
      const horizon = view.reader.last;
      if (!hasMore(view.reader) || (horizon && horizon.updatedAt < selection.since)) return found;
      const last = found[count - 1];
      if (last && horizon && compareTo(last, "updatedAt", horizon.updatedAt, horizon.runId) >= 0) return found;
      const read = yield* readSnapshot(this.store, view, pieces < 3 ? FIRST_PIECE_BYTES * 4 ** pieces : undefined);
      if (!read || view.suspect) view = (yield* this.refresh({ read: "all" })).view;
    }
  }

  private *refresh(need: RefreshOptions): Op<IndexState> {
    const { store, damage } = this;
    const earlier = this.view;
    for (;;) {
      const view = yield* this.currentView(need);
      const large = (view.manifest?.count ?? 0) > SMALL_STORE_RUNS;
      const isDue = large && need.read !== "journal" && !need.reconcile && (yield* this.isDue(view));
      const { readsSnapshot } = planRefresh(need, { suspect: view.suspect, small: !large, checkIsDue: isDue });
      if (readsSnapshot && !(yield* readSnapshot(store, view))) continue;

      const state = { store, view, damage };
      if (view.pending.size > 0 && !need.glance) yield* resolvePending(state);
      const small = !hasMore(view.reader) && view.table.entries.size <= SMALL_STORE_RUNS;
      const now = yield* sys.monotonic();
      const facts = {
        suspect: view.suspect,
        small,
        checkIsDue: isDue || (small && now - this.checkedAt > SMALL_RECONCILE_MS * (need.quick ? 8 : 1)),
      };
      const { check } = planRefresh(need, facts);
      if (check !== "none") yield* reconcile(state, { edits: check === "files", earlier: earlier?.table.entries });
      if (check === "files") this.checkedAt = now;
      view.unsaved ||= planRefresh(need, { ...facts, small: view.table.entries.size <= SMALL_STORE_RUNS }).save;
      if (view.table.live.size > 0 && !need.glance) yield* followLogs(state);
      return state;
    }
  }

  private *currentView(need: RefreshOptions): Op<View> {
    const known = this.view;
    // A view that fails half way through its journals cannot be carried on.
    this.view = undefined;
    if (known && (yield* follow(this.store, known, need))) {
      this.view = known;
      return known;
    }
    const view = yield* openView(this.store);
    view.table.listeners.push((id) => this.notify(id));
    this.view = view;
    this.notify();
    return view;
  }

  private notify(id?: RunId): void {
    for (const listener of this.listeners) listener(id);
  }

  private *isDue({ manifest, reconciled }: View): Op<boolean> {
    const now = yield* sys.now();
    // A reader that cannot save the result would repeat the check at every start, so only one that lasts makes it.
    if (this.store.readOnly && this.idleAt === -Infinity) this.idleAt = now;
    // Processes differ in their haste, so that one makes the check and saves it before the others would begin.
    const haste = 1 - ((yield* sys.self()).identity.pid % 31) / 200;
    const periodMs = haste * Math.max(RECONCILE_MS, (manifest?.count ?? 0) * RECONCILE_MS_PER_RUN);
    const at = reconciled?.at ?? manifest?.reconciledAt ?? 0;
    if (Math.abs(now - at) < periodMs || Math.abs(now - this.idleAt) < RECONCILE_MS) return false;
    if ((yield* foldersStamp(this.store)) !== (reconciled?.folders ?? manifest?.folders)) return true;
    this.idleAt = now;
    return false;
  }

  private *compactNow(need: RefreshOptions, wait: LockWait): Op<void> {
    const { store } = this;
    yield* prepareToWrite(store);
    yield* underLock(`${indexPath(store)}.lock`, wait, (lock) => compact(store, lock, () => this.refresh(need)));
  }

  /** A listing must not lock earlier releases out. */
  private *compactUnlessUpgrading(): Op<void> {
    const { store } = this;
    if ((yield* listRoot(store)).hasMeta && !(yield* isFormatCurrent(store))) return;
    yield* this.compactNow({ read: "all" }, lockWait(store, { timeoutMs: 0 }));
  }

  /** A listing is right without this, so a store that is busy or cannot be written to is left as it is. */
  private *saveQuietly(view: View): Op<void> {
    const { store } = this;
    const now = yield* sys.monotonic();
    const empty = view.table.entries.size === 0 && !view.snapshot;
    if (store.readOnly || empty || now - this.saveFailedAt < RETRY_SAVING_MS || (yield* isVisitor(store))) return;
    const fault = yield* faultOf(this.compactUnlessUpgrading());
    if (!fault) return;
    const expected =
      failedWith(fault, ["EACCES", "EPERM", "EROFS"]) ||
      isStoreError(fault, "LOCK_TIMEOUT", "LOCK_DEADLOCK", "FORMAT_TOO_NEW", "UPGRADE_BLOCKED");
    if (!expected && this.saveFailedAt === -Infinity) warnNotWritten(store, fault);
    this.saveFailedAt = now;
    yield* this.refresh({ read: "all" });
  }
}

export function warnNotWritten(store: Context, fault: Error): void {
  const message = `the index could not be written, which makes listing slower: ${fault.message}`;
  store.warn({ code: "INDEX_NOT_WRITTEN", message, path: indexPath(store) });
}
