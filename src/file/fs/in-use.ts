// Windows does not let a file be replaced while anyone has it open, so a writer there has to outlast the readers.

import { failedWith, type Op, sys } from "../sys/index.js";

/** How Windows refuses to rename or remove a file that a reader or a virus scanner has open. */
export const IN_USE = ["EPERM", "EACCES", "EBUSY"] as const;
const IN_USE_RETRIES = 10;

export function* onWindows(): Op<boolean> {
  return (yield* sys.self()).platform === "win32";
}

const turnAt = (path: string) => sys.lockKey(`in use\0${path}`, Infinity);

/**
 * Repeats a call for about a second while Windows says "in use". Elsewhere those codes are final. Meanwhile this thread
 * begins no read of `wanted`: reads that overlap each other would never leave it closed.
 */
export function* retryOnBusy<T>(attempt: () => Op<T>, wanted?: string): Op<T> {
  let leave: (() => void) | undefined;
  try {
    for (let retry = 0; ; retry++) {
      try {
        return yield* attempt();
      } catch (error) {
        if (!failedWith(error, IN_USE) || !(yield* onWindows()) || retry === IN_USE_RETRIES) throw error;
        if (wanted !== undefined) leave ??= yield* turnAt(wanted);
        yield* sys.sleep(2 ** retry);
      }
    }
  } finally {
    leave?.();
  }
}

/** Call before opening a file to read it. */
export function* giveWayToWriter(path: string): Op<void> {
  if (yield* onWindows()) (yield* turnAt(path))?.();
}
