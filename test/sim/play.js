// Plays a schedule: first its moves, and then every task to its end, in an order drawn from its seed.
import { dice } from "./dice.js";

const CHANGES = new Set(["link", "unlink", "rename", "mkdir", "rmdir", "write", "truncate", "touch"]);
/** How often a task may sleep within one move, so that a move does not sit out a whole timeout. */
const NAPS = 2;

function isOfKind(call, kind) {
  if (kind instanceof RegExp) return call.args.flat().some((arg) => typeof arg === "string" && kind.test(arg));
  return kind === "any" || kind === call.name || (kind === "change" && CHANGES.has(call.name));
}

/** Yields the task for each step, and returns the last: a task that waits for its own `all` moves through its lanes. */
function* advance(world, first, { stopAt, count, skip, after }) {
  let [task, matches, skipped, naps] = [first, 0, 0, 0];
  for (;;) {
    if (task.state !== "running" || task.readyAt === Infinity) {
      const next = world.tasks.find((each) => each.root === first.root && each.readyAt < Infinity);
      if (!next) return task;
      task = next;
    }
    if (task.wait && task.readyAt > world.monotonic && ++naps > NAPS) return task;
    if (
      task.call &&
      (matches === count || (isOfKind(task.call, stopAt) && ++matches === count)) &&
      skipped++ === skip
    ) {
      if (after) yield task;
      return task;
    }
    yield task;
  }
}

/** An event may also be a test's own `{ act(world, task) }`. */
export function strike(world, task, event) {
  const { process } = task;
  world.events.push(event);
  if (event.powerCut !== undefined) world.powerCut(event.powerCut);
  else if (event.jumpMs) {
    world.wallOffset += event.jumpMs;
    world.note(`the clock jumps by ${event.jumpMs} ms`);
  } else if (event.suspendMs) {
    // The time passes at once, so that the very next move can act on it. The rest holds the process back a little.
    world.monotonic += event.suspendMs;
    process.resumeAt = world.monotonic + 20;
    world.note(`${process.name} is suspended for ${event.suspendMs} ms`);
  } else if (event.act) event.act(world, task);
  else if (process.spared) return;
  else if (event.kill) process.kill(event.kill);
  else task.fault = { code: event.fail, times: event.times };
}

function* playMoves(world, moves) {
  for (const move of moves) {
    world.fireTimers();
    const movable = world.tasks.filter((task) => task.readyAt < Infinity);
    if (movable.length === 0) break;
    // Mostly the others get to act on a suspension before its victim goes on.
    const others = movable.filter(({ process }) => process.resumeAt <= world.monotonic);
    const choice = others.length > 0 && move.task < 9 ? others : movable;
    const task = yield* advance(world, choice[move.task % choice.length], move);
    if (move.event) strike(world, task, move.event);
  }
}

/** With seed 0 the oldest task runs until it waits. Other seeds switch tasks, from at every step to hardly ever. */
function chooserOf(seed) {
  const roll = dice(seed);
  const stint = [400, 2, 8, 40][seed % 4];
  let current;
  return (awake) => {
    if (seed === 0) return awake[0];
    if (!awake.includes(current) || roll(stint) === 0) current = awake[roll(awake.length)];
    return current;
  };
}

export function play(world, { moves, seed, choose = chooserOf(seed), end }) {
  const steps = playMoves(world, moves);
  world.drive(() => steps.next().value);
  world.runWhile(() => world.tasks.some((task) => !task.background || !task.wait), undefined, choose);
  end?.();
}
