// Tracking a run's processes, and ending them:
//
// 1. Under the run's lock, list the processes and record the run's. None is lost when its parent ends.
// 2. Without the lock, which a process may need in order to end well, probe each and signal it if it is still the same.
// 3. Repeat until none is left: with SIGTERM at first, and then with SIGKILL.

import { checkNotAborted, invalid, isPid, type RunId, type WaitOptions } from "../../core/index.js";
import { listProcesses } from "../process/snapshot.js";
import { type Member, stoppable } from "../process/tree.js";
import { withExistingRun } from "../runs/existing.js";
import type { Store } from "../store.js";
import { type Op, sys, tolerate } from "../sys/index.js";
import type { FolderPaths } from "./can-remove.js";
import { checkTracked, readTracked, track } from "./tracked.js";

const GRACE_MS = 2000;
export const STOP_MS = 5000;
const LONGEST_PAUSE_MS = 200;

export function* trackProcess(store: Store, id: RunId, pid: unknown, options: WaitOptions): Op<void> {
  // Every process descends from pid 1. In a container it may be this one.
  if (!isPid(pid) || (pid === 1 && (yield* sys.self()).identity.pid !== 1)) {
    throw invalid("pid", "a whole number from 2 to 2147483647", pid);
  }
  yield* withExistingRun(store, id, options, () => track(store, id, pid));
}

function* findTargets(store: Store, id: RunId, folders: readonly FolderPaths[]): Op<Member[]> {
  const tracked = yield* readTracked(store, id);
  if (!tracked.own) return [];
  const listing = yield* listProcesses(folders.length > 0);
  // Without a listing our ancestors cannot be told from the rest.
  if (listing.state !== "listed") return [];
  const { family } = yield* checkTracked(store, id, tracked, listing, { folders });
  return stoppable(family, listing.processes, (yield* sys.self()).identity.pid);
}

/** Returns the pid of a process that should have ended and has not. `folders` are the run's. */
export function* stopProcesses(
  store: Store,
  id: RunId,
  folders: readonly FolderPaths[],
  options: WaitOptions,
): Op<number | undefined> {
  const asked = new Set<string>();
  let began: number | undefined;
  for (let pauseMs = 5; ; pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS)) {
    const targets = yield* withExistingRun(store, id, options, () => findTargets(store, id, folders));
    const now = yield* sys.monotonic();
    began ??= now;
    const name = now - began < GRACE_MS ? "SIGTERM" : "SIGKILL";
    // However slow the listings are, nothing is given up on that has not had its SIGKILL.
    const hasHadAll = targets.some(({ pid, start }) => asked.has(`SIGKILL ${pid} ${start}`));
    if (targets.length === 0 || (now - began >= STOP_MS && (hasHadAll || now - began >= 2 * STOP_MS))) {
      return targets[0]?.pid;
    }
    for (const { pid, start } of targets) {
      const request = `${name} ${pid} ${start}`;
      if (asked.has(request) || (yield* sys.identify(pid)).start !== start) continue;
      asked.add(request);
      yield* tolerate(["ESRCH", "EPERM"], sys.signal(pid, name));
    }
    yield* sys.sleep(pauseMs, options.signal);
    checkNotAborted(options.signal);
  }
}
