import { expect, test } from "vitest";
import { bound, explore, failure, KILL, OVERSLEEP, World } from "../../sim/index.js";
import { claimRun, deleteRun, loadRun, prune, saveRun } from "../../sim/operations.js";
import { DAY } from "../../support/kit.js";
import { AFTERWARDS, expectAtomic } from "../atomic.js";
import { BELONGINGS, belongingsLeft, OLD, POLICY } from "../retention-kit.js";
import { furnished, halfDone, indexed, patchOf, WORK } from "../states.js";
import { client, ROOT } from "../store-kit.js";

const race = { from: furnished, afterwards: [AFTERWARDS.belongings], preemptions: bound(1) };

test.each(["save", "save in g", "pin", "claim", "output", "event", "delete"])(
  "a deletion takes all of a run or nothing, beside a racing %s",
  (other) => expectAtomic({ ...race, between: ["delete", other] }),
);

test.each(["save", "pin", "claim"])("a run that was selected for pruning survives a racing %s", (other) => {
  const windows = {
    "it is written between the plan and the deletion": [
      ["sweeper", /^lstat.* \S+\/f\/a\.json/],
      ["writer", /^rename \S+ \S+\/a\.json ok/],
      ["sweeper", /^link \S+ \S+\/a\.json\.lock ok/],
    ],
  };
  expectAtomic({ ...race, between: ["prune", other], windows });
});

test.each(halfDone(furnished, WORK.deletion))(
  "a new run inherits nothing from a deletion left half done (%#)",
  (from) => {
    expectAtomic({ ...race, from, between: ["create", "output"], preemptions: bound(0) });
  },
);

test("a deleter that is killed at any point leaves a racing save all of the run or nothing", () => {
  expectAtomic({ ...race, between: ["delete", "save"], kinds: ["async", "spared"], events: [KILL] });
});

test("a deleter that outsleeps its lease at any point takes nothing from the next run with the id", () => {
  const windows = { "it finds its bin gone": [["deleter", /^rename \S+ \S+\.tmp\/\w+ ENOENT/]] };
  const [between, kinds] = [
    ["delete", "save and fill"],
    ["other host", "spared"],
  ];
  expectAtomic({ ...race, between, kinds, events: [OVERSLEEP], eventsOnly: true, windows });
});

test("a deletion loses no checkpoint of an owner whose lease has run out, unless it takes the run", () => {
  expectAtomic({ ...race, between: ["checkpoint", "delete"], kinds: ["other host", "async"], ownerOversleeps: true });
});

test("a run is not pruned for its age once its sleeping owner has had another checkpoint acknowledged", () => {
  function story(world, schedule) {
    world.startFrom(indexed);
    const [owner, sweeper] = [client(world, "other host"), client(world)];
    const session = owner.process.run(claimRun(owner.store, "a"));
    owner.process.run(session.checkpoint(patchOf(session, { status: "paused" })));
    world.monotonic += 10 * DAY;
    sweeper.process.start(prune(sweeper.store, { policy: POLICY }));
    const late = owner.process.start(session.checkpoint(patchOf(session, { phases: { late: {} } })));
    world.play(schedule);
    const run = sweeper.process.run(loadRun(sweeper.store, "a"));
    if (late.state === "done") expect(run?.phases).toEqual({ late: {} });
    if (!run) world.reach("the run is pruned");
  }
  explore(story, { preemptions: bound(1), windows: { "the run is pruned": [] } });
});

test.each(["f", "g"])(
  "a pass keeps a run that a program without locks writes into %s before the commit",
  (flowName) => {
    const isThere = (world) => world.disk.find(`${ROOT}/f/a.json`) !== undefined;
    function story(world, schedule) {
      world.startFrom(furnished);
      const { process, store } = client(world);
      process.start(prune(store, { policy: POLICY })).runUntil(({ name }) => name === "link");
      world.play(schedule);
      expect(world.openDescriptors()).toEqual([]);
      if (!world.wasWritten) return;
      expect(world.run(loadRun(client(world).store, "a"))?.labels).toEqual({ by: "hand" });
      if (flowName === "f") expect(belongingsLeft(world)).toEqual(BELONGINGS);
      if (isThere(world)) expect(world.disk.find(`${ROOT}/.runstore/id.a.tombstone`)).toBeUndefined();
    }
    function act(world) {
      world.wasWritten = isThere(world);
      const run = { ...OLD, flowName, updatedAt: world.now(), labels: { by: "hand" } };
      if (world.wasWritten) world.disk.put(`${ROOT}/${flowName}/a.json`, run);
    }
    explore(story, { events: [{ act }], preemptions: 1 });
  },
);

test.each(["", "[]", '{"dirs":"f","cwd":7}', '{"dirs":[7,"../outside"]}'])(
  "a tombstone that reads %j still keeps a new run from inheriting",
  (text) => {
    const world = new World();
    world.startFrom(furnished);
    world.disk.remove(`${ROOT}/f/a.json`);
    world.disk.put(`${ROOT}/.runstore/id.a.tombstone`, text);
    const { process, store } = client(world);
    process.run(saveRun(store, OLD));
    expect(belongingsLeft(world)).toEqual([]);
  },
);

test("a run is not deleted while a folder that may hold a copy of it cannot be read", () => {
  const world = new World();
  world.startFrom(indexed);
  world.disk.folder(`${ROOT}/closed`);
  world.intercept((call, _, perform) => {
    if (call.args.flat().includes(`${ROOT}/closed/a.json`)) throw failure("EACCES", call);
    return perform();
  });
  const { process, store } = client(world);
  expect(() => process.run(deleteRun(store, "a"))).toThrow("EACCES");
  expect(process.run(loadRun(store, "a")).runId).toBe("a");
});
