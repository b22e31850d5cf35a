// Runs a protocol without holding up the event loop.

import { every, nextTurn } from "../../core/async/clock.js";
import { forEachLimit } from "../../core/async/concurrency.js";
import { lockKey } from "../../core/async/keyed-mutex.js";
import { sleep } from "../../core/async/sleep.js";
import { isThenable } from "../../core/index.js";
import { answerInPlace, type Call, type Calls, LATER, type Native, type Op, type Self } from "../sys/index.js";
import { describeSelf } from "./identity.js";
import { paced } from "./pacing.js";
import { Permit } from "./semaphore.js";
import { atExit, HAS_SYNC_STORE, runSync } from "./sync.js";
import { answerWith, INSTANT_CALLS, type Scheduling, toSysError } from "./table.js";

/** Enough to keep Node's thread pool busy, and few enough to leave the host its descriptors. */
const OPS_AT_ONCE = 8;

type Awaitable<Name extends keyof Calls> = {
  [N in Name]: (...args: Parameters<Calls[N]>) => ReturnType<Calls[N]> | Promise<ReturnType<Calls[N]>>;
};

/** The calls that may wait for something other than the disk. */
const WAITS = new Set<Call["name"]>(["sleep", "lockKey", "all", "background"]);

/** Calls that free a file's space stall when the disk is busy, so maintenance makes them in the thread pool. */
const FREE_SPACE = new Set<Call["name"]>(["unlink", "rmdir", "rename", "close"]);

let self: Self | undefined;

const asSlow = (request: Native<unknown> | Op<unknown>) => ("next" in request ? request : { ...request, slow: true });

function driver(makeNative: (request: Native<unknown>) => unknown): <T>(op: Op<T>) => Promise<T> {
  const scheduling: Awaitable<Scheduling> = {
    self: () => (self ??= describeSelf(false)),
    sleep,
    yieldToLoop: nextTurn,
    async all(ops) {
      const results: unknown[] = [];
      const queue = ops.entries();
      // Each worker takes its next operation itself, which spares a promise for each.
      function* work(): Op<void> {
        for (const [slot, op] of queue) results[slot] = yield* op;
      }
      await forEachLimit(ops.slice(0, OPS_AT_ONCE), OPS_AT_ONCE, () => run(work(), new Permit(true)));
      return results;
    },
    background: (op) => (describeSelf(false).held.has(HAS_SYNC_STORE) ? runSync(op) : run(op, new Permit(true), true)),
    every(ms, tick) {
      let busy = false;
      return every(ms, async () => {
        if (busy) return;
        busy = true;
        await run(tick(), new Permit(true));
        busy = false;
      });
    },
    atExit,
    lockKey,
  };
  const own = { ...INSTANT_CALLS, ...scheduling };

  /** Returns a promise only if the operation has to wait. */
  function drive<T>(op: Op<T>, permit: Permit, inBackground: boolean): T | Promise<T> {
    let pending: PromiseLike<unknown>;
    function make(request: Native<unknown> | Op<unknown>): unknown {
      if ("next" in request) return drive(request, permit, inBackground);
      if (request.external) permit.release();
      const acquiring = request.external ? undefined : permit.acquire();
      return acquiring ? acquiring.then(() => makeNative(request)) : makeNative(request);
    }
    function answer(call: Call): unknown {
      const mayStall = inBackground && FREE_SPACE.has(call.name);
      const result = answerWith(own, mayStall ? (request) => make(asSlow(request)) : make, call);
      if (!isThenable(result)) return result;
      if (WAITS.has(call.name)) permit.release();
      pending = result;
      return LATER;
    }
    function resume(how: "next" | "throw", value?: unknown): IteratorResult<Call, T> {
      const outer = answerInPlace(answer);
      try {
        return op[how](value);
      } finally {
        answerInPlace(outer);
      }
    }
    async function finish(first: IteratorResult<Call, T>): Promise<T> {
      let step = first;
      while (!step.done) {
        let result: unknown;
        try {
          result = await pending;
        } catch (error) {
          step = resume("throw", toSysError(error, step.value));
          continue;
        }
        step = resume("next", result);
      }
      return step.value;
    }
    const first = resume("next");
    return first.done ? first.value : finish(first);
  }

  async function run<T>(op: Op<T>, permit: Permit, inBackground = false): Promise<T> {
    try {
      const result = drive(op, permit, inBackground);
      return isThenable(result) ? await result : result;
    } finally {
      permit.release();
    }
  }
  return (op) => run(op, new Permit(false));
}

/** Answers quick calls in place. */
export const runAsync = driver(paced);
/** Sends every call to the thread pool. */
export const runInPool = driver((request) => request.inPool());
