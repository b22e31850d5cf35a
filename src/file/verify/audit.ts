// What the checks of one `verify` share.

import { checkNotAborted, FLAT, type FlowDir, type Problem, type RunId } from "../../core/index.js";
import type { Finding, VerifyOptions } from "../../core/verify.js";
import { listRoot } from "../context.js";
import { isSameVersion, stampOf } from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { idLockPath, type PathSegments, runLockPath } from "../layout.js";
import { isHeld } from "../lock/index.js";
import { type ResourceName, runsWith } from "../resources.js";
import { Sweep } from "../retention/sweep/sweep.js";
import type { Store } from "../store.js";
import { all, isFault, type Op, type Stat, sys, tolerate } from "../sys/index.js";

/** Work that holds no lock, such as taskflow's between making a run's folders and first saving it, ends within this. */
export const SETTLE_MS = 2000;
const BATCH = 256;

/** Gives false if the problem has to stay for now. It must check again whatever it relies on. */
export type Mend = () => Op<unknown>;

export class Audit {
  readonly findings: Finding[] = [];
  /** For the checks. It is read-only and silent, since the checks report what it would warn of. */
  readonly store: Store;
  /** For the repairs. */
  readonly sweep: Sweep;

  /** The folders that have a file for each id. */
  readonly runs = new Map<RunId, FlowDir[]>();
  /** What the index should say of each run that could be read. */
  readonly entries = new Map<RunId, Entry>();
  /** The runs that were enqueued with a key, by its hash. */
  readonly keys = new Map<string, RunId>();
  readonly traces: (readonly [FlowDir, RunId])[] = [];
  /** The folders in `ctx` and `ws`. */
  readonly folders: PathSegments[] = [];
  readonly uploads: PathSegments[] = [];
  /** What a repair does after all mends, whatever was found. */
  lastly?: Mend;

  private readonly mends: (readonly [Finding, Mend])[] = [];
  private readonly unreadable = new Set<string | undefined>();
  private readonly postponed: Op<void>[] = [];
  private settledAt = 0;

  constructor(
    store: Store,
    readonly options: VerifyOptions,
  ) {
    this.store = { ...store, readOnly: true, warn: () => undefined };
    this.sweep = new Sweep(store, { signal: options.signal, timeoutMs: options.timeoutMs });
  }

  report(problem: Problem, mend?: Mend): void {
    const finding = { ...problem, repairable: mend !== undefined, repaired: false };
    this.findings.push(finding);
    if (mend) this.mends.push([finding, mend]);
  }

  reportUnreadable({ message, path }: { message: string; path?: string }, runId?: RunId): void {
    if (this.unreadable.has(path)) return;
    this.unreadable.add(path);
    const advice = "check its permissions and the disk, and verify again";
    this.report({ code: "UNREADABLE", message: `${message}; ${advice}`, path, runId });
  }

  /** Runs a check. What it cannot read is a finding, and stops no other check. */
  *check(check: Op<void>, runId?: RunId): Op<void> {
    const fault = yield* this.sweep.attempt(check);
    if (fault) this.reportUnreadable(fault, runId);
  }

  /** Checks several at a time. `runOf` names the run that an item belongs to. */
  *each<T>(
    items: Iterable<T>,
    check: (item: T) => Op<void>,
    runOf?: (item: T) => RunId | undefined,
    onBatch?: (done: number) => void,
  ): Op<void> {
    const list = [...items];
    for (let start = 0; start < list.length; start += BATCH) {
      yield* all(list.slice(start, start + BATCH).map((item) => this.check(check(item), runOf?.(item))));
      onBatch?.(Math.min(list.length, start + BATCH));
      yield* sys.yieldToLoop();
    }
  }

  eachRun(ids: Iterable<RunId>, check: (id: RunId) => Op<void>, onBatch?: (done: number) => void): Op<void> {
    return this.each(ids, check, (id) => id, onBatch);
  }

  /** Puts off a check of something that was changed at `time` until whoever changed it has had time to finish. */
  *onceSettled(time: number, check: Op<void>): Op<void> {
    const ageMs = (yield* sys.realNow()) - time;
    if (Math.abs(ageMs) > SETTLE_MS) return yield* this.check(check);
    this.postponed.push(check);
    this.settledAt = Math.max(this.settledAt, (yield* sys.monotonic()) + SETTLE_MS - Math.max(0, ageMs));
  }

  *runPostponed(): Op<void> {
    if (this.postponed.length === 0) return;
    yield* sys.sleep(Math.max(0, this.settledAt - (yield* sys.monotonic())) + 10, this.options.signal);
    for (const check of this.postponed) yield* this.check(check);
  }

  /**
   * What `observe` sees of a run, unless a writer may have been half way through. A writer holds one of the run's
   * locks. So files that are the same before and after a moment in which no lock was held are not being written.
   */
  *ifUnchanged<T>(id: RunId, paths: readonly string[], observe: Op<T>): Op<T | undefined> {
    const before = (yield* sys.lstatAll(paths)).map(stampOf).join();
    const seen = yield* observe;
    if (!seen || (yield* this.isBusy(id))) return undefined;
    return (yield* sys.lstatAll(paths)).map(stampOf).join() === before ? seen : undefined;
  }

  /** The same for files that were read earlier. */
  *areUnchanged(id: RunId, files: readonly { path: string; stat: Stat }[]): Op<boolean> {
    if (yield* this.isBusy(id)) return false;
    const stats = yield* sys.lstatAll(files.map(({ path }) => path));
    return files.every(({ stat }, slot) => isSameVersion(stat, stats[slot]));
  }

  *isBusy(id: RunId): Op<boolean> {
    const { store } = this;
    const dirs = [...(yield* listRoot(store)).flowDirs, FLAT];
    for (const path of [idLockPath(store, id), ...dirs.map((dir) => runLockPath(store, dir, id))]) {
      if (yield* tolerate("EACCES", isHeld(path, store.leaseMs))) return true;
    }
    return false;
  }

  *mend(): Op<void> {
    for (const [slot, [finding, mend]] of this.mends.entries()) {
      if (slot % BATCH === 0) yield* sys.yieldToLoop();
      try {
        finding.repaired = (yield* mend()) !== false;
        if (!finding.repaired) finding.message += " (it was in use or had changed, so try again)";
      } catch (error) {
        if (!isFault(error)) throw error;
        finding.message += ` (the repair failed: ${error.message})`;
      }
      checkNotAborted(this.options.signal);
    }
    if (this.lastly) yield* this.sweep.tidy(this.lastly());
  }
}

/** Makes a check of the whole store from one of each run that has one of these resources. */
export const ofRunsWith = (names: ResourceName[], check: (audit: Audit, id: RunId) => Op<void>) =>
  function* (audit: Audit): Op<void> {
    const ids = (yield* runsWith(audit.store, ...names)).filter((id) => audit.runs.has(id));
    yield* audit.eachRun(ids, (id) => check(audit, id));
  };
