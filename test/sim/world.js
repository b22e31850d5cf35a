// The machines, their shared disk and the clocks.
import { needs } from "../support/platform.js";
import { dice } from "./dice.js";
import { Disk } from "./disk.js";
import { Errno, failure } from "./faults.js";
import { fileCalls } from "./file-calls.js";
import { folderCalls } from "./folder-calls.js";
import { play } from "./play.js";
import { Process } from "./process.js";
import { processAt, processCalls } from "./process-calls.js";
import { tally } from "./tally.js";
import { Task } from "./task.js";
import { describeTrace } from "./trace.js";

const calls = { ...fileCalls, ...folderCalls, ...processCalls };
const STEP_MS = 0.005;
/** Tasks that have slept this often with nothing getting done are polling, and oversleep to save the test's time. */
const PATIENT_SLEEPS = 24;
const LONGEST_OVERSLEEP_MS = 1000;

export class World {
  monotonic = 0;
  /** Add to it to make the wall clock jump. */
  wallOffset = Date.UTC(2030, 0, 1);
  boots = 1;
  processes = [];
  /** Those still running. */
  tasks = [];
  timers = [];
  trace = [];
  /** The events of the schedule that have struck so far. */
  events = [];
  /** How long `explore` has held back tasks that were awake, by switching to one that was asleep. */
  stalledMs = 0;
  lastSerial = 0;
  lastTask = 0;
  steps = 0;
  clockReads = 0;
  #watchers = [];
  #idleRounds = 0;
  #playedUntil;

  /**
   * Options: `platform` ("linux", "darwin", "win32"), `caseBlind`, `zeroInodes`, `noLinks`, `shortIo`, `tickMs` (the
   * grain of file times), `inPlace` (see task.js), `seed`, and `maxSteps`, past which the case counts as hung.
   */
  constructor(options = {}) {
    needs("simulator");
    this.options = { platform: "linux", inPlace: true, seed: 0, maxSteps: 200_000, ...options };
    this.isWindows = this.options.platform === "win32";
    this.roll = dice(this.options.seed);
    this.disk = new Disk(this.options, () => this.now());
  }

  now() {
    return this.wallOffset + this.monotonic;
  }

  /**
   * Gives a new world the disk and the clocks that `setUp(world)` leaves, with all synced and every process gone.
   * For the same function and options that is worked out once. Returns what `setUp` did.
   */
  startFrom(setUp) {
    const [key, endStates] = [JSON.stringify(this.options), tally.memo];
    if (endStates.get(setUp)?.key !== key) {
      const world = new World(this.options);
      const value = setUp(world);
      for (const process of world.living()) process.kill();
      endStates.set(setUp, { key, world, value });
    }
    const { world, value } = endStates.get(setUp);
    const { monotonic, wallOffset, boots, lastSerial } = world;
    Object.assign(this, { monotonic, wallOffset, boots, lastSerial });
    this.disk.copyFrom(world.disk);
    return value;
  }

  /** See `Process` for the options. */
  spawn(options) {
    return new Process(this, options);
  }

  /** Runs `op` in a new process while all others stand still. */
  run(op) {
    return this.spawn({ blocking: true, spared: true }).run(op);
  }

  living() {
    return this.processes.filter((process) => process.state === "alive");
  }

  /** Linux reuses the lowest pid at once. Elsewhere no start time is recorded, so only "replaced" kills reuse one. */
  freePid(process) {
    let pid = this.options.platform === "linux" ? 100 : 100 + this.lastSerial;
    while (processAt(process, pid)) pid++;
    return pid;
  }

  openDescriptors() {
    return this.living().flatMap(({ descriptors }) => [...descriptors.values()].map(({ path }) => path));
  }

  /** Every machine stops and boots again. With seed 0 nothing survives that was not synced. */
  powerCut(seed = 0) {
    for (const process of this.processes)
      if (process.state !== "gone") Object.assign(process, { state: "alive" }).kill();
    this.disk.unsynced.cut(this.disk.root, seed === 0 ? () => 0 : dice(seed));
    this.boots++;
    this.monotonic += 20_000;
    this.note("the power is cut");
  }

  perform(call, { process }) {
    try {
      return calls[call.name](process, ...call.args);
    } catch (error) {
      throw error instanceof Errno ? failure(error.code, call) : error;
    }
  }

  /** `interceptor(call, task, perform)` answers in the kernel's place. Returns the function that removes it. */
  intercept(interceptor) {
    const inner = this.perform.bind(this);
    this.perform = (call, task) => interceptor(call, task, (each = call) => inner(each, task));
    return () => {
      this.perform = inner;
    };
  }

  watch(watcher) {
    this.#watchers.push(watcher);
  }

  record(event) {
    this.trace.push(event);
    if (event.call.name === "rename" && !event.error) this.#idleRounds = 0;
    for (const watcher of this.#watchers) watcher(event);
  }

  /** Says that a named window was reached. See windows.js. */
  reach(_name) {}

  note(text) {
    this.trace.push(text);
  }

  describeTrace() {
    return describeTrace(this.trace, this.#playedUntil);
  }

  tick(notBefore) {
    if (++this.steps > this.options.maxSteps) throw new Error(`still busy after ${this.options.maxSteps} steps`);
    this.monotonic = Math.max(this.monotonic, notBefore) + STEP_MS;
  }

  /** Turns the timers that are due into tasks. */
  fireTimers() {
    for (const timer of this.timers) {
      if (timer.due > this.monotonic) continue;
      timer.due = this.monotonic + timer.ms;
      if (timer.task?.state === "running") continue;
      timer.task = new Task(timer.process, timer.tick(), { blocking: timer.blocking, background: true });
    }
  }

  /** Steps the tasks that `next` gives, until it gives none. */
  drive(next) {
    for (let task = next(); task; ) task = task.step(next);
  }

  /**
   * Steps the tasks that `mayRun`. `choose` picks among those that are awake, and is asked again if it picks none.
   * Time passes when none is awake.
   */
  runWhile(goesOn, mayRun = () => true, choose = (awake) => awake[0]) {
    const isAwake = (task) => task.readyAt <= this.monotonic && mayRun(task);
    this.#idleRounds = 0;
    this.drive(() => {
      while (goesOn()) {
        this.fireTimers();
        const awake = this.tasks.filter(isAwake);
        const task = awake.length > 0 ? choose(awake) : this.#idle(this.tasks.filter(mayRun));
        if (task) return task;
      }
    });
  }

  #idle(tasks) {
    const wakeAt = Math.min(...tasks.map((task) => task.readyAt));
    const timerAt = Math.min(...this.timers.map((timer) => timer.due));
    if (wakeAt === Infinity && timerAt === Infinity) throw new Error("the tasks wait for each other for ever");
    const polls = ++this.#idleRounds - PATIENT_SLEEPS;
    this.tick(Math.min(timerAt, wakeAt + (polls > 0 ? Math.min(2 ** polls, LONGEST_OVERSLEEP_MS) : 0)));
  }

  /** Plays a schedule from `schedules()` or `explore`, and then runs every task to its end. */
  play(schedule = { moves: [], seed: 0 }) {
    this.#playedUntil = undefined;
    play(this, schedule);
    this.#playedUntil = this.trace.length;
  }

  /** Lets time pass while timers and tasks run. */
  pass(ms) {
    const sleeper = this.spawn({ spared: true }).start([{ name: "sleep", args: [ms] }].values());
    this.runWhile(() => sleeper.state === "running" || this.tasks.some((task) => task.background && !task.wait));
  }
}
