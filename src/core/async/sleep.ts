import { whenAborted } from "./abort.js";
import { after } from "./clock.js";

/** Ends early, and without an error, when the signal aborts. */
export async function sleep(ms: number, signal?: AbortSignal, keepsAlive = true): Promise<void> {
  if (signal?.aborted) return;
  await new Promise<void>((resolve) => {
    const wake = (): void => {
      cancel();
      stopListening();
      resolve();
    };
    const cancel = after(ms, wake, { keepsAlive });
    const stopListening = whenAborted(signal, wake);
  });
}
