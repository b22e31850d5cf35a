// When a schedule fires, across clock changes and with a clock that jumps.
import { describe, expect, test } from "vitest";
import { firing, scheduleDueAt, setting } from "../../src/core/queue/schedules.ts";
import { ticksOf } from "../../src/os/cron.ts";

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;

/** One schedule in memory, which a worker looks at whenever `look` is called. */
function scheduleAt(start, options) {
  const runs = new Map();
  let stored;
  function change(step, now, isUnfinished = false) {
    const answer = function* (value) {
      yield* [];
      return value;
    };
    const enqueue = ({ create, schedule }) =>
      answer(runs.has(create.run.runId) || runs.set(create.run.runId, schedule.tick));
    stored = step(stored, { now, ticksOf, isUnfinished: () => answer(isUnfinished), enqueue }).next().value;
  }
  const set = (now, given) => change(setting("s", given, ticksOf), now);
  set(Date.parse(start), { run: { flowName: "f" }, ...options });
  return {
    set,
    look: (now, isUnfinished) => change(firing, now, isUnfinished),
    get stored() {
      return stored;
    },
    get ticks() {
      return [...runs.values()].map((tick) => new Date(tick).toISOString().slice(5, 16));
    },
  };
}

describe.each([1, 7, 50])("a worker that looks every %d minutes", (minutes) =>
  test.each([
    ["a skipped hour", "30 2 * * *", "Europe/Berlin", "2027-03-27", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]],
    ["a repeated hour", "30 2 * * *", "Europe/Berlin", "2027-10-30", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]],
    [
      "a repeated hour in America",
      "30 1 * * *",
      "America/New_York",
      "2027-11-06",
      ["11-06T05:30", "11-07T05:30", "11-08T06:30"],
    ],
    [
      "a skipped half hour",
      "15 2 * * *",
      "Australia/Lord_Howe",
      "2027-10-01",
      ["10-01T15:45", "10-02T15:30", "10-03T15:15"],
    ],
    [
      "a repeated half hour",
      "45 1 * * *",
      "Australia/Lord_Howe",
      "2027-04-02",
      ["04-02T14:45", "04-03T14:45", "04-04T15:15"],
    ],
    ["an offset of 5:45", "0 9 * * *", "Asia/Kathmandu", "2027-01-01", ["01-01T03:15", "01-02T03:15", "01-03T03:15"]],
    [
      "a list of hours in spring",
      "30 2,14 * * *",
      "America/New_York",
      "2027-03-13",
      ["03-13T07:30", "03-13T19:30", "03-14T07:00", "03-14T18:30", "03-15T06:30", "03-15T18:30"],
    ],
  ])("fires each tick once across %s", (_, cron, timeZone, start, expected) => {
    const schedule = scheduleAt(start, { cron, timeZone });
    for (let now = Date.parse(start); now < Date.parse(start) + 72 * HOUR; now += minutes * MINUTE) schedule.look(now);
    expect(schedule.ticks).toEqual(expected);
  }),
);

const START = "2027-01-01T00:00:30Z";
const at = (hours) => Date.parse(START) + hours * HOUR;
const HOURLY = { cron: "0 * * * *" };

test.each([
  ["latest", 3.5, ["01-01T03:00"]],
  ["all", 3.5, ["01-01T01:00", "01-01T02:00", "01-01T03:00"]],
  ["none", 3.5, []],
  ["none", 3, ["01-01T03:00"]],
])("with missed: %s, a clock that jumps %d hours ahead fires %j", (missed, hours, expected) => {
  const schedule = scheduleAt(START, { ...HOURLY, missed });
  schedule.look(at(hours));
  expect([schedule.ticks, schedule.stored.nextAt]).toEqual([expected, Date.parse("2027-01-01T04:00Z")]);
});

test("ten years of missed seconds make a bounded number of runs, the latest", () => {
  const schedule = scheduleAt(START, { cron: "* * * * * *", missed: "all" });
  schedule.look(at(87_600));
  expect([schedule.ticks.length, schedule.stored.lastAt]).toEqual([100, at(87_600)]);
});

test("a clock that is set back a little repeats no tick", () => {
  const schedule = scheduleAt(START, HOURLY);
  for (const hours of [1, 2, 0.5, 1, 2]) {
    if (hours < 1) expect(scheduleDueAt(schedule.stored, at(hours))).toBe(Date.parse("2027-01-01T03:00Z"));
    schedule.look(at(hours));
  }
  expect(schedule.ticks).toEqual(["01-01T01:00", "01-01T02:00"]);
});

test("a clock that was a month ahead does not silence the schedule for a month", () => {
  const schedule = scheduleAt(START, HOURLY);
  for (const hours of [744, 0.5, 1]) schedule.look(at(hours));
  expect(schedule.ticks).toEqual(["02-01T00:00", "01-01T01:00"]);
});

test.each([
  ["skip", 1],
  ["queue", 2],
  ["allow", 2],
])("with overlap: %s, two ticks of a slow flow make %d runs", (overlap, count) => {
  const schedule = scheduleAt(START, { ...HOURLY, overlap });
  for (const hours of [1, 2]) schedule.look(at(hours), true);
  expect(schedule.ticks.length).toBe(count);
});

test("setting a schedule again loses no tick and lifts no pause, and a pause leaves no ticks behind", () => {
  const schedule = scheduleAt(START, HOURLY);
  const same = { ...HOURLY, run: { flowName: "f" } };
  const { stored } = schedule;
  schedule.set(at(1.5), same);
  expect(schedule.stored).toBe(stored);
  schedule.look(at(1.5));
  schedule.set(at(1.5), { paused: true });
  schedule.set(at(2.5), same);
  schedule.look(at(2.5));
  schedule.set(at(3.5), { paused: false });
  for (const hours of [3.5, 4]) schedule.look(at(hours));
  expect(schedule.ticks).toEqual(["01-01T01:00", "01-01T04:00"]);
});
