// One running protocol. It moves in half steps: a call takes effect, and later the protocol gets the answer.
import { isFault } from "../../src/file/sys/failure.ts";
import { FAILURES, performBadly } from "./faults.js";
import { loopCalls, WAITS } from "./loop-calls.js";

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
    Object.assign(this, { process, world: process.world, blocking, background, root: parent?.root ?? this });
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

  /** Moves the clock on if the task is asleep. */
  step() {
    this.world.tick(this.readyAt);
    if (this.blocking) this.process.blockedBy = this.root;
    if (this.wait) {
      this.wait.onTimeout?.();
      this.wake(undefined);
    }
    if (this.call) this.#perform();
    else this.#resume();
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

  #resume() {
    let next;
    try {
      next = this.#thrown ? this.#op.throw(this.#thrown) : this.#op.next(this.#answer);
      while (!next.done && next.value.name in loopCalls) {
        const answer = loopCalls[next.value.name](this, ...next.value.args);
        if (answer === WAITS) return;
        this.world.tick(0);
        next = this.#op.next(answer);
      }
    } catch (error) {
      if (!isFault(error)) throw error;
      this.error = error;
      return this.end("failed");
    }
    if (next.done) {
      this.value = next.value;
      this.end("done");
    } else this.call = next.value;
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
    const arrived = () => this.world.tasks.some((task) => task.root === this && task.call && isWanted(task.call));
    this.world.runWhile(
      () => this.state === "running" && !arrived(),
      (task) => task.root === this || (task.process === this.process && (task.background || this.readyAt === Infinity)),
    );
    return this.state === "running";
  }

  finish() {
    this.runUntil(() => false);
    return this;
  }
}
