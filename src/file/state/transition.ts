// `transition`: commits a decision about a run, and then carries out its effects. Those may commit further decisions,
// whose effects follow in their turn. None of that can fail the call, since a worker's rescuer makes up for what fails.

import { hashOfText } from "../../core/data/hash.js";
import { isStoreError, type RunId, type WaitOptions } from "../../core/index.js";
import { onReview } from "../../core/queue/decisions.js";
import type { Decide, Effect } from "../../core/queue/facts.js";
import { stateOf } from "../../core/queue/state.js";
import { findHead } from "../runs/read.js";
import type { PolicyChoice, Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { continueTree } from "./cancel-tree.js";
import { type Committed, commitDecision, type Terms } from "./commit.js";
import { clearExclusive } from "./exclusive.js";
import { clearKey } from "./keys.js";
import { cancelledRootsAbove } from "./trees.js";
import { currentQueue, type QueueView } from "./view.js";

/** A lock that is held for longer is left to a worker. */
export const BRIEFLY: WaitOptions = { timeoutMs: 1000 };

export interface TransitionTerms extends Terms {
  /** The drop-in's choice of a retention policy for the maintenance that follows, and false for none. */
  readonly retention?: PolicyChoice | false;
}

export function* transition(store: Store, id: RunId, decide: Decide, terms: TransitionTerms): Op<Committed> {
  const committed = yield* commitDecision(store, id, decide, terms);
  yield* followUp(store, [committed], terms.retention);
  return committed;
}

/** For a caller that must release locks of its own between the commit and its effects. The list grows meanwhile. */
export function* followUp(store: Store, commits: Committed[], retention?: PolicyChoice | false): Op<void> {
  const onCommit = (committed: Committed): void => void commits.push(committed);
  for (const { id, outcome, written } of commits) {
    if (written) yield* store.maintenance.afterWrite(id, written, retention);
    if (!written && !outcome.tree) continue;
    for (const effect of outcome.effects) yield* faultOf(carryOut(store, id, effect, onCommit));
  }
}

function* carryOut(store: Store, id: RunId, effect: Effect, onCommit: (committed: Committed) => void): Op<void> {
  if (effect.kind === "free key") return yield* clearKey(store, effect.hash, BRIEFLY);
  if (effect.kind === "free exclusive") return yield* clearExclusive(store, hashOfText(effect.exclusive), BRIEFLY);
  if (effect.kind === "continue tree") {
    for (const root of yield* cancelledRootsAbove(store, id))
      yield* continueTree(store, root, { wait: BRIEFLY, from: id, onCommit });
    return;
  }
  yield* reviewAffected(store, id, effect, onCommit);
}

/** For the parent of a run that has been deleted. */
export function* reviewParent(store: Store, id: RunId): Op<void> {
  const commits: Committed[] = [];
  yield* faultOf(reviewAffected(store, id, { kind: "review", runId: id }, (committed) => commits.push(committed)));
  yield* followUp(store, commits);
}

type Review = Extract<Effect, { kind: `review${string}` }>;

function* reviewAffected(store: Store, id: RunId, effect: Review, onCommit: (committed: Committed) => void): Op<void> {
  // A process that has not read the index reads it only for a run that does wait.
  if (effect.kind === "review" && !store.index.isLoaded)
    if (!stateOf(yield* findHead(store, effect.runId)).waitingFor?.children) return;
  // Each of two processes commits before it looks, so the later one sees both commits.
  const view = yield* currentQueue(store, BRIEFLY);
  for (const each of affectedBy(effect, id, view))
    if (view.toReview.has(each)) yield* faultOf(review(store, view, each, BRIEFLY, onCommit));
}

function affectedBy(effect: Review, id: RunId, view: QueueView): RunId[] {
  if (effect.kind === "review") return [effect.runId];
  if (effect.kind === "review children") return [...(view.unfinishedChildren.get(id) ?? [])];
  return (view.lines.get(effect.exclusive)?.replaced() ?? []).map(({ runId }) => runId);
}

/** Takes a run out of `view.toReview`, unless the review fails for a reason that may pass. */
export function* review(
  store: Store,
  view: QueueView,
  id: RunId,
  wait: WaitOptions,
  onCommit: (committed: Committed) => void,
): Op<void> {
  view.toReview.delete(id);
  try {
    onCommit(yield* commitDecision(store, id, onReview, { wait, mustExist: true }));
  } catch (error) {
    if (isStoreError(error, "RUN_NOT_FOUND", "RUN_DAMAGED")) return store.index.distrust(id);
    view.toReview.add(id);
    throw error;
  }
}
