// One running protocol. It moves in half steps: a call takes effect, and later the protocol gets the answer.
//
// In a world with `inPlace`, a call is answered where it is made, as the drivers do it, for as long as the schedule
// stays with this task. The protocol yields only to let another task move, so one that runs alone never does.
import { isFault } from "../../src/file/sys/failure.ts";
import { answerInPlace, LATER } from "../../src/file/sys/op.ts";
import { FAILURES, performBadly } from "./faults.js";
import { loopCalls, WAITS } from "./loop-calls.js";

const nobody = () => undefined;

export class Task {
  /** "running", "done", "failed" or "killed". */
  state = "running";
  value = undefined;
  error = undefined;
  /** The call that it is about to make. */
  call = undefined;
  wait = undefined;
  /** `{ code, times }`: its next calls that can fail with this code will. */
  fault = undefined;
  #op;
  #onEnd;
  #answer = undefined;
  #thrown = undefined;

  constructor(process, op, { blocking, background = false, parent, onEnd }) {
    Object.assign(this, { process, world: process.world, blocking, background, parent, root: parent?.root ?? this });
    this.name = `${process.name}.${++process.world.lastTask}`;
    this.#op = op;
    this.#onEnd = onEnd;
    if (process.state === "alive") process.world.tasks.push(this);
    else this.state = "killed";
  }

  fork(op, onEnd) {
    return new Task(this.process, op, { blocking: this.blocking, background: this.background, parent: this, onEnd });
  }

  /** The monotonic time from which it can move; Infinity while that is up to another task. */
  get readyAt() {
    const { process, wait } = this;
    if (process.blockedBy && process.blockedBy !== this.root) return Infinity;
    return wait && !wait.signal?.aborted ? Math.max(wait.until, process.resumeAt) : process.resumeAt;
  }

  wake(answer, thrown) {
    this.wait = undefined;
    this.#answer = answer;
    this.#thrown = thrown;
  }

  /** Makes a half step, and more while `next` picks this task again. Returns the task that `next` picked last. */
  step(next = nobody) {
    this.#begin();
    if (!this.call) return this.#resume(next);
    this.#perform();
    return next();
  }

  /** Moves the clock on if the task is asleep. */
  #begin() {
    this.world.tick(this.readyAt);
    if (this.blocking) this.process.blockedBy = this.root;
    if (this.wait) {
      this.wait.onTimeout?.();
      this.wake(undefined);
    }
  }

  #perform() {
    const { call, fault, world } = this;
    this.call = undefined;
    try {
      const fails = fault?.times > 0 && FAILURES[call.name]?.includes(fault.code);
      if (fails) fault.times--;
      const perform = (each) => world.perform(each, this);
      this.wake(fails ? performBadly(fault.code, call, perform, world.roll) : perform(call));
    } catch (error) {
      if (!isFault(error)) throw error;
      this.wake(undefined, error);
    }
    world.record({ task: this, call, result: this.#answer, error: this.#thrown });
  }

  /** Takes a call from the protocol. True if it is one that is answered at once. */
  #accept(call) {
    const own = loopCalls[call.name];
    if (!own) {
      this.call = call;
      return false;
    }
    const answer = own(this, ...call.args);
    if (answer === WAITS) return false;
    this.world.tick(0);
    this.wake(answer);
    return true;
  }

  /** Takes a call through its half steps. Gives `{ successor }` if the schedule leaves this task before the last. */
  #carryOut(call, next) {
    if (this.#accept(call)) return undefined;
    for (;;) {
      let successor = next();
      while (this.blocking && successor?.parent === this) successor = successor.step(next);
      if (successor !== this) return { successor };
      this.#begin();
      if (!this.call) return undefined;
      this.#perform();
    }
  }

  #resume(next) {
    let pause;
    const inPlace = (call) => {
      try {
        pause = this.#carryOut(call, next);
      } catch (error) {
        // The protocol's `catch` and `finally` blocks must not see a failure of the test.
        pause = { error };
      }
      if (pause) return LATER;
      if (this.#thrown) throw this.#thrown;
      return this.#answer;
    };
    const outer = answerInPlace(this.world.options.inPlace ? inPlace : undefined);
    try {
      let step;
      do step = this.#thrown ? this.#op.throw(this.#thrown) : this.#op.next(this.#answer);
      while (!step.done && !pause && this.#accept(step.value));
      if (step.done) {
        this.value = step.value;
        this.end("done");
      }
    } catch (error) {
      if (!isFault(error)) throw error;
      this.error = error;
      this.end("failed");
    } finally {
      answerInPlace(outer);
    }
    if (pause?.error) throw pause.error;
    return pause ? pause.successor : next();
  }

  end(state) {
    this.state = state;
    this.world.tasks = this.world.tasks.filter((task) => task !== this);
    if (this.process.blockedBy === this) this.process.blockedBy = undefined;
    if (this.root === this) this.world.note(`${this.name} is ${state} ${this.error?.message ?? ""}`);
    if (state !== "killed") this.#onEnd?.();
  }

  /** Runs this task's thread alone, until the task is about to make a call that `isWanted`. False if it ends first. */
  runUntil(isWanted) {
    const hasArrived = (task) => task.root === this && task.call && isWanted(task.call);
    this.world.runWhile(
      () => this.state === "running" && !this.world.tasks.some(hasArrived),
      (task) => task.root === this || (task.process === this.process && (task.background || this.readyAt === Infinity)),
    );
    return this.state === "running";
  }

  finish() {
    this.runUntil(() => false);
    return this;
  }
}
