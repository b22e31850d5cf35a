// The objects that `claimRun` and `claimNext` return.

import { lockKey } from "../core/async/keyed-mutex.js";
import type { ClaimedRun } from "../core/claims/claimed-run.js";
import { checkFinalStatus } from "../core/claims/rules.js";
import { errorText, isError } from "../core/data/error-data.js";
import { callSync, checkFlag, checkWait, invalid, KIB, publicError, quote, type WaitOptions } from "../core/index.js";
import {
  checkMessageName,
  type Message,
  publicMessage,
  type ReceiveOptions,
  type StoredMessage,
} from "../core/queue/messages.js";
import { checkAddition, type MetricOptions } from "../core/queue/metrics.js";
import { checkTimePoint, type RequeueOptions, type SuspendOptions, wakeConditions } from "../core/queue/requests.js";
import type { Ending } from "../core/queue/transitions.js";
import { encodePatch, type Patch } from "../core/runs/patch.js";
import type { AsyncBackend, Session } from "./backend.js";
import { Batcher } from "./batcher.js";
import type { Lifetime } from "./lifetime.js";
import { pollUntil } from "./poller.js";
import type { LiveRun, LiveRunSync } from "./types.js";

/** One write of an owner, checked and captured at the moment of its call. */
interface Write {
  readonly patches: readonly Patch[];
  readonly wait: WaitOptions;
}

/** What both kinds of `LiveRun` do before they hand a write to their session. */
function writesOf(claimed: ClaimedRun) {
  /** The messages that the owner has been given by now are consumed with it. */
  function patchOf(given: unknown, options: MetricOptions | undefined): Patch {
    const patch = encodePatch(given, claimed.fixed);
    const add = checkAddition(options?.add);
    return add || claimed.received ? { ...patch, add, consumed: claimed.received } : patch;
  }

  const ending = (how?: Ending): Ending => ({ ...how, sawCancel: claimed.controller.signal.aborted });

  return {
    ending,
    checkpoint: (patch: unknown, options?: WaitOptions & MetricOptions) => ({
      wait: checkWait(options, ["add"]),
      patch: patchOf(patch, options),
    }),
    finish(status: unknown, patch: unknown = {}, options?: WaitOptions & MetricOptions): Write & { ending: Ending } {
      const wait = checkWait(options, ["add"]);
      const patches = [patchOf(patch, options), encodePatch({ status: checkFinalStatus(status) }, claimed.fixed)];
      return { patches, wait, ending: ending() };
    },
    requeue(options: RequeueOptions = {}): Write & { ending: Ending } {
      const wait = checkWait(options, ["runAt", "error", "patch", "add"]);
      const error = options.error === undefined || options.error === null ? undefined : textOfError(options.error);
      const requeue = { runAt: checkTimePoint("runAt", options.runAt), error };
      return { patches: [patchOf(options.patch ?? {}, options)], wait, ending: ending({ requeue }) };
    },
    suspend(options: SuspendOptions = {}): Write & { ending: Ending } {
      const wait = checkWait(options, ["message", "children", "until", "patch", "add"]);
      return {
        patches: [patchOf(options.patch ?? {}, options)],
        wait,
        ending: ending({ suspend: wakeConditions(options) }),
      };
    },
    /** Notes that the owner has been given this message. */
    deliver(message: StoredMessage | undefined): Message | undefined {
      if (message) claimed.received = { ...claimed.received, [message.name]: message.number };
      return message && publicMessage(message);
    },
  };
}

const MAX_ERROR_LENGTH = 16 * KIB;

/** Anything can be thrown, and a retry must not fail for what it was. */
function textOfError(error: unknown): string {
  const { inspect } = process.getBuiltinModule("node:util");
  return (typeof error === "string" ? error : isError(error) ? errorText(error) : inspect(error)).slice(
    0,
    MAX_ERROR_LENGTH,
  );
}

export function liveRun(session: Session<"async">, backend: AsyncBackend, lifetime: Lifetime): LiveRun {
  const { claimed } = session;
  const { call } = lifetime;
  const { signal } = claimed.controller;
  const writes = writesOf(claimed);
  const batcher = new Batcher<Patch>((patches, wait) => session.checkpoint(claimed.complete(patches), wait));

  const end = (operation: string, prepare: () => Write & { ending: Ending }) =>
    call(operation, claimed.id, () => {
      const { patches, wait, ending } = prepare();
      return batcher.after(() => session.finish(claimed.complete(patches), wait, ending), wait);
    });

  // Not a call of the store's, since it must go on working after `close`.
  async function release(options?: WaitOptions): Promise<void> {
    try {
      const ending = writes.ending();
      await batcher.after(() => session.release(checkWait(options), ending));
    } catch (error) {
      throw publicError(error, "release", claimed.id);
    }
  }

  /** Calls take turns, so that two of them never get one message. */
  async function receiveNow(name: string, wait: WaitOptions): Promise<Message | undefined> {
    const unlock = await lockKey(writes, Infinity);
    try {
      claimed.checkOpen();
      return writes.deliver(await session.nextMessage(name, claimed.marks, wait));
    } finally {
      unlock?.();
    }
  }

  async function receive(given: unknown, options?: ReceiveOptions): Promise<Message | undefined> {
    const name = checkMessageName(given);
    const wait = checkWait(options, ["wait"]);
    if (!checkFlag("wait", options?.wait)) return receiveNow(name, wait);
    const waiting = {
      topic: { kind: "messages", id: claimed.id },
      what: `a message ${quote(name)}`,
      stop: signal,
    } as const;
    return pollUntil(backend, lifetime, wait, waiting, async (left) => (await receiveNow(name, left)) ?? Infinity);
  }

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
    // A call that waits gives a message or throws, which the overloads say and this signature cannot.
    receive: ((name: string, options?: ReceiveOptions) =>
      call("receive", claimed.id, () => receive(name, options))) as LiveRun["receive"],
    release,
    [Symbol.asyncDispose]: () => release(),
  };
}

export function refuseWaiting(waits: boolean): void {
  if (waits) throw invalid("wait", "absent, since a synchronous store cannot wait", true);
}

export function liveRunSync(session: Session<"sync">): LiveRunSync {
  const { claimed } = session;
  const writes = writesOf(claimed);
  const release = (options?: WaitOptions) => callSync("release", claimed.id, () => session.release(checkWait(options)));
  const end = (operation: string, prepare: () => Write & { ending: Ending }) =>
    callSync(operation, claimed.id, () => {
      const { patches, wait, ending } = prepare();
      return session.finish(claimed.complete(patches), wait, ending);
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
    receive: (name, options?: ReceiveOptions) =>
      callSync("receive", claimed.id, () => {
        const wait = checkWait(options, ["wait"]);
        refuseWaiting(checkFlag("wait", options?.wait));
        claimed.checkOpen();
        return writes.deliver(session.nextMessage(checkMessageName(name), claimed.marks, wait));
      }),
    release,
    [Symbol.dispose]: () => release(),
  };
}
