import { setTimeout } from "node:timers/promises";
import { whenAborted } from "./abort.js";

/** Ends early, and without an error, when the signal aborts. */
export async function sleep(ms: number, signal?: AbortSignal, ref = true): Promise<void> {
  if (signal?.aborted) return;
  // A signal of its own, so that any number of sleepers add one listener to the caller's.
  const own = new AbortController();
  const stopListening = whenAborted(signal, () => own.abort());
  await setTimeout(ms, undefined, { signal: own.signal, ref }).catch(() => undefined);
  stopListening();
}
