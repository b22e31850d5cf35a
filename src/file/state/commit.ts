// The one place where a run's state changes on files. `transition.ts` adds what follows from a change.
//
// 1. Take the run's locks, read it, and call the decision, which asks for the facts that it needs.
// 2. If the decision writes a run that has a dead owner, fence that owner off and stop its processes. It may have got
//    one more checkpoint in by then, so read and decide again. A living owner fails the call.
// 3. If the run is cancelled because of another, sync that one. Write what goes beside the run: the record of a tree's
//    cancellation, a cancel request, an exclusive key's pointer.
// 4. Write the run, as `write.ts` says. This is the commit.

import { isStoreError, quote, type RunId, RunStoreError, type WaitOptions } from "../../core/index.js";
import type { Decide, Outcome } from "../../core/queue/facts.js";
import { outcomeOf } from "../../core/queue/outcome.js";
import { isRunUnderWay, stateOf } from "../../core/queue/state.js";
import { isInAttempt } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { clearEarlierCancel, writeRequests } from "../claims/cancel.js";
import { assertHeld } from "../lock/index.js";
import type { LockedRun, Relock } from "../run-locks/locked-run.js";
import { type Intent, withRunLocked } from "../run-locks/locking.js";
import { checkedRun } from "../runs/read.js";
import { syncRun } from "../runs/sync.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { stopOrphans } from "../workspaces/processes.js";
import { pointExclusive } from "./exclusive.js";
import { FileFacts } from "./facts.js";
import { writeTreeRecord } from "./trees.js";
import { takeOver, type WriteTerms, type Written, writeRun } from "./write.js";

/** How one operation differs from the plain steps. Each function runs under the run's locks. */
export interface Terms extends Intent {
  readonly wait: WaitOptions;
  /** `owner` has the run's claim, and so has nobody to fence off. `editor` fences off before it decides, and decides once. */
  readonly by?: "owner" | "editor";
  /** The run arrives from another store with its history, and sets nothing off. */
  readonly isCopy?: boolean;
  /** The stored status, where `read` gives the run with another. */
  readonly was?: unknown;
  /** Runs first. */
  before?(held: LockedRun): Op<void>;
  /** Gives the run to decide on, in place of the one that is stored. */
  read?(held: LockedRun): Op<CheckedRun | undefined>;
  /** Does step 4 in place of `writeRun`. Undefined if it has decided against the write. */
  write?(held: LockedRun, run: CheckedRun, terms: WriteTerms, outcome: Outcome): Op<Written | undefined>;
  /** Runs last, whether or not the run was written. */
  after?(held: LockedRun, written: Written | undefined): Op<void>;
}

export interface Committed {
  readonly id: RunId;
  /** What was decided on. */
  readonly stored: CheckedRun | undefined;
  readonly outcome: Outcome;
  readonly written?: Written;
}

export function* commitDecision(store: Store, id: RunId, decide: Decide, terms: Terms): Op<Committed> {
  try {
    return yield* withRunLocked(store, id, terms.wait, terms, (held) => underRunLock(held, decide, terms));
  } catch (error) {
    // The caller builds on what its condition saw, as a schedule does that finds its tick's run made already.
    if (isStoreError(error, "CONDITION_FAILED")) yield* syncRun(store, id);
    throw error;
  }
}

function* underRunLock(held: LockedRun, decide: Decide, terms: Terms): Op<Committed | Relock> {
  if (terms.before) yield* terms.before(held);
  const facts = new FileFacts(held, terms.wait, yield* sys.now());
  try {
    // A run that lies outside its flow's folder is locked there too before an editor's function is called.
    const flow = terms.by === "editor" && !held.target ? (yield* held.head())?.flowName : undefined;
    if (typeof flow === "string") return held.relockFor(flow) as Relock;
    let outcome = terms.by === "editor" ? undefined : yield* decideOn(held, facts, decide, terms);
    if (terms.by !== "owner" && (!outcome || outcome.run) && (yield* fenceOff(held, facts))) outcome = undefined;
    outcome ??= yield* decideOn(held, facts, decide, terms);
    const relock = outcome.run && held.relockFor(outcome.run.flowName);
    if (relock) return relock;
    const written = yield* carryOut(held, facts, outcome, terms);
    if (terms.after) yield* terms.after(held, written);
    return { id: held.id, stored: facts.run, outcome, written };
  } finally {
    if (facts.lineLock) yield* facts.lineLock.release();
  }
}

/** Step 1. */
function* decideOn(held: LockedRun, facts: FileFacts, decide: Decide, terms: Terms): Op<Outcome> {
  if (!terms.read) held.hasClaim ||= (yield* facts.claim()) !== undefined;
  facts.run = terms.read ? yield* terms.read(held) : checkedRun(held.id, yield* held.read());
  // A file can vanish under its lock only if that lock has been taken from us.
  if (!facts.run && !terms.read && held.copies.length > 0) yield* assertHeld(held.lock);
  // The facts are this back end's, so what a decision yields on their behalf are system calls.
  if (!terms.isCopy) return yield* outcomeOf(decide, facts.run, facts) as Op<Outcome>;
  return { ...(yield* decide(facts.run, facts) as Op<Outcome>), effects: [] };
}

/** Step 2. Returns whether there was an owner to fence off. */
function* fenceOff(held: LockedRun, facts: FileFacts): Op<boolean> {
  const claim = yield* facts.claim();
  if (claim) yield* takeOver(held, claim);
  const run = facts.run ?? (claim && (yield* held.head()));
  if (!run || !stateOf(run).queue || !isInAttempt(run)) return claim !== undefined;
  facts.obstacle = yield* stopOrphans(held);
  return true;
}

/** Steps 3 and 4. */
function* carryOut(held: LockedRun, facts: FileFacts, outcome: Outcome, terms: Terms): Op<Written | undefined> {
  const { store, id } = held;
  const { run, claims, request, tree, servesCancel, keepsClaim } = outcome;
  const { run: stored, obstacle, lineLock } = facts;
  if (obstacle !== undefined && run && isRunUnderWay(run) && !keepsClaim) {
    const message = `the owner of the run ${quote(id)} has died, but the run cannot go on because ${obstacle}`;
    throw new RunStoreError("RUN_CLAIMED", message, { runId: id });
  }
  if (stored && (outcome.restarts || claims)) yield* clearEarlierCancel(held, stored);
  if (request || run?.status === "failed") yield* facts.syncCauses();
  if (tree) yield* writeTreeRecord(held, tree);
  if (request) yield* writeRequests(store, id, stored, request);
  if (!run) return undefined;

  const exclusive = claims ? stateOf(run).queue?.exclusive : undefined;
  if (lineLock) yield* assertHeld(lineLock);
  if (lineLock && exclusive !== undefined) yield* pointExclusive(store, exclusive, id, lineLock);
  const how: WriteTerms = { was: terms.was ?? stored?.status, servesCancel, claim: keepsClaim ? "keep" : undefined };
  return yield* terms.write
    ? terms.write(held, run, how, outcome)
    : writeRun(held, { run, bytes: encodeRun(run) }, how);
}
