// A run of the queue is handed on only once its dead owner's processes have stopped.

import { describe, expect, test } from "vitest";
import { nextRequest } from "../../src/core/queue/requests.ts";
import { client } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { explore, simulate } from "./index.js";
import {
  backendOf,
  cancelRun,
  claimRun,
  enqueue,
  loadRun,
  recoverRuns,
  stopProcesses,
  trackProcess,
} from "./operations.js";

function* claimNext(store) {
  const next = yield* backendOf(store).claimNext(nextRequest({}), {});
  return typeof next === "number" ? undefined : next.claimed.id;
}

function caller(world, kind) {
  const { process, store } = client(world, kind, { warn: () => undefined });
  return { process, store, call: (operation, ...args) => process.run(operation(store, ...args)) };
}

/** The run "a" is claimed by a worker that has started a tool, and has died. */
function orphaned(world, toolSettings, kind) {
  const { process, call } = caller(world, kind);
  call(enqueue, { runId: "a", flowName: "f" });
  call(claimNext);
  const tool = world.spawn({ parent: process, group: 9000, host: process.host, ...toolSettings });
  call(trackProcess, "a", tool.pid);
  process.kill();
  return tool;
}

describe.each([
  ["claimNext", (call) => call(claimNext)],
  ["claimRun", (call) => call(claimRun, "a")],
  ["recoverRuns", (call) => call(recoverRuns)],
  ["cancelRun", (call) => call(cancelRun, "a")],
])("%s", (_, takeOver) => {
  test("stops a dead owner's tool and its descendants", () =>
    simulate({}, (world) => {
      const tool = orphaned(world, { survives: ["SIGTERM"] });
      const child = world.spawn({ parent: tool });
      takeOver(caller(world).call);
      expect([tool.state, child.state]).toEqual(["gone", "gone"]);
    }));
});

test("a run whose tool cannot be stopped waits and says why, lets others pass, and goes on once the tool has ended", () =>
  simulate({}, (world) => {
    const tool = orphaned(world, { survives: ["SIGTERM", "SIGKILL"] });
    const { call } = caller(world);
    call(enqueue, { runId: "b", flowName: "f" });
    expect([call(claimNext), call(claimNext)]).toEqual(["b", undefined]);
    expect(call(loadRun, "a").error).toContain(`pid ${tool.pid} is still alive`);
    expect(() => call(claimRun, "a")).toThrow(`pid ${tool.pid}`);
    tool.kill();
    world.pass(60_000);
    expect([call(claimNext), call(loadRun, "a").$runstore.attempt]).toEqual(["a", 2]);
  }));

test("a run whose tool is on another machine waits until that is given up, or the run is cancelled", () => {
  for (const wayOut of [(call) => call(stopProcesses, "a", { force: true }), (call) => call(cancelRun, "a")]) {
    simulate({}, (world) => {
      orphaned(world, {}, "other host");
      world.pass(61_000);
      const { call } = caller(world);
      expect([call(claimNext), call(loadRun, "a").error]).toEqual([
        undefined,
        expect.stringContaining("cannot be looked for"),
      ]);
      const { stopped } = wayOut(call);
      world.pass(60_000);
      expect([call(claimNext), call(loadRun, "a").status]).toEqual(stopped ? ["a", "running"] : [undefined, "failed"]);
    });
  }
});

test("after a rescuer is killed at any step, the next still stops a descendant that has lost its parent", () => {
  let child;
  function begin(world) {
    child = world.spawn({ parent: orphaned(world), group: 9001, survives: ["SIGTERM"] });
    const { process, store } = caller(world);
    return process.start(recoverRuns(store));
  }
  function check(world) {
    const { call } = caller(world);
    expect([call(claimNext), child.state], call(loadRun, "a").error).toEqual(["a", "gone"]);
  }
  atEveryStep({}, ENDINGS["a kill"], { begin, check, stride: 3 });
});

test("of two rescuers, the slower never signals the new owner's tool", () => {
  function story(world, schedule) {
    const orphan = orphaned(world);
    const tools = [];
    function* work({ process, store }) {
      if (!(yield* claimNext(store))) return;
      expect(orphan.state).toBe("gone");
      tools.push(world.spawn({ parent: process, pid: 5000 }));
      yield* trackProcess(store, "a", 5000);
    }
    const tasks = [caller(world), caller(world)].map((each) => each.process.start(work(each)));
    world.play(schedule);
    expect([tasks.map(({ error }) => error), tools.map(({ state }) => state)]).toEqual([
      [undefined, undefined],
      ["alive"],
    ]);
  }
  return explore(story, { preemptions: 1 });
});
