// One thread as a saver knows it: its run, its log, and the queue in which this saver's calls on it wait for each other.

import { after, monotonic } from "../core/async/clock.js";
import { lockKey } from "../core/async/keyed-mutex.js";
import type { RunStore, WaitOptions } from "../index.js";
import type { Caller } from "./callers.js";
import { describe } from "./describe.js";
import { gaveUp, hasCode, notDeleted, Outdated, unless } from "./errors.js";
import { Log, MAX_RECORDS_AT_ONCE } from "./log.js";
import type { Head } from "./records.js";
import { type Description, ThreadRun } from "./run.js";
import { standingOf } from "./status.js";
import { checkUnfenced } from "./turn.js";
import { type Draft, Values } from "./values.js";
import type { Step } from "./window.js";

/** A thread that another process prunes or replaces under a reader looks damaged, but not again in the same place. */
const FAILURES_ALIKE = 3;
/** A graph that is under way rewrites its run at each checkpoint, but at most twice a second after the first ten. */
const WRITE_EVERY_MS = 500;
const WRITE_BURST = 10;

export type Drafter = (thread: Thread) => Promise<Draft>;

/** One turn's writes that wait together share one append, and so one sync. */
interface Batch {
  readonly caller: Caller;
  readonly drafters: Promise<Drafter>[];
  /** It takes only one, since the next is likely to be a delta against it. */
  hasCheckpoint: boolean;
  readonly done: Promise<void>;
}

export class Thread {
  readonly run: ThreadRun;
  readonly log: Log;
  values: Values;
  private calls: Promise<unknown> = Promise.resolve();
  /** The last in the queue, while it can be joined. */
  private batch?: Batch;
  /** When the run's writes so far would have ended at the steady rate. */
  private writtenUntil = 0;
  /** Set while a checkpoint waits to be reported. */
  private cancelLateReport?: () => void;

  constructor(
    store: RunStore,
    readonly id: string,
  ) {
    this.run = new ThreadRun(store, id);
    this.log = new Log(store, this.run);
    this.values = new Values(this.log);
  }

  get memoryBytes(): number {
    return this.log.memoryBytes + this.values.memoryBytes;
  }

  inOrder<T>(work: () => Promise<T>): Promise<T> {
    const result = this.calls.then(work);
    this.calls = result.catch(() => undefined);
    this.batch = undefined;
    return result;
  }

  /** Takes its place in the queue while the values are being serialized, so that calls keep their order. */
  async write(kind: "checkpoint" | "writes", caller: Caller, drafter: Promise<Drafter>): Promise<void> {
    const isCheckpoint = kind === "checkpoint";
    let { batch } = this;
    const isFull = batch?.drafters.length === MAX_RECORDS_AT_ONCE || (isCheckpoint && batch?.hasCheckpoint);
    // Outside an invocation, a checkpoint is checked in a way of its own.
    const fits = batch?.caller.turn === caller.turn && (!isCheckpoint || caller.turn !== undefined);
    if (!batch || isFull || !fits) {
      const next: Batch = { caller, drafters: [], hasCheckpoint: false, done: this.inOrder(() => this.commit(next)) };
      batch = this.batch = next;
    }
    batch.drafters.push(drafter);
    batch.hasCheckpoint ||= isCheckpoint;
    await drafter;
    await batch.done;
  }

  private async commit(batch: Batch): Promise<void> {
    if (this.batch === batch) this.batch = undefined;
    // A value that cannot be serialized fails only its own call.
    const ready = (await Promise.allSettled(batch.drafters)).filter((each) => each.status === "fulfilled");
    if (ready.length === 0) return;
    await this.attempt(async () => {
      const drafts: Draft[] = [];
      for (const { value: drafter } of ready) {
        const { head, inputs } = await drafter(this);
        drafts.push({ head: batch.caller.turn?.signal?.aborted ? { ...head, aborted: true } : head, inputs });
      }
      const heads = drafts.map(({ head }) => head);
      await this.values.append(drafts, () => this.guard(batch.caller, heads));
      batch.caller.turn?.advance(this.log, heads);
      await this.report(batch.hasCheckpoint);
    });
  }

  private async guard({ turn, writer, isUpdate = false }: Caller, heads: readonly Head[]): Promise<void> {
    const { log } = this;
    const check = () => (turn ? turn.check(log, heads, writer) : checkUnfenced(log, heads, isUpdate));
    if (!(await check())) return;
    // What we knew of the log may have been out of date.
    await log.refresh();
    throw (await check()) ?? new Outdated();
  }

