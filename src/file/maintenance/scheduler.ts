// Runs maintenance in short slices, so that no write waits long for it. The write that starts a task runs its first
// slice. Further slices run on a timer, after each write of a thread that blocks, and without a pause when the store
// closes or the process exits.
//
// A slice ends only where the task holds no lock. To everyone else, a task between two slices therefore looks like a
// suspended process, which each protocol must tolerate in any case.

import { type Call, intercept, type Op, perform, sys } from "../sys/index.js";

const BYTES_PER_WORK = 128;
const SLICE_MS = 4;
const REST_MS = 1;
/** A slice could delay each system call of an asynchronous write, so the timer waits up to this long for the write. */
const GIVE_WAY_MS = 100;
const NAMES_AT_ONCE = 512;
/** What a task may still delete once a closing store, or an exiting process, waits for it. */
const CLOSING_DELETIONS = 1024;

/** Ends a slice. No driver ever sees it. */
const PAUSE = { name: "yieldToLoop", args: [] } as const satisfies Call;

type Kind = "compaction" | "sweep";

export interface Task {
  readonly op: Op<void>;
  /** Bounds the first slice by `workOf` and not by time, so that what it completes does not depend on the load. */
  readonly firstSliceWork?: number;
  /** Runs before each slice but the first, since any time may have passed. */
  onResume?(): Op<void>;
  /** Called when somebody waits for the task to end. */
  limitDeletions?(count: number): void;
}

/** A call's cost in units of work: one, and more for each name, file or stretch of bytes that it handles. */
function workOf({ name }: Call, answer: unknown): number {
  if (name === "read") return 1 + (answer as Buffer).length / BYTES_PER_WORK;
  return 1 + (Array.isArray(answer) ? answer.length : 0);
}

class SlicedTask {
  private readonly steps: Op<void>;
  /** When the slice ends. Undefined while it is bounded by work. */
  private until?: number;
  private work = 0;
  private locks = 0;

  /** `tokens` has one for each lock that the thread holds. What a step of the task adds to it is the task's. */
  constructor(
    readonly task: Task,
    tokens: ReadonlySet<string>,
  ) {
    const countTokens = <S>(step: () => S): S => {
      const before = tokens.size;
      const result = step();
      this.locks += tokens.size - before;
      return result;
    };
    this.steps = intercept(task.op, (call) => this.handle(call), countTokens);
  }

  /** Whether the task has ended. */
  *slice(): Op<boolean> {
    const isFirst = this.work === 0;
    if (!isFirst || !this.task.firstSliceWork) this.until = (yield* sys.monotonic()) + SLICE_MS;
    if (!isFirst && this.task.onResume) yield* this.task.onResume();
    let step = this.steps.next();
    while (!step.done && step.value !== PAUSE) {
      let answer: unknown;
      try {
        answer = yield step.value;
      } catch (error) {
        step = this.steps.throw(error);
        continue;
      }
      step = this.steps.next(answer);
    }
    return step.done === true;
  }

  private *handle(call: Call): Op<unknown> {
    if (this.locks === 0 && (yield* this.isSliceOver())) yield PAUSE;
    if (call.name === "readdir") return yield* this.list(call.args[0]);
    const answer = yield* perform(call);
    this.work += workOf(call, answer);
    // A mutex on a path or a run counts as a lock. One on an object guards the task's own index.
    if (call.name !== "lockKey" || typeof call.args[0] !== "string" || !answer) return answer;
    this.locks++;
    return () => {
      this.locks--;
      (answer as () => void)();
    };
  }

  private *isSliceOver(): Op<boolean> {
    if (this.until === undefined) return this.work >= (this.task.firstSliceWork ?? 0);
    return (yield* sys.monotonic()) >= this.until;
  }

  /** One `readdir` of a large folder would take many slices' time. */
  private *list(path: string): Op<string[]> {
    const names: string[] = [];
    for (const listing = { path }; ; ) {
      const piece = (yield* this.handle({ name: "readNames", args: [listing, NAMES_AT_ONCE] })) as string[];
      names.push(...piece);
      if (piece.length < NAMES_AT_ONCE) return names;
    }
  }
}

export class Scheduler {
  /** The next to get a slice comes first. */
  private readonly tasks = new Map<Kind, SlicedTask>();
  private stoppers: (() => void)[] = [];
  private isInSlice = false;
  private restsUntil = 0;
  private hasWrittenSinceSlice = false;
  private hasNewTask = false;

  /** `writers` counts the store's calls that hold a run's lock, or wait for one. */
  constructor(private readonly store: { readonly writers: number }) {}

  get isIdle(): boolean {
    return this.tasks.size === 0;
  }

  has(kind: Kind): boolean {
    return this.tasks.has(kind);
  }

  /** `task` must throw no fault. Follow with `afterWrite`, which runs its first slice. */
  *start(kind: Kind, task: Task): Op<void> {
    if (this.has(kind)) return;
    this.tasks.set(kind, new SlicedTask(task, (yield* sys.self()).held));
    this.hasNewTask = true;
    if (this.stoppers.length > 0) return;
    this.stoppers = [yield* sys.every(REST_MS, () => this.tick()), yield* sys.atExit(() => this.finish())];
  }

  *afterWrite(): Op<void> {
    const { hasNewTask } = this;
    this.hasNewTask = false;
    this.hasWrittenSinceSlice = true;
    // A thread that blocks may never get to its timers.
    if (hasNewTask || (yield* sys.self()).blocking) yield* this.trySlice();
  }

  *finish(): Op<void> {
    if (this.isIdle) return;
    const leave = yield* sys.lockKey(this, Infinity);
    try {
      // At the exit of a process, a slice that waits for the thread pool will never end.
      while (!this.isIdle && !this.isInSlice) {
        for (const { task } of this.tasks.values()) task.limitDeletions?.(CLOSING_DELETIONS);
        yield* sys.background(this.slice());
      }
    } finally {
      leave?.();
    }
  }

  private *tick(): Op<void> {
    // Without a rest, one slice's requests could keep the process alive until the next began.
    const dueAt = this.restsUntil + (this.store.writers > 0 && !this.hasWrittenSinceSlice ? GIVE_WAY_MS : 0);
    if ((yield* sys.monotonic()) >= dueAt) yield* this.trySlice();
  }

  private *trySlice(): Op<void> {
    const leave = yield* sys.lockKey(this, 0);
    try {
      if (leave) yield* sys.background(this.slice());
    } finally {
      leave?.();
    }
  }

  private *slice(): Op<void> {
    const [first] = this.tasks;
    if (!first || this.isInSlice) return;
    const [kind, sliced] = first;
    let hasEnded = true;
    this.isInSlice = true;
    try {
      hasEnded = yield* sliced.slice();
    } finally {
      this.isInSlice = this.hasWrittenSinceSlice = false;
      this.tasks.delete(kind);
      if (!hasEnded) this.tasks.set(kind, sliced);
      if (this.isIdle) for (const stop of this.stoppers.splice(0)) stop();
    }
    this.restsUntil = (yield* sys.monotonic()) + REST_MS;
  }
}
