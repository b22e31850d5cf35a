import fc from "fast-check";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { duration, size, timestamp } from "../../src/admin/format.js";
import { parsePayload } from "../../src/admin/payload.js";
import {
  orNoLimit,
  parseCount,
  parseDuration,
  parseLabel,
  parseSize,
  parseStatuses,
  withoutBareM,
} from "../../src/cli/amounts.js";
import { parseTime } from "../../src/cli/dates.js";
import { hidePasswords } from "../../src/cli/passwords.js";
import { clip, json, rulerFor, safe, safeLines } from "../../src/cli/text.js";
import { cases, DAY, MINUTE } from "../support/kit.js";

beforeAll(() => void vi.stubEnv("TZ", "Asia/Tokyo"));
afterAll(() => void vi.unstubAllEnvs());

const NOW = Date.parse("2026-03-20T12:00:00+09:00");

test.each([
  ["2026-03-20T10:00+09:00", ["2h", "2H", " 2 hours ago", "120m", "1h60min", "２ｈ", "10:00", "10am", "today 10:00"]],
  ["2026-03-13T12:00+09:00", ["7d", "1w", "7 Days", "1773370800", "1773370800000", "@1773370800"]],
  ["2026-03-19T00:00+09:00", ["yesterday", "YESTERDAY 12am", "19 March"]],
  ["2025-12-24T00:00+09:00", ["Dec 24", "24th of December"]],
  ["2026-03-03T00:00+09:00", ["03/03/2026"]],
  [
    "2026-03-14T00:00+09:00",
    [
      "2026-03-14",
      "2026/3/14",
      "20260314",
      "14.3.2026",
      "3/14/2026",
      "14 Mar 2026",
      "March 14th, 2026",
      "14-MAR-2026",
      "2026年3月14日",
    ],
  ],
  [
    "2026-03-14T21:30+09:00",
    [
      "2026-03-14 21:30",
      "2026-03-14T12:30:00.000Z",
      "2026-03-14t07:30-05:00",
      "2026-03-14 13:30:00 +0100",
      "3/14/2026, 9:30:00\u202fPM",
      "Sat, 14 Mar 2026 12:30:00 GMT",
      "Sat Mar 14 12:30:00 UTC 2026",
      "Sat Mar 14 2026 21:30:00 GMT+0900 (Japan Standard Time)",
    ],
  ],
])("every spelling of %s gives that moment", (moment, spellings) => {
  for (const text of spellings) expect([text, parseTime(text, NOW)]).toEqual([text, Date.parse(moment)]);
});

test.each([
  ["03/04/2026", "write 2026-04-03 or 2026-03-04"],
  ["14/03/26", "which part is the year"],
  ["14 Mar 26", "which part is the year"],
  ["2026-02-30", "no such day"],
  ["13/13/2026", "no such day"],
  ["2026-03-14 25:00", "no such time"],
  ["2026-03-14 09:00 CST", "time zone"],
  ["Sat Mar 14 12:30:00 IST 2026", "time zone"],
  ["2026-03-14 09:30 (JST)", "time zone"],
  ["2026-03-14 09:30+25:00", "no such time zone"],
  ["2026-03-14T09:30Z+01:00", "no such time zone"],
  ["Monday 09:00", "such as 2026-03-16"],
  ["Friday 14 Mar 2026", "is a saturday"],
  ["month 09:00", "Give a time ago"],
  ["2026-03-1 09:305", "Give a time ago"],
  ["09:30-10:00", "a range"],
  ["20266-03-14", "the year 20266"],
  ["2026031409", "in 2034"],
  ["1y6m", "minutes or months"],
  ["6m2d", "minutes or months"],
  ["6M", "minutes or months"],
  ["2h 2h", "twice"],
  ["1,5h", "comma"],
  ["500y", "before 1970"],
  ["7", "no unit"],
  ["2026", "a year or an amount"],
  ["job 7", "Give a time ago"],
  ["-2h", "Give a time ago"],
  ["", "Give a time ago"],
])("the time %j is refused with its cause", (text, cause) => {
  expect(() => parseTime(text, NOW)).toThrow(cause);
});

test("a day and a fraction are those of the time that was typed", () => {
  const early = Date.parse("2026-03-20T02:00+09:00");
  expect(parseTime("yesterday 09:00 UTC", early)).toBe(Date.parse("2026-03-18T09:00Z"));
  expect(parseTime("2026-03-14T12:30:00.1235Z", NOW)).toBe(Date.parse("2026-03-14T12:30:00.123Z") + 0.5);
});

test("a local time that a change of the clocks skipped or repeated is refused", () => {
  vi.stubEnv("TZ", "Europe/Berlin");
  onTestFinished(() => void vi.stubEnv("TZ", "Asia/Tokyo"));
  expect(() => parseTime("2026-03-29 02:30", NOW)).toThrow("skipped");
  expect(() => parseTime("2025-10-26 02:30", NOW)).toThrow("repeated");
  expect(parseTime("2026-03-29 03:30", NOW)).toBe(Date.parse("2026-03-29T03:30+02:00"));
});

