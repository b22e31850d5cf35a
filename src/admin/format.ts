// Numbers and times as people read them. The dashboard's page uses this too, so it imports nothing.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const count = (n: number): string => String(n).replace(/\B(?=(\d{3})+$)/g, ",");
export const plural = (n: number, noun: string): string => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** A sum of a metric. */
export function amount(value: number, decimals = decimalsFor([value])): string {
  if (Math.abs(value) >= 1e21) return String(value);
  const [whole = "", fraction] = value.toFixed(decimals).split(".");
  return whole.replace(/\B(?=(\d{3})+$)/g, ",") + (fraction ? `.${fraction}` : "");
}

/** One number of decimals for a column, so that its points line up and its least amount has two digits. */
export function decimalsFor(values: readonly number[]): number {
  if (values.every(Number.isInteger)) return 0;
  const least = values.reduce((min, value) => (value === 0 ? min : Math.min(min, Math.abs(value))), Infinity);
  return Math.min(8, Math.max(2, 1 - Math.floor(Math.log10(least))));
}

export function size(bytes: number): string {
  let value = bytes;
  let unit = "B";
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
    const whole = Math.floor((slot === 0 ? ms : ms % (UNITS[first]?.[0] ?? 1)) / length);
    return whole > 0 ? whole + unit : "";
  });
  return parts.join("");
}

/** In the largest unit that leaves no remainder, as it can be typed back. */
export function exactDuration(ms: number): string {
  const [length, unit] = UNITS.find(([each]) => ms % each === 0) ?? [1, "ms"];
  return `${ms === length ? "" : ms / length}${unit === "m" ? "min" : unit}`;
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

/** Such as "2 of 3". A run that has ended gets no more attempts, so its limit is left out. */
export function attemptOutOf(status: unknown, attempt: number, max = Infinity): string {
  const hasMore = status !== "completed" && status !== "failed" && max < Number.MAX_SAFE_INTEGER;
  return hasMore ? `${attempt} of ${max}` : String(attempt);
}
