import vm from "node:vm";
import fc from "fast-check";
import { expect, test } from "vitest";
import { capture, encodeJson, measure } from "../../src/core/data/encode.ts";
import { errorText } from "../../src/core/data/error-data.ts";
import { stringBytes } from "../../src/core/data/json-size.ts";
import { MAX_DEPTH, MIB } from "../../src/core/limits.ts";
import { encodeRun } from "../../src/core/runs/encode.ts";
import { cases, codeOf } from "../support/kit.js";

const terms = (maxBytes = MIB, indented = false) => ({ what: "the value", maxBytes, indented });
const stored = (value) => JSON.parse(encodeJson(value, terms()));
const nest = (levels, wrap = (inner) => [inner]) => Array.from({ length: levels }).reduce(wrap, 0);

function lossesIn(value) {
  const messages = [];
  encodeJson(value, terms(), (message) => messages.push(message));
  return messages.join("\n");
}

const key = fc.oneof(fc.string({ unit: "binary" }), fc.constantFrom("__proto__", "toJSON", "constructor", "0", "7"));
const odd = { withBoxedValues: true, withDate: true, withMap: true, withNullPrototype: true, withSparseArray: true };
const leaves = [
  fc.constantFrom(undefined, null, () => 1, Symbol("s"), "\ud800", '\0"\\\n', { toJSON: (name) => name }),
  fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  ...[fc.boolean(), fc.double(), fc.string({ unit: "binary" })],
];
const values = fc.oneof(
  fc.object(),
  fc.object({ key, values: leaves }),
  fc.object({ key, ...odd, withTypedArray: true }),
);

test("a captured value is what a round trip through JSON gives", () => {
  const property = fc.property(values, (value) => {
    const { data } = capture(value, terms(Infinity));
    expect(JSON.stringify(data)).toBe(JSON.stringify(value));
    expect(data).toEqual(JSON.parse(JSON.stringify(value)));
  });
  fc.assert(property, cases(300));
});

test("a value passes a limit of its exact size and no lower one, compact or indented", () => {
  const property = fc.property(values, fc.boolean(), fc.constantFrom(measure, capture), (value, indented, check) => {
    const [compact, wide] = [0, 2].map((indent) => Buffer.byteLength(JSON.stringify(value, null, indent)));
    const size = indented ? wide : compact;
    expect(check(value, terms(size, indented)).padding).toBe(wide - compact);
    expect(codeOf(() => check(value, terms(size - 1, indented)))).toBe("LIMIT_EXCEEDED");
  });
  fc.assert(property, cases(300));
});

test("a character that lies across two pieces of a long string is counted once", () => {
  for (const text of ["😀".repeat(70_000), `a${"😀".repeat(70_000)}`, "\ud800".repeat(70_000)]) {
    expect(stringBytes(text)).toBe(Buffer.byteLength(JSON.stringify(text)));
  }
});

test.each([0, MIB])("a captured value with %i more characters shares no object with its source", (length) => {
  const source = { text: "x".repeat(length), list: [{ n: 1 }] };
  const { data } = capture(source, terms(2 * MIB));
  source.list[0].n = 2;
  expect(data.list).toEqual([{ n: 1 }]);
});

test("a caller may nest up to the limit, and a stored run that is deeper can still be written", () => {
  for (const wrap of [(inner) => [inner], (inner) => ({ inner })]) {
    expect(encodeJson(nest(MAX_DEPTH, wrap), terms())).toBe(JSON.stringify(nest(MAX_DEPTH, wrap)));
    expect(() => capture(nest(MAX_DEPTH + 1, wrap), terms())).toThrow(/nested over 2500 levels/);
  }
  expect(encodeRun({ runId: "a", data: nest(MAX_DEPTH + 100) }).length).toBeGreaterThan(MIB);
});

test("what JSON refuses is named by its path", () => {
  const loop = { steps: [{}] };
  loop.steps[0].back = loop;
  expect(() => stored({ loop })).toThrow("loop.steps[0].back is a circular reference");
  expect(() => stored({ usage: { "in tokens": 1n } })).toThrow('usage["in tokens"] is a BigInt');
});

test.each([
  ["new Map([[1, 2]])", "a Map"],
  ["new (class extends Set { own = 1 })([1])", "a Set"],
  ["NaN", "NaN"],
  ["new Number(-Infinity)", "-Infinity"],
  ["new Date('never')", "an invalid Date"],
  ["/x/", "a RegExp"],
  ["Promise.resolve(1)", "a Promise"],
  ["new ArrayBuffer(4)", "an ArrayBuffer"],
])("%s is stored as JSON has it, and named, whichever realm made it", (source, kind) => {
  for (const made of [vm.runInThisContext(source), vm.runInNewContext(source)]) {
    const value = { phases: { build: [0, made] } };
    expect(encodeJson(value, terms())).toBe(JSON.stringify(value));
    expect(lossesIn(value)).toContain(`phases.build[1] is ${kind}`);
  }
});

test("what loses nothing gives no warning, and many losses give one short one", () => {
  const listed = Object.assign(new Map([[1, 2]]), { toJSON: () => [[1, 2]] });
  const whole = [new Date(0), new URL("a:b"), Buffer.alloc(0), new Uint8Array(0), new (class {})(), new Error("x")];
  expect(lossesIn([...whole, listed, undefined, Object.create(null)])).toBe("");
  expect(lossesIn(Array(1000).fill(NaN))).toMatch(/^[^\n]{1,400}; and 992 more$/);
});

const FAILURE = `Object.assign(
  new TypeError("fetch failed", { cause: new AggregateError([new Error("refused"), "no route"]) }),
  { code: "E_NET", status: 502 },
)`;

test.each(["runInThisContext", "runInNewContext"])("an error made by %s keeps all that it says", (run) => {
  const error = vm[run](FAILURE);
  const cause = { name: "AggregateError", message: "", errors: [{ name: "Error", message: "refused" }, "no route"] };
  const data = { name: "TypeError", message: "fetch failed", code: "E_NET", status: 502, cause };
  expect(stored({ list: [error, error] })).toEqual({ list: [data, data] });
  expect(capture({ error }, terms()).data).toEqual({ error: data });
  expect(errorText(error)).toBe("fetch failed; caused by AggregateError; caused by [Error: refused | no route]");
});

test("an abort's reason, an error of the old style and one with a toJSON are kept too", () => {
  const old = Object.assign(Object.create(vm.runInNewContext("Error.prototype")), { message: "old" });
  const own = Object.assign(new Error("x"), { toJSON: () => "as it likes" });
  expect(stored([AbortSignal.abort().reason, old, own])).toEqual([
    { name: "AbortError", message: expect.stringMatching(/aborted/), code: 20 },
    { name: "Error", message: "old" },
    "as it likes",
  ]);
});

test("no content of an error keeps it from being stored", () => {
  const socket = { port: 80 };
  socket.self = socket;
  const first = Object.assign(new Error("first"), { socket, bytes: 5n });
  first.cause = new Error("second", { cause: first });
  Object.defineProperty(first, "code", { get: () => JSON.parse("{") });
  expect(stored(first)).toEqual({
    ...{ name: "Error", message: "first", socket: expect.stringContaining("port: 80"), bytes: "5n" },
    cause: { name: "Error", message: "second", cause: "Error: first" },
  });
  expect(errorText(first)).toBe("first; caused by Error: second");
  const chain = nest(20_000, (cause) => new Error("again", { cause }));
  expect([stored(chain).cause.message, errorText(chain).slice(0, 29)]).toEqual([
    "again",
    "again; caused by Error: again",
  ]);
});
