// Stopping a run's processes by hand, and after its owner has died.

import { expect, test } from "vitest";
import { createStore } from "../../src/file/create.ts";
import { withExistingRun } from "../../src/file/run-locks/existing.ts";
import { stopOrphans as stopLocked } from "../../src/file/workspaces/processes.ts";
import { ROOT } from "../races/store-kit.js";
import { failure, simulate } from "./index.js";
import { saveRun, stopProcesses, trackProcess, workspaceDir } from "./operations.js";

const stopOrphans = (store, id) => withExistingRun(store, id, {}, (held) => stopLocked(held));
const STOPPED = { stopped: true };
const notStopped = (words) => ({ stopped: false, detail: expect.stringContaining(words) });

function story(options, tell) {
  simulate(options, (world) => {
    function caller(settings) {
      const [process, store] = [world.spawn(settings), createStore(ROOT)];
      const call = (operation, ...args) => process.run(operation(store, "a", ...args));
      function tracked(toolSettings) {
        const tool = world.spawn({ ...settings, ...toolSettings });
        call(trackProcess, tool.pid);
        return tool;
      }
      return { process, store, call, tracked };
    }
    const main = caller();
    main.process.run(saveRun(main.store, { runId: "a", flowName: "f", status: "paused" }));
    const signals = [];
    world.watch(({ call: { name, args } }) => name === "signal" && signals.push(args.join(" ")));
    tell({ world, caller, signals, ...main });
  });
}

const statesOf = (...processes) => processes.map(({ state }) => state);

test("all tracked processes are stopped with their descendants, and no other", () =>
  story({}, ({ world, call, tracked }) => {
    const [one, two, stranger] = [tracked(), tracked({ survives: ["SIGTERM"] }), world.spawn()];
    const child = world.spawn({ parent: one, group: 9000, survives: ["SIGTERM"] });
    expect(call(stopProcesses)).toEqual(STOPPED);
    expect(statesOf(one, two, child, stranger)).toEqual(["gone", "gone", "gone", "alive"]);
    expect(world.disk.tree("/").filter((path) => /tracked\/a|processes\.json/.test(path))).toEqual([]);
  }));

test("`pids` selects tracked processes with their descendants, even those that are tracked themselves", () =>
  story({}, ({ world, call, tracked }) => {
    const [chosen, other, untracked] = [tracked(), tracked(), world.spawn()];
    const child = tracked({ parent: chosen, group: 9000, survives: ["SIGTERM"] });
    expect([call(stopProcesses, { pids: [] }), chosen.state]).toEqual([STOPPED, "alive"]);
    expect(call(stopProcesses, { pids: [chosen.pid, untracked.pid] })).toEqual(STOPPED);
    expect(statesOf(chosen, child, other, untracked)).toEqual(["gone", "gone", "alive", "alive"]);
  }));

test.each([[5], [[0]], [[-1]], [["7"]], [null]])("the pids %j are refused", (pids) =>
  story({}, ({ call }) => expect(() => call(stopProcesses, { pids })).toThrow("pids must be")),
);

test("the group of an ended process is stopped only if something proves it to be the run's", () =>
  story({}, ({ world, call, tracked, signals }) => {
    const cwd = call(workspaceDir, "w");
    const leader = tracked({ pid: 5000 });
    leader.kill();
    world.pass(120_000);
    const stray = world.spawn({ group: leader.pid });
    expect([call(stopProcesses), signals]).toEqual([notStopped(`pid ${stray.pid}`), []]);
    const inside = world.spawn({ group: leader.pid, cwd });
    expect([call(stopProcesses), statesOf(stray, inside)]).toEqual([STOPPED, ["gone", "gone"]]);
  }));

test.each([
  ["its start time is hidden", {}, { hidden: true }, "cannot be proven"],
  ["the system is Windows", { platform: "win32" }, {}, "cannot be listed"],
])("a process is reported and not signalled if %s", (_, options, settings, words) =>
  story(options, ({ call, tracked, signals }) => {
    const tool = tracked(settings);
    expect([call(stopProcesses), call(stopOrphans), signals]).toEqual([
      notStopped(words),
      expect.stringContaining(`pid ${tool.pid}`),
      [],
    ]);
    tool.kill();
    expect([call(stopProcesses), call(stopOrphans)]).toEqual([STOPPED, undefined]);
  }),
);

test("a tracked ancestor is reported and not signalled", () =>
  story({}, ({ process, call, tracked, signals }) => {
    process.parent = tracked();
    expect([call(stopProcesses), signals]).toEqual([notStopped("ancestor"), []]);
  }));

test("a listing that failed for now does not count as proof that the descendants are gone", () =>
  story({}, ({ world, call, tracked }) => {
    const parent = tracked();
    const child = world.spawn({ parent });
    parent.kill();
    const restore = world.intercept((each, _, perform) => {
      if (each.name === "processes") throw failure("EMFILE", each);
      return perform();
    });
    expect(call(stopOrphans)).toContain("EMFILE");
    restore();
    expect([call(stopOrphans), child.state]).toEqual([undefined, "gone"]);
  }));

test.each([{ host: "there" }, { pidNamespace: "pid:[2]" }])("processes at %j count until `force`", (place) =>
  story({}, ({ call, caller, tracked }) => {
    const [far, near] = [caller(place).tracked(), tracked()];
    expect([call(stopOrphans), near.state]).toEqual([expect.stringContaining("cannot be looked for"), "gone"]);
    expect(call(stopProcesses)).toEqual(notStopped("cannot be looked for"));
    const next = tracked();
    expect([call(stopProcesses, { force: true }), call(stopOrphans)]).toEqual([STOPPED, undefined]);
    expect(statesOf(far, next)).toEqual(["alive", "gone"]);
  }),
);

test("looking for orphans costs one call if nothing is tracked", () =>
  story({}, ({ world, process, store }) => {
    const calls = [];
    world.watch(({ call: { name } }) => calls.push(name));
    expect([process.run(stopLocked({ store, id: "a" })), calls]).toEqual([undefined, ["lstat"]]);
  }));

test("an orphan that outlives SIGKILL is waited for once, and reported until it ends", () =>
  story({}, ({ world, call, tracked }) => {
    const tool = tracked({ survives: ["SIGTERM", "SIGKILL"] });
    expect(call(stopOrphans)).toContain(`pid ${tool.pid} is still alive`);
    const began = world.monotonic;
    expect(call(stopOrphans)).toContain(`pid ${tool.pid} is still alive`);
    expect(world.monotonic - began).toBeLessThan(100);
    tool.kill();
    expect(call(stopOrphans)).toBeUndefined();
  }));
