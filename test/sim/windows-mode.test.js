// What Windows refuses and Wine allows.
import { expect, test } from "vitest";
import { sys } from "../../src/file/sys/index.ts";
import { BELONGINGS, belongingsLeft, furnish } from "../races/retention-kit.js";
import { client, ROOT } from "../races/store-kit.js";
import { atEveryStep, ENDINGS } from "./every-step.js";
import { failure, simulate } from "./index.js";
import {
  appendOutput,
  claimRun,
  deleteRun,
  enqueue,
  enqueueMany,
  loadRun,
  readOutput,
  saveRun,
  setRetention,
  writeOutput,
} from "./operations.js";

function onWindows(settings, tell) {
  simulate({ platform: "win32" }, (world) => {
    const { process, store } = client(world, "async", settings);
    const call = (operation, ...args) => process.run(operation(store, ...args));
    call(saveRun, { runId: "r", flowName: "f", status: "paused" });
    tell(world, call);
  });
}

test.each([
  ["a save", [saveRun, { runId: "r", flowName: "f", status: "failed" }], "f/r.json"],
  ["a run of a batch", [enqueueMany, [{ run: { runId: "new", flowName: "f" } }]], "f/new.json"],
  ["an output", [writeOutput, "r", "log", "text"], ".runstore/outputs/r/log.out"],
  ["a claim", [claimRun, "r", {}], ".runstore/live/r.claim"],
  ["a policy", [setRetention, { maxKeep: 5 }], ".runstore/config.jsonc"],
])('in "power" mode %s is flushed under its new name, as no folder can be', (_, request, name) =>
  onWindows({ durable: true }, (world, call) => {
    const calls = [];
    world.watch(({ call: { name: made, args } }) => {
      if ((made === "fsync" ? args[0].path : made === "rename" && args[1]) === `${ROOT}/${name}`) calls.push(made);
    });
    call(...request);
    expect(calls).toEqual(["rename", "fsync"]);
  }),
);

test("a load that begins while its thread's save is refused waits for that save", () =>
  onWindows({}, (world) => {
    const { process, store } = client(world);
    const path = `${ROOT}/f/r.json`;
    const scanner = world.spawn();
    const file = scanner.run(sys.open(path, "read"));
    const save = process.start(saveRun(store, { runId: "r", flowName: "f", status: "failed" }));
    save.runUntil(({ name }) => name === "rename");
    const refusedAt = world.monotonic;
    world.runWhile(() => world.monotonic < refusedAt + 10);
    const load = process.start(loadRun(store, "r"));
    world.runWhile(() => world.monotonic < refusedAt + 100);
    scanner.run(sys.close(file));
    world.play();
    expect(load.value.status).toBe("failed");
  }));

test("an enqueue that finds the format file in use goes on if someone else has raised the format", () =>
  onWindows({}, (world, call) => {
    const { process, store } = client(world);
    const path = `${ROOT}/.runstore/format`;
    const late = process.start(enqueue(store, { runId: "late", flowName: "f" }));
    late.runUntil(({ name, args }) => name === "rename" && args[1] === path);
    call(enqueue, { runId: "early", flowName: "f" });
    world.spawn().run(sys.open(path, "read"));
    expect(late.finish().state).toBe("done");
    expect(call(loadRun, "late").status).toBe("paused");
  }));

test("an append that fills the disk is taken back, although its descriptor cannot truncate", () =>
  onWindows({}, (world, call) => {
    call(appendOutput, "r", "log", "one ");
    const restore = world.intercept((made, _, perform) => {
      const [file, data] = made.args;
      if (made.name !== "write" || !file.path.endsWith("log.out")) return perform();
      if (data.length < 3) throw failure("ENOSPC", made);
      return perform({ name: "write", args: [file, data.subarray(0, 1)] });
    });
    expect(() => call(appendOutput, "r", "log", "two")).toThrow("ENOSPC");
    restore();
    expect(call(readOutput, "r", "log").text).toBe("one ");
  }));

test("a deletion that is killed while it asks whether folders are in use leaves them where they were", () => {
  function begin(world) {
    furnish(world);
    const { process, store } = client(world);
    return process.start(deleteRun(store, "a"));
  }
  function check(world) {
    if (world.disk.find(`${ROOT}/f/a.json`)) expect(belongingsLeft(world)).toEqual(BELONGINGS);
  }
  const atRenames = { ...ENDINGS["a kill"], at: ({ name }) => name === "rename" };
  atEveryStep({ platform: "win32" }, atRenames, { begin, check });
});
