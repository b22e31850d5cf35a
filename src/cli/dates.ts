// Points in time as people type them. `Date.parse` is no help: it guesses at 03/04/2026, and takes "job 7" for July.

import { DAY, HOUR, MINUTE, SECOND } from "../admin/format.js";
import { durationIn, refuse, tidy } from "./amounts.js";

const MONTHS = "january february march april may june july august september october november december".split(" ");
const WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday".split(" ");
const ZONE = String.raw`(?: ?(z|utc|gmt)(?![a-z]))?(?: ?([+-])(\d\d):?(\d\d)?)?`;
const CLOCK = new RegExp(
  String.raw`(?:^|,? (?:at )?|(?<=\d)t)(\d{1,2})(?=:| ?[ap]m)(?::(\d\d)(?::(\d\d)([.,]\d+)?)?)?(?: ?([ap])m)?${ZONE}(?![\d:a-z])`,
);

const MAX_OFFSET = 14 * HOUR;
const YEAR = 365 * DAY;

type Day = [year: number, month: number, day: number];

interface Clock {
  readonly parts: [hours: number, minutes: number, seconds: number];
  readonly ms: number;
  /** Undefined for the local time zone. */
  readonly offsetMs?: number;
}

const notADate = (): never =>
  refuse("Give a time ago, such as 2h or 7d, or a date, such as 2026-03-14 or 14 Mar 2026 09:30.");
const iso = (...parts: Day): string => parts.map((part) => String(part).padStart(2, "0")).join("-");
const utcOf = ([year, month, day]: Day): number => Date.UTC(year, month - 1, day);
const utcDayOf = (date: Date): Day => [date.getUTCFullYear(), date.getUTCMonth() + 1, date.getUTCDate()];
const localOffsetAt = (time: number): number => -new Date(time).getTimezoneOffset() * MINUTE;

