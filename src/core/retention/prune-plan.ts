import { quote } from "../errors.js";
import type { Warn } from "../problems.js";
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
import { protectionOf, type Refusal } from "./refusals.js";

/** A run that is past a limit. With `keep` it stays all the same. */
export interface Expired<T> extends Selected {
  readonly run: T;
  readonly bytes: number;
  /** Its place in the plan. */
  readonly slot: number;
}

/** Where a pass reports what it did. */
export interface PruneReport extends Pick<PruneOptions, "dryRun" | "onProgress"> {
  readonly result: PruneResult;
  readonly warn: Warn;
}

/** The runs that a pass is to remove. It keeps count of the bytes, since a run that stays can bring on more. */
export class PrunePlan<T extends Candidate & { readonly runId: string }> {
  /** Newest first, and worked off from the end. */
  private queue: { readonly run: T; readonly bytes: number; readonly byRank?: Selected }[] = [];
  private readonly rank: (run: Candidate) => Selected | undefined;
  private storedBytes = 0;
  private progress?: Progress;

  constructor(
    readonly policy: Retention,
    readonly madeAt: number,
  ) {
    this.rank = planByRank(policy, madeAt);
  }

  /** Call for every run, newest first. */
  add(run: T, bytes: number): void {
    const byRank = this.rank(run);
    this.storedBytes += bytes;
    if (byRank || this.policy.maxBytes) this.queue.push({ run, bytes, byRank });
  }

  /** The oldest `count` runs that are past a limit if each before them goes. The run `spared` is passed over. */
  next(count: number, spared?: string): Expired<T>[] {
    const chosen: Expired<T>[] = [];
    for (let [slot, left] = [this.queue.length - 1, this.storedBytes]; slot >= 0 && chosen.length < count; slot--) {
      const { run, bytes, byRank } = this.queue[slot] as (typeof this.queue)[number];
      const selected = byRank ?? this.byBytes(run, left);
      if (!selected || run.runId === spared) continue;
      chosen.push({ ...selected, run, bytes, slot });
      if (!selected.keep) left -= bytes;
    }
    return chosen;
  }

  /** Call for each run that `next` gave, in order. Without a refusal the run was removed. */
  record({ run: { runId }, bytes, limit, slot }: Expired<T>, refusal: Refusal | undefined, report: PruneReport): void {
    const { result, onProgress, dryRun, warn } = report;
    if (onProgress) this.progress ??= { done: 0, total: this.next(Infinity).length };
    this.queue.length = slot;
    if (!refusal || refusal.reason === "missing") this.storedBytes -= bytes;
    else result.kept.push({ runId, reason: refusal.reason, detail: refusal.detail });
    if (!refusal) result.removed.push(runId);
    if (!refusal && !dryRun) warn({ code: "RUN_REMOVED", message: `the run ${quote(runId)} was past ${limit}`, runId });
    const { progress } = this;
    if (progress) onProgress?.({ done: ++progress.done, total: Math.max(progress.done, progress.total) });
  }

  /** Forgets all but the oldest `count` runs. */
  truncate(count: number): void {
    this.queue = this.queue.slice(-count);
  }

  private byBytes(run: Candidate, storedBytes: number): Selected | undefined {
    const { policy } = this;
    if (!policy.maxBytes || storedBytes <= policy.maxBytes) return undefined;
    const counts = covers(policy, run.status) || run.status === "running";
    return counts ? { limit: "maxBytes", keep: protectionOf(run) } : undefined;
  }
}

export type Limit = "maxKeep" | "maxAgeDays" | "maxBytes";

/** A run that is past a limit. With `keep` it stays all the same. */
export interface Selected {
  readonly limit: Limit;
  readonly keep?: Refusal;
}

/**
 * Returns a function to call once for each run, newest first, which tells whether the run is past `maxKeep` or
 * `maxAgeDays`. It takes one run at a time, so that the caller can stream them or pause between them.
 */
export function planByRank(policy: Retention, now: number): (run: Candidate) => Selected | undefined {
  const { maxKeep, maxAgeDays, minKeep = DEFAULT_MIN_KEEP } = policy;
  let newer = 0;
  return (run) => {
    const covered = covers(policy, run.status);
    if (!covered && run.status !== "running") return undefined;
    const keep = protectionOf(run);
    const rank = keep ? newer : newer++;
    if (maxKeep && rank >= maxKeep) return { limit: "maxKeep", keep };
    const old = maxAgeDays && rank >= minKeep && now - run.updatedAt > maxAgeDays * DAY_MS;
    return old ? { limit: "maxAgeDays", keep } : undefined;
  };
}
