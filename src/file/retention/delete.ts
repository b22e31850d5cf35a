// Deleting a run, under its id's lock and its run locks:
//
// 1. Read it again. Keep it if it is not what was planned, is protected, has a living owner, or is needed by a run of
//    its tree that has not ended.
// 2. Identify its folders by inode, and keep it if a process uses one.
// 3. Write a tombstone, and announce the deletion in the journal.
// 4. Remove its older copies, and then rename its file into the lock's bin. This is the commit.
// 5. Check each folder's identity, move all that belonged to the run into the trash, and remove its key and tombstone.
//
// The trash is emptied with no lock held. A crash before the commit leaves the run whole, with a tombstone that means
// nothing. One after it leaves a tombstone without a run, and step 5 to the next holder of the id's lock.

import { type Condition, checkCondition } from "../../core/claims/rules.js";
import { quote, type RunId } from "../../core/index.js";
import { keyHashOf } from "../../core/queue/requests.js";
import type { DeleteOptions } from "../../core/retention/policy.js";
import {
  changedSincePlan,
  lineageOf,
  noSuchRun,
  protectionOf,
  type Refusal,
  type Removal,
  refusal,
} from "../../core/retention/refusals.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { claimOn } from "../claims/claim-file.js";
import { discard, syncFolder } from "../fs/index.js";
import { type Entry, entryOf } from "../index/entry.js";
import { announce, confirm, endAnnouncement } from "../index/journal.js";
import { workerOf, writerLives } from "../interop/index.js";
import { flowPath } from "../layout.js";
import { assertHeld, describeOwner, removeUnder } from "../lock/index.js";
import type { ExclusiveRun } from "../run-locks/locked-run.js";
import { locate } from "../runs/locate.js";
import { readLog } from "../runs/log.js";
import { quarantine } from "../runs/quarantine.js";
import { type Damaged, describeDamage, type Found, readBest, readCopy } from "../runs/read.js";
import { takeOver } from "../state/write.js";
import type { Store } from "../store.js";
import { faultOf, type Op } from "../sys/index.js";
import { whyLinkNeeded } from "./ancestors.js";
import { clearDeleted } from "./finish-deletion.js";
import { type DeleteContext, inspectFolders, tryRenames } from "./remove-resources.js";
import { tombstonePath, writeTombstone } from "./tombstone.js";

export interface DeleteRequest extends Pick<DeleteOptions, "force" | "if" | "keepIfNeeded"> {
  /** The run as a policy selected it. Missing when a caller names the run. */
  readonly planned?: Entry;
  /** A move plans its deletions as a policy does, but the queue goes on in its target. */
  readonly takesQueued?: boolean;
  /** One more reason to keep the run, asked for under its locks before anything is changed. */
  readonly veto?: () => Op<Refusal | undefined>;
}

interface Deletable {
  readonly refusal?: undefined;
  /** Missing if no copy can be read. */
  readonly current?: Found;
  readonly older: Found[];
  readonly damaged: Damaged[];
  readonly hasClaim: boolean;
}

/** A plan's entry comes from the index, so even one that names this version of the file may say the wrong things. */
function isAsPlanned({ run, dir, stat }: Found, planned: Entry): boolean {
  const entry = entryOf(run, dir, stat);
  const fields = ["dir", "status", "updatedAt", "createdAt"] as const;
  return fields.every((field) => entry?.[field] === planned[field]) && (planned.check ?? entry?.check) === entry?.check;
}

/** Step 1. It changes nothing. */
export function* canDelete(
  store: Store,
  id: RunId,
  { ancestors }: DeleteContext,
  request: DeleteRequest,
): Op<Deletable | { refusal: Refusal }> {
  const { planned, force, takesQueued, keepIfNeeded } = request;
  const claim = yield* claimOn(store, id);
  if (claim && !claim.verdict.ownerIsGone) {
    return {
      refusal: refusal("claimed", `it is claimed by ${describeOwner(claim.owner)}, which ${claim.verdict.because}`),
    };
  }
  const log = claim && (yield* readLog(store, id));
  const { copies, denied } = yield* locate(store, id);
  // A copy that cannot be seen would come back as the run.
  if (denied) throw denied;
  const reading = yield* readBest(store, id, copies, log);
  if (reading.state === "missing") return { refusal: noSuchRun(id) };
  const current = reading.state === "found" ? reading : undefined;
  const target: Deletable = { current, older: [], damaged: [], hasClaim: claim !== undefined };
  for (const copy of copies.filter(({ dir }) => dir !== current?.dir)) {
    const other = yield* readCopy(id, copy);
    if (other.state === "found") target.older.push(other);
    if (other.state === "damaged" && other.otherId?.toLowerCase() !== id.toLowerCase()) target.damaged.push(other);
  }
  // A condition cannot be shown to hold for a run that cannot be read.
  if (target.damaged[0] && (!force || (request.if && !current)))
    return { refusal: refusal("damaged", describeDamage(target.damaged[0])) };
  if (!current) return target;

  checkCondition(request.if as Condition | undefined, current.run as CheckedRun);
  const lineage = lineageOf(current.run);
  const pid = workerOf(current.run);
  if (pid !== undefined && (yield* writerLives(pid, current))) {
    return { refusal: refusal("claimed", `its detached worker, pid ${pid}, is alive`) };
  }
  // Its owner is proven dead, and nobody has written it since.
  const abandoned = !planned && claim !== undefined && current.log?.state === "applied";
  const protection = force
    ? undefined
    : protectionOf(abandoned ? { pinned: lineage.pinned } : lineage, planned !== undefined && !takesQueued);
  if (protection) return { refusal: protection };
  if (planned && !isAsPlanned(current, planned)) return { refusal: changedSincePlan() };
  let needed = planned || keepIfNeeded ? yield* ancestors.whyNeeded(store, id, lineage) : undefined;
  // A plan has looked at the descendants already.
  if (!planned && (!force || keepIfNeeded)) needed ??= yield* whyLinkNeeded(store, id, lineage);
  return needed ? { refusal: needed } : target;
}

