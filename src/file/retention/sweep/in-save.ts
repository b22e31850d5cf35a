// The pass that a save makes now and then, or in a large store begins. Nothing in it can fail the save.

import { isStoreError, type RunId } from "../../../core/index.js";
import { isActive, type Retention } from "../../../core/retention/policy.js";
import { listRoot } from "../../context.js";
import { stampOf } from "../../fs/index.js";
import { isLarge, type Task } from "../../runs/upkeep.js";
import type { Store } from "../../store.js";
import { type Fault, faultOf, isFault, type Op, sys } from "../../sys/index.js";
import { configPath, getRetention } from "../config.js";
import { isRecent, isThrottled, openThrottle, takeTurn } from "../throttle.js";
import { runSteps } from "./steps.js";
import { type PolicyChoice, Sweep, type SweepSettings } from "./sweep.js";

interface Stored {
  readonly stamp: string;
  readonly readAt: number;
  readonly policy: Retention | undefined | "unreadable";
}

/** A cached policy can only make a save skip its pass. A pass reads the file again. */
const lastRead = new WeakMap<Store, Stored>();

function warnFailed(store: Store, fault: Fault): void {
  const invalid = isStoreError(fault, "CONFIG_INVALID");
  const message = invalid ? fault.message : `retention was cut short: ${fault.message}`;
  store.warn({ code: invalid ? "CONFIG_INVALID" : "RETENTION_FAILED", message, path: fault.path });
}

function* storedPolicy(store: Store): Op<Stored["policy"]> {
  const stamp = stampOf(yield* sys.lstat(configPath(store)));
  if (stamp === "") return undefined;
  const last = lastRead.get(store);
  const readAt = yield* sys.now();
  if (last?.stamp === stamp && isRecent(last.readAt, readAt)) return last.policy;
  let policy: Stored["policy"] = "unreadable";
  try {
    policy = yield* getRetention(store);
  } catch (error) {
    if (!isFault(error)) throw error;
    warnFailed(store, error);
  }
  lastRead.set(store, { stamp, readAt, policy });
  return policy;
}

/** What a pass in slices may still delete once a closing store, or an exiting process, waits for it. */
const CLOSING_DELETIONS = 1024;

type AfterRemovals = (store: Store, removed: readonly RunId[]) => Op<void>;

function* pass(sweep: Sweep): Op<void> {
  yield* runSteps(sweep);
  if (sweep.ranOut) yield* openThrottle(sweep.store);
}

/** `config` is the stamp that the stored policy had before it was read. */
function slicedPass(store: Store, settings: SweepSettings, config: string, afterRemovals: AfterRemovals): Task {
  const outdated = new AbortController();
  const sweep = new Sweep(store, { ...settings, sliced: true, signal: outdated.signal });
  function* run(): Op<void> {
    const fault = yield* faultOf(pass(sweep));
    if (fault && !outdated.signal.aborted) warnFailed(store, fault);
    yield* faultOf(afterRemovals(store, sweep.result.removed as RunId[]));
  }
  function* check(): Op<void> {
    if (stampOf(yield* sys.lstat(configPath(store))) !== config || !(yield* listRoot(store)).hasMeta) outdated.abort();
  }
  return {
    op: run(),
    *onResume() {
      if (yield* faultOf(check())) outdated.abort();
    },
    hurry() {
      sweep.deletionsLeft = Math.min(sweep.deletionsLeft, CLOSING_DELETIONS);
    },
  };
}

function* passIfDue(
  store: Store,
  saving: RunId,
  choose: PolicyChoice,
  after: AfterRemovals,
  removed: string[],
): Op<void> {
  const stored = yield* storedPolicy(store);
  if (stored === "unreadable" || !isActive(choose(stored)) || !(yield* takeTurn(store))) return;
  const config = stampOf(yield* sys.lstat(configPath(store)));
  const policy = choose(yield* getRetention(store));
  if (!isActive(policy)) return;
  if (yield* isLarge(store))
    return yield* store.upkeep.start("retention", slicedPass(store, { policy, saving }, config, after));
  const sweep = new Sweep(store, { policy, saving });
  try {
    yield* pass(sweep);
  } finally {
    removed.push(...sweep.result.removed);
  }
}

const asStored: PolicyChoice = (stored) => stored;

/**
 * Returns the runs that were removed; a pass in slices calls `after` with them instead. It makes no system call while
 * throttled, and one where there is no policy.
 */
export function* sweepIfDue(
  store: Store,
  saving: RunId,
  after: AfterRemovals,
  choose = asStored,
): Op<readonly RunId[]> {
  const removed: RunId[] = [];
  if (store.upkeep.has("retention") || (yield* isThrottled(store))) return removed;
  const fault = yield* faultOf(passIfDue(store, saving, choose, after, removed));
  if (fault) warnFailed(store, fault);
  return removed;
}
