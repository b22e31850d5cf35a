// A host knows nothing of the queue. It saves the store's own data as it loaded it, again and again, and copies it into
// the runs that it starts from this one. So the drop-in decides what becomes of that data.

import { outOfQueue } from "../core/queue/decisions.js";
import { STATE_KEY, stateOf, withState } from "../core/queue/state.js";
import type { CheckedRun } from "../core/runs/run.js";
import { workerOf } from "../file/interop/index.js";
import { findRun } from "../file/runs/read.js";
import type { Store } from "../file/store.js";
import type { Op } from "../file/sys/index.js";

/** This reads without the run's lock. The save then refuses, under the lock, a copy that the queue has overtaken. */
export function* asSavedByHost(store: Store, run: CheckedRun): Op<CheckedRun> {
  const { queue, key } = stateOf(run);
  if (!queue && key === undefined) return run;
  const reading = yield* findRun(store, run.runId);
  const stored = reading.state === "found" ? reading.run : undefined;
  if (!stored || !stateOf(stored).queue) {
    // The notes of types describe the host's own fields, so they stay with its copy.
    const { types } = run[STATE_KEY] as { types?: unknown };
    return withState({ ...run, [STATE_KEY]: { ...stateOf(stored), types } });
  }
  // While a detached worker runs it, the queue can tell when that worker dies, and hands the run out then.
  const takesOver = run.status === "running" ? workerOf(run) === undefined : run.status !== stored.status;
  return takesOver ? outOfQueue(run) : run;
}
