// Sending a message, under the run's lock. An owner that suspends holds that lock while it looks into the inbox.
//
// 1. If the run waits for a message of this name, write it as queued, still saying what it waits for.
// 2. Append the message to the inbox. This is the commit.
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
import { afterRunWrite } from "../queue/follow-up.js";
import { withExistingRun } from "../runs/existing.js";
import type { LockedRun, Relock } from "../runs/locked-run.js";
import { withRunLocked } from "../runs/locking.js";
import { checkedRun, findRun } from "../runs/read.js";
import { admitWriter, type Written, writeRun } from "../runs/write.js";
import type { Store } from "../store.js";
import { type Op, sys } from "../sys/index.js";
import { messageRecord } from "./inbox.js";
import { contentsOf, withInbox } from "./read.js";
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
  const [marks, now] = [stateOf(stored).consumed, yield* sys.now()];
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
  // The first sender may have died before its sync, and the run may since have completed because of the message.
  if (stored && seen?.isRepeat) return void (yield* appendToInbox(held));
  checkRecipient(id, stored?.status);
  if (seen) checkInboxRoom(seen.unread, message);

  let written: Written | undefined;
  if (stored && waitsForMessage(stored, message.name)) {
    const relock = held.relockFor(stored.flowName);
    if (relock) return relock;
    yield* admitWriter(held);
    const run = withState({ ...queued(stored, now), updatedAt: now }, { waitingFor: stateOf(stored).waitingFor });
    written = yield* writeRun(held, { run, bytes: encodeRun(run) }, { was: stored.status });
  }
  const sent = { ...message, number: nextMessageNumber(seen?.last ?? 0, marks, now), sentAt: now };
  if (!seen?.kept && (yield* appendToInbox(held, messageRecord(sent)))) return written;
  const kept = seen?.kept ?? (yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, marks)));
  yield* replaceInbox(held, [...(kept ?? []), sent]);
  return written;
}

/** For a copy. Returns whether it wrote. */
export function changeMessages(store: Store, id: RunId, change: MessageChange, wait: WaitOptions): Op<boolean> {
  return withExistingRun(store, id, wait, function* (held) {
    const next = change((yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, undefined))) ?? []);
    if (next) yield* replaceInbox(held, next);
    return next !== undefined;
  });
}
