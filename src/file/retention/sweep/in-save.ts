// The pass that a save makes now and then. Nothing in it can fail the save.

import { isStoreError, type RunId } from "../../../core/index.js";
import { isActive, type Retention } from "../../../core/retention/policy.js";
import { stampOf } from "../../fs/index.js";
import type { Store } from "../../store.js";
import { type Fault, faultOf, isFault, type Op, sys } from "../../sys/index.js";
import { configPath, getRetention } from "../config.js";
import { isRecent, isThrottled, openThrottle, takeTurn } from "../throttle.js";
import { runSteps } from "./steps.js";
import { type PolicyChoice, Sweep } from "./sweep.js";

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
  const [last, readAt] = [lastRead.get(store), yield* sys.now()];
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

function* passIfDue(store: Store, saving: RunId, choose: PolicyChoice, removed: string[]): Op<void> {
  const stored = yield* storedPolicy(store);
  if (stored === "unreadable" || !isActive(choose(stored)) || !(yield* takeTurn(store))) return;
  const policy = choose(yield* getRetention(store));
  if (!isActive(policy)) return;
  const sweep = new Sweep(store, { policy, saving });
  try {
    yield* runSteps(sweep);
  } finally {
    removed.push(...sweep.result.removed);
  }
  if (sweep.ranOut) yield* openThrottle(store);
}

const asStored: PolicyChoice = (stored) => stored;

/** Returns the runs that were removed. It makes no system call while throttled, and one where there is no policy. */
export function* sweepIfDue(store: Store, saving: RunId, choose = asStored): Op<readonly RunId[]> {
  const removed: RunId[] = [];
  const fault = (yield* isThrottled(store)) ? undefined : yield* faultOf(passIfDue(store, saving, choose, removed));
  if (fault) warnFailed(store, fault);
  return removed;
}
