// Runs whose files go away behind the store's back, for a while or for good.
import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { aRun, DAY, put } from "../../support/kit.js";
import { syncStore } from "../../support/stores.js";

/** A paused run with one of everything, and the function that puts its file back once it has been taken away. */
function storeWithAbsentRun() {
  const store = syncStore();
  store.saveRun(aRun("other"));
  store.saveRun(aRun("job", { status: "paused" }));
  store.sendMessage("job", "approval");
  store.writeOutput("job", "log", "text");
  store.appendEvents("job", [{}]);
  put(`${store.scratchDir("job")}/draft`, "text");
  const file = store.at("flow", "job.json");
  const bytes = fs.readFileSync(file);
  const takeAway = () => fs.rmSync(file);
  takeAway();
  return { store, takeAway, putBack: () => fs.writeFileSync(file, bytes) };
}

const belongings = (store) => [
  store.listMessages("job").length,
  store.listOutputs("job").length,
  [...store.readEvents("job")].length,
  fs.readdirSync(store.scratchDir("job")).length,
];

function ageAbsence(store, days) {
  const time = new Date(Date.now() - days * DAY);
  fs.utimesSync(store.at(".runstore", "absent", "job"), time, time);
}

test("a run that is away for less than a week finds all its belongings again, each time", () => {
  const { store, takeAway, putBack } = storeWithAbsentRun();
  store.prune();
  ageAbsence(store, 6);
  store.prune();
  putBack();
  expect(belongings(store)).toEqual([1, 1, 1, 1]);

  ageAbsence(store, 8);
  store.prune();
  takeAway();
  store.prune();
  putBack();
  expect(belongings(store)).toEqual([1, 1, 1, 1]);
});

test("what a run has left goes once it has been away for a week", () => {
  const { store } = storeWithAbsentRun();
  store.prune();
  ageAbsence(store, 8);
  store.prune();
  expect(store.verify().problems.map(({ path }) => path)).toEqual([store.at("flow", "job.trace.jsonl")]);
});

describe.each([false, true])("with its absence noted: %s", (isNoted) => {
  test.each([
    ["saveRun", (store) => store.saveRun(aRun("job", { status: "paused" }))],
    ["claimRun", (store) => store.claimRun("job", { create: { flowName: "flow" } })],
    ["enqueue", (store) => store.enqueue({ runId: "job", flowName: "flow" })],
  ])("a run that %s creates under the same id inherits nothing", (_, create) => {
    const { store } = storeWithAbsentRun();
    if (isNoted) store.prune();
    create(store);
    expect(belongings(store)).toEqual([0, 0, 0, 0]);
    expect(store.verify().problems).toEqual([]);
  });
});

test("a call that creates no run leaves an absent one's belongings alone", () => {
  const { store, putBack } = storeWithAbsentRun();
  const calls = [
    () => store.claimRun("job"),
    () => store.sendMessage("job", "more"),
    () => store.updateRun("job", (run) => run),
  ];
  for (const call of calls) expect(call).toThrow(expect.objectContaining({ code: "RUN_NOT_FOUND" }));
  expect(store.deleteRun("job").reason).toBe("missing");
  putBack();
  expect(belongings(store)).toEqual([1, 1, 1, 1]);
});
