import fc from "fast-check";
import { expect, test } from "vitest";
import { applyChain, diff } from "../../src/langgraph/delta.js";
import { cases } from "../support/kit.js";
import { noise } from "./kit.js";

const addedBytes = (pieces) => pieces.reduce((sum, piece) => sum + (Buffer.isBuffer(piece) ? piece.length : 0), 0);

test("a chain of deltas gives back each version", () => {
  const edit = fc.record({ at: fc.nat(), cut: fc.nat(400), add: fc.nat(400), from: fc.option(fc.nat()) });
  const property = fc.property(fc.array(fc.array(edit, { maxLength: 4 }), { minLength: 1 }), (versions) => {
    let text = noise(0, 2000);
    const chain = [[Buffer.from(text)]];
    for (const edits of versions) {
      const base = Buffer.from(text);
      for (const { at, cut, add, from } of edits) {
        const start = at % (text.length + 1);
        const added = from === null ? noise(at, add) : text.slice(from % (text.length + 1)).slice(0, add);
        text = text.slice(0, start) + added + text.slice(start + cut);
      }
      chain.push(diff(base, Buffer.from(text)));
      expect(applyChain(chain).toString()).toBe(text);
    }
  });
  fc.assert(property, cases(100));
});

const [A, B, C] = [1, 2, 3].map((seed) => noise(seed, 100_000));

test.each([
  ["an append", `[${A}]`, `[${A}new]`],
  ["a sliding window", `[old${A}]`, `[${A}new]`],
  ["changes at both ends and between", `1${A}1${B}1`, `2${A}2${B}2`],
  ["a reordering", A + B + C, C + A + B],
  ["a change in a long run of one byte", `1${"x".repeat(100_000)}1`, `22${"x".repeat(100_000)}22`],
])("%s takes only the new bytes, and less than a block more", (_, base, target) => {
  const delta = diff(Buffer.from(base), Buffer.from(target));
  expect(applyChain([[Buffer.from(base)], delta]).toString()).toBe(target);
  expect(addedBytes(delta)).toBeLessThan(64);
});
