// The files that exclusive keys and rates keep in `.runstore`.
import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { asyncStore } from "../../support/stores.js";

const HOUR = 3_600_000;
const filesIn = ({ dir }, folder) =>
  fs.readdirSync(path.join(dir, ".runstore", folder)).map((name) => path.join(dir, ".runstore", folder, name));

test("an owner keeps its exclusive key while its run's file is away", async () => {
  const store = await asyncStore();
  for (const runId of ["away", "next"]) await store.enqueue({ runId, flowName: "flow" }, { exclusive: "key" });
  await store.claimNext();
  fs.rmSync(path.join(store.dir, "flow", "away.json"));
  const other = await asyncStore(store.dir);
  await other.listRuns();
  expect(await other.claimNext()).toBeUndefined();
});

test("a sweep removes the pointer of a deleted holder, and no other", async () => {
  const store = await asyncStore();
  for (const runId of ["deleted", "kept"]) {
    await store.enqueue({ runId, flowName: "flow" }, { exclusive: runId });
    await (await store.claimNext()).finish("blocked");
  }
  await store.deleteRun("deleted");
  await store.prune();
  expect(filesIn(store, "exclusive").map((file) => fs.readFileSync(file, "utf8"))).toEqual([
    expect.stringContaining("kept"),
  ]);
});

test("a sweep removes a group's hand-outs only once its rate no longer counts them", async () => {
  const store = await asyncStore();
  await store.setLimits("tenant:*", { rate: { max: 1, perMs: HOUR } });
  for (const group of ["tenant:a", "tenant:b"]) {
    await store.enqueue({ flowName: "flow" }, { group });
    await (await store.claimNext()).finish("completed");
  }
  const [spent, recent] = filesIn(store, "rates");
  const age = (file, ms) => fs.utimesSync(file, new Date(Date.now() - ms), new Date(Date.now() - ms));
  age(spent, 2 * HOUR);
  age(recent, HOUR / 2);
  await store.prune();
  expect(filesIn(store, "rates")).toEqual([recent]);
});
