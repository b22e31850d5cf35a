// Tracking a run's processes, and stopping them. To stop them:
//
// 1. Under the run's lock, list the processes and record the run's, so that none is lost when its parent ends.
// 2. Signal each one whose start time still matches. The lock is free meanwhile, since a process may need it in order
//    to shut down. Only for a dead owner's processes is it kept, so that no new owner's can be among them.
// 3. Repeat until none is left: with SIGTERM at first, and then with SIGKILL.
//
// A crash leaves the record, from which anyone can start again.

import type { StopProcessesOptions, StopProcessesResult } from "../../api/types.js";
import {
  checkFlag,
  checkNotAborted,
  checkOptions,
  invalid,
  isPid,
  type RunId,
  type WaitOptions,
} from "../../core/index.js";
import { cannotList, listProcesses } from "../process/listing.js";
import { type Member, stoppable } from "../process/tree.js";
import { resourcePath, resourceSegments } from "../resources.js";
import { withExistingRun } from "../run-locks/existing.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import type { Store } from "../store.js";
import { type Op, sys, tolerate } from "../sys/index.js";
import { identifyFolder } from "../trash.js";
import type { FolderPaths } from "./can-remove.js";
import { workspacesOf } from "./inspect.js";
import { checkTracked, forgetUnreachable, readTracked, track } from "./tracked.js";

const GRACE_MS = 2000;
const STOP_MS = 5000;
const LONGEST_PAUSE_MS = 200;

export function* trackProcess(store: Store, id: RunId, pid: unknown, options: WaitOptions): Op<void> {
  // Every process descends from pid 1. In a container it may be this one.
  if (!isPid(pid) || (pid === 1 && (yield* sys.self()).identity.pid !== 1)) {
    throw invalid("pid", "a whole number from 2 to 2147483647", pid);
  }
  yield* withExistingRun(store, id, options, () => track(store, id, pid));
}

interface Stop {
  /** The run's folders. A process that works in one is known to be the run's even if its group's leader has ended. */
  readonly folders: readonly FolderPaths[];
  /** Which recorded processes to stop, with their descendants. The default is all. */
  readonly selects?: (member: Member) => boolean;
  /** Whether the caller holds the run's lock throughout. */
  readonly isLocked?: boolean;
  /** The processes that outlived SIGKILL in an earlier call, and are not waited for again. This call adds to it. */
  readonly survivors?: Set<string>;
}

/** Why some process may still be running. */
interface NotStopped {
  readonly detail: string;
  /** Whether it was signalled in vain. Otherwise it could not be signalled or found. */
  readonly survived?: boolean;
}

interface Round {
  readonly targets: readonly Member[];
  /** Why the run may have processes even once the targets have ended. */
  readonly doubt?: string;
}

const identityOf = ({ pid, start }: Member): string => `${pid} ${start}`;

/** Step 1. */
function* findTargets(store: Store, id: RunId, stop: Stop, selects: (member: Member) => boolean): Op<Round> {
  const tracked = yield* readTracked(store, id);
  if (!tracked.own && !tracked.keepers && tracked.others.length === 0) return { targets: [] };
  const listing = yield* listProcesses(stop.folders.length > 0);
  const { family, remains } = yield* checkTracked(store, id, tracked, listing, { folders: stop.folders });
  const roots = family.living.filter(selects);
  const unproven = [...family.unreadable, ...family.strays].find(selects);

  // Without a listing, our own ancestors cannot be told from the rest, so nothing is signalled.
  if (listing.state !== "listed") {
    const why = `processes cannot be listed ${listing.state === "failed" ? `(${listing.cause})` : "on this system"}`;
    const alive = roots[0] ?? unproven;
    if (alive) return { targets: [], doubt: `pid ${alive.pid} is alive, and is not signalled because ${why}` };
    const mayHaveDescendants = !cannotList(listing) && family.members.some(selects);
    return { targets: [], doubt: mayHaveDescendants ? why : remains.lost };
  }
  const targets = stoppable(family, roots, listing.processes, (yield* sys.self()).identity.pid);
  const spared = targets.length === 0 ? roots[0] : undefined;
  if (spared) return { targets, doubt: `pid ${spared.pid} may be this process, or an ancestor or a sibling of it` };
  if (unproven) return { targets, doubt: `pid ${unproven.pid} is alive, but cannot be proven to be the run's process` };
  return { targets, doubt: remains.lost };
}