test("a payload is read as JSON reads it, if that loses nothing", () => {
  const fits = (value) => typeof value !== "number" || Math.abs(value) < 2 ** 53 || Math.abs(value) >= 1e21;
  const check = (value) => {
    const text = JSON.stringify(value, (_, field) => (fits(field) ? field : 0), 1);
    expect(parsePayload(text)).toEqual(JSON.parse(text));
  };
  fc.assert(fc.property(fc.jsonValue(), check), cases(300));
  expect(parsePayload('[{"a":{"a":1},"b":"a"},{"a":1.50},0.10000000000000001,0e5]')).toHaveLength(4);
});

test("a time that the command prints can be typed back", () => {
  const times = fc.integer({ min: 0, max: 4e12 });
  fc.assert(
    fc.property(times, (time) => parseTime(timestamp(time, true), NOW) === time),
    cases(200),
  );
});

test("sizes, counts and lengths of time are read in their usual spellings", () => {
  expect(["10GB", "10 gb", "10G", "10000MB", "0.01TB"].map(parseSize)).toEqual(Array(5).fill(1e10));
  expect(["2GiB", "512 B", "1.5kB"].map(parseSize)).toEqual([2 ** 31, 512, 1500]);
  expect(["1000", "1,000", "1_000", " 1 000 "].map(parseCount)).toEqual(Array(4).fill(1000));
  expect(["90s", "1.5 min", "6mo", "1y"].map(parseDuration)).toEqual([90_000, 90_000, 180 * DAY, 365 * DAY]);
  expect([999, 1000, 999_960, 1e10].map(size)).toEqual(["999 B", "1.0 kB", "1.0 MB", "10.0 GB"]);
  expect([7, 1250, 61 * MINUTE, 30 * DAY].map((ms) => duration(ms))).toEqual(["7ms", "1.2s", "1h1m", "30d"]);
});

test.each([
  [parseSize, "10", "no unit"],
  [parseSize, "1,500GB", "comma"],
  [parseSize, "-1GB", "Give a size"],
  [parseCount, "1.000", "whole number"],
  [parseSize, "1.500MB", "decimals or thousands"],
  [orNoLimit(parseSize), "0GB", "no limit"],
  [parsePayload, '{"ok":true,"\\u006fk":false}', "twice"],
  [parsePayload, '{"id":12345678901234567890}', "exactly"],
  [parsePayload, "[1e999]", "exactly"],
  [parsePayload, "1e-999", "exactly"],
  [parsePayload, "0.12345678901234567890123", "exactly"],
  [parseCount, "10²", "whole number"],
  [parseCount, "1e3", "whole number"],
  [parseDuration, "30", "no unit"],
  [withoutBareM, "6M", "minutes or months"],
  [parseStatuses, "faild", 'Did you mean "failed"?'],
  [parseStatuses, "complete", 'Did you mean "completed"?'],
  [parseStatuses, "done", "The statuses are running,"],
  [parseLabel, "env", "key=value"],
])("%o refuses %j with its cause", (parse, text, cause) => {
  expect(() => parse(text)).toThrow(cause);
});

test("statuses and labels add up over several uses", () => {
  expect(parseStatuses("FAILED, Blocked", ["failed", "paused"])).toEqual(["failed", "paused", "blocked"]);
  expect(JSON.stringify(parseLabel("__proto__=a=b", { env: "prod" }))).toBe('{"env":"prod","__proto__":"a=b"}');
});

const anyText = fc.string({
  unit: fc.oneof(fc.string({ unit: "binary", maxLength: 1 }), fc.constantFrom(..."\u001b[0m\u009b\r\n\u202e翻🚀")),
});

test("no text comes out with a control character, and JSON keeps its value", () => {
  const check = (text) => {
    expect(safe(text) + json(text) + safeLines(text).replace(/[\n\t]/g, "")).not.toMatch(/[\p{Cc}\u202e]/u);
    expect(JSON.parse(json(text))).toBe(text);
  };
  fc.assert(fc.property(anyText, check), cases(300));
});

test("text that is cut fits its width, and splits no character", async () => {
  const widthOf = await rulerFor(["翻"]);
  const cut = (text, width) => clip(text, width, widthOf);
  const fits = (text, width) => widthOf(cut(safe(text), width)) <= width;
  fc.assert(fc.property(anyText, fc.integer({ min: 1, max: 12 }), fits), cases(300));
  expect([cut("翻译文档", 8), cut("翻译文档", 6), cut("a👩‍👩‍👧bc", 4)]).toEqual(["翻译文档", "翻译…", "a👩‍👩‍👧…"]);
});

test.each([
  "postgres://me:s3@c/r et@db/app",
  "postgres:/me:s3cret@db",
  "postgres://db/app?Password=s3cret",
  "host=db password = 's3 cret'",
])("the password in %s is hidden", (text) => expect(hidePasswords(`unknown command '${text}'`)).not.toMatch(/s3|et/));
