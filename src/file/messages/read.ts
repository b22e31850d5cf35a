// Reading a run's inbox, which takes no lock.

import { type RunId, runNotFound } from "../../core/index.js";
import type { StoredMessage } from "../../core/queue/messages.js";
import { type MessageMarks, stateOf } from "../../core/queue/state.js";
import type { CheckedRun } from "../../core/runs/run.js";
import { type Context, hasMetaFolder } from "../context.js";
import { openRegular, readAt, syncContent, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { RESOURCES, resourcePath } from "../resources.js";
import { checkedRun, findRun } from "../runs/read.js";
import { type File, type Op, sys } from "../sys/index.js";
import { Inbox, type Slot } from "./inbox.js";

const MAX_CACHED_INBOXES = 256;
const cached = new WeakMap<Context, Map<RunId, Inbox>>();

/** Undefined if the run has no inbox. */
export function* withInbox<T>(store: Context, id: RunId, use: (inbox: Inbox, file: File) => Op<T>): Op<T | undefined> {
  const path = resourcePath(store, "inbox", id);
  if (!(yield* sys.lstat(path)) || !(yield* hasMetaFolder(store, RESOURCES.inbox.folder))) return undefined;
  const opened = yield* openRegular(path, "read");
  if (!opened) return undefined;
  const inboxes = cached.get(store) ?? new Map<RunId, Inbox>();
  cached.set(store, inboxes);
  // Taken out while it is in use, so that two calls never read into one.
  const known = inboxes.get(id);
  inboxes.delete(id);
  try {
    const inbox = yield* Inbox.read(opened.file, opened.stat.size, known);
    const result = yield* use(inbox, opened.file);
    if (inboxes.size >= MAX_CACHED_INBOXES) inboxes.clear();
    inboxes.set(id, inbox);
    return result;
  } finally {
    yield* sys.close(opened.file);
  }
}

function* withPayload(file: File, { at, bytes, ...header }: Slot): Op<StoredMessage> {
  return { ...header, payload: (yield* readAt(file, at, bytes)).toString() };
}

function nextMessage(store: Context, id: RunId, name: string, marks?: MessageMarks): Op<StoredMessage | undefined> {
  return withInbox(store, id, function* (inbox, file) {
    const slot = inbox.next(name, marks);
    return slot && (yield* withPayload(file, slot));
  });
}

export function* syncInbox(store: Context, id: RunId): Op<void> {
  if (store.durable && (yield* syncContent(resourcePath(store, "inbox", id))))
    yield* syncFolder(metaPath(store, RESOURCES.inbox.folder));
}

/** If a power cut took a key and left the mark that consumed its message, the sender's next try would be stored too. */
export function* receiveMessage(
  store: Context,
  id: RunId,
  name: string,
  marks?: MessageMarks,
): Op<StoredMessage | undefined> {
  const message = yield* nextMessage(store, id, name, marks);
  if (message?.key !== undefined) yield* syncInbox(store, id);
  return message;
}

export function* hasMessage(store: Context, run: CheckedRun, name: string): Op<boolean> {
  return (yield* nextMessage(store, run.runId, name, stateOf(run).consumed)) !== undefined;
}

/** The unread messages, and the consumed ones that have a key, oldest first. */
export function* contentsOf(inbox: Inbox, file: File, marks: MessageMarks | undefined): Op<StoredMessage[]> {
  const unread = new Set(inbox.unread(marks));
  const messages: StoredMessage[] = [];
  for (const slot of [...new Set([...inbox.keyed.values(), ...unread])].sort((a, b) => a.number - b.number)) {
    const { number, name, sentAt, key } = slot;
    messages.push(unread.has(slot) ? yield* withPayload(file, slot) : { number, name, sentAt, key });
  }
  return messages;
}

export function* readMessages(store: Context, id: RunId): Op<StoredMessage[]> {
  const run = checkedRun(id, yield* findRun(store, id));
  if (!run) throw runNotFound(id);
  return (yield* withInbox(store, id, (inbox, file) => contentsOf(inbox, file, stateOf(run).consumed))) ?? [];
}
