// Copying a store, or some of its runs, while it is in use:
//
// 1. Copy every selected run that is listed, each after the limits of its group.
// 2. If all runs are selected, have the source check itself, since a damaged run is in no listing.
// 3. Copy again what was saved since the start. A move does not: a run that has changed stays where it is in use.
// 4. Copy, in their order, the runs that wait for their children or have an exclusive key. A move leaves children to the
//    very end, since a parent that has not ended keeps them in the source.
// 5. If all runs are selected, copy the remaining limits, and the schedules.

import type { AnyMessages } from "../api/payloads.js";
import type { RunStore } from "../api/types.js";
import { forEachLimit } from "../core/async/concurrency.js";
import { invalid, publicError, RunStoreError, runNotFound } from "../core/errors.js";
import { checkFlag, checkFunction, checkOptions, checkRunId, type RunId, type WaitOptions } from "../core/index.js";
import type { Progress } from "../core/retention/policy.js";
import { checkQuery, isFiltered, matches, type Query, type Selection } from "../core/runs/query.js";
import type { Run } from "../core/runs/run.js";
import { summaryOfRun } from "../core/runs/summary.js";
import { checkMovable, moveRun } from "./move.js";
import { type CopyRank, isLive, rankOf } from "./queue.js";
import { CopyReport, type CopyResult } from "./result.js";
import { checkStore, LANES, openRoute, type Route } from "./route.js";
import { copyRun, type Outcome } from "./run.js";
import { SettingsCopy } from "./settings.js";

export interface CopyOptions extends WaitOptions {
  /** Only the runs that match. Its `limit` takes the newest. */
  query?: Query;
  /** Only these runs. One that does not exist is in `failed`. */
  runIds?: readonly string[];
  /** Makes each run in the target what it is in the source, even if the target has a later state or other events. */
  overwrite?: boolean;
  /** Removes each run from the source once it has arrived whole, unless it has changed since. */
  move?: boolean;
  /** Copies even into a store whose retention policy may remove what arrives. */
  allowRetention?: boolean;
  /** Has the target fire the schedules that the source fires. Otherwise they arrive paused. */
  fireSchedules?: boolean;
  onProgress?: (progress: Progress) => void;
}

/** A save is stamped a moment before it can be seen. */
const STAMP_LEAD_MS = 1000;

class Copy {
  private readonly report = new CopyReport();
  private readonly selection: Selection;
  private readonly query: Query;
  private readonly isMove: boolean;
  /** For step 4. */
  private readonly ranked = new Map<RunId, CopyRank & { isRepeat: boolean }>();
  /** For step 4 of a move, with their parents. */
  private readonly children = new Map<RunId, string>();
  private done = 0;
  private total = 0;

  constructor(
    private readonly route: Route,
    private readonly settings: SettingsCopy,
    private readonly options: CopyOptions,
  ) {
    this.selection = checkQuery(options.query ?? {}, Infinity);
    this.query = { ...options.query, signal: route.wait.signal };
    this.isMove = checkFlag("move", options.move);
  }

  async run(): Promise<CopyResult> {
    const { runIds } = this.options;
    const isWhole = !runIds && !isFiltered(this.selection);
    const fireSchedules = checkFlag("fireSchedules", this.options.fireSchedules);
    if (fireSchedules && !isWhole) {
      throw new RunStoreError(
        "INVALID_ARGUMENT",
        "schedules are copied only with all runs, so they cannot be fired here",
      );
    }
    if (this.isMove) checkMovable(this.route);
    await (runIds ? this.copyNamed(new Set(runIds.map(checkRunId))) : this.copyListed());
    const ranked = [...this.ranked].sort(([, a], [, b]) => a.stage - b.stage || a.order - b.order);
    for (const [id, { isRepeat }] of ranked) await this.visit(id, isRepeat, true);
    await this.moveChildren();
    if (isWhole) {
      await this.settings.copyAllLimits();
      await this.settings.copySchedules(fireSchedules);
    }
    const { results: settings } = this.settings;
    return { ...this.report.result(this.isMove), ...(settings.length > 0 && { settings }) };
  }

  /** One generation at a time. Runs whose parents form a circle come last. */
  private async moveChildren(): Promise<void> {
    const byParent = new Map<string, RunId[]>();
    for (const [id, parent] of this.children) if (!byParent.get(parent)?.push(id)) byParent.set(parent, [id]);
    const takeChildren = (parent: string): RunId[] => byParent.get(parent)?.splice(0) ?? [];
    let generation = [...byParent.keys()].filter((id) => !this.children.has(id as RunId)).flatMap(takeChildren);
    for (; generation.length > 0; generation = generation.flatMap(takeChildren))
      await forEachLimit(generation, LANES, (id) => this.visit(id, false, true));
    await forEachLimit([...byParent.values()].flat(), LANES, (id) => this.visit(id, false, true));
  }

