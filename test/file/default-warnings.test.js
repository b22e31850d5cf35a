import { expect, test } from "vitest";
import { aRun, put } from "../support/kit.js";
import { aProject } from "../support/project.js";
import { asyncStore, BOTH, idsOf } from "../support/stores.js";

test.each(BOTH)(
  "without onWarning, %s tells the process of a run that it skips, and not of routine",
  async (_, open) => {
    const { warnings } = aProject();
    const store = await open(undefined, { onWarning: undefined });
    for (const id of ["a", "b"]) await store.saveRun(aRun(id));
    expect((await store.prune({ policy: { maxKeep: 1 } })).removed).toEqual(["a"]);
    expect(warnings).toEqual([]);

    put(store.at("flow", "torn.json"), "{");
    for (const _ of [1, 2]) expect(idsOf(await store.listRuns())).toEqual(["b"]);
    expect(warnings).toEqual([{ code: "DAMAGED_RUN", message: expect.stringContaining("torn.json") }]);
  },
);

test("a listener takes the place of the process warnings", async () => {
  const { warnings } = aProject();
  const store = await asyncStore();
  put(store.at("flow", "torn.json"), "{");
  await store.listRuns();
  expect([store.warnings.map(({ code }) => code), warnings]).toEqual([["DAMAGED_RUN"], []]);
});
