// The stored limits of groups, and whether they let one more run start.

import { isFields, isFiniteNumber, isRecord } from "../data/json.js";
import { invalid, overLimit, quote } from "../errors.js";
import { checkCount, checkFlag, checkKeys } from "../options.js";

export interface Rate {
  readonly max: number;
  readonly perMs: number;
}

export interface Limits {
  /** The most runs of the group that may be claimed at one time. */
  readonly concurrency?: number;
  /** The most runs that are handed out in any window of this length. */
  readonly rate?: Rate;
  /** No run is handed out. Those that are running go on. */
  readonly paused?: boolean;
}

/** What is left out stays as it is, and `null` clears. */
export type LimitsChange = { readonly [Name in keyof Limits]?: Limits[Name] | null };

/** By group, or by a prefix that ends in `*`. */
export type StoredLimits = Readonly<Record<string, Limits>>;

/** The time of each hand-out in the window is stored. */
const MAX_RATE = 10_000;
const MAX_LIMITED_GROUPS = 10_000;

export function checkLimitsChange(change: unknown): LimitsChange {
  checkKeys("the limits", change, ["concurrency", "rate", "paused"]);
  const { concurrency, rate, paused } = change as LimitsChange;
  checkCount("concurrency", concurrency ?? undefined);
  checkFlag("paused", paused ?? undefined);
  return {
    concurrency: concurrency === Infinity ? null : concurrency,
    rate: rate === undefined || rate === null ? rate : checkRate(rate),
    paused: paused === false ? null : paused,
  };
}

function checkRate(rate: Rate): Rate {
  checkKeys("rate", rate, ["max", "perMs"]);
  const { max, perMs } = rate;
  if (!Number.isInteger(max) || max < 1) throw invalid("rate.max", "a whole number that is 1 or more", max);
  if (max > MAX_RATE) throw overLimit(`rate.max is ${max}; the limit is ${MAX_RATE}, so use a shorter window`);
  if (!isFiniteNumber(perMs) || perMs <= 0) throw invalid("rate.perMs", "a number of milliseconds above 0", perMs);
  return { max, perMs };
}

/** Checks limits that were read back, and that anyone may have edited. Throws INVALID_ARGUMENT with the cause. */
export function parseLimits(value: unknown): StoredLimits {
  if (!isFields(value)) throw invalid("the limits", "an object", value);
  return Object.fromEntries(
    Object.entries(value).map(([group, limits]) => {
      if (!isRecord(limits)) throw invalid(`the limits of ${quote(group)}`, "an object", limits);
      return [group, merged({}, checkLimitsChange(limits))];
    }),
  );
}

function merged(limits: Limits, change: LimitsChange): Limits {
  const given = Object.entries(change).filter(([, value]) => value !== undefined);
  const all = Object.entries({ ...limits, ...Object.fromEntries(given) });
  return Object.fromEntries(all.filter(([, value]) => value !== null));
}

export function withLimitsChanged(stored: StoredLimits, group: string, change: LimitsChange): StoredLimits {
  const all = new Map(Object.entries(stored));
  const limits = merged(all.get(group) ?? {}, change);
  if (Object.keys(limits).length === 0) all.delete(group);
  else all.set(group, limits);
  if (all.size <= MAX_LIMITED_GROUPS) return Object.fromEntries(all);
  throw overLimit(`over ${MAX_LIMITED_GROUPS} groups would have limits; give many groups one prefix, as in "tenant:*"`);
}

const NO_LIMITS: Limits = Object.freeze({});

/** Finds a group's limits. For each kind of limit, the group's own wins over a prefix's, and a longer prefix over a shorter. */
export class LimitTable {
  /** The lengths that the prefixes have, shortest first. */
  private readonly lengths: number[];

  constructor(readonly stored: StoredLimits = {}) {
    const prefixes = Object.keys(stored).filter((name) => name.endsWith("*"));
    this.lengths = [...new Set(prefixes.map((name) => name.length - 1))].sort((a, b) => a - b);
  }

  of(group: string): Limits {
    let limits = NO_LIMITS;
    for (const length of this.lengths) {
      const ofPrefix = length <= group.length && this.stored[`${group.slice(0, length)}*`];
      if (ofPrefix) limits = { ...limits, ...ofPrefix };
    }
    return Object.hasOwn(this.stored, group) ? { ...limits, ...this.stored[group] } : limits;
  }
}

/**
 * The hand-outs that still count, oldest first. After the clock has been set back some lie in the future, and would
 * hold the group up until it got there again. They count as made now, so the back end must store the result.
 */
export function handOutsInWindow(times: readonly number[], { max, perMs }: Rate, now: number): number[] {
  return times
    .map((time) => Math.min(time, now))
    .filter((time) => time > now - perMs)
    .slice(-max);
}

/** When the rate next allows a hand-out, if it does not now. `recent` comes from `handOutsInWindow`. */
export function rateFreesAt(recent: readonly number[], { max, perMs }: Rate): number | undefined {
  return recent.length >= max ? (recent[0] as number) + perMs : undefined;
}
