// Values that must come back from a store exactly as they went in.
import fc from "fast-check";

const key = fc.oneof(
  fc.constantFrom("__proto__", "constructor", "toJSON", "$runstore", "types", "length", "0", "1", "", "a.b", "\t"),
  fc.string({ unit: "binary", maxLength: 4 }),
);

/** Plain data that looks like a stored typed value, or like the types beside one. */
const lookalike = fc
  .constantFrom(
    "1970-01-01T00:00:00.000Z",
    "NaN",
    "AQI=",
    "Date",
    ',\t"$runstore":{"types":{"value":"Date"}}}',
    ["Map", { 0: { 1: "Date" } }],
    [["a", 1]],
    { type: "Buffer", data: [1] },
    { at: "1970-01-01T00:00:00.000Z", $runstore: { types: { at: "Date" } } },
  )
  .map((value) => structuredClone(value));

const leaf = fc.oneof(
  lookalike,
  fc.constantFrom(null, true, NaN, Infinity, -Infinity),
  // JSON has no -0.
  fc.double().map((number) => number + 0),
  fc.string({ unit: "binary" }),
  fc.bigInt(),
  fc.date({ noInvalidDate: true }),
  fc.uint8Array(),
  fc.uint8Array().map((bytes) => Buffer.from(bytes)),
);

const few = (item) => fc.array(item, { maxLength: 4 });

export const { typedValue, typedFields } = fc.letrec((tie) => {
  const member = fc.option(tie("typedValue"), { nil: undefined });
  return {
    typedFields: few(fc.tuple(key, tie("typedValue"))).map(Object.fromEntries),
    typedValue: fc.oneof(
      { maxDepth: 3 },
      leaf,
      few(tie("typedValue")),
      tie("typedFields"),
      few(fc.tuple(member, member)).map((entries) => new Map(entries)),
      few(member).map((members) => new Set(members)),
    ),
  };
});
