// Runs a protocol on the calling thread.

import { every } from "../../core/async/clock.js";
import { assert } from "../../core/index.js";
import { answerInPlace, type Call, type Calls, type Native, type Op, type Self } from "../sys/index.js";
import { killBlocking, waitBlocking } from "./blocking-child.js";
import { startGitBlocking } from "./git.js";
import { describeSelf } from "./identity.js";
import { answerWith, INSTANT_CALLS, type Scheduling } from "./table.js";

const neverSignalled = new Int32Array(new SharedArrayBuffer(4));
const nothing = (): void => undefined;
let self: Self | undefined;

const lastWork = new Set<() => Op<void>>();

function onExit(status: number): void {
  if (status === 0) for (const last of lastWork) runSync(last());
}

export const atExit: Calls["atExit"] = (last) => {
  if (lastWork.size === 0) process.on("exit", onExit);
  lastWork.add(last);
  return () => {
    lastWork.delete(last);
    if (lastWork.size === 0) process.off("exit", onExit);
  };
};

const scheduling: Pick<Calls, Scheduling> = {
  self: () => (self ??= describeSelf(true)),
  sleep: (ms) => void Atomics.wait(neverSignalled, 0, 0, ms),
  yieldToLoop: nothing,
  all: (ops) => ops.map(runSync),
  background: runSync,
  every: (ms, tick) => every(ms, () => runSync(tick())),
  atExit,
  lockKey: () => nothing,
};

const children = { startGit: startGitBlocking, waitForChild: waitBlocking, killChild: killBlocking };
const own = { ...INSTANT_CALLS, ...scheduling, ...children };
const make = (request: Native<unknown> | Op<unknown>) => ("next" in request ? runSync(request) : request.inPlace());
const answer = (call: Call): unknown => answerWith(own, make, call);

/** A flag that the thread has a synchronous store. It lies among the held tokens, which all copies of us share. */
export const HAS_SYNC_STORE = "a synchronous store";

export function noteSyncStore(): void {
  scheduling.self().held.add(HAS_SYNC_STORE);
}

let depth = 0;
const postponed: (() => void)[] = [];

/** For a caller's function that may use the store: it runs once no protocol on the stack is half done or holds a lock. */
export function betweenCalls(work: () => void): void {
  if (depth === 0) work();
  else postponed.push(work);
}

export function runSync<T>(op: Op<T>): T {
  const outer = answerInPlace(answer);
  depth++;
  try {
    const step = op.next();
    assert(step.done, "nothing yields while every call is answered in place");
    return step.value;
  } finally {
    answerInPlace(outer);
    if (--depth === 0 && postponed.length > 0) for (const work of postponed.splice(0)) work();
  }
}
