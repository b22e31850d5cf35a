import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { isRunId, keyOf, newRunId, runIdOfKey } from "../../src/core/ids.js";
import { cases } from "../support/kit.js";

const runIds = fc.stringMatching(/^[aAbB._-]{1,4}$/).filter(isRunId);

test("an id made for any flow name is valid", () => {
  const names = fc.oneof(fc.string({ unit: "binary" }), fc.stringMatching(/^[a. ]{0,40}$/));
  fc.assert(
    fc.property(names, (name) => isRunId(newRunId(name))),
    cases(500),
  );
});

test("the ids of a large batch differ, even if all are made in one millisecond", () => {
  const clock = vi.spyOn(Date, "now").mockReturnValue(1_800_000_000_000);
  const ids = new Set();
  // With 24 random bits about a dozen would repeat. With 48, one test in a million sees a repeat.
  for (let made = 0; made < 20_000; made++) ids.add(newRunId("flow"));
  clock.mockRestore();
  expect(ids.size).toBe(20_000);
});

test("two ids never share a key, on a case-blind disk either, and a key gives its id back", () => {
  fc.assert(
    fc.property(runIds, runIds, (a, b) => {
      expect(keyOf(a).toLowerCase() === keyOf(b).toLowerCase()).toBe(a === b);
      expect(runIdOfKey(keyOf(a))).toBe(a);
    }),
    cases(1000),
  );
});
