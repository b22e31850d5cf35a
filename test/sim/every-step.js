// Interrupts one operation at each of its steps in turn.
import { expect } from "vitest";
import { FAILURES } from "./faults.js";
import { simulate } from "./index.js";

/** A crash before any other call leaves what a crash before the next of these does. */
function changes({ name, args }) {
  return name === "open"
    ? args[1] !== "read"
    : /^(write|truncate|fsync|syncFolder|mkdir|rmdir|link|unlink|rename)$/.test(name);
}

/** `at` picks the calls before which it is worth striking. */
export const ENDINGS = {
  "a kill": { at: changes, strike: (_, task) => task.process.kill() },
  "a power cut that loses all it may": { at: changes, strike: (world) => world.powerCut(0) },
  "a power cut that loses some": { at: changes, strike: (world, _, step) => world.powerCut(step + 1) },
  "a failed call": {
    at: (call) => call.name in FAILURES,
    strike(world) {
      const next = world.tasks.find((each) => each.call);
      if (next) next.fault = { code: FAILURES[next.call.name]?.[0] ?? "EIO", times: 1 };
    },
  },
};

/**
 * `begin(world)` gives the task to interrupt, and `check(world, task)` looks once it has ended. With a `stride` the
 * quick mode takes only every so many steps; the long mode takes all.
 */
export function atEveryStep(options, { at, strike }, { begin, check, stride = 1 }) {
  const gap = Math.ceil(stride / Number(process.env.RUNSTORE_TEST_SCALE ?? 1));
  for (let step = 0, finished = false; !finished; step += gap) {
    simulate(options, (world) => {
      const task = begin(world);
      const passed = new Set();
      task.runUntil((call) => at(call) && passed.add(call).size > step);
      finished = task.state !== "running";
      if (finished) expect(task.error ?? task.state).toBe("done");
      strike(world, task, step);
      if (task.state === "running") task.finish();
      // Locks that a power cut emptied are taken over by their age.
      world.monotonic += 61_000;
      check(world, task);
    });
  }
}
