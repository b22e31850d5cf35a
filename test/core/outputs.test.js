import fc from "fast-check";
import { expect, test } from "vitest";
import { SCAN_BYTES } from "../../src/core/data/range-reads.ts";
import { pageReader } from "../../src/core/outputs/paging.ts";
import { planAppend } from "../../src/core/outputs/truncate.ts";
import { cases } from "../support/kit.js";

function over(bytes, reads) {
  let step = reads.next();
  while (!step.done) step = reads.next(bytes.subarray(step.value[0], step.value[0] + step.value[1]));
  return step.value;
}
const page = (bytes, options) => over(bytes, pageReader(options)(bytes.length));
const edited = (bytes, { keep, add }) => Buffer.concat([bytes.subarray(0, keep), add]);

const texts = (maxLength) =>
  fc.string({ unit: fc.constantFrom("a", "b", "\n", "é", "€", "😀", "\ufeff"), maxLength, size: "max" });
const junk = fc.array(fc.constantFrom(0x41, 0x0a, 0x80, 0x9f, 0xbf, 0xc0, 0xc3, 0xe0, 0xed, 0xf0, 0xf4, 0xff), {
  maxLength: 60,
  size: "max",
});
const limits = fc.integer({ min: 64, max: 200 });

function expectHeadAndTail(stored, whole, limit) {
  expect(stored.length).toBeLessThanOrEqual(limit);
  if (whole.length <= limit) return expect(stored).toEqual(whole);
  const [, head, omitted, tail] = /^(.+)\n\[\.\.\. (\d+) bytes omitted \.\.\.\]\n(.+)$/s.exec(stored.toString());
  expect(whole.toString().startsWith(head) && whole.toString().endsWith(tail)).toBe(true);
  expect(Buffer.byteLength(head + tail) + Number(omitted)).toBe(whole.length);
}

test("pages joined together equal the output, whatever its bytes, and none is longer than asked", () => {
  const contents = fc.oneof(texts(60), junk).map((content) => Buffer.from(content));
  const property = fc.property(contents, fc.integer({ min: 1, max: 9 }), (bytes, maxBytes) => {
    let joined = "";
    for (let offset = 0; offset !== undefined; ) {
      const { text, nextOffset, size } = page(bytes, { offset, maxBytes });
      expect((nextOffset ?? size) - offset).toBeLessThanOrEqual(Math.max(maxBytes, 4));
      if (maxBytes >= 4 && !text.includes("\ufffd")) expect(Buffer.byteLength(text)).toBeLessThanOrEqual(maxBytes);
      joined += text;
      offset = nextOffset;
    }
    expect(joined).toBe(bytes.toString());
  });
  fc.assert(property, cases(1000));
});

test("a page by line or from the tail starts where that line does, also across the pieces of a scan", () => {
  const padding = fc.oneof(fc.constant(0), fc.integer({ min: SCAN_BYTES - 30, max: SCAN_BYTES }));
  const property = fc.property(texts(20), padding, texts(20), fc.nat(8), (before, pad, after, count) => {
    const text = before + "x".repeat(pad) + after;
    const lines = text.match(/[^\n]*\n|[^\n]+/g) ?? [];
    const bytes = Buffer.from(text);
    expect(page(bytes, { line: count + 1 }).text === lines.slice(count).join("")).toBe(true);
    expect(page(bytes, { tail: count }).text === lines.slice(Math.max(0, lines.length - count)).join("")).toBe(true);
  });
  fc.assert(property, cases(200));
});

test("appends keep the head and the tail, and count every byte left out", () => {
  const property = fc.property(texts(150), fc.array(texts(60), { maxLength: 20 }), limits, (first, more, limit) => {
    let whole = Buffer.from(first);
    let stored = over(Buffer.alloc(0), planAppend(0, whole, limit)).add;
    for (const data of more.map((text) => Buffer.from(text))) {
      const edit = over(stored, planAppend(stored.length, data, limit));
      [stored, whole] = [edited(stored, edit), Buffer.concat([whole, data])];
      expect(edit.truncated).toBe(whole.length > limit);
      expectHeadAndTail(stored, whole, limit);
    }
  });
  fc.assert(property, cases(500));
});

test("appending for ever rewrites no more than a few bytes for each one appended", () => {
  const data = Buffer.from("0123456789");
  let [stored, rewritten] = [Buffer.alloc(0), 0];
  for (let count = 0; count < 10_000; count++) {
    const edit = over(stored, planAppend(stored.length, data, 4096));
    stored = edited(stored, edit);
    if (edit.add !== data) rewritten += stored.length;
  }
  expect(rewritten / (10_000 * data.length)).toBeLessThan(3.2);
});
