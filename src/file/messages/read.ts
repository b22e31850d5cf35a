// Reading a run's inbox, which takes no lock.

import { quote, type RunId, RunStoreError, runNotFound } from "../../core/index.js";
import type { StoredMessage } from "../../core/queue/messages.js";
import { type MessagePositions, stateOf } from "../../core/queue/state.js";
import { type Context, hasMetaFolder } from "../context.js";
import { openRegular, readAt, syncContent, syncFolder } from "../fs/index.js";
import { metaPath } from "../layout.js";
import { RESOURCES, resourcePath } from "../resources.js";
import { checkedRun, findRun } from "../runs/read.js";
import { type File, type Op, sys } from "../sys/index.js";
import { Inbox, type Slot } from "./inbox.js";

const MAX_CACHED_INBOXES = 256;
const cached = new WeakMap<Context, Map<RunId, Inbox>>();

type Use<T> = (inbox: Inbox, file: File) => Op<T>;

/** Undefined if the run has no inbox. A damaged one throws, since nobody can say which message is missing. */
export function withInbox<T>(store: Context, id: RunId, use: Use<T>): Op<T | undefined> {
  return withAnyInbox(store, id, (inbox, file) => {
    if (!inbox.damaged) return use(inbox, file);
    const path = resourcePath(store, "inbox", id);
    const advice = "verify with repair keeps the others, and what is missing can then be sent again";
    throw new RunStoreError("RUN_DAMAGED", `a message in ${quote(path)} is damaged; ${advice}`, { path, runId: id });
  });
}

export function* withAnyInbox<T>(store: Context, id: RunId, use: Use<T>): Op<T | undefined> {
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

function nextMessage(
  store: Context,
  id: RunId,
  name: string,
  consumed?: MessagePositions,
): Op<StoredMessage | undefined> {
  return withInbox(store, id, function* (inbox, file) {
    const slot = inbox.next(name, consumed);
    return slot && (yield* withPayload(file, slot));
  });
}

export function* syncInbox(store: Context, id: RunId): Op<void> {
  if (store.durable && (yield* syncContent(resourcePath(store, "inbox", id))))
    yield* syncFolder(metaPath(store, RESOURCES.inbox.folder));
}

/** If a power cut took a key and left the position that consumed its message, the sender's next try would be stored too. */
export function* receiveMessage(
  store: Context,
  id: RunId,
  name: string,
  consumed?: MessagePositions,
): Op<StoredMessage | undefined> {
  const message = yield* nextMessage(store, id, name, consumed);
  if (message?.key !== undefined) yield* syncInbox(store, id);
  return message;
}

/** Also true of a damaged inbox, so that the run is handed out and its owner hears of the damage. */
export function* hasMessage(
  store: Context,
  id: RunId,
  names: readonly string[],
  consumed?: MessagePositions,
): Op<boolean> {
  function* look(inbox: Inbox): Op<boolean> {
    return inbox.damaged > 0 || names.some((name) => inbox.next(name, consumed));
  }
  return (yield* withAnyInbox(store, id, look)) === true;
}

/** The unread messages, and the consumed ones that have a key, oldest first. */
export function* contentsOf(inbox: Inbox, file: File, consumed: MessagePositions | undefined): Op<StoredMessage[]> {
  const unread = new Set(inbox.unread(consumed));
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
