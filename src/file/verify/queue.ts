// The keys of the queue against the runs that have them, and the runs' inboxes.

import { quote, type RunId } from "../../core/index.js";
import { keyHashOf } from "../../core/queue/requests.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { isSameVersion } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { readLock, verdictOn } from "../lock/index.js";
import { withInbox } from "../messages/read.js";
import { metaNames } from "../names.js";
import { clearKey, isKeyHash, KEYS, keyLockPath, keyTarget, restoreKey, runWithKey } from "../queue/keys.js";
import { resourcePath, runsWith } from "../resources.js";
import { findRun } from "../runs/read.js";
import { type Op, sys } from "../sys/index.js";
import type { Audit } from "./audit.js";
import { unlessDamaged } from "./records.js";

export function* checkKeys(audit: Audit): Op<void> {
  const { store, sweep, keys } = audit;
  const wait = { signal: sweep.signal, timeoutMs: audit.options.timeoutMs };
  function* check(hash: string): Op<void> {
    const path = metaPath(store, KEYS, hash);
    const runId = keys.get(hash);
    if (runId !== undefined && (yield* keyTarget(store, hash)) === runId) return;
    // An enqueue or a deletion that is under way holds one of these locks, or has changed the key by now.
    const before = yield* sys.lstat(path);
    const lock = yield* readLock(keyLockPath(store, hash));
    if (lock && !(yield* verdictOn(lock, store.leaseMs)).ownerIsGone) return;
    if (yield* runWithKey(store, hash)) return;
    const reading = runId && (yield* findRun(store, runId));
    if (reading && reading.state === "found" && keyHashOf(reading.run) === hash) {
      const message = `the key of the run ${quote(runId)} is not in ${quote(path)}, so enqueue would make a second run; a repair restores it`;
      audit.report({ code: "INDEX_STALE", message, path, runId }, () =>
        restoreKey(sweep.store, reading.run as CheckedRun, wait),
      );
    } else if (before && isSameVersion(before, yield* sys.lstat(path))) {
      const message = `${quote(path)} is a key that no run has; a repair removes it`;
      audit.report({ code: "LEFTOVER", message, path }, () => clearKey(sweep.store, hash, wait));
    }
  }
  const hashes = new Set([...keys.keys(), ...(yield* metaNames(store, KEYS)).filter(isKeyHash)]);
  yield* audit.each(hashes, (hash) => audit.check(unlessDamaged(check(hash))));
}

export function* checkInboxes(audit: Audit): Op<void> {
  const { store } = audit;
  function* check(runId: RunId): Op<void> {
    const count = yield* withInbox(store, runId, function* (inbox) {
      yield* sys.yieldToLoop();
      return inbox.damaged;
    });
    if (!count) return;
    const path = resourcePath(store, "inbox", runId);
    const message = `${count} of the lines in ${quote(path)} cannot be understood, and are passed over; send again what is missing`;
    audit.report({ code: "DAMAGED_RECORD", message, path, runId });
  }
  const ids = (yield* runsWith(store, "inbox")).filter((id) => audit.runs.has(id));
  yield* audit.each(ids, (id) => audit.check(check(id), id));
}
