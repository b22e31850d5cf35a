import assert from "node:assert";
import vm from "node:vm";
import fc from "fast-check";
import { expect, test } from "vitest";
import { capture, clone, decodeValue, encodeValue, measure } from "../../src/core/data/encode.ts";
import { errorText } from "../../src/core/data/error-data.ts";
import { stringBytes } from "../../src/core/data/json-size.ts";
import { jsonReplacer, revive } from "../../src/core/data/typed-values.ts";
import { MAX_DEPTH, MIB } from "../../src/core/limits.ts";
import { encodeRun } from "../../src/core/runs/encode.ts";
import { cases, codeOf } from "../support/kit.js";
import { typedValue } from "../support/values.js";

const terms = (maxBytes = MIB, indented = false) => ({ what: "the value", maxBytes, indented });
const stored = (value) => JSON.parse(encodeValue(value, terms()));
const nest = (levels, wrap = (inner) => [inner]) => Array.from({ length: levels }).reduce(wrap, 0);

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

test("with jsonOnly, a captured value is what a round trip through JSON gives", () => {
  const property = fc.property(values, (value) => {
    const { data } = capture(value, { ...terms(Infinity), jsonOnly: true });
    expect(JSON.stringify(data)).toBe(JSON.stringify(value));
    expect(data).toEqual(JSON.parse(JSON.stringify(value)));
  });
  fc.assert(property, cases(300));
});

