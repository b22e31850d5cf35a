import fc from "fast-check";
import { expect, test } from "vitest";
import { copyPlain } from "../../src/core/data/plain-copy.ts";
import { cases } from "../support/kit.js";

const key = fc.oneof(fc.string(), fc.constantFrom("__proto__", "toJSON", "0", "7"));
const odd = { withBoxedValues: true, withDate: true, withMap: true, withNullPrototype: true, withSparseArray: true };

test("a copy, where there is one, is what a round trip through JSON gives", () => {
  let copies = 0;
  const values = fc.oneof(fc.object(), fc.object({ key }), fc.object({ key, ...odd }));
  const property = fc.property(values, (value) => {
    const copy = copyPlain(value);
    if (copy === undefined) return;
    copies++;
    expect(copy).toStrictEqual(JSON.parse(JSON.stringify(value)));
    expect(JSON.stringify(copy)).toBe(JSON.stringify(value));
  });
  fc.assert(property, cases(500));
  expect(copies).toBeGreaterThan(100);
});

test("a copy shares no object with its source", () => {
  const source = { list: [{ n: 1 }] };
  const copy = copyPlain(source);
  source.list[0].n = 2;
  expect(copy).toEqual({ list: [{ n: 1 }] });
});
