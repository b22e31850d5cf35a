// Moving one run to another store:
//
// 1. Take the stamp of the run and all its parts in the source.
// 2. Write the run to the target, even if it is there already, and then what the target lacks of its parts.
// 3. Have the target flush it, if the source keeps its runs through a power cut.
// 4. Remove it from the source, if under its lock it still has that stamp. This is the commit.
// 5. If it is an unfinished run of the queue and stays in the source, turn the target's copy into a draft. Otherwise the
//    target would hand out a run that the source has just cancelled, or is working on.
// 6. If it has left the source, by this move or by another one, turn such a draft back into the run.
//
// A crash leaves the run whole in the source until the commit, and whole in the target from then on. The write in step 2
// changes the run's stamp in the target. So of two moves in opposite directions at most one commits on what the other
// has yet to copy, and a move into the source itself, under a name that was not recognised, never does.

import type { Removable } from "../api/transfer.js";
import { type RunId, RunStoreError } from "../core/index.js";
import { changedSincePlan, noSuchRun, type Removal, refusal } from "../core/retention/refusals.js";
import type { Run } from "../core/runs/run.js";
import { isLive, whyBound } from "./queue.js";
import { Faults, type Route, requireTransfer } from "./route.js";
import { copyRun, draftOf, exchange, type Outcome, type Terms } from "./run.js";

export interface Move extends Outcome {
  /** Missing if the run did not arrive whole. */
  readonly removal?: Removal;
}

export async function moveRun(route: Route, id: RunId, what: Removable, isWanted: Terms["isWanted"]): Promise<Move> {
  let seen: Run | undefined;
  const move = await copyAndRemove(route, id, what, (run) => {
    seen = run;
    return isWanted(run);
  });
  const wasCopied = ["created", "updated", "unchanged"].includes(move.state);
  if (seen && wasCopied && isLive(seen)) await move.faults.attempt(leaveOneLive(route, seen, move));
  return move;
}

/** Steps 5 and 6. */
async function leaveOneLive(route: Route, run: Run, { removal }: Move): Promise<void> {
  const isInSource = async () => (await route.from.getSummary(run.runId, route.wait)) !== undefined;
  if (!removal?.removed && (await isInSource())) {
    await exchange(route, run, draftOf(run));
    if (await isInSource()) return;
  }
  await exchange(route, draftOf(run), run);
}

/** Steps 1 to 4. */
async function copyAndRemove(route: Route, id: RunId, what: Removable, isWanted: Terms["isWanted"]): Promise<Move> {
  const { wait } = route;
  const source = requireTransfer(route.from);
  const target = requireTransfer(route.to);
  const early = new Faults();
  const stamp = await early.attempt(source.stamp(id, wait));
  if (stamp === undefined) return { state: "failed", faults: early, leftOut: [] };
  let bound: Removal | undefined;
  async function mayLeave(run: Run): Promise<boolean> {
    if (!(await isWanted(run))) return false;
    bound = await whyBound(route, run);
    return bound === undefined;
  }
  const outcome = await copyRun(route, id, { isWanted: mayLeave, rewrite: true });
  const { state, faults } = outcome;
  if (state === "gone") return { ...outcome, removal: noSuchRun(id) };
  if (state === "unwanted") return { ...outcome, removal: bound ?? changedSincePlan() };
  if (state === "newer") return { ...outcome, removal: refusal("changed", "the target has a later state of it") };
  if (faults.errors.length === 0 && source.settings.durable) await faults.attempt(target.flush(id, wait));
  if (faults.errors.length > 0) return outcome;

  const late = new Faults();
  const removal = await late.attempt(source.remove(id, what, stamp, wait));
  const [{ code = "", message = "" } = {}] = late.errors;
  return { ...outcome, removal: removal ?? refusal(code === "LOCK_TIMEOUT" ? "locked" : "unknown", message) };
}

/** Refuses a move that could only fail, before anything is copied. */
export function checkMovable({ from, to }: Route): void {
  requireTransfer(to);
  if (requireTransfer(from).settings.readOnly) {
    throw new RunStoreError("READ_ONLY", "the source was opened with readOnly, so no run can leave it");
  }
}
