// What both kinds of `LiveRun` do before they hand a call to their session: each write is checked and captured at once.

import type { ClaimedRun } from "../core/claims/claimed-run.js";
import { checkFinalStatus } from "../core/claims/rules.js";
import { errorText, isError } from "../core/data/error-data.js";
import { isRecord } from "../core/data/json.js";
import { checkFlag, checkWait, FENCE, invalid, KIB, quote, RunStoreError, type WaitOptions } from "../core/index.js";
import {
  type CheckpointOptions,
  checkMessageName,
  type Message,
  publicMessage,
  type StoredMessage,
} from "../core/queue/messages.js";
import { checkAddition, type MetricOptions } from "../core/queue/metrics.js";
import { checkTimePoint, type RequeueOptions, type SuspendOptions, wakeConditions } from "../core/queue/requests.js";
import type { Ending } from "../core/queue/transitions.js";
import { encodePatch, type Patch } from "../core/runs/patch.js";
import { asData } from "../core/runs/run.js";

export interface LastWrite {
  readonly patches: readonly Patch[];
  readonly wait: WaitOptions;
  readonly ending: Ending;
}

const MAX_ERROR_LENGTH = 16 * KIB;

/** Anything can be thrown, and a retry must not fail for what it was. */
function textOfError(error: unknown): string {
  const { inspect } = process.getBuiltinModule("node:util");
  const text = typeof error === "string" ? error : isError(error) ? errorText(error) : inspect(error);
  return text.slice(0, MAX_ERROR_LENGTH);
}

export class OwnerWrites {
  constructor(
    private readonly claimed: ClaimedRun,
    private readonly fence: unknown,
  ) {}

  /** The received messages are consumed with the patch, unless the write reports a failure: the retry needs them again. */
  private patchOf(given: unknown, options: MetricOptions | undefined, fails = false): Patch {
    const { claimed } = this;
    const patch = encodePatch(given, claimed.fixed);
    const { status, error } = patch.change[0];
    const consumed = fails || status === "failed" || error ? undefined : claimed.received;
    const add = checkAddition(options?.add);
    return add || consumed ? { ...patch, add, consumed } : patch;
  }

  checkpoint(given: unknown, options?: CheckpointOptions): { patch: Patch; wait: WaitOptions } {
    const wait = checkWait(options, ["add", "consume", "resetAttempts"]);
    let patch = this.patchOf(given, options);
    if (checkFlag("resetAttempts", options?.resetAttempts)) patch = { ...patch, resetAttempts: true };
    if (options?.consume === undefined) return { patch, wait };
    const name = checkMessageName(options.consume);
    const number = this.claimed.peeked.get(name);
    if (number !== undefined) return { patch: { ...patch, consumed: { ...patch.consumed, [name]: number } }, wait };
    throw new RunStoreError("INVALID_ARGUMENT", `peek has given no unconsumed message ${quote(name)} to consume`);
  }

  finish(status: unknown, patch: unknown = {}, options?: WaitOptions & MetricOptions): LastWrite {
    const wait = checkWait(options, ["add"]);
    const last = encodePatch({ status: checkFinalStatus(status) }, this.claimed.fixed);
    return { patches: [this.patchOf(patch, options, status === "failed"), last], wait, ending: this.ending() };
  }

  requeue(options: RequeueOptions = {}): LastWrite {
    const wait = checkWait(options, ["runAt", "error", "keepPlace", "patch", "add"]);
    const error = options.error === undefined || options.error === null ? undefined : textOfError(options.error);
    const runAt = checkTimePoint("runAt", options.runAt);
    const keepPlace = checkFlag("keepPlace", options.keepPlace);
    if (keepPlace && runAt !== undefined) throw invalid("runAt", "absent where keepPlace is given", runAt);
    const patches = [this.patchOf(options.patch ?? {}, options, error !== undefined)];
    return { patches, wait, ending: this.ending({ requeue: { runAt, error, keepPlace } }) };
  }

  suspend(options: SuspendOptions = {}): LastWrite {
    const wait = checkWait(options, ["message", "children", "until", "patch", "add"]);
    const patch = this.patchOf(options.patch ?? {}, options);
    // A run that rejects a message and waits for the next must not be woken by the same one again.
    const patches = [options.message === undefined ? patch : { ...patch, consumed: this.claimed.received }];
    return { patches, wait, ending: this.ending({ suspend: wakeConditions(options) }) };
  }

  private ending(how?: Ending): Ending {
    return { ...how, sawCancel: this.claimed.sawCancel };
  }

  /** Notes that the owner has been given this message. */
  deliver(how: "receive" | "peek", message: StoredMessage | undefined): Message | undefined {
    if (!message) return undefined;
    const { claimed } = this;
    if (how === "peek") claimed.peeked.set(message.name, message.number);
    else claimed.received = { ...claimed.received, [message.name]: message.number };
    return publicMessage(message);
  }

  /** Options that are not an object are passed on as they are, for the store to refuse. */
  fenced<T extends object>(options: T | undefined): T {
    return (options === undefined || isRecord(options) ? { ...options, [FENCE]: this.fence } : options) as T;
  }

  child<T>(given: T): T {
    const run = asData(given);
    if (!isRecord(run)) return given;
    const { id } = this.claimed;
    if (run.runId === id) throw invalid("a child's runId", "another than its parent's", id);
    if ((run.parentRunId ?? id) !== id)
      throw invalid("a child's parentRunId", `absent or ${quote(id)}`, run.parentRunId);
    return { ...run, parentRunId: id } as T;
  }
}
