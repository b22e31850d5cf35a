// Which run is to blame if this process dies. A first crash on a run's last attempt ends it only if the run says that
// it was `alone`, so recovery needs to know nothing of the owner's other runs:
//
// 1. Before such a run is returned from a store that holds no other, checkpoint `alone`.
// 2. Before that store returns another run, take `alone` back.
//
// No caller has the new run before its step is done. So if the process dies during step 1, the run is rightly spared,
// and if it dies during step 2, the first run was still alone.

import type { ClaimedRun } from "../core/claims/claimed-run.js";
import { mayBeSpared } from "../core/queue/state.js";
import { encodePatch, type Patch } from "../core/runs/patch.js";

/** The runs that one store has claimed. `Done` is a promise in an asynchronous store. */
export class HeldRuns<Done> {
  private readonly held = new Set<ClaimedRun>();
  private takeBack?: () => Done;
  private takingBack?: Done;

  /** The run may be returned once the result has settled. `checkpoint` must not fail. */
  add(claimed: ClaimedRun, checkpoint: (patch: Patch) => Done): Done | undefined {
    const { held, takeBack } = this;
    held.add(claimed);
    claimed.onLetGo.push(() => held.delete(claimed));
    this.takeBack = undefined;
    if (held.size > 1) {
      if (takeBack) this.takingBack = takeBack();
      return this.takingBack;
    }
    if (!mayBeSpared(claimed.state)) return undefined;
    const note = (alone: boolean) => checkpoint({ ...encodePatch({}, claimed.fixed), alone });
    this.takeBack = () => note(false);
    return note(true);
  }
}
