// `cancelRun`. Under a run's lock, one with no living owner is written as cancelled. Otherwise a final request is
// written, and whoever next stops the run, its owner or recovery, ends it as cancelled. For a tree:
//
// 1. Under the root's lock, write a record of the cancellation. This is the commit: from here on no worker hands out a
//    run of the tree, and any worker carries on if the caller dies.
// 2. Catch up with the index, and cancel each run of the tree, parents first. Repeat until that finds no new run.
//    The index only proposes: the runs' own files must lead up to the root.
// 3. If no run of the tree has an owner, none can add a child. Remove the record. Otherwise the write that ends such a
//    run goes back to 2.
//
// Claiming or enqueueing the root by id, once it has ended, removes the record too.

import { parseRecord } from "../../core/data/json.js";
import {
  type FlowDir,
  isRunId,
  isStoreError,
  KIB,
  type RunId,
  runNotFound,
  type WaitOptions,
} from "../../core/index.js";
import type { CancelOptions, CancelResult } from "../../core/queue/requests.js";
import { cancelledRun } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { textUpTo } from "../../core/runs/summary.js";
import { readCancel, removeTreeRecord, writeRequests } from "../claims/cancel.js";
import { claimOn, hasLivingOwner } from "../claims/claim-file.js";
import { ensureDurableFolder } from "../context.js";
import { isSameVersion, readFile, syncFolder } from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { flowPath, metaPath } from "../layout.js";
import { commit } from "../lock/index.js";
import { RESOURCES, resourcePath } from "../resources.js";
import type { LockedRun, Relock } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import { syncRun } from "../runs/sync.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { ABSENT, type Fault, faultOf, type Op, sys, tolerate } from "../sys/index.js";
import { currentQueue } from "./view.js";
import { wakeParent } from "./wake.js";

type Outcome = keyof CancelResult | undefined;

export function* cancelRun(store: Store, id: RunId, options: CancelOptions): Op<CancelResult> {
  const { reason, tree } = options;
  const result: CancelResult = { cancelled: [], requested: [] };
  function* writeRecord(held: LockedRun): Op<boolean> {
    yield* ensureDurableFolder(store, RESOURCES.tree.folder);
    yield* commit(held.lock, resourcePath(store, "tree", id), Buffer.from(JSON.stringify({ reason })), {
      durable: store.durable,
    });
    if (store.durable) yield* syncFolder(metaPath(store, RESOURCES.tree.folder));
    return true;
  }
  const earlier = tree ? yield* cancelledIn(store, id, options) : [];
  const outcome = yield* cancelOne(store, id, reason, options, tree ? writeRecord : undefined);
  if (outcome) result[outcome].push(id);
  else yield* syncRun(store, id);
  if (!tree) return result;
  yield* cancelTree(store, id, options, result);
  // Workers join in as soon as the record is there, and what they have ended belongs in the answer too.
  const known = new Set([...earlier, ...result.cancelled, ...result.requested]);
  for (const each of yield* cancelledIn(store, id, options)) if (!known.has(each)) result.cancelled.push(each);
  return result;
}

function* cancelledIn(store: Store, root: RunId, wait: WaitOptions): Op<RunId[]> {
  const members = (yield* currentQueue(store, wait)).treeOf(root);
  return members.filter(({ substatus }) => substatus === "cancelled").map(({ runId }) => runId);
}

