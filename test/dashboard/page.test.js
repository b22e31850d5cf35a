// The parts of the page that need no browser.
import { expect, test } from "vitest";
import { piecesOf } from "../../src/dashboard/page/ansi.js";
import { timeScale } from "../../src/dashboard/page/time-scale.js";
import { edgesOf, PERIODS, periodFor } from "../../src/dashboard/periods.js";
import { DAY } from "../support/kit.js";

const textOf = (output) =>
  piecesOf(output)
    .map(({ text }) => text)
    .join("");

test("named, numbered and true colours last until they are reset", () => {
  const looks = piecesOf("\x1b[1;31ma\x1b[22mb\x1b[38;5;196;48;2;1;2;3mc\x1b[md").map(({ look }) => look);
  expect(looks).toEqual([
    { color: "var(--ansi-1)", fontWeight: "700" },
    { color: "var(--ansi-1)" },
    { color: "rgb(255,0,0)", backgroundColor: "rgb(1,2,3)" },
    {},
  ]);
});

test("other escapes go, a link keeps its text, and a redrawn line its last state", () => {
  expect(textOf("\x1b[2K\x1b]8;;https://a.test\x07link\x1b]8;;\x1b\\ \x1b(Bend\x1b")).toBe("link end");
  expect(textOf("10%\r50%\r100%\r\x1b[K\r\nnext\r\n")).toBe("100%\nnext\n");
});

test("a day's wait leaves most of the axis to the work, and a short one is drawn as it is", () => {
  const { placeOf, timeAt, folds } = timeScale(
    [0, DAY + 8000],
    [
      [0, 4000],
      [DAY + 4000, DAY + 8000],
    ],
  );
  expect([4000, DAY + 4000].map(placeOf)).toEqual([0.4, 0.6]);
  expect([0, 0.2, 1].map(timeAt)).toEqual([0, 2000, DAY + 8000]);
  expect(folds).toEqual([[4000, DAY + 4000]]);
  expect(timeScale([0, 10_000], [[0, 8000]]).placeOf(5000)).toBe(0.5);
});

test.each(PERIODS)("the bars of $name rise, and cover the period up to now", (period) => {
  const now = Date.UTC(2026, 2, 31, 13, 47, 5);
  const edges = edgesOf(period, now);
  expect(edges).toEqual([...new Set(edges)].sort((a, b) => a - b));
  expect(edges[0]).toBeLessThanOrEqual(now - period.lengthMs);
  expect(edges.at(-1)).toBeLessThanOrEqual(now);
});

test("the first period shows a store's runs, however new or old they are", () => {
  const nameFor = (oldestDays, newestDays) => periodFor(-oldestDays * DAY, -newestDays * DAY, 0).name;
  expect([nameFor(0.01, 0), nameFor(90, 0), nameFor(90, 3), nameFor(900, 800)]).toEqual(["1h", "24h", "7d", "1y"]);
});
