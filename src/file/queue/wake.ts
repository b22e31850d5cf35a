// Waking a run that waits for its children. No record says that a wake-up is owed: it follows from the runs themselves.
//
// 1. A child commits its end, or the parent commits its wait. Each is announced in the journal first.
// 2. The same process then catches up with the index. Of two that race, the later sees both commits.
// 3. Under the parent's lock, if it still waits and no child is unfinished, queue it.
//
// If that process dies after 1, every worker finds the same in the index, and does step 3.

import { isRunId, type RunId, type WaitOptions } from "../../core/index.js";
import { stateOf } from "../../core/queue/state.js";
import { queued } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import { withRunLocked } from "../runs/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { currentQueue } from "./view.js";

export function* wakeIfReady(store: Store, id: RunId, wait: WaitOptions): Op<void> {
  const written = yield* withRunLocked(store, id, wait, { mustExist: true }, function* (held) {
    yield* admitWriter(held);
    const stored = checkedRun(id, yield* held.read());
    const { substatus, runAt = Infinity, waitingFor } = stateOf(stored);
    if (!stored || substatus !== "waiting") return void store.index.distrust(id);
    const now = yield* sys.now();
    const mayWake = waitingFor?.children && !(yield* currentQueue(store, wait)).hasUnfinishedChildren(id);
    if (!waitingFor?.children) store.index.distrust(id);
    if (!mayWake) return undefined;
    const run = { ...queued(stored, now, Math.min(runAt, now)), updatedAt: now };
    return (
      held.relockFor(run.flowName) ?? (yield* writeRun(held, { run, bytes: encodeRun(run) }, { was: stored.status }))
    );
  });
  if (written) yield* store.maintenance.afterWrite(id, written);
}

/** Step 2. A process that has not read the index reads it only for a run that does wait. */
export function* wakeParent(store: Store, id: string, wait: WaitOptions): Op<void> {
  if (!isRunId(id)) return;
  const reading = store.index.isLoaded ? undefined : yield* findRun(store, id);
  if (reading && (reading.state !== "found" || !stateOf(reading.run).waitingFor?.children)) return;
  if ((yield* currentQueue(store, wait)).wakeable.has(id)) yield* wakeIfReady(store, id, wait);
}
