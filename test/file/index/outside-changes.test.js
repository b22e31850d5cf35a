// Exact stories in the simulator about a large store whose index changes under a reader or a compactor.
import { expect, test, vi } from "vitest";
import { tryCompact } from "../../../src/file/index/compact.ts";
import { RunIndex } from "../../../src/file/index/run-index.ts";
import { large } from "../../races/states.js";
import { client, compact, expectListingToMatchLoading, ROOT } from "../../races/store-kit.js";
import { World } from "../../sim/index.js";
import { updateRun } from "../../sim/operations.js";

vi.mock("../../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));

const FILLERS = 4;

function largeWorld() {
  const world = new World();
  world.startFrom(large);
  return world;
}

const fail = ({ process, store }) => process.run(updateRun(store, "a", (run) => ({ ...run, status: "failed" })));

// biome-ignore lint/correctness/useYield: the body is a generator
function* itself(view) {
  return view;
}

function viewOf({ process, store }, freshness = "current") {
  return process.run(store.index[freshness]({}, itself));
}

test("a write is listed although its record lies in a part of the journal that is too long to read", () => {
  const world = largeWorld();
  const reader = client(world);
  expectListingToMatchLoading(reader, ["a"], FILLERS);
  fail(client(world));
  const journal = world.disk.find(`${ROOT}/.runstore/journal`);
  const padding = Buffer.alloc(65 * 2 ** 20, "\n");
  journal.data = Buffer.concat([journal.data, padding]);
  let bytesRead = 0;
  world.intercept(({ name }, _, perform) => {
    const result = perform();
    if (name === "read") bytesRead += result.length;
    return result;
  });
  expect(expectListingToMatchLoading(reader, ["a"], FILLERS).get("a").status).toBe("failed");
  expect(bytesRead).toBeLessThan(padding.length / 8);
});

test("a compaction does not bring back a store that was removed", () => {
  const world = largeWorld();
  const { process, store } = client(world);
  fail({ process, store });
  for (const path of [...world.disk.tree(ROOT).reverse(), ROOT]) world.disk.remove(path);
  expect(process.run(tryCompact(store, new RunIndex(store)))).toBe(false);
  expect(world.disk.find(ROOT)).toBeUndefined();
});

test("a compaction copies nothing from an index.json that another program has replaced since it looked", () => {
  const world = largeWorld();
  const { process, store } = client(world);
  const compacting = process.start(compact(store, "journal"));
  expect(compacting.runUntil(({ name, args }) => name === "open" && args[0] === `${ROOT}/index.json`)).toBe(true);
  world.disk.put(`${ROOT}/index.json`, world.disk.text(`${ROOT}/index.json`).replace(/^.*"old1".*\n/m, ""));
  expect(compacting.finish().error.code).toBe("LOCK_LOST");
  expectListingToMatchLoading(client(world), ["a"], FILLERS);
});

test("a worker that takes a hint between a compaction's last steps keeps its view, with every write in it", () => {
  const world = largeWorld();
  const [worker, compactor] = [client(world), client(world)];
  const view = viewOf(worker);
  fail(compactor);
  const compacting = compactor.process.start(compact(compactor.store));
  expect(compacting.runUntil(({ name, args }) => name === "rename" && args[1].endsWith("/seal"))).toBe(true);
  expect(viewOf(worker, "hint")).toBe(view);
  compacting.finish();
  expect(viewOf(worker)).toBe(view);
  expectListingToMatchLoading(worker, ["a"], FILLERS);
});

/** A compaction that has stopped just before the first call for which `isNext` holds. */
function compactionUpTo(world, isNext) {
  const { process, store } = client(world);
  fail({ process, store });
  const compacting = process.start(tryCompact(store, new RunIndex(store)));
  expect(compacting.runUntil(isNext)).toBe(true);
  return compacting;
}

const META = `${ROOT}/.runstore`;
const isPublishing = ({ name, args }) => name === "rename" && args[1].endsWith("/seal");
const save = ({ process, store }, status) => process.run(updateRun(store, "a", (run) => ({ ...run, status })));

test("a current view waits a moment for the manifest of a new snapshot, and is kept if that comes", () => {
  const world = largeWorld();
  const [patient, late] = [client(world), client(world)];
  const views = [viewOf(patient), viewOf(late)];
  const compacting = compactionUpTo(world, isPublishing);
  const waiting = patient.process.start(patient.store.index.current({}, itself));
  const began = world.monotonic;
  expect(waiting.runUntil(() => world.monotonic > began + 3)).toBe(true);
  compacting.finish();
  expect(waiting.finish().value).toBe(views[0]);
  expect(views[0].table.entries.get("a").status).toBe("failed");

  viewOf(late);
  compactionUpTo(world, isPublishing);
  expect(viewOf(late)).not.toBe(views[1]);
});

test.each(["hint", "current", "listing"])("a %s of a store whose index is lost writes nothing", (freshness) => {
  const world = largeWorld();
  world.disk.remove(`${ROOT}/index.json`);
  const before = world.disk.tree(ROOT);
  expect(viewOf(client(world), freshness).table.entries.size).toBe(FILLERS + 1);
  expect(world.disk.tree(ROOT)).toEqual(before);
});

test("a worker does not keep its view over a new index.json that no compaction has written", () => {
  const world = largeWorld();
  const worker = client(world);
  const view = viewOf(worker);
  world.disk.put(`${ROOT}/index.json`, `${world.disk.text(`${ROOT}/index.json`)}\n`);
  expect(viewOf(worker)).not.toBe(view);
});

test.each([
  ["has not been started", undefined],
  ["has writes but no mark", "paused"],
])("a reader keeps its view while the next journal %s", (_, status) => {
  const world = largeWorld();
  const reader = client(world);
  save(reader, "completed");
  const view = viewOf(reader);
  const compacting = compactionUpTo(world, () => world.disk.find(`${META}/journal.closing`) !== undefined);
  if (status) save(client(world), status);
  expect(viewOf(reader)).toBe(view);
  expect(view.table.entries.get("a").status).toBe(status ?? "failed");
  compacting.finish();
  expectListingToMatchLoading(reader, ["a"], FILLERS);
});

test("a reader whose journal was the last to be closed notices that the next one has been lost", () => {
  const world = largeWorld();
  const [reader, writer] = [client(world), client(world)];
  save(writer, "completed");
  viewOf(reader);
  compactionUpTo(world, isPublishing).finish();
  const { process, store } = writer;
  process.run(updateRun(store, "old1", (run) => ({ ...run, status: "paused" })));
  world.disk.remove(`${META}/journal`);
  save(writer, "paused");
  expect(viewOf(reader, "hint").table.entries.get("old1").status).toBe("paused");
});

test("processes check a large store against its files at different times, and each within a minute", () => {
  function secondsUntilNoticed(earlierProcesses) {
    const world = largeWorld();
    for (let n = 0; n < earlierProcesses; n++) world.spawn();
    const reader = client(world);
    reader.store.index.distrustAll();
    reader.process.run(compact(reader.store));
    world.disk.put(`${ROOT}/f/new.json`, { runId: "new", flowName: "f", status: "paused", createdAt: 1, updatedAt: 1 });
    let seconds = 0;
    for (; seconds < 100 && !viewOf(reader).table.entries.has("new"); seconds++) world.monotonic += 1000;
    return seconds;
  }
  const times = [0, 10, 20].map(secondsUntilNoticed);
  expect(new Set(times).size).toBe(3);
  expect(Math.min(...times)).toBeGreaterThanOrEqual(50);
  expect(Math.max(...times)).toBeLessThanOrEqual(60);
});

test("a compaction gives up if the journal that holds its mark is lost", () => {
  const world = largeWorld();
  const { process, store } = client(world);
  fail({ process, store });
  const compacting = process.start(compact(store));
  const isMarked = () => world.disk.find(`${META}/journal.closing`) && world.disk.find(`${META}/journal`);
  expect(compacting.runUntil(({ name }) => name === "close" && isMarked())).toBe(true);
  world.disk.remove(`${META}/journal`);
  expect(compacting.finish().error?.code).toBe("LOCK_LOST");
  expectListingToMatchLoading(client(world), ["a"], FILLERS);
});

test.each([true, false])("the index of an earlier release is checked against the files (readOnly: %s)", (readOnly) => {
  const world = largeWorld();
  const { format, ...earlier } = JSON.parse(world.disk.text(`${META}/seal`));
  world.disk.put(`${ROOT}/f/new.json`, { runId: "new", flowName: "f", status: "paused", createdAt: 1, updatedAt: 1 });
  const isFound = () => viewOf(client(world, "async", { readOnly }), "hint").table.entries.has("new");
  expect([format, isFound()]).toEqual([3, false]);
  world.disk.put(`${META}/seal`, earlier);
  expect(isFound()).toBe(true);
});
