import { quote } from "../errors.js";
import type { Warn } from "../problems.js";
import { inMilliseconds, warnOfTimeUnit } from "../runs/time-units.js";
import { ByteBudget } from "./byte-budget.js";
import {
  type Candidate,
  covers,
  DAY_MS,
  DEFAULT_MIN_KEEP,
  type Progress,
  type PruneOptions,
  type PruneResult,
  type Retention,
} from "./policy.js";
import { neededBy, protectionOf, type Refusal } from "./refusals.js";

type Limit = "maxKeep" | "maxAgeDays" | "maxBytes";

export interface Planned<T> {
  readonly run: T;
  readonly bytes: number;
  /** The limit that it is past, whatever the other runs take. */
  limit?: Limit;
  /** Why it stays all the same. */
  keep?: Refusal;
}

/** A run that is past a limit. */
export interface Expired<T> extends Planned<T> {
  readonly limit: Limit;
  /** Its place in the plan. */
  readonly slot: number;
}

/** Where a sweep reports what it did. */
export interface PruneReport extends Pick<PruneOptions, "dryRun" | "onProgress"> {
  readonly result: PruneResult;
  readonly warn: Warn;
}

type Arrival<T> = readonly [run: T, bytes: number, doubtful: boolean];

/**
 * The runs that a sweep is to remove. To use it, `add` every run, `endAdding`, look into the `doubts`, and then `record`
 * each run that `next` gives. It takes one run at a time, so that the caller can stream them or pause between them.
 */
export class PrunePlan<T extends Candidate & { readonly runId: string }> {
  /** Newest first, and worked off from the end. */
  private readonly queue: Planned<T>[] = [];
  /** Runs whose time is in another unit, until their turn comes. Once sorted, the newest is last. */
  private readonly misplaced: Arrival<T>[] = [];
  private isSorted = true;
  private readonly budget: ByteBudget<Planned<T>>;
  private places = 0;
  private hasWarned = false;
  private progress?: Progress;

  /** `needed` maps each run that an unfinished one needs to that run. See `neededBy`. */
  constructor(
    private readonly policy: Retention,
    private readonly now: number,
    private readonly needed: ReadonlyMap<string, string>,
    private readonly report: PruneReport,
  ) {
    this.budget = new ByteBudget(policy.maxBytes || Infinity);
  }

  /** First the runs whose time is in seconds, and then the others, newest first. */
  add(run: T, bytes: number, doubtful: boolean): void {
    if (this.timeOf(run) === run.updatedAt) {
      this.placeMisplaced(run.updatedAt);
      this.place(run, bytes, doubtful);
      return;
    }
    if (this.misplaced.length === 0) warnOfTimeUnit(run, this.report.warn);
    this.misplaced.push([run, bytes, doubtful]);
    this.isSorted = false;
  }

  endAdding(): void {
    this.placeMisplaced(-Infinity);
  }

  /** The runs of which it must be known, before any run goes, whether they could. Tell `mustStay` of those that cannot. */
  *doubts(): Generator<Planned<T>> {
    yield* this.budget.doubts();
    this.warnIfUnreachable();
  }

  mustStay(planned: Planned<T>, keep: Refusal): void {
    if (keep.reason === "missing") return;
    planned.keep = keep;
    this.budget.stays(planned);
  }

  /** The oldest `count` runs that are past a limit if each before them goes. The run `spared` is passed over. */
  next(count: number, spared?: string): Expired<T>[] {
    const { queue, budget } = this;
    const chosen: Expired<T>[] = [];
    for (let [slot, excess] = [queue.length - 1, budget.excess]; slot >= 0 && chosen.length < count; slot--) {
      const planned = queue[slot] as Planned<T>;
      const limit = planned.limit ?? (excess > 0 || (planned.keep && budget.isUnreachable) ? "maxBytes" : undefined);
      if (!limit || planned.run.runId === spared) continue;
      chosen.push({ ...planned, limit, slot });
      if (!planned.keep) excess -= budget.shareOf(planned);
    }
    return chosen;
  }

  /** Call for each run that `next` gave, in order. Without a refusal the run was removed. */
  record(expired: Expired<T>, refusal: Refusal | undefined): void {
    const { result, onProgress, dryRun, warn } = this.report;
    const { runId } = expired.run;
    if (onProgress) this.progress ??= { done: 0, total: this.next(Infinity).length };
    this.queue.length = expired.slot;
    if (!refusal || refusal.reason === "missing") this.budget.removed(expired);
    else {
      result.kept.push({ runId, reason: refusal.reason, detail: refusal.detail });
      if (!expired.keep) this.budget.stays(expired);
      this.warnIfUnreachable();
    }
    if (!refusal) result.removed.push(runId);
    if (!refusal && !dryRun) {
      warn({ code: "RUN_REMOVED", message: `the run ${quote(runId)} was past ${expired.limit}`, runId });
    }
    const { progress } = this;
    if (progress) onProgress?.({ done: ++progress.done, total: Math.max(progress.done, progress.total) });
  }

  private timeOf(run: T): number {
    return inMilliseconds(run.updatedAt, this.now);
  }

  private placeMisplaced(newerThan: number): void {
    const { misplaced } = this;
    if (!this.isSorted) misplaced.sort(([a], [b]) => this.timeOf(a) - this.timeOf(b));
    this.isSorted = true;
    for (let last = misplaced.at(-1); last && this.timeOf(last[0]) > newerThan; last = misplaced.at(-1)) {
      this.place(...(misplaced.pop() as Arrival<T>));
    }
  }

  private place(run: T, bytes: number, doubtful: boolean): void {
    const { policy, budget } = this;
    const isCovered = covers(policy, run.status);
    const relative = this.needed.get(run.runId);
    const keep = protectionOf(run) ?? (relative === undefined ? undefined : neededBy(relative));
    if (keep || !isCovered) budget.fixedBytes += bytes;
    if (!isCovered && run.status !== "running") return;
    const byRank = limitByRank(policy, keep ? this.places : this.places++, this.now - this.timeOf(run));
    if (!byRank && !policy.maxBytes) return;
    const planned = { run, bytes, keep, limit: byRank ?? (bytes > budget.maxBytes ? "maxBytes" : undefined) };
    this.queue.push(planned);
    if (!keep) budget.addRemovable(planned, doubtful);
  }

  private warnIfUnreachable(): void {
    const { isUnreachable, fixedBytes, maxBytes } = this.budget;
    if (!isUnreachable || this.hasWarned) return;
    this.hasWarned = true;
    const cause = `the runs that must stay take ${fixedBytes} bytes or more, and maxBytes is ${maxBytes}`;
    this.report.warn({ code: "LIMIT_UNREACHABLE", message: `${cause}, so it is applied to the other runs alone` });
  }
}

/** `rank` is the number of newer runs that use a place. */
export function limitByRank(policy: Retention, rank: number, ageMs: number): Limit | undefined {
  const { maxKeep, maxAgeDays, minKeep = DEFAULT_MIN_KEEP } = policy;
  if (maxKeep && rank >= maxKeep) return "maxKeep";
  return maxAgeDays && rank >= minKeep && ageMs > maxAgeDays * DAY_MS ? "maxAgeDays" : undefined;
}
