// The spans of time that the overview shows. Their bars start at round times of the browser's own zone.

import { DAY, HOUR, MINUTE } from "../admin/format.js";

export interface Period {
  readonly name: string;
  readonly title: string;
  readonly lengthMs: number;
  readonly bars: number;
  /** The start of the bar that lies so many before the present one. */
  edge(now: Date, back: number): number;
  readonly labels: Intl.DateTimeFormatOptions;
}

const roundDown = (value: number, step: number): number => value - (value % step);
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;

export const PERIODS: readonly [Period, ...Period[]] = [
  {
    name: "1h",
    title: "the last hour",
    lengthMs: HOUR,
    bars: 31,
    edge: (now, back) => roundDown(now.getTime(), 2 * MINUTE) - back * 2 * MINUTE,
    labels: CLOCK,
  },
  {
    name: "24h",
    title: "the last 24 hours",
    lengthMs: DAY,
    bars: 25,
    edge: (now, back) => roundDown(now.getTime(), MINUTE) - now.getMinutes() * MINUTE - back * HOUR,
    labels: CLOCK,
  },
  {
    name: "7d",
    title: "the last 7 days",
    lengthMs: 7 * DAY,
    bars: 29,
    edge: (now, back) => now.setHours(roundDown(now.getHours(), 6) - back * 6, 0, 0, 0),
    labels: { weekday: "short", ...CLOCK },
  },
  {
    name: "30d",
    title: "the last 30 days",
    lengthMs: 30 * DAY,
    bars: 31,
    edge: (now, back) => now.setHours(-back * 24, 0, 0, 0),
    labels: { month: "short", day: "numeric" },
  },
  {
    name: "1y",
    title: "the last year",
    lengthMs: 365 * DAY,
    bars: 13,
    edge: (now, back) => new Date(now.getFullYear(), now.getMonth() - back).getTime(),
    labels: { month: "short", year: "numeric" },
  },
];

export const edgesOf = ({ bars, edge }: Period, now: number): number[] =>
  Array.from({ length: bars }, (_, slot) => edge(new Date(now), bars - 1 - slot));

/** An hour for a new store, and otherwise a day, or as much more as it takes to show any run. */
export function periodFor(oldestAt: number, newestAt: number, now: number): Period {
  const age = Math.max(now - newestAt, Math.min(now - oldestAt, DAY));
  return PERIODS.find(({ lengthMs }) => age <= lengthMs) ?? (PERIODS.at(-1) as Period);
}
