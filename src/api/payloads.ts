// How a program's own types of events and messages reach the store's calls. The store checks none of them.

import type { Message, SendOptions } from "../core/queue/messages.js";

/** Messages of any name, with any payload. */
export type AnyMessages = Record<string, unknown>;

/** An event as it is read. One whose type names no field is a record of unknown values. */
export type StoredEvent<E> = E extends unknown ? ([keyof E] extends [never] ? Record<string, unknown> : E) : never;

export type MessageName<M> = keyof M & string;

/** A message with one of these names. Testing its name narrows its payload. */
export type MessageOf<M, N extends keyof M = keyof M> = N extends string ? Message<M[N], N> : never;

/** A payload that is left out is stored as null. */
export type SendArguments<M, N extends keyof M> = null extends M[N]
  ? [payload?: M[N], options?: SendOptions]
  : [payload: M[N], options?: SendOptions];