  private async copyNamed(ids: ReadonlySet<RunId>): Promise<void> {
    this.total = ids.size;
    await forEachLimit(ids, LANES, async (runId) => {
      if ((await this.visit(runId, false)).state !== "gone") return;
      this.report.unnamed.push({ runId, code: "RUN_NOT_FOUND", message: runNotFound(runId).message });
    });
  }

  private async copyListed(): Promise<void> {
    const { route, query, selection } = this;
    const { from, wait } = route;
    const { signal } = wait;
    // The source may stamp by a server's clock, and a run may be dated in the future.
    const [newest] = (await from.listRuns({ limit: 1, signal })).runs;
    const since = Math.min(Date.now(), newest?.updatedAt ?? 0) - STAMP_LEAD_MS;
    const recent = new Map<string, number>();
    if (this.options.onProgress) this.total = Math.min(await from.countRuns(query), selection.limit);
    await forEachLimit(from.scanRuns(query), LANES, ({ runId, updatedAt }) => {
      if (updatedAt >= since) recent.set(runId, updatedAt);
      return this.visit(runId as RunId, false);
    });

    const suspects = new Set(isFiltered(selection) ? [] : await this.findUnlisted());
    const catchesUp = !this.isMove && selection.limit === Infinity && !selection.after;
    // One listing, not pages: a run that is saved once more would jump ahead of a cursor.
    for (const run of catchesUp ? (await from.listRuns({ since, limit: 0, signal })).runs : []) {
      if (recent.get(run.runId) !== run.updatedAt && matches(run, selection)) suspects.add(run.runId);
    }
    const again = [...suspects].filter((runId) => !this.isMove || !this.report.has(runId));
    await forEachLimit(again, LANES, (runId) => this.visit(runId as RunId, true));
  }

  private async findUnlisted(): Promise<string[]> {
    const { from, wait } = this.route;
    const { problems } = await from.verify({ signal: wait.signal });
    for (const { code, message } of problems.filter(({ runId }) => runId === undefined)) {
      if (code === "DAMAGED_RUN") this.report.unnamed.push({ code: "RUN_DAMAGED", message });
      if (code === "UNREADABLE") this.report.unnamed.push({ code: "IO_ERROR", message });
    }
    return problems.flatMap(({ runId }) => runId ?? []);
  }

  private async visit(id: RunId, isRepeat: boolean, isLast = false): Promise<Outcome> {
    const { route, selection, ranked, children } = this;
    const isPostponed = (): boolean => !isLast && (ranked.has(id) || children.has(id));
    const isWanted = async (run: Run): Promise<boolean> => {
      if (!matches(summaryOfRun(run), selection)) return false;
      if (isLive(run)) await this.settings.copyLimitsOf(run);
      if (isLast) return true;
      const rank = rankOf(run);
      if (this.isMove && typeof run.parentRunId === "string") children.set(id, run.parentRunId);
      else if (rank && !ranked.has(id)) ranked.set(id, { ...rank, isRepeat });
      return !isPostponed();
    };
    const outcome = await (this.isMove ? moveRun(route, id, "run", isWanted) : copyRun(route, id, { isWanted }));
    if (isPostponed()) return outcome;
    this.report.add(id, outcome, isRepeat);
    if (!isRepeat) this.options.onProgress?.({ done: ++this.done, total: Math.max(this.done, this.total) });
    return outcome;
  }
}

/**
 * Copies runs with their dates, places in the queue, messages, outputs and events, while others write to `from`. It
 * writes only what the target lacks, so call it again to finish an interrupted copy or to update a backup.
 */
export async function copyRuns<R extends Run, E extends object = object, M extends object = AnyMessages>(
  from: RunStore<R, E, M>,
  to: RunStore<R, E, M>,
  options: CopyOptions = {},
): Promise<CopyResult> {
  try {
    checkOptions(options, ["query", "runIds", "overwrite", "move", "allowRetention", "fireSchedules", "onProgress"]);
    const { runIds, query, onProgress } = options;
    if (onProgress !== undefined) checkFunction("onProgress", onProgress);
    if (runIds !== undefined && !Array.isArray(runIds)) throw invalid("runIds", "an array of run ids", runIds);
    if (runIds && query) throw new RunStoreError("INVALID_ARGUMENT", "give only one of query and runIds");
    // A null from a failed look-up must not stand for every run.
    if (query === null) throw invalid("query", "an object", query);
    const route = await openRoute(checkStore("from", from), checkStore("to", to), options);
    return await new Copy(route, await SettingsCopy.read(route), options).run();
  } catch (error) {
    throw publicError(error, "copyRuns");
  }
}