function clockOf([, hour, minute, second, fraction = ".0", half, utc, sign, zoneHours, zoneMinutes]: string[]): Clock {
  const hours = Number(hour);
  const minutes = Number(minute ?? 0);
  const seconds = Number(second ?? 0);
  if (hours > (half ? 12 : 23) || minutes > 59 || seconds > 59) refuse("There is no such time of day.");
  const offset = Number(zoneHours ?? 0) * HOUR + Number(zoneMinutes ?? 0) * MINUTE;
  if (offset > MAX_OFFSET || Number(zoneMinutes) > 59 || (utc === "z" && sign)) refuse("There is no such time zone.");
  return {
    parts: [half ? (hours % 12) + (half === "p" ? 12 : 0) : hours, minutes, seconds],
    ms: Number(`0.${fraction.slice(1)}e3`),
    offsetMs: utc || sign ? offset * (sign === "-" ? -1 : 1) : undefined,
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
function namedDay(text: string, today: Day): Day | undefined {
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
  const isAhead = utcOf([today[0], month, Number(day)]) > utcOf(today);
  return [year ? Number(year) : today[0] - Number(isAhead), month, Number(day)];
}

function refuseZone(name: string): never {
  return refuse(`"${name}" is no time zone that has one meaning: write UTC, an offset such as +01:00, or none.`);
}

/** Node would pick one of the zones that an abbreviation such as IST stands for. */
export function parseZone(typed: string): string {
  const name = typed.trim();
  if (/^[a-z]{2,3}t$/i.test(name) && !/^gmt$/i.test(name))
    refuse("It has no one meaning: name a place, as in Europe/Berlin.");
  return name;
}

function dayOf(text: string, today: Day): Day {
  if (text === "" || text === "today") return today;
  if (text === "yesterday") return utcDayOf(new Date(utcOf(today) - DAY));
  const [, zone] = /^[\d/.-]+ ([a-z]{1,4}t)$/.exec(text) ?? [];
  if (zone) refuseZone(zone);
  const day = numericDay(text) ?? namedDay(text, today) ?? notADate();
  if (day[0] < 1970 || day[0] > 9999) refuse(`No run can be of the year ${day[0]}.`);
  if (iso(...utcDayOf(new Date(utcOf(day)))) !== iso(...day)) refuse("There is no such day in the calendar.");
  return day;
}

/** Splits off a leading day of the week, as its number from Sunday. */
function splitWeekday(text: string): { weekday?: number; rest: string } {
  const [start = "", word = ""] = /^([a-z]{3,})\.?,?(?: |$)/.exec(text) ?? [];
  const weekday = word ? WEEKDAYS.findIndex((name) => name.startsWith(word)) : -1;
  return weekday < 0 ? { rest: text } : { weekday, rest: text.slice(start.length) };
}

/** Refuses a time that a change of the clocks has skipped or repeated. */
function localTime(wallClock: number): number {
  const offsets = new Set([localOffsetAt(wallClock - DAY), localOffsetAt(wallClock + DAY)]);
  const [time, other] = [...offsets]
    .filter((each) => localOffsetAt(wallClock - each) === each)
    .map((each) => wallClock - each);
  if (time !== undefined && other === undefined) return time;
  const cause = time === undefined ? "skipped" : "repeated";
  return refuse(`A change of the clocks ${cause} that time here: add an offset, such as +01:00.`);
}

function epochTime(text: string, now: number): number {
  const time = Number(text.replace("@", "")) * (text.length < 13 ? SECOND : 1);
  // 2026031409 is an hour of a day, and as seconds it is in 2034.
  if (time > now + YEAR && !text.startsWith("@")) {
    refuse(`Counted from 1970, it is in ${new Date(time).getFullYear()}: write a date, such as 2026-03-14 09:30.`);
  }
  return time;
}

function calendarTime(text: string, now: number): number {
  const [, dated = text, zoneName] = /^(.*) \(([a-z ]+)\)$/.exec(text) ?? [];
  const { weekday, rest } = splitWeekday(dated);
  const match = CLOCK.exec(rest);
  const clock = match ? clockOf(match) : undefined;
  // JavaScript prints a zone's name after its offset. Without the offset, the name would have to decide.
  if (zoneName && clock?.offsetMs === undefined) refuseZone(zoneName);
  if (/^\d\d?:\d\d ?- ?\d\d:\d\d$/.test(rest)) refuse("It could be a range or a time with an offset: give a date too.");

  const dayText = tidy(rest.replace(CLOCK, " "));
  const today = utcDayOf(new Date(now + (clock?.offsetMs ?? localOffsetAt(now))));
  if (weekday !== undefined && dayText === "") {
    const daysAgo = (new Date(utcOf(today)).getUTCDay() - weekday + 7) % 7;
    refuse(
      `It could be of any week: give a date, such as ${iso(...utcDayOf(new Date(utcOf(today) - daysAgo * DAY)))}.`,
    );
  }
  const day = dayOf(dayText, today);
  const actual = new Date(utcOf(day)).getUTCDay();
  if (weekday !== undefined && weekday !== actual) refuse(`${iso(...day)} is a ${WEEKDAYS[actual]}.`);
  const [year, month, date] = day;
  if (!clock) return new Date(year, month - 1, date).getTime();
  const wallClock = Date.UTC(year, month - 1, date, ...clock.parts);
  return (clock.offsetMs === undefined ? localTime(wallClock) : wallClock - clock.offsetMs) + clock.ms;
}

/** Milliseconds since 1970. A date without a time is the start of that day, and one without a zone is local. */
export function parseTime(typed: string, now: number): number {
  const text = tidy(typed);
  if (text === "") notADate();
  if (text === "now") return now;
  if (/^@?\d{10}(\d{3})?$/.test(text)) return epochTime(text, now);
  if (/^(19|20)\d\d$/.test(text)) refuse(`It could be a year or an amount: write ${text}-01-01, or add a unit.`);
  const elapsed = durationIn(typed);
  if (elapsed === undefined) return calendarTime(text, now);
  return elapsed <= now ? now - elapsed : refuse("That is before 1970.");
}