test("a value passes a limit of its exact size and no lower one, compact or indented", () => {
  const storable = fc.oneof(fc.object({ key, values: leaves }), fc.object({ key, ...odd }), typedValue);
  const property = fc.property(storable, fc.boolean(), fc.constantFrom(measure, capture), (value, indented, check) => {
    const { data } = capture(value, terms(Infinity));
    const [compact, wide] = [0, 2].map((indent) => Buffer.byteLength(JSON.stringify(data, null, indent)));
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
    expect(encodeValue(nest(MAX_DEPTH, wrap), terms())).toBe(JSON.stringify(nest(MAX_DEPTH, wrap)));
    expect(() => capture(nest(MAX_DEPTH + 1, wrap), terms())).toThrow(/nested over 2500 levels/);
  }
  expect(encodeRun({ runId: "a", data: nest(MAX_DEPTH + 100) }).length).toBeGreaterThan(MIB);
});

test("what JSON refuses is named by its path", () => {
  const loop = { steps: [{}] };
  loop.steps[0].back = loop;
  expect(() => stored({ loop })).toThrow("loop.steps[0].back is a circular reference");
  const map = new Map();
  map.set("self", map);
  expect(() => stored({ map })).toThrow("map[0][1] is a circular reference");
  expect(() => stored({ hooks: { "on end": new Set([() => 1]) } })).toThrow('hooks["on end"][0] is a function');
});

test("plain JSON is encoded as JSON.stringify does it", () => {
  fc.assert(
    fc.property(fc.jsonValue(), (value) => encodeValue(value, terms()) === JSON.stringify(value)),
    cases(200),
  );
});

test("a typed value comes back from its text and as a clone, and jsonReplacer shows it as it is stored", () => {
  const property = fc.property(typedValue, (value) => {
    const text = encodeValue(value, terms());
    assert.deepStrictEqual(decodeValue(text), value);
    assert.deepStrictEqual(clone(value, terms()), value);
    expect(JSON.stringify(value, jsonReplacer)).toBe(text.split("\t")[0]);
  });
  fc.assert(property, cases(300));
});

test.each([
  ["new Map([[1, new Set([undefined])]])", [[1, [null]]], new Map([[1, new Set([undefined])]])],
  ["new (class extends Set {})([1])", [1], new Set([1])],
  ["new Date(0)", "1970-01-01T00:00:00.000Z", new Date(0)],
  ["new (class extends Date {})(0)", "1970-01-01T00:00:00.000Z", new Date(0)],
  ["new Date('never')", null, new Date(NaN)],
  ["new Uint8Array([0, 1, 2, 3]).subarray(1, 3)", "AQI=", Uint8Array.of(1, 2)],
  ["new Number(-Infinity)", "-Infinity", -Infinity],
  ["Object(-5n)", "-5", -5n],
  ["({ toJSON: () => new Set([1]) })", [1], new Set([1])],
  ["Object.assign(new Map([[1, 2]]), { toJSON: () => 'own' })", "own", "own"],
  ["new (class extends Date { toJSON() { return 'own' } })(0)", "own", "own"],
  ["new (class {})()", {}, {}],
  ["({ constructor: undefined })", {}, {}],
  ["new (class { field = 1n })()", { field: "1" }, { field: 1n }],
])("%s is stored as %j, whichever realm made it", (source, json, back) => {
  for (const made of [vm.runInThisContext(source), vm.runInNewContext(source)]) {
    expect(capture(made, terms()).data).toEqual(json);
    expect(decodeValue(encodeValue(made, terms()))).toStrictEqual(back);
  }
});

test.each([
  ["/x/", "a RegExp"],
  ["Object.assign(Promise.resolve(1), { cancel: true })", "a Promise"],
  ["new WeakMap()", "a WeakMap"],
  ["new ArrayBuffer(4)", "an ArrayBuffer"],
  ["new Float32Array(4)", "a Float32Array"],
  ["new (class Money { #cents = 5; get cents() { return this.#cents } })()", "a Money"],
  ["[1].values()", "an Array Iterator"],
])("%s is refused with its path, whichever realm made it", (source, kind) => {
  for (const made of [vm.runInThisContext(source), vm.runInNewContext(source)]) {
    expect(() => stored({ phases: { build: [0, made] } })).toThrow(`phases.build[1] is ${kind}`);
  }
});

test.each([
  ["Date", ["tomorrow", "2026-01-02", "1", 0, {}]],
  ["BigInt", ["", "1.5", "007", "0x10", 5, null]],
  ["Number", ["5", "nan", 5]],
  ["Buffer", ["not base64", "AQI", [1, 2]]],
  ["Map", [{ a: 1 }, [1], [["a"]], JSON.parse('[["a", 1], ["a", 2]]'), "text"]],
  ["Set", [[1, 1], { 0: 1 }]],
  ["Unknown", ["text", [1], null]],
])("JSON that no %s is stored as stays as it is", (type, edits) => {
  for (const json of edits) expect(revive(structuredClone(json), type)).toStrictEqual(json);
});

test("no tree of types makes reviving throw, or reach a prototype", () => {
  const names = fc.constantFrom("Date", "Map", "Set", "BigInt", "Buffer", "undefined", null, 1);
  const keys = fc.constantFrom("0", "1", "a", "length", "__proto__", "constructor");
  const anything = fc.anything({ key: keys, values: [names], maxDepth: 3 }).map((value) => JSON.stringify(value));
  const property = fc.property(anything, anything, (json, types) => void revive(JSON.parse(json), JSON.parse(types)));
  fc.assert(property, cases(300));
  const inherited = revive({}, JSON.parse('{ "__proto__": { "constructor": "undefined" }, "a": "Date" }'));
  expect(Reflect.ownKeys(inherited)).toEqual([]);
});

test("types take room in proportion to the value, however long its keys are, and count towards the limit", () => {
  const value = { ["k".repeat(100_000)]: Array(1000).fill(new Date(0)) };
  const { length } = encodeValue(value, terms());
  expect(length).toBeLessThan(2 * JSON.stringify(value).length);
  expect(codeOf(() => encodeValue(value, terms(length - 1)))).toBe("LIMIT_EXCEEDED");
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
  const first = Object.assign(new Error("first"), { socket, bytes: 5n, tried: [new Set([1]), /x/] });
  first.cause = new Error("second", { cause: first });
  Object.defineProperty(first, "code", { get: () => JSON.parse("{") });
  expect(stored(first)).toEqual({
    ...{ name: "Error", message: "first", socket: expect.stringContaining("port: 80"), bytes: "5n" },
    tried: ["Set(1) { 1 }", "/x/"],
    cause: { name: "Error", message: "second", cause: "Error: first" },
  });
  expect(errorText(first)).toBe("first; caused by Error: second");
  const chain = nest(20_000, (cause) => new Error("again", { cause }));
  expect([stored(chain).cause.message, errorText(chain).slice(0, 29)]).toEqual([
    "again",
    "again; caused by Error: again",
  ]);
});
