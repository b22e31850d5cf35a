// Copying a run's messages: the unread ones, and the keys of those that were consumed.

import { transferOf } from "../api/transfer.js";
import type { RunId } from "../core/index.js";
import type { StoredMessage } from "../core/queue/messages.js";
import { numberIn, stateOf } from "../core/queue/state.js";
import type { Run } from "../core/runs/run.js";
import { type Delivery, type Route, requireTransfer } from "./route.js";

export async function readMessages({ from, wait }: Route, id: RunId): Promise<StoredMessage[]> {
  return (await transferOf(from)?.readMessages(id, wait)) ?? [];
}

/** The messages as they are once the run has consumed what it says. */
function settled(messages: readonly StoredMessage[], run: Run): StoredMessage[] {
  const { consumed } = stateOf(run);
  return messages.flatMap(({ number, name, sentAt, key, payload }) => {
    if (number > (numberIn(consumed, name) ?? 0)) return { number, name, sentAt, key, payload };
    return key === undefined ? [] : { number, name, sentAt, key };
  });
}

/** Adds what was sent to the target itself. Each store numbers its own messages, so two can have one number. */
function merged(ours: readonly StoredMessage[], theirs: readonly StoredMessage[]): StoredMessage[] {
  const identityOf = ({ name, sentAt, key, payload }: StoredMessage) => key ?? JSON.stringify([name, sentAt, payload]);
  const unmatched = new Map<string, number>();
  for (const identity of ours.map(identityOf)) unmatched.set(identity, (unmatched.get(identity) ?? 0) + 1);
  const taken = new Set(ours.map(({ number }) => number));
  const all = [...ours];
  for (const message of theirs) {
    const identity = identityOf(message);
    const left = unmatched.get(identity) ?? 0;
    unmatched.set(identity, left - 1);
    if (left > 0) continue;
    let { number } = message;
    while (taken.has(number)) number++;
    taken.add(number);
    all.push({ ...message, number });
  }
  return all.sort((a, b) => a.number - b.number);
}

/** `found` was read before `run` was. */
export function messagesPart(route: Route, run: Run, found: readonly StoredMessage[]): Delivery[] {
  const { to, wait, overwrite } = route;
  const ours = settled(found, run);
  if (ours.length === 0 && !overwrite) return [];
  function change(stored: readonly StoredMessage[]): StoredMessage[] | undefined {
    const theirs = settled(stored, run);
    const next = overwrite ? ours : merged(ours, theirs);
    return JSON.stringify(next) === JSON.stringify(theirs) ? undefined : next;
  }
  return [async () => requireTransfer(to).changeMessages(run.runId as RunId, change, wait)];
}
