// What no test may try on real processes: reused pids, failing probes, and pids that must never be signalled.

import { describe, expect, test } from "vitest";
import { furnish, OLD, POLICY, SCRATCH, WORKSPACE } from "../races/retention-kit.js";
import { client, ROOT } from "../races/store-kit.js";
import { DAY } from "../support/kit.js";
import { failure, simulate } from "./index.js";
import { deleteRun, prune, removeWorkspace, saveRun, saveWithPolicy, trackProcess } from "./operations.js";

function story(options, tell) {
  simulate(options, (world) => {
    furnish(world);
    const { process, store } = client(world);
    const call = (operation, ...args) => process.run(operation(store, ...args));
    const signals = [];
    world.watch(({ call: { name, args } }) => name === "signal" && signals.push(args.join(" ")));
    function tracked(settings) {
      const worker = world.spawn(settings);
      call(trackProcess, "a", worker.pid);
      return worker;
    }
    /** Ends the run, makes a pass, and tells whether its scratch folder was released. */
    function isQuiet() {
      call(saveRun, { ...OLD, status: "completed" });
      call(prune);
      return !world.disk.find(SCRATCH);
    }
    const stop = () => call(removeWorkspace, "a", "build", { stopProcesses: true });
    tell({ world, process, call, tracked, isQuiet, stop, signals });
  });
}

const failing = (world, isFailed, code) =>
  world.intercept((call, _, perform) => {
    if (isFailed(call)) throw failure(code, call);
    return perform();
  });

describe.each(["linux", "darwin"])("on %s", (platform) => {
  test("a stranger that got a tracked pid is neither waited for nor signalled", () =>
    story({ platform }, ({ tracked, isQuiet, stop, signals }) => {
      tracked().kill("replaced");
      expect([stop(), signals, isQuiet()]).toEqual([{ removed: true }, [], true]);
    }));

  test("a pid that is reused between the listing and the signal is not signalled", () =>
    story({ platform }, ({ world, tracked, stop, signals }) => {
      const worker = tracked();
      world.watch(({ call }) => call.name === "processes" && worker.state === "alive" && worker.kill("replaced"));
      expect([stop(), signals]).toEqual([{ removed: true }, []]);
    }));

  test("a listing that lacks descriptors keeps every folder and the run, even by force, until one succeeds", () =>
    story({ platform }, ({ world, call, tracked, isQuiet, stop, signals }) => {
      const worker = tracked();
      const restore = failing(world, ({ name }) => name === "processes", "EMFILE");
      const doubt = { removed: false, reason: "unknown", detail: expect.stringContaining("EMFILE") };
      expect([stop(), signals]).toEqual([doubt, []]);
      worker.kill();
      expect([isQuiet(), call(deleteRun, "a", { force: true })]).toEqual([false, doubt]);
      restore();
      expect(isQuiet()).toBe(true);
    }));

  test("a tracked process whose start time cannot be read is not quiet, and an untracked one does not count", () =>
    story({ platform }, ({ world, tracked, isQuiet, stop, signals }) => {
      world.spawn({ hidden: true });
      const worker = tracked({ hidden: true });
      expect([isQuiet(), stop().reason, signals]).toEqual([false, "unknown", []]);
      worker.kill();
      expect(isQuiet()).toBe(true);
    }));

  test("a kill that is still pending after 5 s keeps the workspace and the scratch folder", () =>
    story({ platform }, ({ tracked, isQuiet, stop, signals }) => {
      const { pid } = tracked({ survives: ["SIGTERM", "SIGKILL"] });
      expect([stop().reason, signals, isQuiet()]).toEqual(["in-use", [`${pid} SIGTERM`, `${pid} SIGKILL`], false]);
    }));

  test("a pass records a descendant, which then counts after its parent has ended", () =>
    story({ platform }, ({ world, call, tracked, isQuiet }) => {
      const parent = tracked();
      const child = world.spawn({ parent, group: 9000 });
      call(prune);
      parent.kill();
      expect(isQuiet()).toBe(false);
      child.kill();
      expect(isQuiet()).toBe(true);
    }));
});

test.each([1, 0, -1, 2 ** 31, 2.5, "2"])("the pid %j cannot be tracked", (pid) =>
  story({}, ({ call }) => expect(() => call(trackProcess, "a", pid)).toThrow("pid must be")),
);

