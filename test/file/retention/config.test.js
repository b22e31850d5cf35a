import fs from "node:fs";
import { expect, test } from "vitest";
import { put } from "../../support/kit.js";
import { BOTH, failureOf, syncStore } from "../../support/stores.js";

function configured(text) {
  const store = syncStore();
  return { store, file: put(store.at(".runstore", "config.jsonc"), text) };
}

test.each(BOTH)("%s stores a policy for every process, and a new one replaces it whole", async (_, open) => {
  const store = await open();
  expect([await store.getRetention(), fs.existsSync(store.dir)]).toEqual([undefined, false]);
  await store.setRetention({ maxKeep: 5, statuses: ["failed"] });
  expect(syncStore(store.dir).getRetention()).toEqual({ maxKeep: 5, statuses: ["failed"] });
  await store.setRetention({ maxAgeDays: 0.5, maxBytes: Infinity });
  expect(await store.getRetention()).toEqual({ maxAgeDays: 0.5, maxBytes: 0 });
});

test.each([
  { maxKeep: -1 },
  { maxKeep: 1.5 },
  { maxBytes: Number.NaN },
  { maxAge: 3 },
  { statuses: ["running"] },
  null,
])("the policy %j is refused before anything is written", async (policy) => {
  const store = syncStore();
  for (const call of [() => store.setRetention(policy), () => store.prune({ policy })]) {
    expect([(await failureOf(call)).code, fs.existsSync(store.dir)]).toEqual(["INVALID_ARGUMENT", false]);
  }
});

test.each([
  ['\ufeff// mine\r\n{ "retention": { "maxKeep": 7, /* a week */ }, }\r\n', { maxKeep: 7 }],
  ['{ "retention": { "maxKeep": 7, "maxBytes": null } }', { maxKeep: 7 }],
  ["// nothing yet\n", undefined],
  ["", undefined],
])("the file %j is understood, and can be changed", (text, policy) => {
  const { store } = configured(text);
  expect(store.getRetention()).toEqual(policy);
  store.setRetention({ minKeep: 1 });
  expect([store.getRetention(), store.warnings]).toEqual([{ minKeep: 1 }, []]);
});

test("a change keeps the comments that people wrote", () => {
  const { store, file } = configured(
    '// top\n{\n  "retention": {\n    "maxKeep": 7, // few\n    "minKeep": 2 // safe\n  }\n}\n',
  );
  store.setRetention({ maxKeep: 9, maxAgeDays: 3 });
  expect(fs.readFileSync(file, "utf8")).toMatch(/^\/\/ top.*"maxKeep": 9, \/\/ few.*\/\/ safe/s);
  expect(store.getRetention()).toEqual({ maxKeep: 9, maxAgeDays: 3 });
});

test.each([
  ['{ "maxKeep": 7 }', 'belongs inside "retention"'],
  ['{ "retention": { "maxkeep": 7 } }', '"maxkeep"'],
  ['{ "retention": { "maxBytes": "2 GB" } }', '"2 GB"'],
  ['{ "retention": { "maxKeep": 7 ', "line 1"],
])("the file %j is refused with its cause, and a new policy replaces it", async (text, cause) => {
  const { store } = configured(text);
  for (const call of [() => store.getRetention(), () => store.prune()]) {
    expect(await failureOf(call)).toMatchObject({ code: "CONFIG_INVALID", message: expect.stringContaining(cause) });
  }
  store.setRetention({ maxKeep: 1 });
  expect(store.getRetention()).toEqual({ maxKeep: 1 });
});

test("a file that cannot be edited is kept when a policy replaces it", () => {
  const { store } = configured("{ half");
  store.setRetention({ maxKeep: 1 });
  expect(fs.readFileSync(store.warnings[0].path, "utf8")).toBe("{ half");
});