/** `first` runs under the lock, and may call the cancellation off. */
function* cancelOne(
  store: Store,
  id: RunId,
  reason: string | undefined,
  wait: WaitOptions,
  first?: (held: LockedRun) => Op<boolean>,
): Op<Outcome> {
  const done = yield* withRunLocked(store, id, wait, { mustExist: true }, function* (held): Op<
    Written | Outcome | Relock
  > {
    const seen = checkedRun(id, yield* findRun(store, id));
    if (!seen) throw runNotFound(id);
    if (first && !(yield* first(held))) return undefined;
    if (seen.status === "completed") return undefined;
    if (yield* hasLivingOwner(store, seen)) {
      yield* writeRequests(store, id, seen, { reason, final: true });
      return "requested";
    }
    if (hasRunEnded(seen.status)) return undefined;
    const relock = held.relockFor(seen.flowName);
    if (relock) return relock;
    yield* admitWriter(held);
    // An owner whose lease ran out may have got one more checkpoint in before its log was closed.
    const stored = checkedRun(id, yield* held.read()) ?? seen;
    const run = { ...cancelledRun(stored, { reason }), updatedAt: yield* sys.now() };
    return yield* writeRun(held, { run, bytes: encodeRun(run) }, { was: stored.status, servesCancel: true });
  });
  if (typeof done !== "object") return done;
  yield* store.maintenance.afterWrite(id, done);
  if (done.entry?.parentRunId !== undefined) yield* faultOf(wakeParent(store, done.entry.parentRunId, wait));
  return "cancelled";
}

/** Whether the runs' files lead from this one up to one that is `proven`. If so, those on the way are proven too. */
function* descends(store: Store, id: RunId, proven: Set<RunId>): Op<boolean> {
  const line = new Set<RunId>();
  for (let next: unknown = id; !proven.has(next as RunId); ) {
    if (!isRunId(next) || line.has(next)) {
      for (const each of line) store.index.distrust(each);
      return false;
    }
    line.add(next);
    next = checkedRun(next, yield* findRun(store, next))?.parentRunId;
  }
  for (const each of line) proven.add(each);
  return true;
}

/** Whether a running run has been asked to stop, and there is nothing to do but wait for its owner. */
function* isAsked(store: Store, id: RunId): Op<boolean> {
  return Boolean((yield* readCancel(store, id))?.final) && !(yield* claimOn(store, id))?.verdict.ownerIsGone;
}

/**
 * Steps 2 and 3. The caller of `cancelRun` gathers its answer in `result`. What one run throws is thrown at the end, with
 * the record left for a later pass.
 */
export function* cancelTree(store: Store, root: RunId, wait: WaitOptions, result?: CancelResult): Op<void> {
  const path = resourcePath(store, "tree", root);
  const record = yield* readFile(path, 64 * KIB);
  if (typeof record === "string") return;
  const reason = textUpTo(Infinity, parseRecord(record.bytes)?.reason);
  function* isInForce(): Op<boolean> {
    return typeof record !== "string" && isSameVersion(yield* sys.lstat(path), record.stat);
  }

  const visited = new Set<RunId>(result ? [root] : []);
  const proven = new Set([root]);
  const folders = new Set<FlowDir>();
  let hasOwners = Boolean(result?.requested.length);
  let fault: Fault | undefined;
  function* visit({ runId, status, dir }: Entry): Op<void> {
    function* isMember(): Op<boolean> {
      return (yield* isInForce()) && (yield* descends(store, runId, proven));
    }
    const waits = !result && status === "running" && (yield* isAsked(store, runId));
    const outcome = waits ? "requested" : yield* cancelOne(store, runId, reason, wait, isMember);
    if (outcome) result?.[outcome].push(runId);
    else folders.add(dir);
    hasOwners ||= outcome === "requested";
  }
  for (let count = -1; count < visited.size; ) {
    count = visited.size;
    for (const entry of (yield* currentQueue(store, wait)).treeOf(root)) {
      if (visited.has(entry.runId)) continue;
      // One that has ended counts as new too: the index can show a run's end before the children that it made.
      visited.add(entry.runId);
      if (hasRunEnded(entry.status)) folders.add(entry.dir);
      else {
        const failure = yield* faultOf(visit(entry));
        if (!isStoreError(failure, "RUN_NOT_FOUND")) fault ??= failure;
      }
    }
  }
  if (fault) throw fault;
  // Whoever ended a run of the tree may have died before its sync.
  if (store.durable && (result || !hasOwners))
    for (const dir of folders) yield* tolerate(ABSENT, syncFolder(flowPath(store, dir)));
  if (hasOwners) return;
  yield* withRunLocked(store, root, wait, {}, function* (held) {
    if (yield* isInForce()) yield* removeTreeRecord(held);
  });
}
