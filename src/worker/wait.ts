// A sleep or a wait for a message that has no outcome yet.

import type { Message } from "../index.js";
import type { Entry, RunScope } from "./history.js";

/** A sleep has no `message`. */
export type Wait = Pick<Entry, "name" | "record"> & { readonly message?: string };

/** `ms` counts only the first time. It may be negative, if the flow has worked it out from a date. */
export function openWait({ history }: RunScope, name: string, ms: number, message?: string): Wait {
  const current = history.current(name);
  if (current) return { name, record: current, message };
  // A retry of the run leaves a sleep its end, and gives a message its whole timeout again.
  const kept = message === undefined ? history.stored(name)?.until : undefined;
  const until = kept ?? (ms === Infinity ? undefined : Date.now() + Math.ceil(Math.max(ms, 0)));
  const record = { ...history.fresh(message === undefined ? "sleep" : "message"), until };
  history.note(name, record);
  return { name, record, message };
}

/** The outcomes that these waits have by now, each dated by when it came and not by when a worker looked. */
export async function outcomesOfWaits({ live, persist }: RunScope, waits: readonly Wait[]): Promise<Entry[]> {
  // Taken before the inbox is read, so that no timeout passes over a message that was sent in between.
  const now = Date.now();
  const next = new Map<string | undefined, Message | undefined>();
  for (const name of messageNames(waits)) next.set(name, await persist(() => live.peek(name)));
  return waits.flatMap(({ name, record, message: consume }) => {
    const [message, until] = [next.get(consume), record.until ?? Infinity];
    const result = message && message.sentAt <= until ? message : undefined;
    if (!result && until > now) return [];
    const at = result?.sentAt ?? until;
    const ended = { ...record, status: "completed", endedAt: Math.max(at, record.startedAt), result } as const;
    return { name, record: ended, at, consume: result && consume };
  });
}

export const messageNames = (waits: readonly Wait[]): string[] => [
  ...new Set(waits.flatMap(({ message }) => message ?? [])),
];
