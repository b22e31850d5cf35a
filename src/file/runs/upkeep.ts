// The upkeep of a large store, which takes too long for a save to wait for. It goes on in slices of a few milliseconds:
// on a timer, after each save of a thread that blocks, and to its end when the store closes or the process exits.
//
// A slice ends only where the protocol holds no lock. To every other process, and to this thread's own calls, a task
// between two slices is therefore a process that has been suspended, which each protocol must bear in any case.

import { SMALL_STORE_RUNS } from "../../core/index.js";
import { type Context, listRoot } from "../context.js";
import { readManifest } from "../index/manifest.js";
import { flowPath, runIdOfFile } from "../layout.js";
import { type Call, intercept, type Op, OUT_OF_REACH, perform, sys, tolerate, UNREADABLE } from "../sys/index.js";

const SLICE_MS = 4;
const REST_MS = 1;
/** A write that uses the thread pool could meet a slice at each of its calls, so the timer gives way to it for this long. */
const GIVE_WAY_MS = 100;
const NAMES_AT_ONCE = 512;

/** Ends a slice. No driver ever sees it. */
const PAUSE = { name: "yieldToLoop", args: [] } as const satisfies Call;

type Kind = "compaction" | "retention";

export interface Task {
  readonly op: Op<void>;
  /** Runs before each slice, since any time may have passed. */
  onResume?(): Op<void>;
  /** From now on somebody waits for the task to end. */
  hurry?(): void;
}

class SlicedTask {
  private readonly steps: Op<void>;
  private until = 0;
  private locks = 0;

  /** `tokens` are those of the locks that the thread holds. */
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
    this.until = (yield* sys.monotonic()) + SLICE_MS;
    if (this.task.onResume) yield* this.task.onResume();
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
    if (this.locks === 0 && (yield* sys.monotonic()) >= this.until) yield PAUSE;
    if (call.name === "readdir") return yield* this.list(call.args[0]);
    const answer = yield* perform(call);
    // A turn at a path or a run counts as a lock. One at an object is at the task's own.
    if (call.name !== "lockKey" || typeof call.args[0] !== "string" || !answer) return answer;
    this.locks++;
    return () => {
      this.locks--;
      (answer as () => void)();
    };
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

export class Upkeep {
  /** The next to get a slice comes first. */
  private readonly tasks = new Map<Kind, SlicedTask>();
  private stoppers: (() => void)[] = [];
  private isInSlice = false;
  private restsUntil = 0;
  private hasWrittenSinceSlice = false;
  /** How many of the store's calls hold a run's lock, or wait for one. */
  writers = 0;

  get isIdle(): boolean {
    return this.tasks.size === 0;
  }

  has(kind: Kind): boolean {
    return this.tasks.has(kind);
  }

  /** `task` must throw no fault. */
  *start(kind: Kind, task: Task): Op<void> {
    if (this.has(kind)) return;
    this.tasks.set(kind, new SlicedTask(task, (yield* sys.self()).held));
    if (this.stoppers.length > 0) return;
    this.stoppers = [yield* sys.every(REST_MS, () => this.tick()), yield* sys.atExit(() => this.finish())];
  }

  /** A thread that blocks may never get to its timers. */
  *afterWrite(): Op<void> {
    this.hasWrittenSinceSlice = true;
    if ((yield* sys.self()).blocking) yield* this.slice();
  }

  *finish(): Op<void> {
    if (this.isIdle) return;
    const leave = yield* sys.lockKey(this, Infinity);
    try {
      // At the exit of a process, a slice that waits for the thread pool will never end.
      while (!this.isIdle && !this.isInSlice) {
        for (const { task } of this.tasks.values()) task.hurry?.();
        yield* sys.background(this.slice());
      }
    } finally {
      leave?.();
    }
  }

  private *tick(): Op<void> {
    // Without a rest, one slice's requests could keep the process alive until the next began.
    const dueAt = this.restsUntil + (this.writers > 0 && !this.hasWrittenSinceSlice ? GIVE_WAY_MS : 0);
    const leave = (yield* sys.monotonic()) < dueAt ? undefined : yield* sys.lockKey(this, 0);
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

/** Whether upkeep goes in slices. The index may be missing or behind, so the names are counted, up to the threshold. */
export function* isLarge(store: Context): Op<boolean> {
  if (((yield* tolerate(UNREADABLE, readManifest(store)))?.count ?? 0) > SMALL_STORE_RUNS) return true;
  let room = SMALL_STORE_RUNS;
  for (const dir of (yield* listRoot(store)).realDirs) {
    const listing = { path: flowPath(store, dir) };
    for (let more = true; more; ) {
      const names = (yield* tolerate(OUT_OF_REACH, sys.readNames(listing, room < 0 ? 0 : NAMES_AT_ONCE))) ?? [];
      room -= names.filter((name) => runIdOfFile(dir, name)).length;
      more = names.length === NAMES_AT_ONCE;
    }
    if (room < 0) return true;
  }
  return false;
}
