// Changing a run's inbox, with the run's lock held.

import type { StoredMessage } from "../../core/queue/messages.js";
import { stateOf } from "../../core/queue/state.js";
import { ensureDurableFolder } from "../context.js";
import { appendRecord, closing, openRegular, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { assertHeld, commit } from "../lock/index.js";
import { RESOURCES, resourcePath } from "../resources.js";
import type { LockedRun } from "../runs/locked-run.js";
import { syncRun } from "../runs/sync.js";
import { type File, type Op, type Stat, sys } from "../sys/index.js";
import { marksRecord, messageRecord, nameRecord } from "./inbox.js";
import { contentsOf, withInbox } from "./read.js";

/** Writes the inbox anew, in one step. */
export function* replaceInbox({ store, id, lock }: LockedRun, messages: readonly StoredMessage[]): Op<void> {
  // The marks by which messages are left out must outlast them.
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

/** A run that is saved whole may lack the marks of the one that it replaces, so the inbox takes them over first. */
export function* keepMarks(held: LockedRun): Op<void> {
  const { store, id } = held;
  if (!(yield* sys.lstat(resourcePath(store, "inbox", id)))) return;
  const reading = yield* held.read();
  const marks = reading.state === "found" ? stateOf(reading.run).consumed : undefined;
  if (!marks || (yield* appendToInbox(held, marksRecord(marks)))) return;
  yield* replaceInbox(held, (yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, marks))) ?? []);
}
