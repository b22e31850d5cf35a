// A first-come queue per key, so that one thread's operations wait for each other in memory instead of polling a file.
import { MAX_TIMER_MS } from "../model/limits.js";

type Leave = () => void;
const queues = new Map<string | object, Set<() => void>>();

export function enter(
  key: string | object,
  timeoutMs: number,
  signal?: AbortSignal,
): Leave | undefined | Promise<Leave | undefined> {
  const leave = (): void => {
    const [next] = queues.get(key) ?? [];
    if (next) next();
    else queues.delete(key);
  };
  const waiting = queues.get(key);
  if (!waiting) {
    queues.set(key, new Set());
    return leave;
  }
  if (timeoutMs <= 0 || signal?.aborted) return undefined;
  return new Promise((resolve) => {
    const settle = (result: Leave | undefined): void => {
      waiting.delete(admit);
      clearTimeout(timer);
      signal?.removeEventListener("abort", giveUp);
      resolve(result);
    };
    const admit = (): void => settle(leave);
    const giveUp = (): void => settle(undefined);
    const timer = setTimeout(giveUp, Math.min(timeoutMs, MAX_TIMER_MS));
    signal?.addEventListener("abort", giveUp);
    waiting.add(admit);
  });
}
