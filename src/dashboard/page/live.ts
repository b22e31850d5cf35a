// Keeping what is shown up to date.

import { useLayoutEffect, useState } from "preact/hooks";
import { CallError, open, type Read, type ReadName, read } from "./client.js";
import { type Params, queryOf } from "./route.js";
import { Shared } from "./shared-state.js";

export const connection = new Shared<"connecting" | "live" | "lost" | "refused">("connecting");
/** The person has stopped the updates, to read a list that keeps moving. */
export const isFrozen = new Shared(false);

/** Counts the moments at which the server says that something may have changed. */
const news = new Shared(0);
/** Counts the moments at which everything is to be read again at once. */
const refreshes = new Shared(0);

export const refresh = (): void => refreshes.set(refreshes.value + 1);

const RECONNECT_MS = 1000;
/** The server sends a line every two seconds, unless it is busy or gone. */
const SILENCE_MS = 15_000;
/** A read rests for so many times its own length, so that a large run or store keeps neither side busy. */
const REST_FACTOR = 4;

const sleep = (ms: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, ms));

/** Returns when the stream ends, or the tab is hidden: a browser has only six connections for all tabs of a server. */
async function followChanges(): Promise<void> {
  const stream = new AbortController();
  const end = (): void => stream.abort();
  document.addEventListener("visibilitychange", end, { signal: stream.signal });
  let timer = setTimeout(end, SILENCE_MS);
  try {
    const reader = (await open("changes", {}, stream.signal)).body?.getReader();
    while (reader && !(await reader.read()).done) {
      clearTimeout(timer);
      timer = setTimeout(end, SILENCE_MS);
      if (connection.value === "lost" || connection.value === "refused") refresh();
      connection.set("live");
      if (!isFrozen.value) news.set(news.value + 1);
    }
  } finally {
    clearTimeout(timer);
    end();
  }
}

export async function stayConnected(): Promise<never> {
  for (; ; await sleep(RECONNECT_MS)) {
    while (document.hidden)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    await followChanges().catch((error) => {
      const isRefused = error instanceof CallError && (error.status === 401 || error.status === 403);
      if (!document.hidden) connection.set(isRefused ? "refused" : "lost");
    });
  }
}

export interface Reading<T> {
  readonly data?: T;
  readonly error?: CallError;
  /** `data` answers the previous parameters. */
  readonly isStale?: boolean;
}

/** When to read again: as the store changes, every so many milliseconds, or only after a change of the page's own. */
type Pace = "live" | "once" | number;

export function useRead<Name extends ReadName>(
  name: Name,
  params: Params = {},
  pace: Pace = "live",
): Reading<Read<Name>> {
  const key = `${name}?${queryOf(params)}`;
  const [state, setState] = useState<Reading<Read<Name>> & { key?: string }>({});

  useLayoutEffect(() => {
    let current: AbortController | undefined;
    let hasNews = false;
    let isResting = false;

    async function load(): Promise<void> {
      current?.abort();
      current = new AbortController();
      const { signal } = current;
      const began = performance.now();
      [hasNews, isResting] = [false, true];
      try {
        const data = await read(name, params, signal);
        if (!signal.aborted) setState({ key, data });
      } catch (caught) {
        if (signal.aborted) return;
        const error = caught instanceof CallError ? caught : new CallError(0, "UNREACHABLE", "the answer broke off");
        // What was last known stays in view while the server is away.
        setState((old) => (error.status === 0 && old.key === key ? old : { key, error }));
      }
      await sleep((performance.now() - began) * REST_FACTOR);
      if (signal.aborted) return;
      isResting = false;
      if (hasNews) void load();
    }

    function onNews(): void {
      hasNews = true;
      if (!isResting) void load();
    }

    const stops = [refreshes.listen(load), pace === "live" ? news.listen(onNews) : undefined];
    const timer =
      typeof pace === "number" ? setInterval(() => document.hidden || isFrozen.value || onNews(), pace) : undefined;
    void load();
    return () => {
      current?.abort();
      clearInterval(timer);
      for (const stop of stops) stop?.();
    };
  }, [key, pace]);

  return state.key === key ? state : { data: state.data, isStale: true };
}
