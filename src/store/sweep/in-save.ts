// The pass that a save makes now and then. Nothing in it can fail the save.
import { stampOf } from "../../disk/read.js";
import { isStoreError } from "../../model/errors.js";
import type { RunId } from "../../model/ids.js";
import { isActive, type Retention } from "../../model/retention.js";
import { configPath, getRetention } from "../../retention/config.js";
import { isRecent, isThrottled, openThrottle, takeTurn } from "../../retention/throttle.js";
import { type Fault, faultOf, isFault } from "../../sys/failure.js";
import { type Op, sys } from "../../sys/op.js";
import type { Store } from "../store.js";
import { runSteps } from "./steps.js";
import { Sweep } from "./sweep.js";

/** Makes the policy to follow from the stored one. */
export type PolicyChoice = (stored: Retention | undefined) => Retention | undefined;

interface Stored {
  readonly stamp: string;
  readonly readAt: number;
  readonly policy: Retention | undefined | "unreadable";
}

/** Only ever a reason to do nothing: a pass reads the file again. */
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
