// Points in time as people type them. `Date.parse` is no help: it guesses at 03/04/2026, and takes "job 7" for July.

import { MINUTE, SECOND } from "../admin/format.js";
import { durationIn, refuse, tidy } from "./amounts.js";

const MONTHS = "january february march april may june july august september october november december".split(" ");
const WEEKDAY = /^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? /;
const ZONE = String.raw`(?: ?(z|utc|gmt)(?![a-z]))?(?: ?([+-])(\d\d):?(\d\d)?)?`;
const CLOCK = new RegExp(
  String.raw`(?:^|,? (?:at )?|(?<=\d)t)(\d{1,2})(?=:| ?[ap]m)(?::(\d\d)(?::(\d\d)([.,]\d+)?)?)?(?: ?([ap])m)?${ZONE}`,
);

type Day = [year: number, month: number, day: number];

interface Clock {
  readonly parts: [hours: number, minutes: number, seconds: number, ms: number];
  /** Undefined for the local time zone. */
  readonly offsetMs?: number;
}

const notADate = (): never =>
  refuse("Give a time ago, such as 2h or 7d, or a date, such as 2026-03-14 or 14 Mar 2026 09:30.");
const iso = (...parts: Day): string => parts.map((part) => String(part).padStart(2, "0")).join("-");

function clockOf([, hour, minute, second, fraction = ".0", half, utc, sign, zoneHours, zoneMinutes]: string[]): Clock {
  const hours = Number(hour);
  const minutes = Number(minute ?? 0);
  const seconds = Number(second ?? 0);
  if (hours > (half ? 12 : 23) || minutes > 59 || seconds > 59) refuse("There is no such time of day.");
  const offset = (Number(zoneHours ?? 0) * 60 + Number(zoneMinutes ?? 0)) * (sign === "-" ? -MINUTE : MINUTE);
  const ms = Number(fraction.slice(1, 4).padEnd(3, "0"));
  return {
    parts: [half ? (hours % 12) + (half === "p" ? 12 : 0) : hours, minutes, seconds, ms],
    offsetMs: utc || sign ? offset : undefined,
  };
}

function numericDay(text: string): Day | undefined {
  const match = /^(\d{4})(\d\d)(\d\d)$/.exec(text) ?? /^(\d+)[-/.年] ?(\d+)[-/.月] ?(\d+)[.日]?$/.exec(text);
  if (!match) return undefined;
  const [a, b, c] = match.slice(1).map(Number) as Day;
  if (a > 999) return [a, b, c];
  if (c <= 999) refuse("It is unclear which part is the year: write it with four digits, as in 2026-03-14.");
  if (a <= 12 && b <= 12 && a !== b) {
    refuse(`It is ambiguous, since the day or the month could come first: write ${iso(c, b, a)} or ${iso(c, a, b)}.`);
  }
  return a > 12 ? [c, b, a] : [c, a, b];
}

/** Without a year, the last such day that has begun. */
function namedDay(text: string, today: Date): Day | undefined {
  const words = text.replace(/(?<=\d)(st|nd|rd|th)\b|\bof\b/g, "").match(/[a-z]+|\d+|[^ ,./-]/g) ?? [];
  const monthOf = (word: string): number => MONTHS.findIndex((name) => word.length > 2 && name.startsWith(word)) + 1;
  const month = words.map(monthOf).find(Boolean);
  const [day, year] = [/^\d\d?$/, /^\d{4}$/].map((shape) => words.find((word) => shape.test(word)));
  if (!month || !day) return undefined;
  const rest = words.filter((word) => !monthOf(word) && word !== year);
  const zone = rest.find((word) => /^[a-z]{2,5}$/.test(word));
  if (zone) refuseZone(zone);
  if (rest.length > 1) refuse("It is unclear which part is the year: write it with four digits, as in 14 Mar 2026.");
  if (words.length !== (year ? 3 : 2)) return undefined;
  const isAhead = new Date(today.getFullYear(), month - 1, Number(day)) > today;
  return [year ? Number(year) : today.getFullYear() - Number(isAhead), month, Number(day)];
}

function refuseZone(name: string): never {
  return refuse(`"${name}" is no time zone that has one meaning: write UTC, an offset such as +01:00, or none.`);
}

function dayOf(text: string, now: number): Day {
  const today = new Date(now);
  if (text === "yesterday") today.setDate(today.getDate() - 1);
  if (["", "today", "yesterday"].includes(text)) return [today.getFullYear(), today.getMonth() + 1, today.getDate()];
  const [, zone] = /^[\d/.-]+ ([a-z]{1,4}t)$/.exec(text) ?? [];
  if (zone) refuseZone(zone);
  const [year, month, day] = numericDay(text) ?? namedDay(text, today) ?? notADate();
  const check = new Date(Date.UTC(year, month - 1, day));
  if (check.getUTCMonth() !== month - 1 || check.getUTCDate() !== day) refuse("There is no such day in the calendar.");
  return [year, month, day];
}

/** Milliseconds since 1970. A date without a time is the start of that day, and one without a zone is local. */
export function parseTime(typed: string, now: number): number {
  const text = tidy(typed);
  if (text === "") notADate();
  if (text === "now") return now;
  if (/^@?\d{10}(\d{3})?$/.test(text)) return Number(text.replace("@", "")) * (text.length < 13 ? SECOND : 1);
  if (/^(19|20)\d\d$/.test(text)) refuse(`It could be a year or an amount: write ${text}-01-01, or add a unit.`);
  const elapsed = durationIn(text.replace(/ ago$/, ""));
  if (elapsed !== undefined) return now - elapsed;

  const dated = text.replace(WEEKDAY, "").replace(/ \([a-z ]+\)$/, "");
  const clock = CLOCK.exec(dated);
  const { parts, offsetMs }: Clock = clock ? clockOf(clock) : { parts: [0, 0, 0, 0] };
  const [year, month, day] = dayOf(dated.replace(CLOCK, "").trim(), now);
  if (offsetMs !== undefined) return Date.UTC(year, month - 1, day, ...parts) - offsetMs;
  return new Date(year, month - 1, day, ...parts).getTime();
}
