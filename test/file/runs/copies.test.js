// Exact stories in the simulator about finding a run's files, and moving them.
import { expect, test } from "vitest";
import { OLD } from "../../races/retention-kit.js";
import { furnished, indexed } from "../../races/states.js";
import { client, ROOT } from "../../races/store-kit.js";
import { failure, World } from "../../sim/index.js";
import { loadRun, saveRun } from "../../sim/operations.js";

function start(state, options) {
  const world = new World(options);
  world.startFrom(state);
  const { process, store } = client(world, "async", { durable: true });
  return { world, run: (operation, ...args) => process.run(operation(store, ...args)) };
}

test("a move that was acknowledged outlasts a power cut, with its trace, although it made the run older", () => {
  const { world, run } = start(furnished);
  run(saveRun, { ...OLD, flowName: "g", updatedAt: 0 }, { keepUpdatedAt: true });
  expect(world.openDescriptors()).toEqual([]);
  world.powerCut(0);
  const files = world.disk.tree(ROOT).filter((path) => /\/[fg]\/a\.(json|trace\.jsonl)$/.test(path));
  expect(files).toEqual([`${ROOT}/g/a.json`, `${ROOT}/g/a.trace.jsonl`]);
});

test.each([
  ["a trace in the new folder", "g/a.trace.jsonl", "precious"],
  ["a damaged copy", "h/a.json", "precious"],
  ["another run's file under this id's name", "h/a.json", { ...OLD, runId: "precious" }],
])("a move destroys neither its own trace nor %s", (_, name, content) => {
  const { world, run } = start(furnished);
  const trace = world.disk.text(`${ROOT}/f/a.trace.jsonl`);
  world.disk.put(`${ROOT}/${name}`, content);
  run(saveRun, { ...OLD, flowName: "g" });
  const texts = world.disk.tree(ROOT).map((path) => world.disk.text(path));
  expect([texts.includes(trace), texts.some((text) => text.includes("precious"))]).toEqual([true, true]);
});

test("a closed folder hides no other's run, and keeps a run from being called absent", () => {
  const { world, run } = start(indexed);
  world.disk.folder(`${ROOT}/closed`);
  world.intercept((call, _, perform) => {
    if (call.args.flat().some((arg) => arg?.startsWith?.(`${ROOT}/closed/`))) throw failure("EACCES", call);
    return perform();
  });
  expect(run(loadRun, "a").runId).toBe("a");
  expect(() => run(loadRun, "b")).toThrow("EACCES");
});

test("a store that has listed every folder still takes the newer of two copies", () => {
  const ids = Array.from({ length: 100 }, (_, n) => `job${n}`);
  const { run } = start(({ disk }) => {
    for (const id of ids) disk.put(`${ROOT}/${id}/${id}.json`, { ...OLD, runId: id, flowName: id });
    for (const [slot, flowName] of ["job1", "job2", "job3"].entries())
      disk.put(`${ROOT}/${flowName}/a.json`, { ...OLD, flowName, updatedAt: slot === 1 ? 9 : 1 });
  });
  for (const id of ids) run(loadRun, id);
  expect(run(loadRun, "a").flowName).toBe("job2");
});

test("on a disk that ignores case, a run is kept when its flow is spelled anew", () => {
  const { run } = start(indexed, { caseBlind: true });
  run(saveRun, { ...OLD, flowName: "F" });
  expect(run(loadRun, "a").flowName).toBe("F");
});
