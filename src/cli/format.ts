// Numbers, times and statuses as people read them.
import type { Cell } from "./table.js";
import type { Style } from "./terminal.js";
import { shown } from "./text.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const count = (n: number): string => String(n).replace(/\B(?=(\d{3})+$)/g, ",");
export const plural = (n: number, noun: string): string => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export function size(bytes: number): string {
  let [value, unit] = [bytes, "B"];
  for (const larger of ["kB", "MB", "GB", "TB", "PB"]) if (value >= 999.95) [value, unit] = [value / 1000, larger];
  return `${unit === "B" ? value : value.toFixed(1)} ${unit}`;
}

const UNITS = [
  [DAY, "d"],
  [HOUR, "h"],
  [MINUTE, "m"],
  [SECOND, "s"],
] as const;

/** In its largest unit, and the one after it unless `rough`. */
export function duration(ms: number, rough = false): string {
  if (ms < SECOND) return `${Math.max(0, Math.floor(ms))}ms`;
  if (ms < 10 * SECOND && !rough) return `${(Math.floor(ms / 100) / 10).toFixed(1)}s`;
  const first = UNITS.findIndex(([length]) => ms >= length);
  const parts = UNITS.slice(first, first + (rough ? 1 : 2)).map(([length, unit], slot) => {
    const amount = Math.floor((slot === 0 ? ms : ms % (UNITS[first]?.[0] ?? 1)) / length);
    return amount > 0 ? amount + unit : "";
  });
  return parts.join("");
}

export function ago(time: number, now: number): string {
  if (Math.abs(now - time) < SECOND) return "just now";
  return time < now ? `${duration(now - time, true)} ago` : `in ${duration(time - now, true)}`;
}

/** In the local time zone. */
export function timestamp(time: number, withMs = false): string {
  const local = new Date(time - new Date(time).getTimezoneOffset() * MINUTE);
  if (Number.isNaN(local.getTime())) return String(time);
  return local
    .toISOString()
    .replace("T", " ")
    .slice(0, withMs ? -1 : -5);
}

const STATUS_STYLES = new Map<unknown, Style>([
  ["running", "cyan"],
  ["completed", "green"],
  ["done", "green"],
  ["failed", "red"],
  ["paused", "yellow"],
  ["blocked", "magenta"],
]);

/** For the status of a run or of a phase. */
export const styleOf = (status: unknown): Style | undefined => STATUS_STYLES.get(status);
export const statusCell = (status: unknown): Cell => [shown(status ?? ""), styleOf(status)];

export function pairs(record: object): string {
  return Object.entries(record)
    .map(([key, value]) => `${shown(key)}=${shown(value)}`)
    .join(" ");
}