  /** Runs `work` on what is known of the log, and again on a fresh reading if that turns out to be out of date. */
  async attempt<T>(work: () => Promise<T>): Promise<T> {
    for (let [last, alike] = ["", 0]; ; ) {
      try {
        if (!this.log.isOpen) await this.log.refresh();
        return await work();
      } catch (error) {
        this.forget();
        if (error instanceof Outdated) continue;
        if (!hasCode(error, "RUN_DAMAGED", "RUN_NOT_FOUND", "INVALID_ARGUMENT")) throw error;
        [last, alike] = [error.message, error.message === last ? alike + 1 : 1];
        if (alike === FAILURES_ALIKE) throw error;
      }
    }
  }

  /** Runs `work` on the log as it is now. */
  read<T>(work: () => Promise<T>): Promise<T> {
    return this.inOrder(() => {
      let isStale = this.log.isOpen;
      return this.attempt(async () => {
        if (isStale) {
          isStale = false;
          await this.log.refresh();
        }
        return work();
      });
    });
  }

  forget(): void {
    this.log.forget();
    this.values = new Values(this.log);
  }

  /** Brings the run up to date after an append. Only a graph that is under way may leave it a little behind. */
  private async report(isCheckpoint = true): Promise<void> {
    const { log, run } = this;
    const latest = await log.latest("");
    const { status } = standingOf(latest);
    const now = monotonic();
    const isDue = isCheckpoint && this.writtenUntil - now < WRITE_BURST * WRITE_EVERY_MS;
    if (status === "paused" && run.status === "paused" && !isDue) {
      // This may be the last checkpoint, as at a breakpoint.
      if (isCheckpoint) this.cancelLateReport ??= after(WRITE_EVERY_MS, () => this.reportLate());
      return;
    }
    this.cancelLateReport?.();
    this.cancelLateReport = undefined;
    if (isDue) this.writtenUntil = Math.max(now, this.writtenUntil) + WRITE_EVERY_MS;
    await run.write(status, await this.describe(latest), this.mark);
  }

  /** Nobody waits for this. If it fails, as on a closed store, the next write makes up for it. */
  private reportLate(): void {
    this.cancelLateReport = undefined;
    this.read(async () => this.mark && this.report()).catch(() => undefined);
  }

  private describe(latest: Step | undefined): Promise<Description> {
    return describe(this.log.window, this.values, latest);
  }

  private get mark() {
    const { newest } = this.log.window;
    return newest && { id: newest.log, length: newest.seq };
  }

  /** Inside `hold` the run must stay, since it carries the claim. */
  async remove(): Promise<void> {
    const { run, log } = this;
    await unless(["RUN_DAMAGED"], run.load());
    this.forget();
    if (!run.live) return run.remove();
    if (run.live.run.pinned) throw notDeleted("pinned", "it is pinned");
    await run.write("completed", await this.describe(undefined), undefined);
    await log.dropAll();
  }

  /** Runs `work` under the run's claim, after this saver's earlier holders. */
  async hold<T>(work: (signal: AbortSignal) => T, wait: WaitOptions): Promise<PromiseSettledResult<Awaited<T>>> {
    const { signal, timeoutMs = Infinity } = wait;
    const deadline = monotonic() + timeoutMs;
    const leave = await lockKey(this, timeoutMs, signal);
    if (!leave) throw gaveUp(wait);
    try {
      await this.inOrder(() => this.run.load());
      const live = await this.run.claim(deadline, signal);
      if (!live) throw gaveUp(wait);
      this.run.live = live;
      const [outcome] = await Promise.allSettled([Promise.resolve(live.signal).then(work)]);
      await this.inOrder(() => this.letGo()).catch((error) => {
        // If both have failed, the work's error is the one to report.
        if (outcome.status === "fulfilled") throw error;
      });
      return outcome as PromiseSettledResult<Awaited<T>>;
    } finally {
      leave();
    }
  }

  private async letGo(): Promise<void> {
    const { log, run } = this;
    const { live } = run;
    try {
      const [status, description] = await this.attempt(async () => {
        await log.refresh();
        const latest = await log.latest("");
        return [standingOf(latest).status, await this.describe(latest)] as const;
      });
      await live?.finish(this.mark ? status : "completed", { ...description, log: this.mark });
    } finally {
      [run.live, run.status] = [undefined, undefined];
      await live?.release();
    }
    // A process without the claim could not write the run until now.
    await this.attempt(async () => (await log.refresh()) && this.mark && this.report());
  }
}
