// Putting a run into the queue is one transition, under the lock of its key if it has one. For `live.enqueue` it is also
// under the parent's lock, so that the parent's claim cannot end meanwhile.
//
// One rename can be fenced by only one lock, against a process that outsleeps its lease. A child with an id or a key is
// committed under its own, which the parent's next owner takes when it enqueues that child again. Any other child is
// committed under the parent's.

import { hashOfText } from "../../core/data/hash.js";
import { FENCE, type FlowDir, type WaitOptions, type WriteOptions } from "../../core/index.js";
import { onEnqueue } from "../../core/queue/decisions.js";
import type { Enqueued, EnqueueRequest } from "../../core/queue/requests.js";
import { stateOf } from "../../core/queue/state.js";
import { CLAIMED_RUN, encodeRun } from "../../core/runs/encode.js";
import { type CheckedRun, checkFlowName } from "../../core/runs/run.js";
import { prepareToWrite, syncRoot } from "../context.js";
import { onWindows, syncFolder } from "../fs/index.js";
import { flowPath } from "../layout.js";
import { assertHeld, type HeldLock } from "../lock/index.js";
import { type Fence, withExistingRun } from "../run-locks/existing.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { syncRun } from "../runs/sync.js";
import { type Committed, commitDecision } from "../state/commit.js";
import { clearLockedKey, holderOfKey, pointKey, withKeyLocked, withSoundKeys } from "../state/keys.js";
import { followUp } from "../state/transition.js";
import { type WriteTerms, writeRun } from "../state/write.js";
import type { Store } from "../store.js";
import { faultOf, type Op, sys } from "../sys/index.js";

interface Call {
  readonly store: Store;
  readonly wait: WriteOptions;
  /** Taken before any waiting, so that calls in flight together keep their order. */
  readonly now: number;
  /** Set in a batch, which syncs each folder once, at its end. Windows cannot sync a folder. */
  readonly folders?: Set<FlowDir>;
}

export function* enqueue(store: Store, request: EnqueueRequest, wait: WriteOptions): Op<Enqueued> {
  return yield* enqueueOne({ store, wait, now: yield* sys.now() }, request);
}

export function* enqueueMany(store: Store, requests: readonly EnqueueRequest[], wait: WaitOptions): Op<Enqueued[]> {
  const folders = (yield* onWindows()) ? undefined : new Set<FlowDir>();
  const call = { store, wait, now: yield* sys.now(), folders };
  const results: Enqueued[] = [];
  for (const request of requests) results.push(yield* enqueueOne(call, request));
  if (!store.durable || !folders?.size) return results;
  for (const dir of folders) yield* syncFolder(flowPath(store, dir));
  yield* syncRoot(store);
  return results;
}

function* enqueueOne(call: Call, request: EnqueueRequest): Op<Enqueued> {
  const { store, wait } = call;
  const { key } = request.terms;
  if (key !== undefined) yield* prepareToWrite(store);
  const done = yield* key === undefined
    ? underFence(call, request, [])
    : withSoundKeys(store, wait, () => underKey(call, request, hashOfText(request.create.run.flowName, key)));
  const run = (done.outcome.run ?? done.stored) as CheckedRun;
  yield* done.written ? followUp(store, [done]) : syncRun(store, run.runId);
  return { run, created: !done.stored };
}

function underKey(call: Call, request: EnqueueRequest, hash: string): Op<Committed> {
  const { store, wait } = call;
  return withKeyLocked(store, hash, wait, function* (lock): Op<Committed> {
    const holder = yield* holderOfKey(store, hash, wait);
    if (holder) return { id: holder.runId, stored: holder, outcome: { effects: [] } };
    yield* pointKey(store, hash, request.create.run.runId, lock);
    let done: Committed | undefined;
    try {
      done = yield* underFence(call, request, [lock]);
      return done;
    } finally {
      if (!done?.written) yield* faultOf(clearLockedKey(store, hash, lock));
    }
  });
}

function underFence(call: Call, request: EnqueueRequest, guards: readonly HeldLock[]): Op<Committed> {
  const fence = call.wait[FENCE] as Fence | undefined;
  if (!fence) return commit(call, request, guards);
  return withExistingRun(call.store, fence.id, call.wait, ({ lock }) => commit(call, request, [...guards, lock]));
}

/** `guards` are the other locks that the write depends on. */
function commit(call: Call, request: EnqueueRequest, guards: readonly HeldLock[]): Op<Committed> {
  const { runId, flowName } = request.create.run;
  const fence = request.isAnonymous ? guards[0] : undefined;
  return commitDecision(call.store, runId, (run, facts) => onEnqueue(run, facts, request, call.now), {
    wait: call.wait,
    target: checkFlowName(flowName),
    isNewId: request.isAnonymous,
    write: (held, run, terms) => writeQueued(call, held, run, { ...terms, fence }, guards),
  });
}

function* writeQueued(
  { folders }: Call,
  held: LockedRun,
  run: CheckedRun,
  terms: WriteTerms,
  guards: readonly HeldLock[],
) {
  const bytes = encodeRun(run, CLAIMED_RUN);
  for (const lock of guards) yield* assertHeld(lock);
  // What replaces a file, or cancels other runs, must be durable before anything is built on it.
  const syncsLater = folders !== undefined && held.copies.length === 0 && !stateOf(run).queue?.replaces;
  if (syncsLater && held.target) folders.add(held.target.dir);
  return yield* writeRun(held, { run, bytes }, { ...terms, syncsLater });
}