/** Undefined once the selected processes and their descendants are gone. */
export function* stopTracked(store: Store, id: RunId, stop: Stop, wait: WaitOptions): Op<NotStopped | undefined> {
  const { selects = () => true, survivors = new Set() } = stop;
  const lastSignal = new Map<string, "SIGTERM" | "SIGKILL">();
  // A process that was signalled stays selected after the parent through which it was found has ended.
  const isSelected = (member: Member): boolean => selects(member) || lastSignal.has(identityOf(member));
  const find = () => findTargets(store, id, stop, isSelected);
  let began: number | undefined;
  for (let pauseMs = 5; ; pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS)) {
    const { targets, doubt } = yield* stop.isLocked ? find() : withExistingRun(store, id, wait, find);
    const [first] = targets;
    if (!first) return doubt === undefined ? undefined : { detail: doubt };

    const now = yield* sys.monotonic();
    began ??= now;
    // Listings can be slow, so the time limit is doubled until some target has had its SIGKILL.
    const killed = targets.map(identityOf).filter((each) => lastSignal.get(each) === "SIGKILL");
    const isOverdue = now - began >= (killed.length > 0 ? STOP_MS : 2 * STOP_MS);
    if (isOverdue || targets.every((each) => survivors.has(identityOf(each)))) {
      for (const each of killed) survivors.add(each);
      return { survived: true, detail: `pid ${first.pid} is still alive ${STOP_MS / 1000} s after it was told to end` };
    }
    const name = now - began < GRACE_MS ? "SIGTERM" : "SIGKILL";
    for (const target of targets) {
      if (lastSignal.get(identityOf(target)) === name) continue;
      if ((yield* sys.identify(target.pid)).start !== target.start) continue;
      lastSignal.set(identityOf(target), name);
      yield* tolerate(["ESRCH", "EPERM"], sys.signal(target.pid, name));
    }
    yield* sys.sleep(pauseMs, wait.signal);
    checkNotAborted(wait.signal);
  }
}

function* foldersOf(store: Store, id: RunId): Op<FolderPaths[]> {
  const scratch = yield* identifyFolder(store, resourceSegments("scratch", id));
  return [...(yield* workspacesOf(store, id)).map(({ folder }) => folder), ...(scratch ? [scratch] : [])];
}

export function* stopProcesses(store: Store, id: RunId, options: StopProcessesOptions): Op<StopProcessesResult> {
  checkOptions(options, ["pids", "force"]);
  const { pids } = options;
  if (pids !== undefined && !(Array.isArray(pids) && pids.every(isPid)))
    throw invalid("pids", "an array of pids", pids);
  if (checkFlag("force", options.force)) yield* withExistingRun(store, id, options, () => forgetUnreachable(store, id));
  const chosen = pids && new Set(pids);
  const selects = chosen && (({ via }: Member) => chosen.has(via));
  const left = yield* stopTracked(store, id, { folders: yield* foldersOf(store, id), selects }, options);
  return left ? { stopped: false, detail: left.detail } : { stopped: true };
}

const survivorsSeenBy = new WeakMap<Store, Set<string>>();

/**
 * Stops the processes that a dead owner left, before its run is handed on. Returns why they cannot be stopped, if so.
 * Costs one `lstat` if the run has no tracked process.
 */
export function* stopOrphans({ store, id }: LockedRun): Op<string | undefined> {
  if (!(yield* sys.lstat(resourcePath(store, "tracked", id)))) return undefined;
  const survivors = survivorsSeenBy.get(store) ?? new Set();
  survivorsSeenBy.set(store, survivors);
  const stop = { folders: yield* foldersOf(store, id), isLocked: true, survivors };
  return (yield* stopTracked(store, id, stop, {}))?.detail;
}
