// `cancelRun`: one transition of the run, and for a tree the steps of `state/cancel-tree.ts`.

import { type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import { type Cancellation, onCancel } from "../../core/queue/decisions.js";
import type { CancelResult } from "../../core/queue/requests.js";
import { syncRun } from "../runs/sync.js";
import { continueTree, treesInProgress } from "../state/cancel-tree.js";
import { type Committed, commitDecision } from "../state/commit.js";
import { followUp } from "../state/transition.js";
import { currentQueue } from "../state/view.js";
import type { Store } from "../store.js";
import type { Op } from "../sys/index.js";

export function* cancelRun(store: Store, id: RunId, cancellation: Cancellation, wait: WaitOptions): Op<CancelResult> {
  const earlier = new Set(cancellation.tree ? yield* cancelledIn(store, id, wait) : []);
  const root = yield* commitDecision(store, id, (run, facts) => onCancel(run, facts, cancellation), {
    wait,
    mustExist: true,
  });
  if (!root.stored) throw runNotFound(id);
  if (!root.written && !root.outcome.request) yield* syncRun(store, id);

  const commits = [root];
  const onCommit = (committed: Committed): void => void commits.push(committed);
  // Unlike an effect, this pass fails the call if it cannot cancel a run.
  if (cancellation.tree) yield* continueTree(store, id, { wait, from: id, onCommit });
  const cancelled = new Set(commits.filter(({ written }) => written).map((each) => each.id));
  const requested = new Set(commits.filter(({ outcome }) => outcome.request).map((each) => each.id));
  if (cancellation.tree) {
    // Workers join in as soon as the record is there, and what they have done belongs in the answer too.
    for (const each of treesInProgress(store).get(id)?.asked ?? []) requested.add(each);
    for (const each of yield* cancelledIn(store, id, wait))
      if (!earlier.has(each) && !requested.has(each)) cancelled.add(each);
  }
  yield* followUp(store, commits.map(withoutTreeEffect));
  return { cancelled: [...cancelled], requested: [...requested] };
}

/** A pass has just been made over the tree. */
function withoutTreeEffect(committed: Committed, _: number, [root]: readonly Committed[]): Committed {
  const { outcome } = committed;
  if (!root?.outcome.tree) return committed;
  return {
    ...committed,
    outcome: { ...outcome, effects: outcome.effects.filter(({ kind }) => kind !== "continue tree") },
  };
}

function* cancelledIn(store: Store, root: RunId, wait: WaitOptions): Op<RunId[]> {
  const members = (yield* currentQueue(store, wait)).treeOf(root);
  return members.filter(({ substatus }) => substatus === "cancelled").map(({ runId }) => runId);
}
