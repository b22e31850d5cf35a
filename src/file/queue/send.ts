// Sending a message, under the run's lock. An owner that suspends holds that lock while it looks into the inbox.
//
// 1. If the run waits for a message of this name, write it as queued, still saying what it waits for.
// 2. Append the message to the inbox. This is the commit.
// 3. Check that the lock is still ours.
//
// The wake-up comes first, so no crash leaves a message beside a run that waits for it. One that leaves the run queued
// without its message is put right by the worker that would have handed it out.

import { KIB, type RunId, type WaitOptions } from "../../core/index.js";
import { onMessage } from "../../core/queue/decisions.js";
import {
  checkInboxRoom,
  checkRecipient,
  hasInboxRoom,
  type MessageChange,
  type NewMessage,
  nextMessageNumber,
  type StoredMessage,
  waitsForMessage,
} from "../../core/queue/messages.js";
import { type MessagePositions, stateOf } from "../../core/queue/state.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { syncName } from "../fs/index.js";
import { type Inbox, messageRecord } from "../messages/inbox.js";
import { contentsOf, hasMessage, syncInbox, withInbox } from "../messages/read.js";
import { appendToInbox, replaceInbox } from "../messages/write.js";
import { withExistingRun } from "../run-locks/existing.js";
import type { LockedRun } from "../run-locks/locked-run.js";
import { checkedRun, findHead, findRun } from "../runs/read.js";
import { transition } from "../state/transition.js";
import type { Written } from "../state/write.js";
import type { Store } from "../store.js";
import { type File, type Op, sys } from "../sys/index.js";

/** An inbox is written anew once it has grown past this, and most of it has been consumed. */
const MIN_REWRITE_BYTES = 64 * KIB;
/** About what a message takes beside its payload. */
const HEADER_BYTES = 150;

export function* sendMessage(store: Store, id: RunId, message: NewMessage, wait: WaitOptions): Op<void> {
  const send = new Send(store, id, message);
  yield* transition(store, id, (run, facts) => onMessage(run, facts, message.name), {
    wait,
    mustExist: true,
    before: (held) => send.prepare(held),
    read: () => send.runToWake(),
    after: (held, written) => send.append(held, written),
  });
}

/** One send. It reads the whole run only to wake it, or now and then to learn what its checkpoints have consumed. */
class Send {
  private head?: CheckedRun;
  /** As the run's file has them. Its checkpoints may have consumed more. */
  private consumed?: MessagePositions;
  private runBytes = 0;
  private lastNumber = 0;
  private isRepeat = false;
  /** What stays of an inbox that is to be written anew. */
  private kept?: StoredMessage[];

  constructor(
    private readonly store: Store,
    private readonly id: RunId,
    private readonly message: NewMessage,
  ) {}

  *prepare({ copies }: LockedRun): Op<void> {
    const { store, id } = this;
    this.runBytes = copies[0]?.stat.size ?? 0;
    this.head = yield* findHead(store, id);
    this.consumed = stateOf(this.head).consumed;
    if (this.head) yield* withInbox(store, id, (inbox, file) => this.inspect(inbox, file));
    // The first sender may have died before its sync, or have lost its lock. The run may have completed since.
    if (this.isRepeat) yield* syncInbox(store, id);
    else checkRecipient(id, this.head?.status);
  }

  private *inspect(inbox: Inbox, file: File): Op<void> {
    const { store, id, message } = this;
    this.lastNumber = inbox.lastNumber;
    this.isRepeat = message.key !== undefined && inbox.keyed.has(message.key);
    if (this.isRepeat || this.head?.status === "completed") return;
    // The total takes in the consumed messages that are kept for their keys.
    const mayBeFull = !hasInboxRoom(inbox.total, message) && !hasInboxRoom(inbox.countUnread(this.consumed), message);
    if (!mayBeFull && !inbox.isFormat2 && inbox.size <= Math.max(MIN_REWRITE_BYTES, inbox.reviewAtBytes)) return;
    // Reading the run is worth it for an inbox that is no smaller.
    if (mayBeFull || this.runBytes <= inbox.size)
      this.consumed = stateOf(checkedRun(id, yield* findRun(store, id))).consumed;
    const unread = inbox.countUnread(this.consumed);
    checkInboxRoom(unread, message);
    const needed = unread.bytes + (unread.count + inbox.keyed.size) * (HEADER_BYTES + message.name.length);
    if (inbox.isFormat2 || inbox.size > 2 * needed) this.kept = yield* contentsOf(inbox, file, this.consumed);
    else inbox.reviewAtBytes = 1.25 * inbox.size;
  }

  /** For step 1. */
  *runToWake(): Op<CheckedRun | undefined> {
    const { store, id, head, message } = this;
    if (!head || !waitsForMessage(head, message.name)) return undefined;
    if (this.isRepeat && !(yield* hasMessage(store, id, [message.name], this.consumed))) return undefined;
    return checkedRun(id, yield* findRun(store, id));
  }

  /** Steps 2 and 3. */
  *append(held: LockedRun, woken: Written | undefined): Op<void> {
    const { store, id, consumed } = this;
    // A power cut must not take the run back to a wait that this message would have ended.
    if (!woken && stateOf(this.head).queue && store.durable) for (const { path } of held.copies) yield* syncName(path);
    if (this.isRepeat) return;
    const now = yield* sys.now();
    const sent = { ...this.message, number: nextMessageNumber(this.lastNumber, consumed, now), sentAt: now };
    if (!this.kept && (yield* appendToInbox(held, messageRecord(sent)))) return;
    const kept = this.kept ?? (yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, consumed)));
    yield* replaceInbox(held, [...(kept ?? []), sent]);
  }
}

/** For a copy. Returns whether it wrote. */
export function changeMessages(store: Store, id: RunId, change: MessageChange, wait: WaitOptions): Op<boolean> {
  return withExistingRun(store, id, wait, function* (held) {
    const next = change((yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, undefined))) ?? []);
    if (next) yield* replaceInbox(held, next);
    return next !== undefined;
  });
}