/** What `deleteLocked` would answer. It takes no lock and writes nothing. */
export function* dryRunDelete(store: Store, id: RunId, deleting: DeleteContext, request: DeleteRequest): Op<Removal> {
  const { refusal: own } = yield* canDelete(store, id, deleting, request);
  if (own) return own;
  return (
    (yield* inspectFolders(store, id, deleting, { lookOnly: true, force: request.force })).refusal ?? { removed: true }
  );
}

/** `held` must be exclusive. The caller empties `deleting.trash`. */
export function* deleteLocked(held: ExclusiveRun, deleting: DeleteContext, request: DeleteRequest): Op<Removal> {
  const { store, id } = held;
  let target = yield* canDelete(store, id, deleting, request);
  const vetoed = !target.refusal && request.veto && (yield* request.veto());
  if (vetoed) return vetoed;
  if (!target.refusal && target.hasClaim) {
    // An owner whose lease ran out may get one more checkpoint in before its log is closed.
    const claim = yield* claimOn(store, id);
    if (claim) yield* takeOver(held, claim);
    target = yield* canDelete(store, id, deleting, request);
  }
  if (target.refusal) {
    // An announcement that is never confirmed makes every reader correct the entry that led us here.
    if (request.planned && target.refusal.reason !== "claimed") {
      yield* endAnnouncement(yield* announce(store, id, request.planned.dir));
    }
    return target.refusal;
  }
  const { current, older } = target;
  // Taskflow takes no lock on the id, and may have added a copy in a folder whose lock we do not hold.
  if ([current, ...older].some((copy) => copy && !held.locks.has(copy.dir))) return changedSincePlan();
  const seen = yield* inspectFolders(store, id, deleting, { force: request.force });
  const inUse = seen.refusal ?? (yield* tryRenames(store, seen.folders));
  if (inUse) return inUse;

  const cwd = current?.run.cwd;
  const dirs = [...new Set([...older, ...(current ? [current] : held.copies)].map(({ dir }) => dir))];
  const tombstone = { dirs, cwd: typeof cwd === "string" ? cwd : undefined, key: current && keyHashOf(current.run) };
  yield* writeTombstone(store, id, held.idLock, tombstone);
  if (!(yield* removeCopies(held, target))) {
    yield* discard(tombstonePath(store, id));
    return changedSincePlan();
  }
  const fault = yield* faultOf(clearDeleted(held, deleting, tombstone, seen));
  if (fault) {
    const message = `the run ${quote(id)} is deleted, but the next sweep must clear what it had: ${fault.message}`;
    store.warn({ code: "UNFINISHED_DELETION", message, path: fault.path, runId: id });
  }
  return { removed: true };
}

/** The copy that counts goes last, so that no crash brings an older state back. */
function* removeCopies(held: ExclusiveRun, { current, older, damaged }: Deletable): Op<boolean> {
  const { store, id } = held;
  const [firstLocked] = held.locks.keys();
  if (firstLocked === undefined) return false;
  const announcement = yield* announce(store, id, current?.dir ?? firstLocked);
  try {
    store.hasWritten = true;
    for (const damage of damaged) {
      for (const lock of held.locks.values()) yield* assertHeld(lock);
      yield* quarantine(store, { code: "DAMAGED_RUN", message: describeDamage(damage), path: damage.path, runId: id });
    }
    for (const { dir, path, stat } of current ? [...older, current] : older) {
      if (!(yield* removeUnder(held.lockIn(dir), path, stat))) return false;
      if (store.durable) yield* syncFolder(flowPath(store, dir));
    }
    yield* confirm(announcement, undefined);
    return true;
  } finally {
    yield* endAnnouncement(announcement);
  }
}
