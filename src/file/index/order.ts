// Lists of entries, oldest first: new runs then arrive at the cheap end of an array.

import { firstWhere } from "../../core/data/sorted-set.js";
import type { OrderBy, Position } from "../../core/runs/query.js";
import { type Op, sys } from "../sys/index.js";
import type { Entry } from "./entry.js";

/** How many entries are handled between two turns of the event loop: about a millisecond's work. */
export const STRIDE = 2048;

export function compareTo(entry: Entry, orderBy: OrderBy, time: number, runId: string): number {
  const own = orderBy === "updatedAt" ? entry.updatedAt : entry.createdAt;
  if (own !== time) return own < time ? -1 : 1;
  return entry.runId === runId ? 0 : entry.runId < runId ? -1 : 1;
}

export function comparing(orderBy: OrderBy): (a: Entry, b: Entry) => number {
  return orderBy === "updatedAt"
    ? (a, b) => compareTo(a, orderBy, b.updatedAt, b.runId)
    : (a, b) => compareTo(a, orderBy, b.createdAt, b.runId);
}

/** How many entries come before this position. */
export function rankOf(list: readonly Entry[], orderBy: OrderBy, { time, runId }: Position): number {
  return firstWhere(list, (entry) => compareTo(entry, orderBy, time, runId) >= 0);
}

export function* merge(a: Entry[], b: Entry[], orderBy: OrderBy): Op<Entry[]> {
  const compare = comparing(orderBy);
  const merged: Entry[] = [];
  let i = 0;
  let j = 0;
  while (i < a.length && j < b.length) {
    merged.push((compare(a[i] as Entry, b[j] as Entry) < 0 ? a[i++] : b[j++]) as Entry);
    if (merged.length % STRIDE === 0) yield* sys.yieldToLoop();
  }
  return merged.concat(a.slice(i), b.slice(j));
}

/** A merge sort, because one call of `Array.sort` on a large store would stop the event loop. */
export function* sorted(entries: Entry[], orderBy: OrderBy): Op<Entry[]> {
  if (entries.length <= STRIDE) return entries.sort(comparing(orderBy));
  const half = entries.length >>> 1;
  const first = yield* sorted(entries.slice(0, half), orderBy);
  yield* sys.yieldToLoop();
  return yield* merge(first, yield* sorted(entries.slice(half), orderBy), orderBy);
}
