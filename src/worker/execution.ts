// The work on one claimed run, from its claim until it ends, is suspended or is given back.
//
// 1. Replay the flow up to where its records end.
// 2. Collect what has happened: attempts that ended, messages, times that have come, children that ended.
// 3. Store that in the order in which it happened. This write is the commit, and consumes the message if there is one.
//    Then hand the outcomes to the flow, and go back to 2.
// 4. If nothing has happened, start the steps and children that are due.
// 5. If no step is in flight, suspend the run with all that it waits for. Otherwise wait, and go back to 2.
//
// A crash before 3 leaves the message unread and the step to be tried again. The flow has seen neither.

import { Alarm, monotonic, nextTurn } from "../core/async/clock.js";
import { type LiveRun, RunStoreError } from "../index.js";
import type { Ending } from "./attempt.js";
import { misuse } from "./checks.js";
import { outcomesOfChildren, wakeForChildren } from "./child.js";
import { asError, culpritsOf, hasCode, isRefusal, textOf, toStored } from "./errors.js";
import { type Entry, History, type RunScope, type WorkerScope } from "./history.js";
import { watchPromises } from "./promise-graph.js";
import { Replay } from "./replay.js";
import type { AnyFlow, FlowRun, PhaseRecord } from "./types.js";
import { messageNames, outcomesOfWaits, type Wait } from "./wait.js";

/** How often a run looks at its waits while a step keeps it in its slot. An attempt due this soon keeps it there too. */
const POLL_MS = 200;
/** So many children are started together. More outcomes than this share a write, up to the next message. */
const BATCH = 64;

const timeOf = ({ at, record }: Entry): number => at ?? record.endedAt ?? 0;
const earliest = (times: (number | undefined)[]): number =>
  times.reduce((first: number, time) => Math.min(first, time ?? Infinity), Infinity);

export class Execution {
  private readonly scope: RunScope;
  private readonly replay: Replay;
  private readonly alarm = new Alarm(() => this.scope.wake());
  private isStopping = false;
  private hasNews = false;
  private onNews?: () => void;
  private childrenSeenAt = -Infinity;

  constructor(worker: WorkerScope, live: LiveRun<FlowRun>, flow: AnyFlow) {
    const wake = (): void => {
      this.hasNews = true;
      this.onNews?.();
    };
    this.scope = { ...worker, live, flow, history: new History(live, flow, worker.persist), wake };
    this.replay = new Replay(this.scope);
  }

  /** Starts no further step or child, and gives the run back once its running steps have ended. */
  stop(): void {
    this.isStopping = true;
    this.scope.wake();
  }

  /** Aborts the running steps, and resolves once they are over. */
  async interrupt(reason: unknown): Promise<void> {
    for (const { current } of this.replay.steps.values()) current?.interrupt?.(reason);
    await Promise.all([...this.replay.steps.values()].map(({ done }) => done));
  }

  /** It never rejects. */
  async run(): Promise<void> {
    const { replay, scope } = this;
    const { live, report } = scope;
    const onAbort = (): void => {
      replay.end({ error: live.signal.reason });
      void this.interrupt(live.signal.reason);
    };
    const stopWatching = watchPromises();
    live.signal.addEventListener("abort", onAbort, { once: true });
    try {
      if (live.signal.aborted) onAbort();
      else await replay.start().catch((thrown) => replay.end({ error: asError(thrown) }));
      await this.loop();
    } catch (error) {
      await this.interrupt(error);
      if (!hasCode(error, "CLOSED")) report(error);
      if (!hasCode(error, "CLOSED", "CLAIM_LOST") && !this.isStopping) await live.requeue({ error }).catch(report);
      await live.release().catch(report);
    }
    for (const step of replay.steps.values()) scope.isolation.leave(step);
    this.alarm.stop();
    stopWatching();
  }

  /** The hooks of `promise-graph.ts` make every `await` slow, so this skips those that have nothing to wait for. */
  private async loop(): Promise<void> {
    const { replay, scope } = this;
    const { steps, children } = replay;
    for (;;) {
      if (replay.ready.length > 0) await replay.deliver();
      if (replay.ending) return this.finish(replay.ending);
      this.hasNews = false;
      const waits = replay.wantedWaits();
      const outside = waits.length + children.size > 0 ? await this.lookOutside(waits) : [];
      if (this.hasNews) continue;
      const entries = this.collect(outside, waits.length > 0);
      if (entries.length > 0) {
        await this.record(entries);
        continue;
      }
      const due = this.isStopping ? [] : [...steps.values()].filter(({ dueAt }) => dueAt <= Date.now());
      if (due.map((step) => step.begin()).includes(true)) await scope.history.write();
      for (const step of due) step.run(this.isStopping || replay.ending !== undefined);
      if ((children.size > 0 && (await this.startChildren())) || this.hasNews) continue;
      if ([...steps.values()].every((step) => !step.current && !step.entry) && (await this.leaveIfIdle(waits))) return;
      await (Date.now() >= scope.history.writeAt ? scope.history.write() : this.waitForNews(waits));
    }
  }

  /** Step 2. An outcome may end a wait or open one that a message is there for, so beside waits they go one by one. */
  private collect(outside: readonly Entry[], hasWaits: boolean): Entry[] {
    const entries = outside.concat([...this.replay.steps.values()].flatMap(({ entry }) => entry ?? []));
    entries.sort((a, b) => timeOf(a) - timeOf(b));
    if (hasWaits && entries.length <= BATCH) return entries.slice(0, 1);
    const cut = entries.findIndex((entry, index) => index > 0 && entry.consume !== undefined);
    return cut < 0 ? entries : entries.slice(0, cut);
  }

