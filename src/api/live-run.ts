// The objects that `claimRun` and `claimNext` return.

import { after } from "../core/async/clock.js";
import { lockKey } from "../core/async/keyed-mutex.js";
import {
  callSync,
  checkFlag,
  checkWait,
  invalid,
  MAX_TIMER_MS,
  publicError,
  quote,
  type WaitOptions,
} from "../core/index.js";
import { expiry } from "../core/queue/decisions.js";
import { checkMessageName, type Message, type ReceiveOptions } from "../core/queue/messages.js";
import type { Patch } from "../core/runs/patch.js";
import type { AsyncBackend, Session } from "./backend.js";
import { Batcher } from "./batcher.js";
import type { sharedMethods } from "./facade.js";
import type { HeldRuns } from "./held-runs.js";
import type { Lifetime } from "./lifetime.js";
import { type LastWrite, OwnerWrites } from "./owner-writes.js";
import { pollUntil } from "./poller.js";
import type { LiveRun, LiveRunSync, RunStore } from "./types.js";

/** The store that a run was claimed through. */
interface Home {
  readonly store: RunStore;
  readonly backend: AsyncBackend;
  readonly lifetime: Lifetime;
  readonly call: Lifetime["call"];
  readonly held: HeldRuns<Promise<void>>;
}

/** How long a checkpoint of `HeldRuns` may hold up a claim. */
const NOTE_WAIT: WaitOptions = { timeoutMs: 1000 };

/** Workers that wait for runs see to deadlines, but all may be busy. So an owner cancels its own run when it expires. */
function watchDeadline({ claimed }: Session<"async">, { backend, call }: Home): void {
  const deadline = claimed.state.queue?.deadline;
  if (deadline === undefined || deadline - Date.now() > MAX_TIMER_MS) return;
  const expire = () => call("cancelRun", claimed.id, () => backend.cancelRun(claimed.id, expiry(deadline), {}));
  // A failure is left to the workers.
  const attempt = () => expire().catch(() => undefined);
  claimed.onLetGo.push(after(Math.max(0, deadline - Date.now()), attempt, { keepsAlive: false }));
}

export async function liveRun(session: Session<"async">, home: Home): Promise<LiveRun> {
  const { claimed } = session;
  const { store, backend, lifetime, call } = home;
  const { signal } = claimed.controller;
  const writes = new OwnerWrites(claimed, session.fence);
  const batcher = new Batcher<Patch>((patches, wait) => session.checkpoint(claimed.complete(patches), wait));
  watchDeadline(session, home);
  await home.held.add(claimed, (patch) => batcher.add(patch, NOTE_WAIT).catch(() => undefined));

  const end = (operation: string, prepare: () => LastWrite) =>
    call(operation, claimed.id, () => {
      const { patches, wait, ending } = prepare();
      return batcher.after(() => session.finish(claimed.complete(patches), wait, ending), wait);
    });

  // Not a call of the store's, since it must go on working after `close`.
  async function release(options?: WaitOptions): Promise<void> {
    try {
      const { sawCancel } = claimed;
      await batcher.after(() => session.release(checkWait(options), sawCancel));
    } catch (error) {
      throw publicError(error, "release", claimed.id);
    }
  }

  /** Calls go one at a time, so that two of them never receive one message. */
  async function nextNow(how: "receive" | "peek", name: string, wait: WaitOptions): Promise<Message | undefined> {
    const unlock = await lockKey(writes, Infinity);
    try {
      claimed.checkOpen();
      return writes.deliver(how, await session.nextMessage(name, claimed.positions, wait));
    } finally {
      unlock?.();
    }
  }

  async function next(how: "receive" | "peek", given: unknown, options?: ReceiveOptions): Promise<Message | undefined> {
    const name = checkMessageName(given);
    const wait = checkWait(options, ["wait"]);
    if (!checkFlag("wait", options?.wait)) return nextNow(how, name, wait);
    const waiting = {
      topic: { kind: "messages", id: claimed.id },
      what: `a message ${quote(name)}`,
      stop: signal,
    } as const;
    return pollUntil(backend, lifetime, wait, waiting, async (left) => (await nextNow(how, name, left)) ?? Infinity);
  }

  // A call that waits gives a message or throws, which the overloads say and this signature cannot.
  const reader = (how: "receive" | "peek") =>
    ((name: string, options?: ReceiveOptions) =>
      call(how, claimed.id, () => next(how, name, options))) as LiveRun["receive"];

  return {
    get run() {
      return claimed.run;
    },
    get attempt() {
      return claimed.state.attempt ?? 1;
    },
    get metrics() {
      return claimed.state.metrics ?? {};
    },
    signal,
    checkpoint: (given, options) =>
      call("checkpoint", claimed.id, () => {
        const { patch, wait } = writes.checkpoint(given, options);
        return batcher.add(patch, wait);
      }),
    finish: (status, patch, options) => end("finish", () => writes.finish(status, patch, options)),
    requeue: (options) => end("requeue", () => writes.requeue(options)),
    suspend: (options) => end("suspend", () => writes.suspend(options)),
    receive: reader("receive"),
    peek: reader("peek"),
    writeOutput: (name, data, options) => store.writeOutput(claimed.id, name, data, writes.fenced(options)),
    appendOutput: (name, data, options) => store.appendOutput(claimed.id, name, data, writes.fenced(options)),
    appendEvents: (events, options) => store.appendEvents(claimed.id, events, writes.fenced(options)),
    enqueue: (run, options) =>
      call("enqueue", undefined, () => store.enqueue(writes.child(run), writes.fenced(options))),
    release,
    [Symbol.asyncDispose]: () => release(),
  };
}

