// The keys of the queue against the runs that have them, the runs' inboxes, and the queue's controls.

import { quote, type RunId } from "../../core/index.js";
import { keyHashOf } from "../../core/queue/requests.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { isSameVersion, readAt } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { isHeld } from "../lock/index.js";
import { contentsOf, withAnyInbox } from "../messages/read.js";
import { replaceInbox } from "../messages/write.js";
import { metaNames } from "../names.js";
import { isScheduleFile, readSchedule, SCHEDULES } from "../queue/schedules.js";
import { resourcePath } from "../resources.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { quarantineCopy } from "../runs/quarantine.js";
import { findRun } from "../runs/read.js";
import { clearExclusive, EXCLUSIVE, exclusiveLockPath, isPointerUsed } from "../state/exclusive.js";
import { clearKey, isKeyHash, KEYS, keyLockPath, keyTarget, restoreKey, runWithKey } from "../state/keys.js";
import { type Op, sys } from "../sys/index.js";
import type { Audit } from "./audit.js";
import { checkSetting, unlessDamaged } from "./records.js";

export function* checkKeys(audit: Audit): Op<void> {
  const { store, sweep, keys } = audit;
  const wait = { signal: sweep.signal, timeoutMs: audit.options.timeoutMs };
  function* check(hash: string): Op<void> {
    const path = metaPath(store, KEYS, hash);
    const runId = keys.get(hash);
    if (runId !== undefined && (yield* keyTarget(store, hash)) === runId) return;
    // An enqueue or a deletion that is under way holds one of these locks, or has changed the key by now.
    const before = yield* sys.lstat(path);
    if (yield* isHeld(keyLockPath(store, hash), store.leaseMs)) return;
    if (yield* runWithKey(store, hash)) return;
    const reading = runId && (yield* findRun(store, runId));
    if (reading && reading.state === "found" && keyHashOf(reading.run) === hash) {
      const message = `the key of the run ${quote(runId)} is not in ${quote(path)}, so enqueue would make a second run; a repair restores it`;
      audit.report({ code: "INDEX_STALE", message, path, runId }, () =>
        restoreKey(sweep.store, reading.run as CheckedRun, wait),
      );
    } else if (before && isSameVersion(before, yield* sys.lstat(path))) {
      const message = `${quote(path)} is a key that no run has; a repair removes it`;
      audit.report({ code: "LEFTOVER", message, path }, () => clearKey(sweep.store, hash, wait, true));
    }
  }
  const hashes = new Set([...keys.keys(), ...(yield* metaNames(store, KEYS)).filter(isKeyHash)]);
  yield* audit.each(hashes, (hash) => unlessDamaged(check(hash)));
}

export function* checkInbox(audit: Audit, runId: RunId): Op<void> {
  const { store, sweep } = audit;
  const count = yield* withAnyInbox(store, runId, function* (inbox) {
    yield* sys.yieldToLoop();
    return inbox.damaged;
  });
  if (!count) return;
  const path = resourcePath(store, "inbox", runId);
  const problem = {
    code: "DAMAGED_RECORD",
    message: `${count} of the lines in ${quote(path)} are damaged`,
    path,
    runId,
  } as const;
  function* repair(held: LockedRun): Op<void> {
    const kept = yield* withAnyInbox(sweep.store, runId, function* (inbox, file) {
      yield* quarantineCopy(sweep.store, problem, yield* readAt(file, 0, inbox.size));
      return yield* contentsOf(inbox, file, undefined);
    });
    if (kept) yield* replaceInbox(held, kept);
  }
  const message = `${problem.message}; a repair keeps the other messages, and what is missing can then be sent again`;
  audit.report({ ...problem, message }, () => sweep.locked(runId, repair));
}

/** The schedules, and the pointers of exclusive keys. */
export function* checkControls(audit: Audit): Op<void> {
  const { store, sweep } = audit;
  function* checkPointer(hash: string): Op<void> {
    const path = metaPath(store, EXCLUSIVE, hash);
    const before = yield* sys.lstat(path);
    const isUsed =
      (yield* isHeld(exclusiveLockPath(store, hash), store.leaseMs)) || (yield* isPointerUsed(store, hash));
    if (isUsed || !before || !isSameVersion(before, yield* sys.lstat(path))) return;
    const message = `${quote(path)} is for an exclusive key that no run holds; a repair removes it`;
    audit.report({ code: "LEFTOVER", message, path }, () =>
      clearExclusive(sweep.store, hash, { signal: sweep.signal }),
    );
  }
  const schedules = (yield* metaNames(store, SCHEDULES)).filter(isScheduleFile);
  yield* audit.each(schedules, (file) => checkSetting(audit, readSchedule(store, file)));
  const pointers = (yield* metaNames(store, EXCLUSIVE)).filter(isKeyHash);
  yield* audit.each(pointers, (hash) => unlessDamaged(checkPointer(hash)));
}
