// The calls that a thread answers by itself. As in the real drivers, nothing else on the thread runs in between,
// unless the call makes the task wait. Each gets the calling task, and then the arguments of src/file/sys/calls.ts.

/** Returned by a call whose answer comes later, through `task.wake`. */
export const WAITS = Symbol("waits");

const OPS_AT_ONCE = 8;
const nothing = () => undefined;
const hex = (roll) =>
  roll(2 ** 24)
    .toString(16)
    .padStart(6, "0");

function readClock(world) {
  world.clockReads++;
  return world.monotonic;
}

function waitFor(task, ms, signal, onTimeout) {
  task.wait = { until: task.world.monotonic + ms, signal: task.blocking ? undefined : signal, onTimeout };
  return WAITS;
}

export const loopCalls = {
  self: ({ process, blocking }) => (blocking ? process.selves.blocking : process.selves.waiting),
  // The simulator has one user.
  inheritAccess: () => false,
  agentDir: () => "/home/user/.pi/agent",
  now: ({ world }) => Math.floor(readClock(world) + world.wallOffset),
  realNow: ({ world }) => Math.floor(readClock(world) + world.wallOffset),
  monotonic: ({ world }) => readClock(world),
  random: ({ process: { roll } }) => hex(roll) + hex(roll) + hex(roll) + hex(roll),
  sleep: (task, ms, signal) => waitFor(task, ms, signal),
  yieldToLoop: (task) => (task.blocking ? undefined : waitFor(task, 0)),
  all(task, ops) {
    if (ops.length === 0) return [];
    const results = [];
    const queue = [...ops.entries()].reverse();
    function* lane() {
      while (queue.length > 0) {
        const [slot, op] = queue.pop();
        results[slot] = yield* op;
      }
    }
    const lanes = Array.from({ length: task.blocking ? 1 : Math.min(ops.length, OPS_AT_ONCE) }, () =>
      task.fork(lane(), () => {
        if (lanes.some(({ state }) => state === "running")) return;
        task.wake(results, lanes.find(({ state }) => state === "failed")?.error);
      }),
    );
    return waitFor(task, Infinity);
  },
  background: (task, op) => loopCalls.all(task, [op]),
  every({ world, process, blocking }, ms, tick) {
    const timer = { process, blocking, ms, tick, due: world.monotonic + ms, task: undefined };
    world.timers.push(timer);
    return () => {
      world.timers = world.timers.filter((other) => other !== timer);
    };
  },
  // A simulated process is only ever killed.
  atExit: () => nothing,
  lockKey(task, key, timeoutMs, signal) {
    if (task.blocking) return nothing;
    const { queues } = task.process;
    const leave = () => {
      const next = queues.get(key)?.shift();
      if (next) next.wake(leave);
      else queues.delete(key);
    };
    const waiting = queues.get(key);
    if (!waiting) {
      queues.set(key, []);
      return leave;
    }
    if (timeoutMs <= 0 || signal?.aborted) return undefined;
    waiting.push(task);
    return waitFor(task, timeoutMs, signal, () => waiting.splice(waiting.indexOf(task), 1));
  },
};
