import { checkNotAborted, waitOf } from "../core/index.js";
import { checkQuery, type Query } from "../core/runs/query.js";
import { Search, type SearchHit } from "../core/runs/search.js";
import type { Backend, Caller, Mode } from "./backend.js";

/** Checks the arguments. The limit counts hits, so it is for the caller to apply. */
function begin<M extends Mode>(backend: Backend<M>, text: unknown, query: Query) {
  const search = new Search(text);
  const selection = checkQuery(query, Infinity);
  return { limit: selection.limit, next: backend.searchRuns(search, { ...selection, limit: Infinity }, waitOf(query)) };
}

export async function* searchRuns(backend: Backend<"async">, call: Caller<"async">, text: unknown, query: Query = {}) {
  const step = <T>(start: () => Promise<T>) => call("searchRuns", undefined, start);
  const { limit, next } = await step(async () => begin(backend, text, query));
  for (let left = limit; left > 0; ) {
    const hits: SearchHit[] | undefined = await step(next);
    if (!hits) return;
    for (const hit of hits.slice(0, left)) {
      await step(async () => checkNotAborted(query.signal));
      left--;
      yield hit;
    }
  }
}

export function* searchRunsSync(backend: Backend<"sync">, call: Caller<"sync">, text: unknown, query: Query = {}) {
  const { limit, next } = call("searchRuns", undefined, () => begin(backend, text, query));
  for (let left = limit; left > 0; ) {
    const hits: SearchHit[] | undefined = call("searchRuns", undefined, next);
    if (!hits) return;
    yield* hits.slice(0, left);
    left -= hits.length;
  }
}
