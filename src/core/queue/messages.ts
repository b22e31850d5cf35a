// The messages of a run, whatever stores them.

import { decodeValue, encodeValue } from "../data/encode.js";
import { hashOfText } from "../data/hash.js";
import { invalid, overLimit, quote, RunStoreError, runNotFound } from "../errors.js";
import type { RunId } from "../ids.js";
import { MIB } from "../limits.js";
import type { WaitOptions } from "../options.js";
import type { CheckedRun } from "../runs/run.js";
import type { MetricOptions } from "./metrics.js";
import { awaitedNames, type MessagePositions, stateOf } from "./state.js";

export interface Message<Payload = unknown, Name extends string = string> {
  name: Name;
  payload: Payload;
  sentAt: number;
}

export interface SendOptions extends WaitOptions {
  /** Of the messages to one run that have the same name and key, only the first is stored. Any text. */
  key?: string;
}

export interface CheckpointOptions<Name extends string = string> extends WaitOptions, MetricOptions {
  /** Consumes, in this write, the message that `peek` gave for this name. */
  consume?: Name;
  /** Makes this the run's first attempt again, as is fair once it has made progress. */
  resetAttempts?: boolean;
}

export interface ReceiveOptions extends WaitOptions {
  /** Waits for a message. That throws if the run is cancelled, `signal` aborts or `timeoutMs` passes. */
  wait?: boolean;
}

/** What a back end keeps of a message. One that has been consumed has no payload, and stays for its key. */
export interface StoredMessage {
  /** Rises with each message to the run. */
  readonly number: number;
  readonly name: string;
  readonly sentAt: number;
  /** A hash of its name and key. */
  readonly key?: string;
  /** As `encodeValue` gives it. */
  readonly payload?: string;
}

/** Gives the messages that are to replace a run's, or undefined to leave them. */
export type MessageChange = (stored: readonly StoredMessage[]) => readonly StoredMessage[] | undefined;

export type NewMessage = Pick<StoredMessage, "name" | "key"> & { readonly payload: string };

export const MAX_MESSAGE_BYTES = MIB;
export const MAX_UNREAD_MESSAGES = 10_000;
export const MAX_UNREAD_BYTES = 64 * MIB;
const MAX_NAME_LENGTH = 256;

export function checkMessageName(name: unknown): string {
  if (typeof name === "string" && name !== "" && name.length <= MAX_NAME_LENGTH) return name;
  throw invalid("a message's name", `a string of 1 to ${MAX_NAME_LENGTH} characters`, name);
}

export function newMessage(given: unknown, value: unknown, key: unknown): NewMessage {
  const name = checkMessageName(given);
  if (key !== undefined && typeof key !== "string") throw invalid("key", "a string", key);
  const payload = encodeValue(value, { what: "the message", maxBytes: MAX_MESSAGE_BYTES });
  return { name, payload, key: key === undefined ? undefined : hashOfText(name, key) };
}

export function publicMessage({ name, payload = "null", sentAt }: StoredMessage): Message {
  return { name, payload: decodeValue(payload), sentAt };
}

/** Throws unless the run takes messages. */
export function checkRecipient(id: RunId, status: unknown): void {
  if (status === undefined) throw runNotFound(id);
  if (status !== "completed") return;
  throw new RunStoreError("RUN_COMPLETED", `the run ${quote(id)} is completed, and would never receive the message`);
}

type Unread = { readonly count: number; readonly bytes: number };

export const hasInboxRoom = ({ count, bytes }: Unread, { payload }: NewMessage): boolean =>
  count < MAX_UNREAD_MESSAGES && bytes + Buffer.byteLength(payload) <= MAX_UNREAD_BYTES;

export function checkInboxRoom(unread: Unread, message: NewMessage): void {
  if (hasInboxRoom(unread, message)) return;
  const limits = `${MAX_UNREAD_MESSAGES} messages or ${MAX_UNREAD_BYTES / MIB} MiB`;
  throw overLimit(`the run has ${unread.count} unread messages of ${unread.bytes} bytes; the limit is ${limits}`);
}

/**
 * Above the last number and the run's consumed positions. It follows the clock too, so that positions which a fork or a
 * restore brings along from an earlier time hide no new message.
 */
export function nextMessageNumber(last: number, consumed: MessagePositions | undefined, now: number): number {
  return Object.values(consumed ?? {}).reduce(
    (highest, each) => Math.max(highest, each + 1),
    Math.max(last + 1, now * 1000),
  );
}

/** Whether a message of this name would wake the run. */
export function waitsForMessage(run: CheckedRun, name: string): boolean {
  const { substatus, waitingFor } = stateOf(run);
  return substatus === "waiting" && awaitedNames(waitingFor).includes(name);
}
