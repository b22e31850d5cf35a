// `cancelRun`. Under a run's lock, one with no living owner is written as cancelled. Otherwise a final request is
// written, and whoever next stops the run, its owner or recovery, ends it as cancelled. For a tree:
//
// 1. Under the root's lock, write a record of the cancellation. This is the commit: from here on no worker hands out a
//    run of the tree, and any worker carries on if the caller dies.
// 2. Catch up with the index, and cancel each run of the tree, parents first. Repeat until that ends no run.
// 3. If no run of the tree has an owner, none can add a child. Remove the record. Otherwise the write that ends such a
//    run goes back to 2.
//
// Claiming or enqueueing the root by id, once it has ended, removes the record too.

import { parseRecord } from "../../core/data/json.js";
import { isStoreError, KIB, type RunId, runNotFound, type WaitOptions } from "../../core/index.js";
import type { CancelOptions, CancelResult } from "../../core/queue/requests.js";
import { cancelledRun } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import { hasRunEnded } from "../../core/runs/run.js";
import { textUpTo } from "../../core/runs/summary.js";
import { readCancel, removeTreeRecord, writeRequests } from "../claims/cancel.js";
import { hasLivingOwner } from "../claims/claim-file.js";
import { ensureDurableFolder, requireFormat2 } from "../context.js";
import { isSameVersion, readFile, syncFolder } from "../fs/index.js";
import type { Entry } from "../index/entry.js";
import { FolderCache } from "../index/view.js";
import { metaPath } from "../layout.js";
import { commit } from "../lock/index.js";
import { parseResource, RESOURCES, resourcePath } from "../resources.js";
import type { LockedRun, Relock } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { afterWrite } from "../runs/maintenance.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { type Fault, faultOf, type Op, sys } from "../sys/index.js";
import { currentQueue } from "./view.js";
import { wakeParent } from "./wake.js";

type Outcome = keyof CancelResult | undefined;

export function* cancelRun(store: Store, id: RunId, options: CancelOptions): Op<CancelResult> {
  const { reason, tree } = options;
  const result: CancelResult = { cancelled: [], requested: [] };
  function* writeRecord(held: LockedRun): Op<boolean> {
    yield* requireFormat2(store);
    yield* ensureDurableFolder(store, RESOURCES.tree.folder);
    yield* commit(held.lock, resourcePath(store, "tree", id), Buffer.from(JSON.stringify({ reason })), {
      durable: store.durable,
    });
    if (store.durable) yield* syncFolder(metaPath(store, RESOURCES.tree.folder));
    return true;
  }
  const outcome = yield* cancelOne(store, id, reason, options, tree ? writeRecord : undefined);
  if (outcome) result[outcome].push(id);
  if (tree) yield* cancelTree(store, id, options, { result });
  return result;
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
      yield* requireFormat2(store);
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
  yield* afterWrite(store, id, done);
  if (done.entry?.parentRunId !== undefined) yield* faultOf(wakeParent(store, done.entry.parentRunId, wait));
  return "cancelled";
}

const treeFolders = new WeakMap<Store, FolderCache>();

/** The roots of the trees that are being cancelled. */
export function* cancelledTrees(store: Store): Op<RunId[]> {
  const { folder } = RESOURCES.tree;
  if ((yield* sys.lstat(metaPath(store, folder)))?.kind !== "folder") return [];
  const cache = treeFolders.get(store) ?? new FolderCache();
  treeFolders.set(store, cache);
  return (yield* cache.in(metaPath(store, folder))).flatMap((name) => parseResource(folder, name)?.id ?? []);
}

interface TreePass {
  /** Where the caller of `cancelRun` gathers its answer. */
  readonly result?: CancelResult;
  /** Passes over running runs, which an earlier pass has asked to stop. */
  readonly skipsRunning?: boolean;
}

/** Steps 2 and 3. What one run throws is thrown at the end, with the record left for a later pass. */
export function* cancelTree(
  store: Store,
  root: RunId,
  wait: WaitOptions,
  { result, skipsRunning }: TreePass = {},
): Op<void> {
  const path = resourcePath(store, "tree", root);
  const record = yield* readFile(path, 64 * KIB);
  if (typeof record === "string") return;
  const reason = textUpTo(Infinity, parseRecord(record.bytes)?.reason);
  function* isInForce(): Op<boolean> {
    return typeof record !== "string" && isSameVersion(yield* sys.lstat(path), record.stat);
  }

  const visited = new Set<RunId>(result ? [root] : []);
  let [hasOwners, fault]: [boolean, Fault?] = [Boolean(result?.requested.length)];
  function* visit({ runId, status }: Entry): Op<void> {
    const isAsked = status === "running" && (skipsRunning || (!result && (yield* readCancel(store, runId))?.final));
    const outcome = isAsked ? "requested" : yield* cancelOne(store, runId, reason, wait, isInForce);
    if (outcome) result?.[outcome].push(runId);
    hasOwners ||= outcome === "requested";
  }
  for (let count = -1; count < visited.size; ) {
    count = visited.size;
    const view = yield* currentQueue(store, wait);
    const members = new Set([root]);
    for (const id of members) {
      for (const child of view.children.get(id) ?? []) members.add(child);
      const entry = view.entries.get(id);
      if (!entry || visited.has(id) || hasRunEnded(entry.status)) continue;
      visited.add(id);
      const failure = yield* faultOf(visit(entry));
      if (!isStoreError(failure, "RUN_NOT_FOUND")) fault ??= failure;
    }
  }
  if (fault) throw fault;
  if (hasOwners) return;
  yield* withRunLocked(store, root, wait, {}, function* (held) {
    if (yield* isInForce()) yield* removeTreeRecord(held);
  });
}
