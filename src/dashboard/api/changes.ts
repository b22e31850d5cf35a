// The stream that tells a page when to read again. It carries no data: each line is one such moment.

import { monotonic } from "../../core/async/clock.js";
import { sleep } from "../../core/async/sleep.js";
import { attachment, streamOf } from "../responses.js";
import type { Call } from "./call.js";

const MIN_GAP_MS = 200;
/** Some news is no write to a run, such as an owner's death or a pause. A line also shows that the server is there. */
const MAX_GAP_MS = 2000;
/** A watch remembers the runs that it has seen, so it is renewed. That also has `authorize` asked again. */
const LIFETIME_MS = 5 * 60_000;
/** Another machine's clock may be behind. */
const SKEW_MS = 10_000;

export async function changes({ store, signal: gone }: Call): Promise<Response> {
  const ended = new AbortController();
  const { signal } = ended;
  const end = (): void => ended.abort();
  let hasNews = false;

  async function watch(): Promise<void> {
    for await (const _ of store.watchRuns({ since: Date.now() - SKEW_MS, signal })) hasNews = true;
  }

  async function* lines(): AsyncGenerator<Uint8Array> {
    const endsAt = monotonic() + LIFETIME_MS;
    // The page opens a new stream when this one ends, and its reads report what is wrong with the store.
    watch().then(end, end);
    while (!signal.aborted && monotonic() < endsAt) {
      hasNews = false;
      yield Buffer.from("\n");
      const dueAt = monotonic() + MAX_GAP_MS;
      do await sleep(MIN_GAP_MS, signal);
      while (!hasNews && !signal.aborted && monotonic() < dueAt);
    }
    end();
  }

  if (gone.aborted) end();
  gone.addEventListener("abort", end);
  return attachment(streamOf(lines(), end));
}
