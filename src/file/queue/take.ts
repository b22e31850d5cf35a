// Steps 3 to 5 of `claim-next.ts`: what a worker does with the run that the index has proposed, under that run's lock.

import type { WaitOptions } from "../../core/index.js";
import { limitOf, type NextRequest } from "../../core/queue/requests.js";
import { stateOf } from "../../core/queue/state.js";
import { cancelledRun, groupOf, isDue, resumed, waiting } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { pendingCancel } from "../claims/cancel.js";
import { startSession } from "../claims/claim.js";
import type { FileSession } from "../claims/session.js";
import { isBusy } from "../lock/index.js";
import { hasMessage } from "../messages/read.js";
import type { LockedRun, Relock } from "../runs/locked-run.js";
import { checkedRun } from "../runs/read.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { isFault, type Op, sys } from "../sys/index.js";
import type { Queued } from "./due-runs.js";

export interface Taken {
  /** Missing if the run is not to be handed out after all. */
  readonly session?: FileSession;
  readonly written: Written;
}

/** Undefined if the index was wrong. `groupWait` is for the lock of the run's group. */
export function* take(
  held: LockedRun,
  proposed: Queued,
  request: NextRequest,
  groupWait: WaitOptions,
): Op<Taken | "full" | Relock | undefined> {
  const { store, id } = held;
  yield* admitWriter(held);
  const stored = checkedRun(id, yield* held.read());
  const now = yield* sys.now();
  if (!stored || !isDue(stored, now) || stored.flowName !== proposed.flowName) return undefined;
  const relock = held.relockFor(stored.flowName);
  if (relock) return relock;

  const cancel = yield* pendingCancel(store, id, stored.status);
  const run = cancel?.final
    ? { ...cancelledRun(stored, cancel), updatedAt: now }
    : yield* waitingAgain(store, stored, now);
  if (run) {
    const terms = { was: stored.status, servesCancel: cancel?.final };
    return { written: yield* writeRun(held, { run, bytes: encodeRun(run) }, terms) };
  }
  const limit = limitOf(request, groupOf(stored) as string);
  try {
    return (yield* startSession(held, stored, resumed(stored, now), limit, groupWait)) ?? "full";
  } catch (error) {
    // A worker that is suspended with the group's lock must not hold up the other groups.
    if (isFault(error) && isBusy(error)) return "full";
    throw error;
  }
}

/** The run as waiting, if a sender queued it and then died before its message was stored. */
function* waitingAgain(store: Store, run: CheckedRun, now: number): Op<CheckedRun | undefined> {
  const { substatus, waitingFor } = stateOf(run);
  if (substatus !== "queued" || waitingFor?.message === undefined) return undefined;
  const mayGoOn = (waitingFor.until ?? Infinity) <= now || (yield* hasMessage(store, run, String(waitingFor.message)));
  return mayGoOn ? undefined : waiting(run, waitingFor, now);
}
