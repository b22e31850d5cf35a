// The compaction of a large store, which holds `index.json.lock` only for its first and last steps. See compact.ts.
//
// 1. Under the lock, note the version of `index.json`, close the journal and mark the next. If one is closing already,
//    leave it to its compactor for a while, and then take it over.
// 2. Bring a view up to date, and write it to a draft.
// 3. Under the lock, give up if `index.json` is no longer that version. Otherwise go on from compact.ts's step 4.
//
// In between, the store looks as it does after a crash before step 4. What the draft lacks lies in the marked journal,
// which readers apply from its start. The mark is older than the view, so a journal that is lost meanwhile is missed.
import { MIB } from "../../core/index.js";
import { type Context, listRoot, lockWait, prepareToWrite } from "../context.js";
import { createWith, discard, NOT_A_FILE, newTempPath, onWindows, rename, stampOf } from "../fs/index.js";
import { indexPath } from "../layout.js";
import { type HeldLock, underLock } from "../lock/index.js";
import { ABSENT, type File, intercept, type Op, perform, sys, tolerate, UNREADABLE } from "../sys/index.js";
import { clearTheWay, moveJournal, publish, writeEntries } from "./compact.js";
import { closingPath, journalName, journalPath, mark } from "./journal.js";
import type { RunIndex } from "./run-index.js";

/** Many times what a compaction takes. */
const TAKE_OVER_AFTER_MS = 10_000;
/** A save's own rename can wait for the disk, and should find no more than this much of a draft ahead of it. */
const MAX_UNSYNCED_BYTES = MIB;

/** `index` must be the caller's own. False if another compaction is under way, or the store is gone. */
export function* compactUnlocked(store: Context, index: RunIndex): Op<boolean> {
  function* locked<T>(body: (lock: HeldLock) => Op<T>): Op<T | undefined> {
    if (!(yield* listRoot(store)).hasMeta) return undefined;
    yield* prepareToWrite(store);
    return yield* underLock(`${indexPath(store)}.lock`, lockWait(store, { timeoutMs: 0 }), body);
  }
  const begun = yield* locked((lock) => begin(store, lock));
  if (!begun) return false;

  const draft = yield* newTempPath(indexPath(store));
  try {
    return yield* index.use({ read: "journal", lookOnly: true }, {}, function* (view) {
      const count = yield* createWith(draft, (out) => syncingAsItGoes(out, writeEntries(store, view, out)));
      const published = yield* locked(function* (lock) {
        if (stampOf(yield* sys.lstat(indexPath(store))) !== begun.replaces) return false;
        const publishing = publish(store, view, lock, begun.nonce, function* (stage) {
          yield* rename(draft, stage);
          return count;
        });
        yield* freeingLater(indexPath(store), publishing);
        return true;
      });
      return published === true;
    });
  } finally {
    yield* discard(draft);
  }
}

function syncingAsItGoes<T>(out: File, writing: Op<T>): Op<T> {
  let unsynced = 0;
  return intercept(writing, function* (call) {
    if (call.name !== "write") return yield* perform(call);
    if (unsynced >= MAX_UNSYNCED_BYTES) {
      yield* sys.fsync(out);
      unsynced = 0;
    }
    unsynced += call.args[1].length;
    return yield* perform(call);
  });
}

/**
 * Freeing a snapshot of 100,000 runs takes over 10 ms. That falls to the last close of a file that is open, and not to
 * the rename that replaces it. Windows replaces no open file.
 */
function* freeingLater(path: string, replacing: Op<void>): Op<void> {
  if (yield* onWindows()) return yield* replacing;
  const old = yield* tolerate([...ABSENT, ...NOT_A_FILE, ...UNREADABLE], sys.open(path, "read"));
  try {
    yield* replacing;
  } finally {
    if (old) yield* sys.closeLater(old);
  }
}

function* begin(store: Context, lock: HeldLock): Op<{ replaces: string; nonce: string } | undefined> {
  const closing = yield* clearTheWay(store);
  if (closing && Math.abs((yield* sys.realNow()) - closing.ctimeMs) < TAKE_OVER_AFTER_MS) return undefined;
  const replaces = stampOf(yield* sys.lstat(indexPath(store)));
  const nonce = yield* mark(store, "");
  if (closing) return { replaces, nonce };
  const name = yield* journalName(journalPath(store));
  yield* moveJournal(store, lock, journalPath(store), closingPath(store));
  return { replaces, nonce: yield* mark(store, name) };
}
