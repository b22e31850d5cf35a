// A first-come queue per key, so that one thread's operations wait for each other in memory instead of polling a file.

import { whenAborted } from "./abort.js";
import { after } from "./clock.js";
import { Queue } from "./queue.js";

type Unlock = () => void;
const queues = new Map<string | object, Queue<() => void> | undefined>();

export function lockKey(
  key: string | object,
  timeoutMs: number,
  signal?: AbortSignal,
): Unlock | undefined | Promise<Unlock | undefined> {
  const leave = (): void => {
    const next = queues.get(key)?.shift();
    if (next) next();
    else queues.delete(key);
  };
  if (!queues.has(key)) {
    queues.set(key, undefined);
    return leave;
  }
  if (timeoutMs <= 0 || signal?.aborted) return undefined;
  const waiting = queues.get(key) ?? new Queue();
  queues.set(key, waiting);
  return new Promise((resolve) => {
    const settle = (result: Unlock | undefined): void => {
      waiting.remove(admit);
      cancel();
      stopListening();
      resolve(result);
    };
    const admit = (): void => settle(leave);
    const giveUp = (): void => settle(undefined);
    const cancel = after(timeoutMs, giveUp);
    const stopListening = whenAborted(signal, giveUp);
    waiting.push(admit);
  });
}
