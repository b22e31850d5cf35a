// The dispatcher, which claims runs for all of a worker's slots.

import { after, nextTurn } from "../core/async/clock.js";
import { sleep } from "../core/async/sleep.js";
import { RunStoreError } from "../index.js";
import { COUNT, check, DURATION, FLOW, FUNCTION, misuse, STORE } from "./checks.js";
import { asError, hasCode, isRefusal } from "./errors.js";
import { Execution } from "./execution.js";
import { Isolation } from "./isolation.js";
import type { AnyFlow, AnyStore, Worker, WorkerOptions } from "./types.js";

const DEFAULT_GRACE_MS = 30_000;
const backoffMs = (failures: number): number => Math.min(100 * 2 ** failures, 5000);

function printError({ message }: Error): void {
  console.error(`runstore worker: ${message.replace(/\p{Cc}+/gu, " ")}`);
}

/** Works on the runs of these flows until it is stopped or the store is closed. */
export function startWorker(store: AnyStore, options: WorkerOptions): Worker {
  check("the store", store, STORE);
  const list = ["an array of one or more flows", (given: unknown) => Array.isArray(given) && given.length > 0] as const;
  check("a worker's options", options, { flows: list, slots: COUNT, onError: FUNCTION });
  check("flows", options.flows, list);
  const { slots = 1, onError = printError } = options;
  const flows = new Map<string, AnyFlow>();
  for (const flow of new Set(options.flows)) {
    check("each of flows", flow, FLOW);
    if (flows.has(flow.name)) throw misuse(`two flows have the name ${JSON.stringify(flow.name)}`);
    flows.set(flow.name, flow);
  }

  const stopping = new AbortController();
  const graceOver = new AbortController();
  const executions = new Map<Execution, Promise<void>>();
  const scope = { store, isolation: new Isolation(), persist, report };
  let onFreeSlot: (() => void) | undefined;

  function report(thrown: unknown): void {
    // A listener that throws or rejects must not end the worker.
    (async () => onError(asError(thrown)))().catch((error) => printError(asError(error)));
  }

  // The run stays claimed meanwhile, so that a step's result outlasts the outage.
  function persist<T>(call: () => Promise<T>, failures = 0): Promise<T> {
    return call().catch(async (error) => {
      const isFinal = isRefusal(error) || hasCode(error, "CLOSED", "CLAIM_LOST", "RUN_NOT_FOUND");
      if (isFinal || !(error instanceof RunStoreError) || graceOver.signal.aborted) throw error;
      report(error);
      await sleep(backoffMs(failures), graceOver.signal);
      return persist(call, failures + 1);
    });
  }

  async function claim(): Promise<void> {
    const { signal } = stopping;
    const live = await store.claimNext({ flows: [...flows.keys()], wait: true, signal });
    if (signal.aborted) return void (await live.requeue({ keepPlace: true }));
    const execution = new Execution(scope, live, flows.get(live.run.flowName) as AnyFlow);
    const done = execution.run().then(() => {
      executions.delete(execution);
      onFreeSlot?.();
    });
    executions.set(execution, done);
    // An idle worker seldom finds a second run, so the first gets a head start: two turns take it to its first write.
    if (executions.size === 1) await nextTurn().then(nextTurn);
  }

  async function dispatch(): Promise<void> {
    let failures = 0;
    while (!stopping.signal.aborted) {
      try {
        if (executions.size < slots) await claim();
        else await new Promise<void>((resolve) => (onFreeSlot = resolve));
        failures = 0;
      } catch (error) {
        if (hasCode(error, "ABORTED", "CLOSED")) return;
        report(error);
        await sleep(backoffMs(failures++), stopping.signal);
      }
    }
  }

  const dispatching = dispatch();

  async function stop(stopOptions: { graceMs?: number } = {}): Promise<void> {
    check("the options of stop", stopOptions, { graceMs: DURATION });
    stopping.abort();
    for (const execution of executions.keys()) execution.stop();
    const cancel = after(stopOptions.graceMs ?? DEFAULT_GRACE_MS, () => {
      graceOver.abort(new RunStoreError("ABORTED", "the worker stops"));
      for (const execution of executions.keys()) void execution.interrupt(graceOver.signal.reason);
    });
    await Promise.all([dispatching, ...executions.values()]);
    cancel();
  }

  return { stop, [Symbol.asyncDispose]: () => stop() };
}
