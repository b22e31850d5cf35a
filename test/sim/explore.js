// Runs a story under every schedule with a bounded number of preemptions, as CHESS and Loom do.
//
// A task runs until it ends or waits. Going on with any task that is not asleep is then free; every other switch is a
// preemption. One event may strike in a schedule, which counts as a preemption too. Each schedule runs the story anew.
//
// The steps of a schedule are visited from last to first. Preempting a task before a step gives the same outcomes as
// doing so after it, unless the step conflicts with something that the others then did. Only those are tried.
import { FAILURES } from "./faults.js";
import { Footprint, READ } from "./footprint.js";
import { strike } from "./play.js";
import { simulate } from "./simulate.js";
import { Windows } from "./windows.js";

/** The long mode allows one more preemption. */
export const bound = (quick) => quick + (Number(process.env.RUNSTORE_TEST_SCALE ?? 1) >= 10 ? 1 : 0);

/** Follows `plan`, a list of `{ at, thread }` and `{ at, event }`, and notes what else each step could have been. */
class Run {
  steps = [];
  #current;
  #isPlaying = false;

  constructor(world, plan) {
    this.world = world;
    this.plan = plan;
  }

  #watchCalls() {
    this.world.intercept((call, task, perform) => {
      const step = this.steps.at(-1);
      return this.#isPlaying && step.task === task ? step.footprint.record(call, task.process, perform) : perform();
    });
  }

  #noteClockReads() {
    const step = this.steps.at(-1);
    if (!step || step.clockReads === this.world.clockReads) return;
    step.readsClock = true;
    step.footprint.add("clock", READ);
  }

  end = () => {
    this.#noteClockReads();
    this.#isPlaying = false;
  };

  choose = (awake) => {
    const { world, steps } = this;
    if (steps.length === 0) this.#watchCalls();
    if (this.#isPlaying) this.#noteClockReads();
    this.#isPlaying = true;

    const staying = awake.find((task) => task.root === this.#current);
    // Tasks that poll wait for those that do not, or two of them could take turns for ever.
    const fresh = awake.filter((task) => !task.wait && !task.background);
    const usual = staying ?? fresh[0] ?? awake.reduce((a, b) => (b.readyAt < a.readyAt ? b : a));
    const planned = this.plan.find(({ at }) => at === steps.length);
    const movable = world.tasks.filter((each) => each.readyAt < Infinity);
    const task = planned?.thread ? movable.find(({ root }) => root.name === planned.thread) : usual;
    if (!task) throw new Error("the story does not do the same each time that it is run");

    // What each other thread costs.
    const others = new Map();
    for (const other of movable) {
      if (other.root !== usual.root) others.set(other.root.name, staying || !fresh.includes(other) ? 1 : 0);
    }
    const footprint = new Footprint();
    // Between its calls a task uses the memory that it shares with the others of its process.
    if (!task.call) footprint.add(`memory ${task.process.name}`);
    steps.push({ task, thread: task.root.name, call: task.call, others, footprint, clockReads: world.clockReads });
    this.#current = task.root;
    if (!planned?.event) return task;
    footprint.add(targetOf(planned.event));
    strike(world, task, planned.event);
    return undefined;
  };
}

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

/** The footprints of some schedules, by thread. */
class Footprints extends Map {
  add(thread, footprint) {
    if (!this.has(thread)) this.set(thread, new Footprint());
    this.get(thread).merge(footprint);
  }

  conflictWith({ thread, footprint }) {
    for (const [other, theirs] of this) if (other !== thread && footprint.conflictsWith(theirs)) return true;
    return false;
  }
}

/**
 * Calls `story(world, schedule)` for each schedule, and returns their number. The story starts its tasks, calls
 * `world.play(schedule)`, and checks the outcome. Options:
 *
 * - `world`: the options of the `World`.
 * - `preemptions`: `bound(2)` unless given.
 * - `events`: such as `{ kill: "gone" }`, `{ suspendMs: 31_000 }`, `{ fail: "EIO", times: 1 }` or `{ powerCut: 0 }`.
 * - `windows`: situations that some schedule must reach; see windows.js.
 * - `isExcused`: as for `simulate`.
 * - `reduces`: false tries even the schedules that differ only in the order of steps that commute.
 */
export function explore(story, options = {}) {
  const { preemptions = bound(2), events = [], isExcused, reduces = true } = options;
  const windows = new Windows(options.windows ?? {});
  let count = 0;

  function stepsOf(plan) {
    let run;
    count++;
    const followPlan = (world) => {
      run = new Run(world, plan);
      windows.watch(world);
      story(world, { moves: [], seed: 0, choose: run.choose, end: run.end });
    };
    simulate(options.world, followPlan, isExcused);
    return run.steps;
  }

  /** Tries `plan` and all that extend it. Returns what they did from its last choice on. */
  function search(plan, budget) {
    const steps = stepsOf(plan);
    const first = plan.at(-1)?.at ?? -1;
    const mayStrike = budget > 0 && !plan.some(({ event }) => event);
    const done = new Footprints();
    /** For each thread or event, what followed when it last broke into the present thread's stint. */
    const latest = new Map();
    const branch = (choice, cost) => {
      const below = search([...plan, choice], budget - cost);
      for (const [thread, footprint] of below) done.add(thread, footprint);
      latest.set(choice.thread ?? choice.event, below);
    };
    for (let at = steps.length - 1; at > first; at--) {
      const step = steps[at];
      if (steps[at + 1]?.thread !== step.thread) latest.clear();
      const isInStint = steps[at - 1]?.thread === step.thread;
      for (const [thread, cost] of step.others) {
        if (cost > budget) continue;
        if (!reduces || cost === 0 || !isInStint || (latest.get(thread) ?? done).conflictWith(step))
          branch({ at, thread }, cost);
      }
      for (const event of mayStrike && !step.task.process.spared ? events : []) {
        const stops = event.kill || event.suspendMs || event.jumpMs;
        const isNew = stops && (!latest.has(event) || (!event.kill && latest.get(event).conflictWith(step)));
        if (!reduces || isNew || matters(event, step)) branch({ at, event }, 1);
      }
      done.add(step.thread, step.footprint);
    }
    if (first >= 0) done.add(steps[first].thread, steps[first].footprint);
    return done;
  }

  search([], preemptions);
  windows.expectReached();
  return count;
}
