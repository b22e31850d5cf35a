import { expect, test } from "vitest";
import { aRun, put } from "../../support/kit.js";
import { asyncStore, collect, newRunsDir, plantRun } from "../../support/stores.js";

const idsOf = async (store, ...args) => (await collect(store.searchRuns(...args))).map(({ run }) => run.runId);

test.each(["auto", "pool"])("text behind another program's escapes is found, with io %s", async (io) => {
  const store = await asyncStore(undefined, { io });
  const json = JSON.stringify(aRun("odd", { value: "VALUE" }));
  put(store.at("flow", "odd.json"), `\ufeff${json.replace("VALUE", String.raw`\u003cA\/b\u00C9`)}`);
  put(store.at("flow", "slash.json"), json.replace("odd", "slash").replace("VALUE", String.raw`a\/b`));
  plantRun(store.dir, aRun("other"));
  expect(await idsOf(store, "<a/bé")).toEqual(["odd"]);
  expect(await idsOf(store, "a/b")).toEqual(["slash", "odd"]);
});

test("a damaged file that may have the text gives a warning, and the search goes on", async () => {
  const store = await asyncStore();
  put(store.at("flow", "torn.json"), '{"error": "needle');
  plantRun(store.dir, aRun("whole", { error: "needle" }));
  expect(await idsOf(store, "needle")).toEqual(["whole"]);
  expect(store.warnings).toMatchObject([{ code: "DAMAGED_RUN", runId: "torn" }]);
});

test("a common text is found in every run, in order, also in one that moves during the search", async () => {
  const dir = newRunsDir();
  const runs = Array.from({ length: 300 }, (_, n) => aRun(`run-${n}`, { updatedAt: 1e12 - n, error: "needle" }));
  for (const run of runs) plantRun(dir, run);
  const store = await asyncStore(dir);
  const found = [];
  for await (const { run } of store.searchRuns("needle")) {
    if (found.push(run.runId) === 1) await store.saveRun({ ...runs.at(-1), flowName: "elsewhere" });
  }
  expect(found).toEqual(runs.map(({ runId }) => runId));
});
