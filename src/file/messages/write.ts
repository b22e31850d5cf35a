// Changing a run's inbox, with the run's lock held.

import type { StoredMessage } from "../../core/queue/messages.js";
import { type MessagePositions, stateOf } from "../../core/queue/state.js";
import { ensureDurableFolder } from "../context.js";
import { appendRecord, closing, openRegular, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { assertHeld, commit } from "../lock/index.js";
import { RESOURCES, resourcePath } from "../resources.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { syncRun } from "../runs/sync.js";
import { type File, type Op, type Stat, sys } from "../sys/index.js";
import { messageRecord, nameRecord, positionsRecord } from "./inbox.js";
import { contentsOf, withInbox } from "./read.js";

/** Writes the inbox anew, in one step. */
export function* replaceInbox({ store, id, lock }: LockedRun, messages: readonly StoredMessage[]): Op<void> {
  // Sync the consumed positions before dropping the messages that they cover.
  if (yield* sys.lstat(resourcePath(store, "inbox", id))) yield* syncRun(store, id);
  yield* ensureDurableFolder(store, RESOURCES.inbox.folder);
  const records = [nameRecord(yield* sys.random()), ...messages.map(messageRecord)];
  yield* commit(lock, resourcePath(store, "inbox", id), Buffer.concat(records), { durable: store.durable });
  if (store.durable) yield* syncFolder(metaPath(store, RESOURCES.inbox.folder));
}

/** False if the inbox must be written anew instead: it is missing, or a backup has a second name for it. */
export function* appendToInbox({ store, id, lock }: LockedRun, record: Buffer): Op<boolean> {
  const opened = yield* openRegular(resourcePath(store, "inbox", id), "extend");
  if (!opened) return false;
  function* append(file: File, { nlink }: Stat): Op<boolean> {
    if (nlink > 1) return false;
    yield* assertHeld(lock);
    yield* appendRecord(file, record);
    // An append has no fence. One that came after the lock was stolen may be out of order, or have woken nobody.
    yield* assertHeld(lock);
    if (!store.durable) return true;
    yield* sys.fsync(file);
    // Whoever named the file may have died before syncing that.
    yield* syncFolder(metaPath(store, RESOURCES.inbox.folder));
    return true;
  }
  return yield* closing(opened.file, append(opened.file, opened.stat));
}

/** Has the inbox itself say that these messages are consumed. */
export function* storePositions(held: LockedRun, consumed: MessagePositions): Op<void> {
  const { store, id } = held;
  if (yield* appendToInbox(held, positionsRecord(consumed))) return;
  const kept = yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, consumed));
  if (kept) yield* replaceInbox(held, kept);
}

/** A run that is saved whole may lack the positions of the one that it replaces, so the inbox takes them over first. */
export function* keepPositions(held: LockedRun): Op<void> {
  const { consumed } = stateOf(yield* held.head());
  if (consumed && (yield* sys.lstat(resourcePath(held.store, "inbox", held.id)))) yield* storePositions(held, consumed);
}