test.each([1, 0, -1])("the pid %j is not signalled, even from a private record that names it", (pid) =>
  story({}, ({ world, tracked, stop, signals }) => {
    const init = world.spawn({ pid: 1 });
    tracked().kill();
    const path = world.disk.tree("/").find((each) => each.endsWith("a.processes.json"));
    const record = JSON.parse(world.disk.text(path));
    Object.assign(record.rolls[0].members[0], { pid, via: pid, group: pid, start: init.startTicks });
    world.disk.put(path, record);
    stop();
    expect(signals).toEqual([]);
  }),
);

test("this process, its ancestors and their other children are never signalled", () =>
  story({}, ({ world, process, call, tracked, stop, signals }) => {
    process.parent = world.spawn({ parent: tracked() });
    call(trackProcess, "a", process.pid);
    world.spawn({ parent: process.parent });
    const worker = tracked({ parent: process });
    expect([stop(), signals]).toEqual([{ removed: true }, [`${worker.pid} SIGTERM`]]);
  }));

describe.each([
  ["on Windows", { platform: "win32" }],
  ["in a sandbox that refuses ps", { platform: "darwin" }, "EPERM"],
])("%s", (_, options, refusedWith) => {
  const unlisted = (tell) =>
    story(options, (kit) => {
      if (refusedWith) failing(kit.world, ({ name }) => name === "processes", refusedWith);
      tell(kit);
    });

  test("scratch is released a day after the run has ended, once its tracked pids are free", () =>
    unlisted(({ world, call, tracked, isQuiet }) => {
      const afterADay = () => {
        world.pass(DAY + 1000);
        call(prune, { policy: { maxAgeDays: 0 } });
        return !world.disk.find(SCRATCH);
      };
      const worker = tracked();
      expect([isQuiet(), afterADay()]).toEqual([false, false]);
      worker.kill();
      expect([isQuiet(), afterADay()]).toEqual([false, true]);
    }));

  test("only force deletes a run whose process may be alive, and it signals nothing", () =>
    unlisted(({ world, call, tracked, signals }) => {
      tracked();
      expect(call(deleteRun, "a").removed).toBe(false);
      expect(call(deleteRun, "a", { force: true })).toEqual({ removed: true });
      expect([world.disk.find(WORKSPACE), signals]).toEqual([undefined, []]);
    }));
});

test("on Windows scratch goes with its run, and a refused rename means in use", () =>
  story({ platform: "win32" }, ({ world, call, isQuiet }) => {
    const user = world.spawn({ cwd: WORKSPACE });
    expect([isQuiet(), call(deleteRun, "a").reason]).toEqual([false, "in-use"]);
    user.kill();
    expect([call(deleteRun, "a"), world.disk.find(SCRATCH)]).toEqual([{ removed: true }, undefined]);
  }));

test.each([
  ["by hand is tried 10 more times, 300 ms apart", (call) => call(removeWorkspace, "a", "build"), 11, 3000],
  ["inside a save is tried once", (call) => call(saveWithPolicy, { ...OLD, runId: "b" }, POLICY), 1, 0],
])('a removal that meets "in use" %s', (_, remove, attempts, waitMs) =>
  story({}, ({ world, call }) => {
    const times = [];
    const isMove = ({ name, args }) =>
      name === "rename" && /\/ws\//.test(world.disk.resolve(args[0], world.tasks[0].process));
    failing(world, (each) => isMove(each) && times.push(world.monotonic), "EBUSY");
    remove(call);
    expect([times.length, Math.round((times.at(-1) - times[0]) / 100) * 100]).toEqual([attempts, waitMs]);
    expect(world.disk.find(WORKSPACE)).toBeDefined();
  }),
);

test("a pass inside a save waits 250 ms in all, however many runs are locked", () =>
  story({}, ({ world, call }) => {
    const { pid } = world.spawn();
    for (const runId of ["x", "y", "z"]) {
      call(saveRun, { ...OLD, runId }, { keepUpdatedAt: true });
      world.disk.put(`${ROOT}/f/${runId}.json.lock`, { pid, ts: world.now() });
    }
    const began = world.monotonic;
    call(saveWithPolicy, { ...OLD, runId: "b" }, POLICY);
    expect(world.monotonic - began).toBeLessThan(300);
    expect(["a", "x", "y", "z"].filter((id) => world.disk.find(`${ROOT}/f/${id}.json`))).toEqual(["x", "y", "z"]);
  }));
