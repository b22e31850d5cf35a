import fc from "fast-check";
import { expect, test } from "vitest";
import { metricsOverTime, withAddition } from "../../src/core/queue/metrics-history.ts";
import { stateFlaw } from "../../src/core/queue/state.ts";
import { cases, DAY, MINUTE } from "../support/kit.js";

const added = (additions, state = {}) =>
  additions.reduce((before, [at, add]) => withAddition(before, add, at, 0), state);
const split = (state) => metricsOverTime({ ...state, createdAt: 0, updatedAt: Infinity });

test("additions within a quarter of an hour count as one, and later ones for their own time", () => {
  const state = added([
    [MINUTE, { usd: 1, tokens: 5 }],
    [2 * MINUTE, { usd: 2 }],
    [DAY, { usd: 4, calls: 0 }],
  ]);
  expect(split(state)).toEqual([
    { at: 2 * MINUTE, metrics: { usd: 3, tokens: 5 } },
    { at: DAY, metrics: { usd: 4, calls: 0 } },
  ]);
});

test("metrics that were stored without a time stay with the run's creation", () => {
  expect(split(added([[DAY, { usd: 1 }]], { metrics: { usd: 100 } }))).toEqual([
    { at: 0, metrics: { usd: 100 } },
    { at: DAY, metrics: { usd: 1 } },
  ]);
});

test("after a year of hourly additions, each of the last days still has about its own", () => {
  const hours = Array.from({ length: 365 * 24 }, (_, hour) => [hour * 60 * MINUTE, { usd: 1 }]);
  const additions = split(added(hours));
  const since = (day) => additions.reduce((sum, { at, metrics }) => sum + (at >= day * DAY ? metrics.usd : 0), 0);
  for (const days of [1, 7, 30]) {
    expect(since(365 - days)).toBeGreaterThanOrEqual(24 * days);
    expect(since(365 - days)).toBeLessThan(24 * days * 1.15);
  }
});

test("the history stays within its limit, adds up, and never moves an old amount to the newest period", () => {
  const addition = fc.tuple(fc.integer({ min: -DAY, max: 9 * DAY }), fc.integer({ min: 1, max: 64 }));
  const property = fc.property(fc.array(addition, { maxLength: 120, size: "max" }), (steps) => {
    const ones = (count) => Object.fromEntries(Array.from({ length: count }, (_, n) => [`m${n}`, 1]));
    let now = 0;
    const additions = steps.map(([wait, names]) => {
      now += wait;
      return [now, ones(names)];
    });
    const state = added([...additions, [2000 * DAY, { m0: 1 }]]);
    expect(stateFlaw(state)).toBeUndefined();
    expect(split(state).reduce((sum, { metrics }) => sum + (metrics.m0 ?? 0), 0)).toBe(steps.length + 1);
    expect(split(state).at(-1)).toEqual({ at: 2000 * DAY, metrics: { m0: 1 } });
  });
  fc.assert(property, cases(30));
});
