// The whole asynchronous store in a simulated process, for code that is written with promises over several stores.
import { asyncStore } from "../../src/api/async-store.ts";
import { Lifetime } from "../../src/api/lifetime.ts";
import { asyncFileBackend } from "../../src/file/async-backend.ts";
import { createStore } from "../../src/file/create.ts";
import { Task } from "./task.js";

/** Each protocol becomes a task. The promise of one that is killed never settles. */
export function simulatedStore(process, root, settings) {
  const run = (op) =>
    new Promise((resolve, reject) => {
      const onEnd = () => (task.state === "done" ? resolve(task.value) : reject(task.error));
      const task = new Task(process, op, { blocking: false, onEnd });
    });
  return asyncStore(asyncFileBackend(createStore(root, settings), run), new Lifetime());
}

/** Longer than any chain of promises and stream events between two protocols. */
const MAX_IDLE_TURNS = 100;

/** An asynchronous function at work in a process. It moves only when it is told to. */
export class Job {
  /** "running", "done" or "failed". */
  state = "running";

  constructor(process, promise) {
    this.process = process;
    promise.then(
      (value) => Object.assign(this, { state: "done", value }),
      (error) => Object.assign(this, { state: "failed", error }),
    );
  }

  /** Runs until the process is about to make a call that `isWanted`. False if the job ends first. */
  async runUntil(isWanted) {
    const { world } = this.process;
    for (let idle = 0; this.state === "running"; ) {
      const task = world.tasks.find((each) => each.process === this.process && each.root === each && !each.background);
      if (task?.runUntil(isWanted)) return true;
      idle = task ? 0 : idle + 1;
      if (idle > MAX_IDLE_TURNS) throw new Error("the job waits for something outside the simulator");
      await new Promise(setImmediate);
    }
    return false;
  }

  /** Stops before the call number `step` among those that are `counted`. */
  runTo(step, counted) {
    const passed = new Set();
    return this.runUntil((call) => counted(call) && passed.add(call).size > step);
  }

  async finish() {
    await this.runUntil(() => false);
    return this;
  }
}
