// One process's way into the index: it keeps a view current, decides when to check it against the files, and saves it.
import { underLock, type Wait } from "../lock/take.js";
import { aborted, isStoreError, timedOut } from "../model/errors.js";
import type { RunId } from "../model/ids.js";
import { indexPath } from "../model/layout.js";
import { KIB, SMALL_STORE_RUNS } from "../model/limits.js";
import type { WaitOptions } from "../model/options.js";
import type { Selection } from "../model/query.js";
import { prepareToWrite, type Site, waitFor } from "../runs/site.js";
import { failedWith, faultOf } from "../sys/failure.js";
import { type Op, sys } from "../sys/op.js";
import { hasMore } from "./checkpoint.js";
import { compact } from "./compact.js";
import type { Entry } from "./entry.js";
import { compareTo } from "./order.js";
import { lookOfFolders, reconcile } from "./reconcile.js";
import { followLogs, type Oddities, type Pass, settleDoubts } from "./reread.js";
import { follow, openView, readOn, type View } from "./view.js";

/** A large store is checked against its files once a minute, or less often so as to take under 0.2% of the time. */
const RECONCILE_MS = 60_000;
const RECONCILE_MS_PER_RUN = 6;
/** Holds a page of 50 ordinary entries. */
const FIRST_PIECE_BYTES = 24 * KIB;
const RETRY_SAVING_MS = 5000;

export interface Need {
  /** `page` reads the checkpoint only if the store is small, and `journal` only if it is suspect. */
  readonly read: "journal" | "page" | "all";
  /** Checks every entry against its file's metadata, however recently that was done. */
  readonly reconcile?: boolean;
  /** Leaves the files of the index as they are, even if they are wrong. */
  readonly lookOnly?: boolean;
}

/** Hears of each run whose entry has changed, or with no id that any may have. */
export type Listener = (id?: RunId) => void;

export class Catalog {
  readonly listeners = new Set<Listener>();
  private view?: View;
  private readonly oddities: Oddities = new Map();
  private hasLookedForEdits = false;
  private hasListed = false;
  private idleAt = -Infinity;
  private saveFailedAt = -Infinity;

  constructor(private readonly site: Site) {}

  /** Whether all summaries are in memory already. */
  get isLoaded(): boolean {
    return this.view !== undefined && !hasMore(this.view.reader);
  }

  /** Runs `body` on a current view that nothing else changes meanwhile. */
  *use<T>(need: Need, options: WaitOptions, body: (view: View) => Op<T>): Op<T> {
    const leave = yield* this.enter(options);
    try {
      const { view } = yield* this.catchUp(need);
      if (view.unsaved && !need.lookOnly) yield* this.saveQuietly(view);
      return yield* body(this.view ?? view);
    } finally {
      leave();
    }
  }

  /** The first `count` selected entries, newest first. Reads no more of the checkpoint than that takes. */
  select(selection: Selection, count: number, options: WaitOptions): Op<Entry[]> {
    const read = selection.orderBy === "updatedAt" && count < Infinity ? "page" : "all";
    return this.use({ read }, options, (view) => this.selectFrom(view, selection, count));
  }

  /** Call before a listing. The first shows edited files, even if a sweep or a recovery has looked for them before. */
  beginListing(): void {
    this.hasLookedForEdits &&= this.hasListed;
    this.hasListed = true;
  }

  /** Makes the next use look at this run's file. */
  doubt({ runId, dir }: Pick<Entry, "runId" | "dir">): void {
    if (this.view && !this.view.doubts.has(runId)) this.view.doubts.set(runId, { dir });
  }

  /** Writes `index.json` anew. */
  *compact(need: Need, wait: Wait): Op<void> {
    const leave = yield* this.enter({ signal: wait.signal });
    try {
      yield* this.compactNow(need, wait);
    } finally {
      leave();
    }
  }

