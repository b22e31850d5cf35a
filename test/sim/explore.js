// Runs a story under every schedule with a bounded number of preemptions, as CHESS and Loom do.
//
// A task runs until it ends or waits. Going on with any task that is not asleep is then free; every other switch is a
// preemption. One event may strike in a schedule, which counts as a preemption too. Each schedule runs the story anew.
//
// The steps of a schedule are visited from last to first. Preempting a task before a step gives the same outcomes as
// doing so after it, unless the step conflicts with something that the others then did before the task went on.
import { FAILURES } from "./faults.js";
import { Footprint, READ } from "./footprint.js";
import { strike } from "./play.js";
import { simulate } from "./simulate.js";
import { Windows } from "./windows.js";

/** The long mode allows one more preemption. */
export const bound = (quick) => quick + (Number(process.env.RUNSTORE_TEST_SCALE ?? 1) >= 10 ? 1 : 0);

/** Follows `plan`, a list of `{ at, thread }` and `{ at, event }`, and notes what else each later step could have been. */
class Run {
  /** From the plan's last choice on. */
  steps = [];
  #at = 0;
  #current;
  /** The step that is under way. */
  #step;

  constructor(world, plan, budget, timers) {
    Object.assign(this, { world, plan, budget, timers, first: plan.at(-1)?.at ?? 0 });
  }

  end = () => {
    const step = this.#step;
    this.#step = undefined;
    if (!step || step.clockReads === this.world.clockReads) return;
    step.readsClock = true;
    step.footprint.add("clock", READ);
  };

  choose = (awake) => {
    const { world } = this;
    const at = this.#at++;
    this.end();
    const staying = awake.find((task) => task.root === this.#current);
    const usual = staying ?? awake.find(isFresh) ?? awake.reduce((a, b) => (b.readyAt < a.readyAt ? b : a));
    const { thread, event } = this.plan.find((choice) => choice.at === at) ?? {};
    const task = thread ? world.tasks.find((each) => each.root.name === thread && isMovable(each)) : usual;
    if (!task) throw new Error("the story does not do the same each time that it is run");
    this.#current = task.root;
    world.stalledMs += Math.max(0, task.readyAt - world.monotonic);
    if (at === this.first) world.intercept(this.#record);
    if (at >= this.first) this.#begin(at, task, staying ? [] : awake.filter(isFresh));
    if (!event) return task;
    this.#step?.footprint.add(targetOf(event));
    strike(world, task, event);
    return undefined;
  };

  #begin(at, task, free) {
    const { world, steps } = this;
    const isInStint = steps.at(-1)?.task.root === task.root;
    // With no preemption left nothing can break into a stint, so it counts as one step.
    if (this.budget > 0 || !isInStint || free.length > 0) {
      const others = new Map();
      for (const other of world.tasks) {
        if (other.root === task.root || !isMovable(other) || (other.background && !this.timers)) continue;
        others.set(other.root.name, free.includes(other) ? 0 : 1);
      }
      steps.push({ at, task, thread: task.root.name, call: task.call, others, isInStint, footprint: new Footprint() });
    }
    this.#step = steps.at(-1);
    this.#step.clockReads = world.clockReads;
    // Between its calls a task uses the memory that it shares with the others of its process.
    if (!task.call) this.#step.footprint.add(task.process.name);
  }

  #record = (call, task, perform) =>
    this.#step ? this.#step.footprint.record(call, task.process, perform) : perform();
}

const isMovable = (task) => task.readyAt < Infinity;
/** Tasks that poll wait for those that do not, or two of them could take turns for ever. */
const isFresh = (task) => !task.wait && !task.background;

function targetOf({ kill, fail, suspendMs, jumpMs }) {
  return kill ? "processes" : fail ? "faults" : suspendMs || jumpMs ? "clock" : "disk";
}

/** Whether an event before this step can have outcomes that one after it cannot, whatever the other tasks do. */
function matters(event, { call, footprint, readsClock }) {
  if (event.fail) return FAILURES[call?.name]?.includes(event.fail);
  if (event.act) return call !== undefined;
  if (event.powerCut !== undefined) return footprint.hasChanges || /sync/.test(call?.name);
  return footprint.hasChanges || (!event.kill && readsClock);
}

/** For each thread, what the others do in some schedules before it next moves. */
class Ahead {
  #ofEnded = new Footprint();
  #threads = new Map();

