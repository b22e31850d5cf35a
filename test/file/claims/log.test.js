// Exact stories in the simulator about the checkpoint log.
import { expect, test } from "vitest";
import { LEASE_MS } from "../../../src/core/limits.ts";
import { indexed, patchOf } from "../../races/states.js";
import { client, ROOT } from "../../races/store-kit.js";
import { atEveryStep, ENDINGS } from "../../sim/every-step.js";
import { failure, World } from "../../sim/index.js";
import { claimRun, loadRun } from "../../sim/operations.js";

const LOG = `${ROOT}/.runstore/live/a.log`;

/** An owner on another host that has checkpointed the phase "first". */
function owned(world) {
  world.startFrom(indexed);
  const { process, store } = client(world, "other host", { durable: true });
  const session = process.run(claimRun(store, "a"));
  const checkpoint = (name, more) => session.checkpoint(patchOf(session, { phases: { [name]: {} }, ...more }));
  process.run(checkpoint("first"));
  return { process, session, checkpoint };
}

function loaded(world) {
  const [{ process, store }, warnings] = [client(world), []];
  store.warn = ({ code }) => warnings.push(code);
  return [...Object.keys(process.run(loadRun(store, "a")).phases ?? {}), ...warnings];
}

const failing = (world, name) =>
  world.intercept((call, _, perform) => {
    if (call.name === name) throw failure("EIO", call);
    return perform();
  });

test("a checkpoint that was refused never shows, although the takeover got no further than closing the log", () => {
  const world = new World();
  const { process, session, checkpoint } = owned(world);
  world.monotonic += LEASE_MS + 1000;
  const next = client(world);
  const isCommit = ({ name, args }) => name === "rename" && args[1].endsWith("a.json");
  next.process.start(claimRun(next.store, "a")).runUntil(isCommit);
  next.process.kill();
  expect(process.start(checkpoint("late")).finish().error.code).toBe("CLAIM_LOST");
  expect([loaded(world), session.claimed.controller.signal.aborted]).toEqual([["first"], true]);
  expect([world.timers, world.openDescriptors()]).toEqual([[], []]);
});

test("checkpoints count up to the first that is damaged", () => {
  const world = new World();
  const { process, checkpoint } = owned(world);
  for (const name of ["second", "third"]) process.run(checkpoint(name));
  const log = world.disk.find(LOG);
  log.data = Buffer.from(log.data.toString().replace("second", "sec0nd"));
  expect(loaded(world)).toEqual(["first"]);
});

test("checkpoints are not applied to a file that they do not extend", () => {
  const world = new World();
  owned(world).process.kill();
  world.disk.put(`${ROOT}/f/a.json`, `${world.disk.text(`${ROOT}/f/a.json`)}\n`);
  expect(loaded(world)).toEqual(["LOG_MISMATCH"]);
});

test("a checkpoint that failed after readers could see it is not taken back", () => {
  const world = new World();
  const { process, checkpoint } = owned(world);
  const mend = failing(world, "fsync");
  expect(() => process.run(checkpoint("unsure"))).toThrow("EIO");
  mend();
  expect(loaded(world)).toEqual(["first", "unsure"]);
  process.run(checkpoint("last"));
  expect(loaded(world)).toEqual(["first", "unsure", "last"]);
});

test.each([
  ["the log is removed", {}, (disk) => disk.remove(LOG)],
  ["the log is removed, on a disk without inode numbers", { zeroInodes: true }, (disk) => disk.remove(LOG)],
  ["the run's file is edited", {}, (disk) => disk.put(`${ROOT}/f/a.json`, `${disk.text(`${ROOT}/f/a.json`)}\n`)],
  ["the run's file is removed", {}, (disk) => disk.remove(`${ROOT}/f/a.json`)],
])("no checkpoint is lost after %s", (_, options, meddle) => {
  const world = new World(options);
  const { process, checkpoint } = owned(world);
  meddle(world.disk);
  process.run(checkpoint("second"));
  expect(loaded(world)).toEqual(["first", "second"]);
});

test.each(["a kill", "a power cut that loses all it may"])("%s in a finish leaves no log that seems foreign", (end) => {
  atEveryStep({}, ENDINGS[end], {
    begin(world) {
      const { process, session } = owned(world);
      return process.start(session.finish(patchOf(session, { status: "blocked" })));
    },
    check: (world) => expect(loaded(world)).toEqual(["first"]),
  });
});

test("a release reports a write that failed, but not a claim that was lost", () => {
  const [failed, lost] = [new World(), new World()];
  const [one, other] = [owned(failed), owned(lost)];
  failing(failed, "rename");
  lost.disk.remove(`${ROOT}/.runstore/live/a.claim`);
  const errors = [one, other].map(({ process, session }) => process.start(session.release()).finish().error?.code);
  expect([errors, failed.timers, failed.openDescriptors()]).toEqual([["EIO", undefined], [], []]);
});

test("on Windows a kill in a finish leaves no temp file among the claims", () => {
  atEveryStep({ platform: "win32" }, ENDINGS["a kill"], {
    begin(world) {
      const { process, session } = owned(world);
      return process.start(session.finish(patchOf(session, { status: "blocked" })));
    },
    check: (world) => expect(world.disk.tree(`${ROOT}/.runstore/live`).join()).not.toContain(".tmp"),
  });
});
