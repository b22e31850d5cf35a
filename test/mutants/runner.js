// A Vitest runner that runs each test as it is, and then once with each living mutant that this run reached.
// All of that happens in one process, with the code loaded and compiled once.
//
// The "quick" round repeats only a few of a simulated test's schedules, chosen among those that reached the mutant.
// The "whole" round repeats the test, so that a search can follow the mutant into schedules of its own.
import { setMaxListeners } from "node:events";
import fc from "fast-check";
import { inject, TestRunner, vi } from "vitest";
import { Probes } from "./probes.js";
import { isCaught, noteResult, readResults } from "./results.js";

/** A search that misses a window, or a schedule that no longer fits, has shown no broken promise. */
const NO_PROOF = /^(no schedule reached|the story does not do the same)/;
const HANG = new Error("the test hangs");
/** A mutant that few schedules reach guards against a rare race, and gets more of them. */
const SAMPLES = { common: 3, rare: 12 };

async function proving(step, context) {
  try {
    await step(context);
  } catch (error) {
    if (globalThis.__probes.mutant === -1 || !NO_PROOF.test(error?.message)) throw error;
  }
}

async function failureOf(steps, context, timeoutMs) {
  let timer;
  const timeout = new Promise((_, reject) => {
    timer = setTimeout(reject, timeoutMs, HANG);
  });
  try {
    for (const step of steps) await Promise.race([proving(step, context), timeout]);
  } catch (error) {
    return error ?? new Error("the test throws nothing");
  } finally {
    clearTimeout(timer);
  }
}

/** Runs `steps` between the hooks of the test's file, with all its cleanup. Gives their error, if any. */
async function attempt(test, steps, probes, timeoutMs) {
  const { beforeEach, afterEach } = TestRunner.getSuiteHooks(test.file);
  globalThis.__probes = probes;
  const error = await failureOf([...beforeEach, ...steps], test.context, timeoutMs);
  globalThis.__probes = new Probes();
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs();
  const cleanups = [...afterEach, ...(test.onFinished?.splice(0).reverse() ?? [])];
  for (const cleanup of cleanups) await failureOf([cleanup], test.context, timeoutMs);
  return error;
}

/** Keeps the schedules of a test, each with the mutants that it reached. */
class Recording {
  #schedules = [];
  /** A test that expects a schedule to fail is about the tests, and says nothing of a mutant. */
  expectsFailure = false;

  run = (schedule) => {
    const probes = globalThis.__probes;
    const [before, hits] = [probes.reached, probes.hits];
    probes.reached = new Set();
    try {
      schedule();
      this.#schedules.push({ schedule, reached: probes.reached, hits: probes.hits - hits });
    } catch (error) {
      this.expectsFailure = true;
      throw error;
    } finally {
      for (const id of probes.reached) before.add(id);
      probes.reached = before;
    }
  };

  /** Whether even the quick round repeats the test whole. */
  get isSmall() {
    return this.#schedules.length <= SAMPLES.rare;
  }

  /** Undefined if the test is to be repeated whole. */
  sampleFor(id) {
    if (this.isSmall) return undefined;
    const all = this.#schedules.filter(({ reached }) => reached.has(id));
    const length = Math.min(all.length, all.length > this.#schedules.length / 2 ? SAMPLES.common : SAMPLES.rare);
    return Array.from({ length }, (_, slot) => all[Math.floor((slot * all.length) / length)]);
  }
}

export default class MutantRunner extends TestRunner {
  constructor(config) {
    super(config);
    globalThis.__probes = new Probes();
  }

  async runTask(test) {
    const { keys, round, followsQuick, underMs } = inject("mutants");
    // Imported here, because Vitest resets the modules once it has loaded the runner.
    const { tally } = await import("../sim/tally.js");
    const results = readResults();
    const isLiving = (id) => results.has(keys[id]) && !isCaught(results.get(keys[id]));
    if (!keys.some((_, id) => isLiving(id))) return;
    fc.configureGlobal({ ...fc.readConfigureGlobal(), endOnFailure: true });
    setMaxListeners(0, test.context.signal);

    const [plain, recording, began] = [new Probes(), new Recording(), performance.now()];
    const [{ run }, whole] = [tally, { schedule: () => TestRunner.getTestFn(test)() }];
    tally.run = recording.run;
    tally.memo = new WeakMap();
    const failure = await attempt(test, [whole.schedule], plain, 2 ** 30);
    tally.run = run;
    if (failure) throw failure;
    const tookMs = performance.now() - began;
    if (recording.expectsFailure || tookMs > underMs || (followsQuick && recording.isSmall)) return;
    whole.hits = plain.hits;

    const timeoutMs = 5 * tookMs + 5000;
    for (const id of [...plain.reached].filter(isLiving)) {
      const parts = (round === "quick" && recording.sampleFor(id)) || [whole];
      const probes = new Probes(id, 20 * parts.reduce((sum, { hits }) => sum + hits, 2000));
      tally.memo = new WeakMap();
      const steps = parts.map(({ schedule }) => schedule);
      const error = await attempt(test, steps, probes, timeoutMs);
      const by = `${test.file.name} > ${test.name}`;
      if (error === HANG || probes.wasStopped) noteResult(keys[id], "hung", by);
      else if (error) noteResult(keys[id], "killed", by);
      else if (results.get(keys[id]).state === "unreached") noteResult(keys[id], "survived");
    }
  }
}
