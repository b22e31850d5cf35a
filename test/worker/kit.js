// Workers for a test, and a store that a test can make fail or die under one.
import { expect, onTestFinished, vi } from "vitest";
import { RunStoreError } from "../../src/index.js";
import { defineFlow, startWorker } from "../../src/worker/index.js";

export { setTimeout as pause } from "node:timers/promises";

export const never = () => new Promise(() => {});
export const QUICK = { retry: { delayMs: 0 } };
export const HOUR = 3_600_000;

export const eventually = (check) => vi.waitFor(check, { timeout: 30_000, interval: 5 });

/** A promise with its `open`, for a step that a test holds up. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return Object.assign(opened, { open });
}

/** Unless the test listens itself, an error that reaches `onError` fails it. */
export function work(store, flows, options) {
  const errors = [];
  const worker = startWorker(store, { flows: [flows].flat(), onError: (error) => errors.push(error), ...options });
  onTestFinished(async () => {
    await worker.stop({ graceMs: 0 });
    expect(errors).toEqual([]);
  });
  return worker;
}

/** Starts one run of a new flow with a worker of its own. `passes` counts the calls of its function. */
export async function begin(store, body, { others = [], slots, input, ...options } = {}) {
  const run = { passes: 0 };
  const counted = (ctx, given) => {
    run.passes++;
    return body(ctx, given);
  };
  const flow = defineFlow("flow", counted, options);
  Object.assign(run, await flow.start(store, input));
  return Object.assign(run, { flow, worker: work(store, [flow, ...others], { slots }) });
}

export const phasesOf = async (store, { runId }) => (await store.loadRun(runId)).phases ?? {};

/** Resolves once the run is suspended, and has this phase open. */
export const suspended = (store, { runId }, name) =>
  eventually(async () => {
    const run = await store.loadRun(runId);
    expect([run.$runstore.substatus, run.phases?.[name]?.status]).toEqual(["waiting", "waiting"]);
  });

export const retry = (store, { runId }, flowName = "flow") => store.enqueue({ runId, flowName });

/** The store, with each call of its own and of its live runs made through `around(name, call, args)`. */
export function intercepted(store, around, onClaim) {
  const wrap = (target) =>
    new Proxy(target, {
      get(_, name) {
        if (typeof target[name] !== "function") return target[name];
        async function call(args) {
          const answer = await target[name](...args);
          if (name !== "claimNext") return answer;
          onClaim?.(answer);
          return wrap(answer);
        }
        return (...args) => around(name, () => call(args), args);
      },
    });
  return wrap(store);
}

/**
 * A store whose user can be killed without a process of its own. Nothing that it does afterwards is stored, and each run
 * that it holds goes back into the queue with an attempt used up, as recovery leaves it. `countdown` kills it just
 * before or just after one of its next calls.
 */
export function mortal(store) {
  const [held, pending] = [new Set(), new Set()];
  const killed = new AbortController();
  const life = { isDead: false, countdown: Infinity };
  const giveBack = (live) => live.requeue({ error: "killed" }).catch((error) => expect(error.code).toBe("CLOSED"));

  life.kill = () => {
    life.isDead = true;
    killed.abort();
    life.ended ??= Promise.allSettled(pending).then(() => Promise.all([...held].map(giveBack)));
    return life.ended;
  };
  function checkAlive() {
    if (life.countdown-- <= 0) life.kill();
    if (life.isDead) throw new RunStoreError("CLOSED", "killed");
  }
  async function around(name, call, args) {
    if (name === "release") return life.isDead ? undefined : call();
    checkAlive();
    if (name === "claimNext") args[0] = { ...args[0], signal: AbortSignal.any([args[0].signal, killed.signal]) };
    const answer = call();
    pending.add(answer);
    await answer.finally(() => pending.delete(answer));
    checkAlive();
    return answer;
  }
  life.store = intercepted(store, around, (live) => held.add(live));
  return life;
}
