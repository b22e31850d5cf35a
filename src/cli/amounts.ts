// Counts, sizes, lengths of time, statuses and labels as people type them.
import { InvalidArgumentError } from "commander";
import { messageOf } from "../admin/errors.js";
import { DAY, HOUR, MINUTE, SECOND } from "../admin/format.js";
import { parsePayload } from "../admin/payload.js";
import { STATUSES, type State, SUBSTATUSES } from "../admin/selection.js";
import { misuse } from "./failure.js";
import { didYouMean, json } from "./text.js";

export function refuse(...sentences: string[]): never {
  throw new InvalidArgumentError(sentences.join(" "));
}

/** Also turns full-width characters and odd spaces into plain ones. Normalising all of it would read 10² as 102. */
export const tidy = (text: string): string =>
  text
    .replace(/[\uff01-\uff5e]/g, (wide) => wide.normalize("NFKC"))
    .trim()
    .toLowerCase()
    .replace(/\s+/g, " ");

/** The parser of an option that may be repeated. Any other option is refused a second value. */
export const collect = (text: string, earlier: string[] = []): string[] => [...earlier, text];

const NO_LIMIT = /^(0|none|off|all|never|unlimited)$/;
const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`;

/** For a limit that can be 0. */
export const isLifted = (text: string): boolean => tidy(text) !== "0" && NO_LIMIT.test(tidy(text));

/** Lets an option take a word for "no limit", which is 0. */
export const orNoLimit =
  (parse: (text: string) => number) =>
  (text: string): number =>
    NO_LIMIT.test(tidy(text))
      ? 0
      : parse(text) || refuse("Zero would mean no limit: write none, or an amount above zero.");

export function parseCount(typed: string): number {
  const text = tidy(typed);
  const value = /^(\d+|\d{1,3}([,_ ]\d{3})+)$/.test(text) ? Number(text.replace(/\D/g, "")) : Number.NaN;
  return Number.isSafeInteger(value) ? value : refuse("Give a whole number, such as 20.");
}

export function parseInteger(typed: string): number {
  const text = tidy(typed);
  return text.startsWith("-") ? -parseCount(text.slice(1)) : parseCount(text);
}

export const oneOf =
  <T extends string>(...choices: T[]) =>
  (typed: string): T =>
    choices.find((choice) => choice === tidy(typed)) ?? refuse(`Give one of ${choices.join(", ")}.`);

function checkSeparators(text: string): void {
  if (/\d,\d/.test(text)) refuse("A comma could mark decimals or thousands: write 1.5 or 1500.");
  if (/(?<![\d.])[1-9]\d{0,2}\.\d\d0(?!\d)/.test(text))
    refuse("The point could mark decimals or thousands: write 1.5 or 1500.");
}

export function parseSize(typed: string): number {
  const text = tidy(typed);
  checkSeparators(text);
  if (/^[\d.]+$/.test(text)) refuse(`It has no unit: write ${text}MB or ${text}GB, or ${text}B for bytes.`);
  const [, amount, prefix, binary] = new RegExp(`^${NUMBER} ?(?:([kmgtp])(i)?b?|b|bytes?)$`).exec(text) ?? [];
  const bytes = Math.ceil(Number(amount) * (binary ? 1024 : 1000) ** (prefix ? "kmgtp".indexOf(prefix) + 1 : 0));
  return Number.isSafeInteger(bytes) ? bytes : refuse("Give a size, such as 500MB, 10GB or 2GiB.");
}

const TIME_UNITS: [RegExp, number][] = [
  [/^(ms|millisecond)s?$/, 1],
  [/^(s|secs?|seconds?)$/, SECOND],
  [/^(m|mins?|minutes?)$/, MINUTE],
  [/^(h|hrs?|hours?)$/, HOUR],
  [/^(d|days?)$/, DAY],
  [/^(w|wks?|weeks?)$/, 7 * DAY],
  [/^(mos?|months?)$/, 30 * DAY],
  [/^(y|yrs?|years?)$/, 365 * DAY],
];

const refuseBareM = (amount: string): never =>
  refuse(`"m" could be minutes or months: write ${amount}min or ${amount}mo.`);

/** In milliseconds, or undefined if the text is something else. */
export function durationIn(typed: string): number | undefined {
  const text = tidy(typed).replace(/ ago$/, "");
  if (/^\d{1,4}(\.\d+)?$/.test(text)) refuse(`It has no unit: write ${text}s, ${text}min, ${text}h or ${text}d.`);
  if (/^\d+,\d+ ?[a-z]+$/.test(text)) checkSeparators(text);
  const matches = [...text.matchAll(new RegExp(`${NUMBER} ?([a-z]+) ?`, "gy"))];
  const parts = matches.map(([, amount = "", unit = ""]) => ({
    amount,
    unit,
    ms: TIME_UNITS.find(([names]) => names.test(unit))?.[1] ?? Number.NaN,
  }));
  const total = parts.reduce((sum, { amount, ms }) => sum + Number(amount) * ms, 0);
  if (parts.length === 0 || matches.map(([whole]) => whole).join("") !== text || !Number.isFinite(total))
    return undefined;
  checkSeparators(text);
  for (const [slot, { amount, unit }] of parts.entries()) {
    // Months are as likely in 1y6m, in 6m2d, and in 6M.
    const isBesideLongUnit = parts.some(({ ms }, other) => ms > (other < slot ? DAY : MINUTE));
    if (unit === "m" && (isBesideLongUnit || (parts.length === 1 && /\d ?M/.test(typed)))) refuseBareM(amount);
  }
  if (new Set(parts.map(({ ms }) => ms)).size < parts.length) refuse("It has one unit twice.");
  return total;
}

export const parseDuration = (typed: string): number =>
  durationIn(typed) ?? refuse("Give a length of time, such as 90s, 2h or 7d.");

/** For what decides a change. Someone who types 6m may mean half a year, and would lose all but six minutes. */
export function withoutBareM(typed: string): string {
  const [, amount] = new RegExp(`^${NUMBER} ?m( ago)?$`).exec(tidy(typed)) ?? [];
  return amount ? refuseBareM(amount) : typed;
}

/** Such as 60/min, 100/10s or 5 per hour. */
export function parseRate(typed: string): { max: number; perMs: number } {
  const [, max, window] = /^(.+?)(?:\/| per )(.+)$/i.exec(typed.trim()) ?? [];
  if (!max || !window) refuse("Give a number and a length of time, such as 60/min or 100/10s.");
  return { max: parseCount(max), perMs: parseDuration(withoutBareM(/^ *[a-z]/i.test(window) ? `1${window}` : window)) };
}

export function parsePayloadArgument(text: string): unknown {
  try {
    return parsePayload(text);
  } catch (error) {
    throw misuse(messageOf(error), `In a shell, put single quotes around the whole: '{"by": "me"}' or '"yes"'`);
  }
}

/** The parser adds to the words of an earlier use of the option. */
const listOf =
  <T extends string>(choices: readonly T[]) =>
  (typed: string, earlier: T[] = []): T[] => {
    const words = tidy(typed)
      .replaceAll("canceled", "cancelled")
      .split(/ ?, ?| /)
      .map(
        (word) =>
          choices.find((choice) => choice === word) ??
          refuse(...didYouMean(word, choices), `The statuses are ${choices.join(", ")}.`),
      );
    return [...new Set([...earlier, ...words])];
  };

export const parseStatuses = listOf(STATUSES);
export const parseStates = listOf<State>([...STATUSES, ...SUBSTATUSES]);

export function parseLabel(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const at = text.indexOf("=");
  if (at < 0) refuse("Write a label as key=value.");
  const key = text.slice(0, at);
  const value = text.slice(at + 1);
  if (Object.hasOwn(earlier, key) && earlier[key] !== value) refuse(`No run has two values for ${json(key)}.`);
  return { ...earlier, [key]: value };
}
