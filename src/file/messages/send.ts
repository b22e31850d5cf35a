// Sending a message, under the run's lock. An owner that suspends holds that lock while it looks into the inbox.
//
// 1. If the run waits for a message of this name, write it as queued, still saying what it waits for.
// 2. Append the message to the inbox. This is the commit.
// 3. Check that the lock is still ours.
//
// The wake-up comes first, so no crash leaves a message beside a run that waits for it. One that leaves the run queued
// without its message is put right by the worker that would have handed it out.
import { KIB, type RunId, type WaitOptions } from "../../core/index.js";
import {
  checkInboxRoom,
  checkRecipient,
  type MessageChange,
  type NewMessage,
  nextMessageNumber,
  waitsForMessage,
} from "../../core/queue/messages.js";
import { stateOf, withState } from "../../core/queue/state.js";
import { queued } from "../../core/queue/transitions.js";
import { encodeRun } from "../../core/runs/encode.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { syncName } from "../fs/index.js";
import { afterRunWrite } from "../queue/follow-up.js";
import { withExistingRun } from "../runs/existing.js";
import { type LockedRun, Relock } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { messageRecord } from "./inbox.js";
import { contentsOf, hasMessage, syncInbox, withInbox } from "./read.js";
import { appendToInbox, replaceInbox } from "./write.js";

/** An inbox is written anew once it has grown past this, and most of it has been consumed. */
const MIN_REWRITE_BYTES = 64 * KIB;
/** About what a message takes beside its payload. */
const HEADER_BYTES = 150;

export function* sendMessage(store: Store, id: RunId, message: NewMessage, wait: WaitOptions): Op<void> {
  const written = yield* withRunLocked(store, id, wait, { mustExist: true }, (held) => sendLocked(held, message));
  if (written) yield* afterRunWrite(store, id, written);
}

function* sendLocked(held: LockedRun, message: NewMessage): Op<Written | Relock | undefined> {
  const { store, id } = held;
  const stored = checkedRun(id, yield* findRun(store, id));
  const marks = stateOf(stored).consumed;
  const now = yield* sys.now();
  const seen = yield* withInbox(store, id, function* (inbox, file) {
    const unread = inbox.countUnread(marks);
    const needed = unread.bytes + (unread.count + inbox.keyed.size) * (HEADER_BYTES + message.name.length);
    const kept =
      inbox.size > Math.max(MIN_REWRITE_BYTES, 2 * needed) ? yield* contentsOf(inbox, file, marks) : undefined;
    return {
      unread,
      kept,
      last: inbox.lastNumber,
      isRepeat: message.key !== undefined && inbox.keyed.has(message.key),
    };
  });
  if (stored && seen?.isRepeat) {
    // The first sender may have died before its sync, or have lost its lock. The run may have completed since.
    yield* syncInbox(store, id);
    return (yield* hasMessage(store, stored, message.name)) ? yield* wake(held, stored, message.name, now) : undefined;
  }
  checkRecipient(id, stored?.status);
  if (seen) checkInboxRoom(seen.unread, message);

  const written = stored && (yield* wake(held, stored, message.name, now));
  if (written instanceof Relock) return written;
  const sent = { ...message, number: nextMessageNumber(seen?.last ?? 0, marks, now), sentAt: now };
  if (!seen?.kept && (yield* appendToInbox(held, messageRecord(sent)))) return written;
  const kept = seen?.kept ?? (yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, marks)));
  yield* replaceInbox(held, [...(kept ?? []), sent]);
  return written;
}

/** Step 1. */
function* wake(held: LockedRun, stored: CheckedRun, name: string, now: number): Op<Written | Relock | undefined> {
  const { queue, waitingFor } = stateOf(stored);
  if (!waitsForMessage(stored, name)) {
    // A power cut must not take the run back to a wait that this message would have ended.
    if (queue && held.store.durable) for (const { path } of held.copies) yield* syncName(path);
    return undefined;
  }
  const relock = held.relockFor(stored.flowName);
  if (relock) return relock;
  yield* admitWriter(held);
  const run = withState({ ...queued(stored, now), updatedAt: now }, { waitingFor });
  return yield* writeRun(held, { run, bytes: encodeRun(run) }, { was: stored.status });
}

/** For a copy. Returns whether it wrote. */
export function changeMessages(store: Store, id: RunId, change: MessageChange, wait: WaitOptions): Op<boolean> {
  return withExistingRun(store, id, wait, function* (held) {
    const next = change((yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, undefined))) ?? []);
    if (next) yield* replaceInbox(held, next);
    return next !== undefined;
  });
}
