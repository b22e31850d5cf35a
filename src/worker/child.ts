// A child run that has given its parent no outcome yet. Its id follows from its parent and its name, so a parent that
// dies between starting the child and recording that finds it again, and starts no second one.

import { RunStoreError } from "../index.js";
import { misuse } from "./checks.js";
import { asError, errorOfRun, failed, hasCode, isRefusal } from "./errors.js";
import { newRun } from "./flow.js";
import { type Entry, hasEnded, type RunScope } from "./history.js";
import type { AnyFlow, ChildOptions, FlowRun, PhaseRecord } from "./types.js";

/** The most that each unfinished sibling adds to the time for which endings are collected. */
const BATCH_MS_PER_CHILD = 50;
const SHARED_POLL_MS = 2000;

export class Child {
  readonly record: PhaseRecord & { runId: string };
  isStarted: boolean;
  /** Its `key` led to a run that is not this parent's own, whose end wakes nobody here. */
  isShared = false;
  /** The parent may have started this child before its own retry, even unrecorded. A failed child is retried too. */
  private mustRetry: boolean;

  constructor(
    private readonly scope: RunScope,
    readonly name: string,
    private readonly terms: { flow: AnyFlow; input: unknown; options: ChildOptions },
  ) {
    const { history } = scope;
    const [stored, current] = [history.stored(name), history.current(name)];
    const prefix = terms.flow.name.replace(/[^\w-]+/g, "_").slice(0, 24);
    const runId = stored?.runId ?? `${prefix}-${history.keyOf(name).slice(0, 20)}`;
    this.record = { ...(current ?? history.fresh("child")), runId };
    this.isStarted = current !== undefined;
    this.mustRetry = !current && (stored !== undefined || this.record.retries !== undefined);
  }

  /** Gives an outcome only if the child cannot be started. */
  async start(): Promise<Entry[]> {
    const { history, live, persist } = this.scope;
    const { flow, input, options } = this.terms;
    const fields = await newRun(flow, input, options.labels).catch(asError);
    if (!("flowName" in fields)) return this.failure(fields);
    try {
      const run = await persist(async () => (this.mustRetry && (await this.retry())) || this.create(fields));
      this.record.runId = run.runId;
      this.isStarted = true;
      this.isShared = run.parentRunId !== live.run.runId;
      if (!this.mustRetry) history.note(this.name, this.record);
      return [];
    } catch (error) {
      if (isRefusal(error)) return this.failure(error);
      throw error;
    }
  }

  private async create(fields: { flowName: string }): Promise<FlowRun> {
    const { labels, detached, ...options } = this.terms.options;
    if (options.exclusive !== undefined) await refuseDeadlock(this.scope, options.exclusive);
    let existing: FlowRun | undefined;
    // Without the condition, `enqueue` would queue a child again that has failed meanwhile.
    function isNew(run: FlowRun | undefined): boolean {
      existing = run;
      return run === undefined;
    }
    try {
      const terms = { ...options, cancelWithParent: detached === true ? "cancelled" : "failed", if: isNew } as const;
      return (await this.scope.live.enqueue({ ...fields, runId: this.record.runId }, terms)).run;
    } catch (error) {
      if (existing && hasCode(error, "CONDITION_FAILED")) return existing;
      throw error;
    }
  }

  /** Undefined if the child is gone. One that is still stopping for a cancel is retried once it has ended. */
  private async retry(): Promise<FlowRun | undefined> {
    const { store } = this.scope;
    const { runId } = this.record;
    const isStopping = (await store.getCancelRequest(runId)) !== undefined;
    const summary = await store.getSummary(runId);
    const run = summary && (await store.enqueue({ runId, flowName: summary.flowName })).run;
    this.mustRetry = isStopping && run?.status === "running";
    return run;
  }

  async outcome(): Promise<Entry[]> {
    const { store, live, persist } = this.scope;
    const { runId } = this.record;
    const run: FlowRun | undefined = await persist(() => store.loadRun(runId));
    if (!run) return this.failure(new RunStoreError("RUN_NOT_FOUND", `the run ${runId} has been deleted`, { runId }));
    this.isShared = run.parentRunId !== live.run.runId;
    if (run.status === "failed" && this.mustRetry) this.isStarted = false;
    if (!hasEnded(run) || !this.isStarted) return [];
    // A cancel of the whole tree can reach a child before its parent's signal. The flow must not catch that and go on.
    if (run.status === "failed" && (await persist(() => store.getCancelRequest(live.run.runId)))?.final) return [];
    await persist(() => syncEnd(store, runId));
    const endedAt = Math.max(run.$runstore?.changedAt ?? run.updatedAt, this.record.startedAt);
    if (run.status === "failed") return this.failure(errorOfRun(run), endedAt);
    return [{ name: this.name, record: { ...this.record, status: "completed", endedAt, result: run.result } }];
  }

  private failure(error: Error, endedAt?: number): Entry[] {
    return [{ name: this.name, record: failed(this.record, error, endedAt) }];
  }
}

/** `waitForRun` syncs a run's end, which no power cut may take back once the parent has recorded it. */
const syncEnd = (store: RunScope["store"], runId: string): Promise<unknown> =>
  store.waitForRun(runId, { timeoutMs: 0 }).catch((error) => {
    if (!hasCode(error, "TIMEOUT", "RUN_NOT_FOUND")) throw error;
  });

async function refuseDeadlock({ store, live }: RunScope, exclusive: string): Promise<void> {
  const line = new Set([live.run.runId]);
  for (const runId of line) {
    const run: FlowRun | undefined = await store.loadRun(runId);
    if (run?.parentRunId) line.add(run.parentRunId);
    if (!run || hasEnded(run) || run.$runstore?.queue?.exclusive !== exclusive) continue;
    throw misuse(`it would wait for ever for the exclusive key ${JSON.stringify(exclusive)} of its ancestor ${runId}`);
  }
}

export async function outcomesOfChildren({ store, live, persist }: RunScope, children: Child[]): Promise<Entry[]> {
  const { runs } = await persist(() => store.listRuns({ parentRunId: live.run.runId, limit: 0 }));
  const unfinished = new Set(runs.filter((run) => !hasEnded(run)).map(({ runId }) => runId));
  const others = children.filter(({ isStarted, record }) => isStarted && !unfinished.has(record.runId));
  return (await Promise.all(others.map((child) => child.outcome()))).flat();
}

/**
 * When a parent is to wake for these children. Each waking replays it, so endings are collected for as long as the
 * children have taken so far, and for less the fewer they are. The last one's end wakes it at once.
 */
export function wakeForChildren(children: readonly Child[], now: number) {
  const runIds = children.filter(({ isShared }) => !isShared).map(({ record }) => record.runId);
  const since = children.reduce((first, { record }) => Math.min(first, record.startedAt), now);
  const notBefore = now + Math.min(now - since, (runIds.length - 1) * BATCH_MS_PER_CHILD);
  const pollAt = runIds.length < children.length ? now + SHARED_POLL_MS : undefined;
  return { condition: runIds.length > 0 && { runIds, notBefore }, pollAt };
}