  private *enter({ timeoutMs = Infinity, signal }: WaitOptions): Op<() => void> {
    const leave = yield* sys.enter(this, timeoutMs, signal);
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
      const read = yield* readOn(this.site, view, pieces < 3 ? FIRST_PIECE_BYTES * 4 ** pieces : undefined);
      if (!read || view.suspect) view = (yield* this.catchUp({ read: "all" })).view;
    }
  }

  private *catchUp(need: Need): Op<Pass> {
    const { site, oddities } = this;
    const earlier = this.view;
    for (;;) {
      const view = yield* this.currentView();
      const large = (view.seal?.count ?? 0) > SMALL_STORE_RUNS;
      const edits = need.reconcile || view.suspect || (need.read !== "journal" && large && (yield* this.isDue(view)));
      const whole = edits || need.read === "all" || (need.read === "page" && !large);
      if (whole && !(yield* readOn(site, view))) continue;

      const pass = { site, view, oddities };
      if (view.doubts.size > 0) yield* settleDoubts(pass);
      const small = !hasMore(view.reader) && view.table.entries.size <= SMALL_STORE_RUNS;
      if (edits || view.suspect || (small && !this.hasLookedForEdits)) {
        const wasSuspect = view.suspect;
        yield* reconcile(pass, { edits: true, earlier: earlier?.table.entries });
        this.hasLookedForEdits = true;
        // Other processes would each repeat this work, and in a large store that matters.
        view.unsaved ||= view.table.entries.size > SMALL_STORE_RUNS && (wasSuspect || !need.reconcile);
      } else if (small) yield* reconcile(pass, { edits: false });
      if (view.table.live.size > 0) yield* followLogs(pass);
      return pass;
    }
  }

  private *currentView(): Op<View> {
    const known = this.view;
    // A view that fails half way through its journals cannot be carried on.
    this.view = undefined;
    if (known && (yield* follow(this.site, known))) {
      this.view = known;
      return known;
    }
    const view = yield* openView(this.site);
    view.table.onChange = (id) => this.tell(id);
    this.view = view;
    this.tell();
    return view;
  }

  private tell(id?: RunId): void {
    for (const listener of this.listeners) listener(id);
  }

  private *isDue({ seal, reconciled }: View): Op<boolean> {
    const now = yield* sys.now();
    // A reader that cannot save the result would repeat the check at every start, so only one that lasts makes it.
    if (this.site.readOnly && this.idleAt === -Infinity) this.idleAt = now;
    const periodMs = Math.max(RECONCILE_MS, (seal?.count ?? 0) * RECONCILE_MS_PER_RUN);
    const at = reconciled?.at ?? seal?.reconciledAt ?? 0;
    if (Math.abs(now - at) < periodMs || Math.abs(now - this.idleAt) < RECONCILE_MS) return false;
    if ((yield* lookOfFolders(this.site)) !== (reconciled?.folders ?? seal?.folders)) return true;
    this.idleAt = now;
    return false;
  }

  private *compactNow(need: Need, wait: Wait): Op<void> {
    const { site } = this;
    yield* prepareToWrite(site);
    yield* underLock(`${indexPath(site)}.lock`, wait, (lock) => compact(site, lock, () => this.catchUp(need)));
  }

  /** A listing is right without this, so a store that is busy or cannot be written to is left as it is. */
  private *saveQuietly(view: View): Op<void> {
    const { site } = this;
    const now = yield* sys.monotonic();
    const empty = view.table.entries.size === 0 && !view.index;
    if (site.readOnly || empty || now - this.saveFailedAt < RETRY_SAVING_MS) return;
    const fault = yield* faultOf(this.compactNow({ read: "all" }, waitFor(site, { timeoutMs: 0 })));
    if (!fault) return;
    const expected =
      failedWith(fault, ["EACCES", "EPERM", "EROFS"]) ||
      isStoreError(fault, "LOCK_TIMEOUT", "LOCK_DEADLOCK", "FORMAT_TOO_NEW");
    if (!expected && this.saveFailedAt === -Infinity) warnNotWritten(site, fault);
    this.saveFailedAt = now;
    yield* this.catchUp({ read: "all" });
  }
}

export function warnNotWritten(site: Site, fault: Error): void {
  const message = `the index could not be written, which makes listing slower: ${fault.message}`;
  site.warn({ code: "INDEX_NOT_WRITTEN", message, path: indexPath(site) });
}
