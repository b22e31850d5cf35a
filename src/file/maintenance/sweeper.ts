// Starts a sweep after a write, if there is a policy and a sweep is due. Nothing in it can fail the write.

import { isStoreError, type RunId } from "../../core/index.js";
import { isActive, type Retention } from "../../core/retention/policy.js";
import { listRoot } from "../context.js";
import { stampOf } from "../fs/index.js";
import { configPath, getRetention } from "../retention/config.js";
import { runSteps } from "../retention/sweep/steps.js";
import { Sweep } from "../retention/sweep/sweep.js";
import type { PolicyChoice, Store } from "../store.js";
import { type Fault, faultOf, isFault, type Op, sys } from "../sys/index.js";
import type { Task } from "./scheduler.js";
import { isRecent, Throttle } from "./throttle.js";

/** Enough to list a small store and remove a few of its runs. In a large one it only covers listing names. */
const FIRST_SLICE_WORK = 2500;

export class Sweeper {
  private readonly throttle: Throttle;
  /** A cached policy can only make a write skip its sweep. A sweep reads the file again. */
  private cached?: { stamp: string; readAt: number; policy: Retention | undefined | "unreadable" };

  constructor(
    private readonly store: Store,
    private readonly afterRemovals: (removed: readonly RunId[]) => Op<void>,
  ) {
    this.throttle = new Throttle(store);
  }

  /** The sweep that is due, if any. Between sweeps this costs one `lstat`. */
  *due(saving: RunId, choose: PolicyChoice = (stored) => stored): Op<Task | undefined> {
    const { store, throttle } = this;
    try {
      const stamp = stampOf(yield* sys.lstat(configPath(store)));
      const stored = stamp === "" ? undefined : yield* this.cachedPolicy(stamp);
      if (stored === "unreadable" || !isActive(choose(stored)) || !(yield* throttle.pass(stamp))) return undefined;
      const policy = choose(yield* getRetention(store));
      return isActive(policy) ? this.task(stamp, (signal) => new Sweep(store, { policy, saving, signal })) : undefined;
    } catch (error) {
      if (!isFault(error)) throw error;
      return void this.warn(error);
    }
  }

  private *cachedPolicy(stamp: string): Op<Retention | undefined | "unreadable"> {
    const readAt = yield* sys.now();
    if (this.cached?.stamp === stamp && isRecent(this.cached.readAt, readAt)) return this.cached.policy;
    // If the read throws, this stays, so that the fault is reported once a minute and not at each write.
    this.cached = { stamp, readAt, policy: "unreadable" };
    this.cached.policy = yield* getRetention(this.store);
    return this.cached.policy;
  }

  /** The task stops once the store is gone, or the settings file no longer has the stamp `settingsStamp`. */
  private task(settingsStamp: string, makeSweep: (signal: AbortSignal) => Sweep): Task {
    const { store } = this;
    const outdated = new AbortController();
    const sweep = makeSweep(outdated.signal);
    function* check(): Op<void> {
      const hasChanged = stampOf(yield* sys.lstat(configPath(store))) !== settingsStamp;
      if (hasChanged || !(yield* listRoot(store)).hasMeta) outdated.abort();
    }
    return {
      op: this.run(sweep),
      firstSliceWork: FIRST_SLICE_WORK,
      *onResume() {
        if (yield* faultOf(check())) outdated.abort();
      },
      limitDeletions(count) {
        sweep.deletionsLeft = Math.min(sweep.deletionsLeft, count);
      },
    };
  }

  private *run(sweep: Sweep): Op<void> {
    const fault = yield* faultOf(runSteps(sweep));
    if (fault && !sweep.signal?.aborted) this.warn(fault);
    if (sweep.ranOut) yield* faultOf(this.throttle.open());
    yield* faultOf(this.afterRemovals(sweep.result.removed as RunId[]));
  }

  private warn(fault: Fault): void {
    const invalid = isStoreError(fault, "CONFIG_INVALID");
    const message = invalid ? fault.message : `retention was cut short: ${fault.message}`;
    this.store.warn({ code: invalid ? "CONFIG_INVALID" : "RETENTION_FAILED", message, path: fault.path });
  }
}
