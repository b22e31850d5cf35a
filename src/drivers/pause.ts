import { whenAborted } from "../model/abort.js";

/** Ends early, and without an error, when the signal aborts. */
export function pause(ms: number, signal: AbortSignal | undefined, keepAlive = true): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      clearTimeout(timer);
      stop();
      resolve();
    };
    const timer = setTimeout(end, ms);
    const stop = whenAborted(signal, end);
    if (!keepAlive) timer.unref();
    if (signal?.aborted) end();
  });
}
