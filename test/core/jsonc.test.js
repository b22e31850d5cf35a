import fc from "fast-check";
import { expect, test } from "vitest";
import { parseJsonc } from "../../src/core/data/jsonc.js";
import { cases } from "../support/kit.js";

const parse = (text) => parseJsonc(Buffer.from(text));
const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);

test("comments, trailing commas, CRLF and a byte-order mark change nothing", () => {
  const text = '\uFEFF// head\r\n{ "a": [1, 2,], /* b */ "url": "http://x/*y*/", "toString": null,\r\n}\r\n';
  expect(parse(text)).toStrictEqual({ ok: true, value: { a: [1, 2], url: "http://x/*y*/", toString: null } });
});

test("plain JSON gives the ordinary objects that JSON.parse gives", () => {
  fc.assert(
    fc.property(fc.json({ maxDepth: 5, stringUnit: "binary" }), (text) => {
      fc.pre(!text.includes("__proto__"));
      expect(parse(text).value).toEqual(JSON.parse(text));
    }),
    cases(300),
  );
  expect(Object.getPrototypeOf(parse('{"a":{}}').value.a)).toBe(Object.prototype);
});

test.each([
  ["an empty file", "", /value expected at the end/, 1, 1],
  ["only a comment", "// nothing\n", /value expected/, 2, 1],
  ["a cut-off file", '{"a": [1,\n 2', /close bracket expected/, 2, 3],
  ["a missing comma", '{\r\n  "a": 1\r\n  "b": 2\r\n}', /comma expected/, 3, 3],
  ["trailing junk", "{} {}", /end of file expected/, 1, 4],
  ["an open comment", "{} /* x", /end of comment/, 1, 4],
  ["single quotes", "{'a': 1}", /invalid symbol/, 1, 2],
  ["a repeated key", '{"a": 1,\n"b": {"a": 1}, "\\u0061": 2}', /"a" appears twice/, 2, 16],
  ["a __proto__ key", '{"__proto__": {"x": 1}}', /__proto__/, 1, 2],
  ["a number that overflows", "[1e999]", /too large/, 1, 2],
  ["UTF-16", Buffer.from("\uFEFF{}", "utf16le"), /not UTF-8/, 1, 1],
])("%s is refused, with its place", (_name, text, detail, line, column) => {
  expect(parse(text)).toEqual({ ok: false, detail: expect.stringMatching(detail), line, column, tooDeep: false });
});

test("200 levels are read, and any more are refused before the stack overflows", () => {
  expect(parse(nested(200)).ok).toBe(true);
  for (const depth of [201, 1_000_000]) expect(parse(nested(depth))).toMatchObject({ tooDeep: true, column: 201 });
});

test("a failure carries no control character from the file", () => {
  expect(parse("\u001b[2J\u009b").detail).not.toMatch(/\p{Cc}/u);
});