export function refuseWaiting(waits: boolean): void {
  if (waits) throw invalid("wait", "absent, since a synchronous store cannot wait", true);
}

export function liveRunSync(
  session: Session<"sync">,
  store: ReturnType<typeof sharedMethods<"sync">>,
  held: HeldRuns<void>,
): LiveRunSync {
  const { claimed } = session;
  held.add(claimed, (patch) => {
    try {
      session.checkpoint(claimed.complete([patch]), NOTE_WAIT);
    } catch {
      // The owner's next write reports the cause.
    }
  });
  const writes = new OwnerWrites(claimed, session.fence);
  const release = (options?: WaitOptions) => callSync("release", claimed.id, () => session.release(checkWait(options)));
  const end = (operation: string, prepare: () => LastWrite) =>
    callSync(operation, claimed.id, () => {
      const { patches, wait, ending } = prepare();
      return session.finish(claimed.complete(patches), wait, ending);
    });
  const reader = (how: "receive" | "peek") => (name: string, options?: ReceiveOptions) =>
    callSync(how, claimed.id, () => {
      const wait = checkWait(options, ["wait"]);
      refuseWaiting(checkFlag("wait", options?.wait));
      claimed.checkOpen();
      return writes.deliver(how, session.nextMessage(checkMessageName(name), claimed.positions, wait));
    });

  return {
    get run() {
      return claimed.run;
    },
    get attempt() {
      return claimed.state.attempt ?? 1;
    },
    get metrics() {
      return claimed.state.metrics ?? {};
    },
    get signal() {
      session.heartbeat?.();
      return claimed.controller.signal;
    },
    checkpoint: (given, options) =>
      callSync("checkpoint", claimed.id, () => {
        const { patch, wait } = writes.checkpoint(given, options);
        session.checkpoint(claimed.complete([patch]), wait);
      }),
    finish: (status, patch, options) => end("finish", () => writes.finish(status, patch, options)),
    requeue: (options) => end("requeue", () => writes.requeue(options)),
    suspend: (options) => end("suspend", () => writes.suspend(options)),
    receive: reader("receive"),
    peek: reader("peek"),
    writeOutput: (name, data, options) => store.writeOutput(claimed.id, name, data, writes.fenced(options)),
    appendOutput: (name, data, options) => store.appendOutput(claimed.id, name, data, writes.fenced(options)),
    appendEvents: (events, options) => store.appendEvents(claimed.id, events, writes.fenced(options)),
    enqueue: (run, options) =>
      callSync("enqueue", undefined, () => store.enqueue(writes.child(run), writes.fenced(options))),
    release,
    [Symbol.dispose]: () => release(),
  };
}
