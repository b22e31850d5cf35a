// One attempt of a step: its context, its timeout, and its processes.

import { AsyncLocalStorage } from "node:async_hooks";
import { after } from "../core/async/clock.js";
import { sleep } from "../core/async/sleep.js";
import { type FileRunStore, RunStoreError } from "../index.js";
import { check, FINITE, misuse } from "./checks.js";
import { asError, hasCode } from "./errors.js";
import type { RunScope } from "./history.js";
import type { StepContext } from "./types.js";

/** How long an interrupted function has to clean up before its run moves on. */
const CLEANUP_MS = 500;

export interface Attempt {
  readonly name: string;
  readonly number: number;
  /** Set once it runs. An attempt that is interrupted from outside does not count. */
  interrupt?: (reason: unknown) => void;
  /** Collects what the attempt adds to the run's metrics. */
  readonly add: [metric: string, amount: number][];
}

export type Work = (step: StepContext) => unknown;
export type Ending = { result: unknown } | { error: Error };

/** A socket may keep this for long, so it knows the run only by its claim's signal. */
export const currentStep = new AsyncLocalStorage<{ claim: AbortSignal; name: string }>();

/** Gives nothing if the attempt was interrupted. It never rejects. */
export async function runAttempt(scope: RunScope, attempt: Attempt, work: Work, timeoutMs = Infinity) {
  const { store, live, history, report } = scope;
  // Its signal is made when it is first read, which takes longer than a quick step does.
  const controller = new AbortController();
  const { runId } = live.run;
  const pids: number[] = [];
  let isOver = false;

  function files(): FileRunStore {
    if ("workspaceDir" in store) return store as FileRunStore;
    throw misuse("workspaces and tracked processes belong to one machine, so they need a store on files");
  }

  // A listener that writes a late line of a log has nobody to catch the refusal, which must not end the process.
  function unlessOver<T>(call: () => Promise<T>): Promise<T> {
    const done = isOver ? Promise.reject(new RunStoreError("CLOSED", "the step's attempt has ended")) : call();
    done.catch(() => undefined);
    return done;
  }

  async function stopProcesses(): Promise<void> {
    const outcome = await files().stopProcesses(runId, { pids: pids.splice(0) });
    if (!outcome.stopped) report(`a process of the run ${runId} could not be stopped: ${outcome.detail}`);
  }

  const context: StepContext = {
    runId,
    attempt: attempt.number,
    get signal() {
      return controller.signal;
    },
    get idempotencyKey() {
      return history.keyOf(attempt.name);
    },
    add(metrics) {
      const amounts = Object.entries(metrics).filter((pair): pair is [string, number] => pair[1] !== undefined);
      for (const [metric, amount] of amounts) check(`the metric ${JSON.stringify(metric)}`, amount, FINITE);
      attempt.add.push(...amounts);
    },
    writeOutput: (...args) => unlessOver(() => live.writeOutput(...args)),
    appendOutput: (...args) => unlessOver(() => live.appendOutput(...args)),
    appendEvents: (...args) => unlessOver(() => live.appendEvents(...args)),
    workspaceDir: (folder, options) =>
      unlessOver(() => files().workspaceDir(runId, folder, { signal: controller.signal, ...options })),
    scratchDir: () => unlessOver(() => files().scratchDir(runId)),
    async trackProcess(pid) {
      await files().trackProcess(runId, pid as number);
      pids.push(pid as number);
      if (controller.signal.aborted) await stopProcesses();
    },
  };

  const timeOut = () =>
    attempt.interrupt?.(new RunStoreError("TIMEOUT", `the attempt timed out after ${timeoutMs} ms`));
  // No timer can be set for over 24 days.
  const cancelTimer = timeoutMs < 2 ** 31 ? after(timeoutMs, timeOut) : undefined;
  let end: (ending: Ending | undefined) => void;
  const ended = new Promise<Ending | undefined>((resolve) => (end = resolve));
  attempt.interrupt = (reason) => {
    end(hasCode(reason, "TIMEOUT") ? { error: reason } : undefined);
    controller.abort(reason);
  };
  const outer = { claim: live.signal, name: attempt.name };
  const returned = currentStep.run(outer, async () => end({ result: await work(context) }));
  const working = returned.catch((thrown) => end({ error: asError(thrown) }));
  const ending = await ended;
  cancelTimer?.();
  if (!ending) await Promise.race([working, sleep(CLEANUP_MS)]);
  isOver = true;
  if (pids.length > 0 && !(ending && "result" in ending)) await stopProcesses().catch(report);
  return ending;
}
