// A process remembers where a run lies. Whatever happens to a move, it must never go on with the wrong copy.
import { expect, test } from "vitest";
import { explore, FAULT, KILL, simulate } from "../sim/index.js";
import { loadRun, saveRun, updateRun } from "../sim/operations.js";
import { client, ROOT } from "./store-kit.js";
import { skipping } from "./weakening.js";

const run = (flowName, fields) => ({ runId: "job", flowName, status: "paused", ...fields });
const NEW = { durable: false };

function threeFlows(world) {
  const { process, store } = client(world, "async", NEW);
  for (const flowName of ["a", "z"]) process.run(saveRun(store, { ...run(flowName), runId: flowName }));
  process.run(saveRun(store, run("m")));
}

const moveRacingALoad = (prepare) => (world, schedule) => {
  world.startFrom(threeFlows);
  prepare?.(world);
  world.pass(100);
  const [mover, reader] = [client(world, "async", NEW), client(world, "spared", NEW)];
  mover.process.start(saveRun(mover.store, run("z", { moved: true })));
  reader.process.start(loadRun(reader.store, "job"));
  world.play(schedule);
  const fresh = client(world, "spared", NEW);
  const truth = fresh.process.run(loadRun(fresh.store, "job"));
  expect(reader.process.run(loadRun(reader.store, "job")), "a remembered location").toEqual(truth);
};

test("a process that loaded a run during its move sees what a new process sees, however the move ended", () => {
  explore(moveRacingALoad(), { events: [KILL, FAULT] });
});

test.each([
  [
    "a move that counts itself only afterwards",
    () => {
      let counts = 0;
      return skipping(({ name, args }) => name === "write" && args[0].path.endsWith("moves") && counts++ === 0);
    },
  ],
  [
    "a search that ignores the id's lock",
    () => skipping(({ name, args }) => name === "lstat" && args[0].endsWith("id.job.lock")),
  ],
])("%s is caught", (_, weakened) => {
  const story = moveRacingALoad((world) => weakened()(world));
  expect(() => explore(story, { events: [KILL], preemptions: 3 })).toThrow("a remembered location");
});

test("a copy that taskflow makes in another flow is noticed at once, and one made by hand within a minute", () => {
  for (const byTaskflow of [true, false]) {
    simulate({}, (world) => {
      threeFlows(world);
      const { process, store } = client(world, "async", NEW);
      world.pass(100);
      for (let warm = 0; warm < 3; warm++, world.pass(100)) process.run(loadRun(store, "job"));
      world.disk.put(`${ROOT}/z/job.json`, run("z", { createdAt: 1, updatedAt: world.now() + 1 }));
      if (byTaskflow) world.disk.put(`${ROOT}/index.json`, []);
      else world.pass(61_000);
      expect(process.run(updateRun(store, "job", (same) => same)).flowName).toBe("z");
      expect(world.disk.find(`${ROOT}/m/job.json`)).toBeUndefined();
    });
  }
});

test("among many flows, loads of runs that were never seen soon stop looking into every folder", () => {
  simulate({}, (world) => {
    const ids = Array.from({ length: 200 }, (_, n) => `job${n}`);
    for (const id of ids)
      world.disk.put(`${ROOT}/${id}/${id}.json`, run(id, { runId: id, createdAt: 1, updatedAt: 1 }));
    const { process, store } = client(world, "async", NEW);
    let searches = 0;
    world.watch(({ call }) => (searches += Number(call.name === "lstatAll" && call.args[0].length > 100)));
    for (const id of ids) expect(process.run(loadRun(store, id)).flowName).toBe(id);
    expect(searches).toBeLessThan(20);
  });
});

test("a run is created in, and moved into, a flow folder that is a mount of its own", () => {
  simulate({}, (world) => {
    threeFlows(world);
    world.disk.mount(`${ROOT}/far`);
    const { process, store } = client(world);
    for (const runId of ["job", "new"]) process.run(saveRun(store, run("far", { runId })));
    expect(world.disk.tree(ROOT).filter((path) => /job|new|tmp/.test(path))).toEqual([
      `${ROOT}/far/job.json`,
      `${ROOT}/far/new.json`,
    ]);
  });
});
