// A step that has no outcome yet: its attempts, their delays, and the deaths that count against it.
//
// A first attempt starts without a write, so that a quick step costs one checkpoint. If its worker dies, the next one
// finds the step asked for and unrecorded, and counts that attempt. Every other attempt, and any that is the last, is
// stored as running before it starts. So no step runs more often than its policy allows.

import { type Attempt, type Ending, runAttempt, type Work } from "./attempt.js";
import { failed, NonRetryableError, textOf } from "./errors.js";
import type { Entry, RunScope } from "./history.js";
import type { PhaseRecord, RetryPolicy, StepOptions } from "./types.js";

const DEFAULT_POLICY = { maxAttempts: 3, delayMs: 1000, maxDelayMs: 300_000 };
const JITTER = 0.25;
const MAX_LISTED_ATTEMPTS = 10;

export class Step {
  record: PhaseRecord;
  /** How the latest attempt ended, until the run's loop has stored that. */
  entry?: Entry;
  /** The attempt that is under way. */
  current?: Attempt;
  done?: Promise<void>;
  /** Whether the record is stored or noted. A death then counts only if that says `running`. */
  private isKnown: boolean;

  /** `followsDeath` says that the run's last owner died after the flow had asked for this step. */
  constructor(
    private readonly scope: RunScope,
    readonly name: string,
    private readonly work: Work,
    private readonly options: StepOptions,
    followsDeath: boolean,
  ) {
    const { history } = scope;
    const stored = history.stored(name);
    const attempts = stored?.error === undefined ? stored?.attempts : withAttempt(stored, { error: stored.error });
    this.record = history.current(name) ?? { ...history.fresh("step"), attempts };
    this.isKnown = stored !== undefined;
    if (stored ? this.record.status !== "running" : !followsDeath || this.isLastAttempt) return;
    if (!this.isLastAttempt) this.note(this.nextAttempt({ error: "its worker died", died: true }));
    else this.end({ error: new Error(`its worker died during attempt ${this.attempt}, the last`) });
  }

  /** When the next attempt may start. */
  get dueAt(): number {
    return this.current || this.entry ? Infinity : (this.record.until ?? 0);
  }

  private get attempt(): number {
    return this.record.attempt ?? 1;
  }

  private get isLastAttempt(): boolean {
    return this.attempt >= this.policy("maxAttempts");
  }

  private policy(key: keyof RetryPolicy): number {
    return this.options.retry?.[key] ?? this.scope.flow.options.retry?.[key] ?? DEFAULT_POLICY[key];
  }

  /** Notes the next attempt as running, unless another step must run alone. Says whether to store that before `run`. */
  begin(): boolean {
    const isSuspect = this.attempt > 1 && this.record.attempts?.at(-1)?.died === true;
    if (!this.scope.isolation.tryEnter(this, isSuspect && this.isLastAttempt)) {
      if (!this.isKnown || this.scope.live.attempt > 1) this.note(this.record);
      return false;
    }
    const mustBeStored = this.isKnown || this.isLastAttempt;
    const start = this.attempt > 1 ? { attemptAt: Date.now() } : { startedAt: Date.now() };
    this.note({ ...this.record, ...start, status: "running", until: undefined });
    this.current = { name: this.name, number: this.attempt, add: [] };
    return mustBeStored;
  }

  run(isCalledOff: boolean): void {
    const { scope, current, work, options } = this;
    if (!current) return;
    if (isCalledOff) this.end(undefined);
    else this.done = runAttempt(scope, current, work, options.timeoutMs).then((ending) => this.end(ending));
  }

  private end(ending: Ending | undefined): void {
    this.record = this.recordAfter(ending);
    this.entry = { name: this.name, record: this.record, add: this.current?.add };
    this.current = undefined;
    this.scope.isolation.leave(this);
    this.scope.wake();
  }

  private note(record: PhaseRecord): void {
    this.record = record;
    this.isKnown = true;
    this.scope.history.note(this.name, record);
  }

  private recordAfter(ending: Ending | undefined): PhaseRecord {
    if (!ending) return { ...this.record, status: "waiting" };
    if ("result" in ending) return { ...this.record, status: "completed", endedAt: Date.now(), result: ending.result };
    const error: Error & { retryAfterMs?: number } = ending.error;
    const isFinal =
      this.isLastAttempt || error.name === "NonRetryableError" || ending.error instanceof NonRetryableError;
    if (isFinal) return failed(this.record, error);
    const first = this.policy("delayMs");
    const backoff = Math.min(first * 2 ** Math.min(this.attempt - 1, 30), Math.max(first, this.policy("maxDelayMs")));
    const delay = Number.isFinite(error.retryAfterMs) ? error.retryAfterMs : backoff * (1 + Math.random() * JITTER);
    return { ...this.nextAttempt({ error: textOf(error) }), until: Date.now() + Math.ceil(delay as number) };
  }

  private nextAttempt(failure: { error: string; died?: true }): PhaseRecord {
    const attempts = withAttempt(this.record, failure);
    return { ...this.record, status: "waiting", attempt: this.attempt + 1, attemptAt: undefined, attempts };
  }
}

function withAttempt(record: PhaseRecord, failure: { error: string }): PhaseRecord["attempts"] {
  const { attempts = [], startedAt, attemptAt = startedAt, endedAt = Date.now() } = record;
  return [...attempts, { startedAt: attemptAt, endedAt, ...failure }].slice(-MAX_LISTED_ATTEMPTS);
}