  of(thread) {
    return this.#threads.get(thread) ?? this.#ofEnded;
  }

  prepend({ thread, footprint }) {
    this.#ofEnded.merge(footprint);
    for (const each of this.#threads.values()) each.merge(footprint);
    this.#threads.set(thread, new Footprint());
  }

  merge(other) {
    for (const thread of other.#threads.keys()) {
      if (!this.#threads.has(thread)) this.#threads.set(thread, new Footprint().merge(this.#ofEnded));
    }
    for (const [thread, footprint] of this.#threads) footprint.merge(other.of(thread));
    this.#ofEnded.merge(other.#ofEnded);
  }
}

/**
 * Calls `story(world, schedule)` for each schedule, and returns their number. The story starts its tasks, calls
 * `world.play(schedule)`, and checks the outcome. Options:
 *
 * - `world`: the options of the `World`.
 * - `preemptions`: `bound(2)` unless given.
 * - `events`: such as `{ kill: "gone" }`, `{ suspendMs: 31_000 }`, `{ fail: "EIO", times: 1 }` or `{ powerCut: 0 }`.
 * - `eventsOnly`: whether nothing but an event may interrupt a task.
 * - `windows`: situations that some schedule must reach; see windows.js.
 * - `timers`: whether a timer that is due may preempt a task. Otherwise it runs once every task has ended or waits.
 * - `isExcused`: as for `simulate`.
 * - `reduces`: false tries even the schedules that differ only in the order of steps that commute.
 */
export function explore(story, options = {}) {
  const { preemptions = bound(2), events = [], eventsOnly, isExcused, reduces = true } = options;
  const windows = new Windows(options.windows ?? {});
  let count = 0;

  function stepsOf(plan, budget) {
    let run;
    count++;
    const followPlan = (world) => {
      run = new Run(world, plan, budget, options.timers);
      windows.watch(world);
      story(world, { moves: [], seed: 0, choose: run.choose, end: run.end });
    };
    simulate(options.world, followPlan, isExcused);
    return run.steps;
  }

  /** Tries `plan` and all that extend it. Returns what they did from its last choice on. */
  function search(plan, budget) {
    const mayStrike = budget > 0 && !plan.some(({ event }) => event);
    const ahead = new Ahead();
    /** For each thread or event, what the others did when it last broke into the present stint. */
    const latest = new Map();
    for (const step of stepsOf(plan, budget).reverse()) {
      const { at, thread, footprint } = step;
      // The end of a stint is a switch too.
      if (!latest.has(thread)) latest.set(thread, new Footprint().merge(ahead.of(thread)));
      const conflicts = (key) => footprint.conflictsWith(latest.get(key) ?? latest.get(thread));
      ahead.prepend(step);
      if (at === plan.at(-1)?.at) break;

      const branch = (choice, cost) => {
        const below = search([...plan, { at, ...choice }], budget - cost);
        ahead.merge(below);
        latest.set(choice.thread ?? choice.event, below.of(thread));
      };
      for (const [other, cost] of step.others) {
        if (cost <= (eventsOnly ? 0 : budget) && (!reduces || cost === 0 || !step.isInStint || conflicts(other)))
          branch({ thread: other }, cost);
      }
      for (const event of mayStrike && !step.task.process.spared ? events : []) {
        const stops = event.kill || event.suspendMs || event.jumpMs;
        const isNew = stops && (!latest.has(event) || (!event.kill && conflicts(event)));
        if (!reduces || isNew || matters(event, step)) branch({ event }, 1);
      }
      if (!step.isInStint) latest.clear();
    }
    return ahead;
  }

  search([], preemptions);
  windows.expectReached();
  return count;
}
