// Cancelling a run's descendants:
//
// 1. Under the root's lock, write a record of the cancellation. This is the commit: from here on no worker hands out a
//    run of the tree, and any worker carries on if the caller dies.
// 2. Cancel each run that the index shows in the tree, parents first, if the runs' own files lead up to the root.
//    Repeat until that finds no new run.
// 3. While a run of the tree has an owner, that owner may add children. Each of its writes repeats step 2 below itself.
// 4. Once no run has an owner, repeat step 2 from the root, and remove the record.
//
// Claiming or enqueueing the root by id, once it has ended, removes the record too.

import type { FlowDir, RunId, WaitOptions } from "../../core/index.js";
import { onCancel } from "../../core/queue/decisions.js";
import type { Asking, Decision, Facts } from "../../core/queue/facts.js";
import type { CancelRequest } from "../../core/queue/transitions.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { readCancel, removeTreeRecord } from "../claims/cancel.js";
import { claimOn } from "../claims/claim-file.js";
import { isSameVersion, syncFolder } from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { flowPath } from "../layout.js";
import { resourcePath } from "../resources.js";
import { withRunLocked } from "../run-locks/locking.js";
import type { Store } from "../store.js";
import { ABSENT, type Fault, faultOf, type Op, type Stat, sys, tolerate } from "../sys/index.js";
import { type Committed, commitDecision } from "./commit.js";
import { lineageOf, readTreeRecord, syncTreeRecords } from "./trees.js";
import { currentQueue, isClaimed, isOver, type QueueView } from "./view.js";

/** What this process has seen of a tree: the version of its record, and the runs whose owners were asked to stop. */
interface Progress {
  readonly stat: Stat;
  readonly asked: RunId[];
}

const progressByStore = new WeakMap<Store, Map<RunId, Progress>>();

export function treesInProgress(store: Store): Map<RunId, Progress> {
  const trees = progressByStore.get(store) ?? new Map();
  progressByStore.set(store, trees);
  return trees;
}

/** Whether the index shows that the tree still waits for an owner. It costs no system call. */
export function isTreeWaiting(store: Store, root: RunId, view: QueueView): boolean {
  const last = view.entries.get(treesInProgress(store).get(root)?.asked.at(-1) as RunId);
  return last !== undefined && !isOver(last);
}

/** Whether there is nothing to do for the run but to wait for its owner. */
function* isAsked(store: Store, id: RunId): Op<boolean> {
  return Boolean((yield* readCancel(store, id))?.final) && (yield* claimOn(store, id))?.verdict.ownerIsGone === false;
}

export interface TreeTerms {
  readonly wait: WaitOptions;
  /** A run of the tree that has just been written. The root asks for a pass over all. */
  readonly from?: RunId;
  /** Hears of each cancellation. */
  onCommit(committed: Committed): void;
}

/** Steps 2 to 4. What one run throws is thrown at the end, with the record left for a later pass. */
export function* continueTree(store: Store, root: RunId, terms: TreeTerms): Op<void> {
  const trees = treesInProgress(store);
  const record = yield* readTreeRecord(store, root);
  const earlier = trees.get(root);
  if (!record) return void trees.delete(root);
  if (!earlier || !isSameVersion(earlier.stat, record.stat)) yield* syncTreeRecords(store);
  else if (terms.from !== root) {
    const { asked } = earlier;
    if (terms.from) asked.push(...(yield* new TreePass(store, root, record, terms).below(terms.from)));
    // One owner that has yet to stop is reason enough to keep the record, so the others are not looked at.
    for (let last = asked.at(-1); last; last = asked.at(-1)) {
      if (yield* isAsked(store, last)) return;
      asked.pop();
    }
  }
  trees.delete(root);
  const pass = new TreePass(store, root, record, terms);
  const asked = yield* pass.below(root);
  if (asked.length === 0 || terms.from === root) yield* pass.syncEnded();
  if (asked.length > 0) return void trees.set(root, { stat: record.stat, asked });
  yield* withRunLocked(store, root, terms.wait, {}, function* (held) {
    if (yield* pass.isInForce()) yield* removeTreeRecord(held);
  });
}

class TreePass {
  /** The runs whose files lead up to the root. */
  private readonly proven: Set<RunId>;
  /** The folders of the runs that others have ended. */
  private readonly folders = new Set<FlowDir>();

  constructor(
    private readonly store: Store,
    private readonly root: RunId,
    private readonly record: CancelRequest & { readonly stat: Stat },
    private readonly terms: TreeTerms,
  ) {
    this.proven = new Set([root]);
  }

  *isInForce(): Op<boolean> {
    return isSameVersion(yield* sys.lstat(resourcePath(this.store, "tree", this.root)), this.record.stat);
  }

  /** Step 2, for a run and its descendants. Returns those whose owners have yet to stop. */
  *below(top: RunId): Op<RunId[]> {
    const visited = new Set<RunId>();
    const asked: RunId[] = [];
    let fault: Fault | undefined;
    for (let count = -1; count < visited.size; ) {
      count = visited.size;
      for (const entry of (yield* currentQueue(this.store, this.terms.wait)).treeOf(top)) {
        if (visited.has(entry.runId)) continue;
        // One that has ended counts as new too: the index can show a run's end before the children that it made.
        visited.add(entry.runId);
        const failure = yield* faultOf(this.visit(entry, asked));
        fault ??= failure;
      }
    }
    if (fault) throw fault;
    return asked;
  }

  /** Whoever ended a run of the tree may have died before its sync. */
  *syncEnded(): Op<void> {
    if (!this.store.durable) return;
    for (const dir of this.folders) yield* tolerate(ABSENT, syncFolder(flowPath(this.store, dir)));
  }

  private *visit(entry: Entry, asked: RunId[]): Op<void> {
    const { runId, dir } = entry;
    const { store, terms } = this;
    if (isOver(entry)) return void this.folders.add(dir);
    if (isClaimed(entry) && (yield* isAsked(store, runId))) return void asked.push(runId);
    const decide = (run: CheckedRun | undefined, facts: Facts) => this.cancelIfMember(runId, run, facts);
    const committed = yield* commitDecision(store, runId, decide, { wait: terms.wait, mustExist: true });
    if (committed.outcome.request) asked.push(runId);
    else if (!committed.written) this.folders.add(dir);
    terms.onCommit(committed);
  }

  private *cancelIfMember(id: RunId, run: CheckedRun | undefined, facts: Facts): Asking<Decision> {
    const { store, proven } = this;
    if (!(yield* this.isInForce())) return {};
    const lineage = yield* lineageOf(store, id, proven);
    const isMember = proven.has(lineage.at(-1) as RunId);
    for (const each of lineage) isMember ? proven.add(each) : store.index.distrust(each);
    const { reason, expired } = this.record;
    // Only the root has expired. Its descendants are cancelled because of that.
    return isMember ? yield* onCancel(run, facts, { reason, expired: expired && id === this.root }) : {};
  }
}
