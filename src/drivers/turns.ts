// A first-come queue per key, so that one thread's operations wait for each other in memory instead of polling a file.

import { whenAborted } from "../model/abort.js";
import { MAX_TIMER_MS } from "../model/limits.js";
import { Line } from "./line.js";

type Leave = () => void;
const queues = new Map<string | object, Line<() => void>>();

export function enter(
  key: string | object,
  timeoutMs: number,
  signal?: AbortSignal,
): Leave | undefined | Promise<Leave | undefined> {
  const leave = (): void => {
    const next = queues.get(key)?.take();
    if (next) next();
    else queues.delete(key);
  };
  const waiting = queues.get(key);
  if (!waiting) {
    queues.set(key, new Line());
    return leave;
  }
  if (timeoutMs <= 0 || signal?.aborted) return undefined;
  return new Promise((resolve) => {
    const settle = (result: Leave | undefined): void => {
      waiting.leave(admit);
      clearTimeout(timer);
      stopListening();
      resolve(result);
    };
    const admit = (): void => settle(leave);
    const giveUp = (): void => settle(undefined);
    const timer = setTimeout(giveUp, Math.min(timeoutMs, MAX_TIMER_MS));
    const stopListening = whenAborted(signal, giveUp);
    waiting.join(admit);
  });
}