  /** Step 2, for waits and children. */
  private async lookOutside(waits: readonly Wait[]): Promise<Entry[]> {
    const { children } = this.replay;
    const entries = await outcomesOfWaits(this.scope, waits);
    if (children.size === 0 || monotonic() < this.childrenSeenAt + POLL_MS) return entries;
    const ended = await outcomesOfChildren(this.scope, [...children.values()]);
    // Until they are recorded, those that have ended must be among what is collected.
    if (ended.length === 0) this.childrenSeenAt = monotonic();
    return entries.concat(ended);
  }

  /** Step 3. */
  private async record(entries: readonly Entry[]): Promise<void> {
    if (entries.length > 0) await this.scope.history.write(entries);
    for (const { name } of entries) {
      const step = this.replay.steps.get(name);
      if (step) step.entry = undefined;
      this.replay.accept(name);
    }
  }

  /** Says whether it has started any, which takes long enough for a new look at everything. */
  private async startChildren(): Promise<boolean> {
    const batch = [...this.replay.children.values()].filter(({ isStarted }) => !isStarted).slice(0, BATCH);
    if (batch.length === 0 || this.isStopping || this.replay.ending) return false;
    await this.record((await Promise.all(batch.map((child) => child.start()))).flat());
    this.childrenSeenAt = monotonic();
    return true;
  }

  /** Step 5, with no step in flight. Says whether the claim has ended. */
  private async leaveIfIdle(waits: readonly Wait[]): Promise<boolean> {
    const { live, history, persist } = this.scope;
    // The flow may be about to make another call.
    await nextTurn();
    if (this.hasNews) return false;
    const [steps, children] = [[...this.replay.steps.values()], [...this.replay.children.values()]];
    const [now, nextAttemptAt] = [Date.now(), earliest(steps.map(({ dueAt }) => dueAt))];
    const hasWork = nextAttemptAt <= now + POLL_MS || children.some(({ isStarted }) => !isStarted);
    // With no call open, the flow is awaiting something of its own.
    if (hasWork || steps.length + waits.length + children.length === 0) {
      if (!this.isStopping) return false;
      await persist(() => live.requeue({ keepPlace: true, patch: history.patch() }));
      return true;
    }
    const { condition, pollAt } = wakeForChildren(children, now);
    const time = earliest([nextAttemptAt, pollAt, ...waits.map(({ record }) => record.until)]);
    const names = messageNames(waits);
    const [message, until] = [names.length > 0 ? names : undefined, time < Infinity ? time : undefined];
    await persist(() => live.suspend({ message, children: condition, until, patch: history.patch() }));
    return true;
  }

  private waitForNews(waits: readonly Wait[]): Promise<void> | undefined {
    if (this.hasNews) return undefined;
    const [{ steps, children }, now] = [this.replay, Date.now()];
    // A step that is due and has not started is waiting for another to run alone.
    const times = [...steps.values()].map(({ dueAt }) => (dueAt > now ? dueAt : now + POLL_MS / 10));
    if (waits.length + children.size > 0) times.push(now + POLL_MS, earliest(waits.map(({ record }) => record.until)));
    this.alarm.ringBy(Math.min(this.scope.history.writeAt, earliest(times)) - now);
    return new Promise((resolve) => (this.onNews = resolve));
  }

  private async finish(ending: Ending): Promise<void> {
    const { live, history, persist } = this.scope;
    const { steps, waits, children } = this.replay;
    if (live.signal.aborted && !hasCode(live.signal.reason, "CANCELLED")) throw live.signal.reason;
    if (steps.size > 0) await this.interrupt(new RunStoreError("ABORTED", "the run has ended without this step"));
    await this.record(this.collect([], false));
    for (const { name, record } of [...steps.values(), ...waits.values(), ...children.values()]) {
      history.note(name, { ...record, status: "cancelled", endedAt: Date.now() });
    }
    if ("error" in ending) return this.fail(ending.error);
    await persist(() => live.finish("completed", { ...history.patch(), result: ending.result })).catch((error) => {
      if (!isRefusal(error)) throw error;
      return this.fail(misuse(`the flow's result cannot be stored: ${error.message}`));
    });
  }

  /**
   * Takes out of the replay what a retry is to do again: the culprits, and the failures and timeouts that no call
   * depends on. A failure that the flow has handled stays, or the retry would take another path.
   */
  private async fail(error: Error): Promise<void> {
    const { live, history, persist } = this.scope;
    const { sources, unused, ready } = this.replay;
    const culprits = culpritsOf(error, sources);
    for (const name of [...culprits, ...unused, ...ready.map((outcome) => outcome.name)]) {
      const record = history.stored(name) as PhaseRecord;
      const hasTimedOut = record.kind === "message" && record.result === undefined;
      if (record.status === "failed" || hasTimedOut) history.note(name, { ...record, order: undefined });
    }
    const step = sources.get(error) ?? culprits[0];
    const source = step === undefined ? "" : `${history.stored(step)?.kind} ${JSON.stringify(step)} failed: `;
    const fields = { error: source + textOf(error), failure: { step, error: toStored(error) } };
    await persist(() => live.finish("failed", { ...history.patch(), ...fields }));
  }
}
