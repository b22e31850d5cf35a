// Exact stories in the simulator about owners that are gone, or seem to be.
import { expect, test } from "vitest";
import { LEASE_MS } from "../../../src/core/limits.ts";
import { OLD } from "../../races/retention-kit.js";
import { abandoned, indexed, patchOf } from "../../races/states.js";
import { client, ROOT } from "../../races/store-kit.js";
import { failure, World } from "../../sim/index.js";
import { claimRun, getOwner, loadRun, recoverRuns, saveRun } from "../../sim/operations.js";

const LIVE = `${ROOT}/.runstore/live`;
const BIN = `${ROOT}/.runstore/bin`;

function worldWith(state, options) {
  const world = new World(options);
  world.startFrom(state);
  return world;
}

/** Runs one operation in a new process. */
function once(world, operation, ...args) {
  const { process, store } = client(world);
  return process.run(operation(store, ...args));
}

function owner(world, kind, id = "a") {
  const { process, store } = client(world, kind);
  const session = process.run(claimRun(store, id));
  return { process, session, checkpoint: (patch) => process.run(session.checkpoint(patchOf(session, patch))) };
}

test.each(["linux", "win32"])("on %s a run is taken from an owner that overslept with its files open", (platform) => {
  const world = worldWith(indexed, { platform });
  const sleeper = owner(world, "other host");
  sleeper.checkpoint({ phases: { first: {} } });
  world.monotonic += LEASE_MS + 1000;
  owner(world).checkpoint({ phases: { second: {} } });
  expect(() => sleeper.checkpoint({ phases: { late: {} } })).toThrow(expect.objectContaining({ code: "CLAIM_LOST" }));
  expect(Object.keys(once(world, loadRun, "a").phases)).toEqual(["first", "second"]);
  expect(world.disk.tree(LIVE).filter((name) => name.endsWith(".tmp"))).toEqual([]);
});

test("an idle owner that was displaced hears of it, and does not renew its successor's lease", () => {
  const world = worldWith(indexed);
  const sleeper = owner(world, "other host");
  world.pass(1000);
  world.monotonic += LEASE_MS + 1000;
  owner(world, "other host").process.kill();
  const { mtimeMs } = world.disk.find(`${LIVE}/a.claim`);
  world.pass(1000);
  expect(sleeper.session.claimed.controller.signal.reason.code).toBe("CLAIM_LOST");
  expect([world.disk.find(`${LIVE}/a.claim`).mtimeMs, [...sleeper.process.held]]).toEqual([mtimeMs, []]);
});

test("an owner that oversleeps just before it removes its claim leaves its successor's", () => {
  const world = worldWith(indexed);
  const { process, session } = owner(world, "other host");
  const finishing = process.start(session.finish(patchOf(session, { status: "paused" })));
  expect(finishing.runUntil(({ name, args }) => name === "rename" && args[1] === BIN)).toBe(true);
  world.monotonic += LEASE_MS + 1000;
  const successor = owner(world);
  finishing.finish();
  expect(once(world, getOwner, "a")).toMatchObject({ pid: successor.process.pid, alive: true });
});

function claimAndFinish(world) {
  const { process, session } = owner(world);
  process.run(session.finish(patchOf(session, { status: "paused" })));
  expect(world.disk.tree(LIVE)).toEqual([]);
}

test("ending a claim makes and removes no folder, after the first time", () => {
  const world = worldWith(indexed);
  claimAndFinish(world);
  const names = new Set();
  world.watch(({ call }) => names.add(call.name));
  claimAndFinish(world);
  expect([names.has("rename"), names.has("mkdir"), names.has("rmdir")]).toEqual([true, false, false]);
});

test("a link in place of the spare bin is not followed", () => {
  const world = worldWith(indexed);
  world.disk.put("/data/outside/removed", "precious");
  world.disk.symlink("/data/outside", BIN);
  claimAndFinish(world);
  expect(world.disk.text("/data/outside/removed")).toBe("precious");
});

test("a spare bin that is of no use is not kept", () => {
  const world = worldWith(indexed);
  world.disk.put(`${BIN}/removed/file`, "");
  const { process, session } = owner(world);
  const finish = () => process.run(session.finish(patchOf(session, { status: "paused" })));
  expect(finish).toThrow(/EISDIR/);
  finish();
  expect(world.disk.tree(LIVE)).toEqual([]);
});

test("a claim from another host holds although its inode number is another one here", () => {
  const world = worldWith(indexed);
  owner(world, "other host");
  world.disk.find(`${LIVE}/a.claim`).ino += 1000;
  expect(() => owner(world)).toThrow("is claimed by");
});

test("a claim holds on a disk that numbers a file only with its first byte", () => {
  const world = worldWith(indexed);
  world.intercept(({ name }, _, perform) => {
    const result = perform();
    return name === "fstat" && result.size === 0 ? { ...result, ino: 999_999_999 } : result;
  });
  owner(world);
  expect(() => owner(world)).toThrow("is claimed by");
});

test("a recovery passes over a living owner, even in a dry run", () => {
  const world = worldWith(indexed);
  owner(world);
  for (const dryRun of [true, false]) expect(once(world, recoverRuns, { dryRun }).recovered).toEqual([]);
});

test("a recovery keeps the status and the phases that a dead owner's last checkpoint gave", () => {
  const world = worldWith(indexed);
  const { process, checkpoint } = owner(world);
  checkpoint({ status: "paused" });
  checkpoint({ phases: { last: {} } });
  process.kill();
  for (const dryRun of [true, false]) expect(once(world, recoverRuns, { dryRun }).recovered).toEqual([]);
  expect(world.disk.tree(LIVE)).toEqual([]);
  expect(once(world, loadRun, "a")).toMatchObject({ status: "paused", phases: { last: {} } });
});

test("a recovery fails a run whose file lies in another flow's folder", () => {
  const world = worldWith(abandoned(indexed));
  world.disk.put(`${ROOT}/g/a.json`, world.disk.text(`${ROOT}/f/a.json`));
  world.disk.remove(`${ROOT}/f/a.json`);
  expect(once(world, recoverRuns).recovered).toEqual(["a"]);
  expect(once(world, loadRun, "a")).toMatchObject({ status: "failed", phases: { early: {} } });
});

function twoAbandoned(world) {
  abandoned(indexed)(world);
  once(world, saveRun, { ...OLD, runId: "b" });
  owner(world, "async", "b");
}

test("a damaged run is reported, and keeps no other from being recovered", () => {
  const world = worldWith(twoAbandoned);
  world.disk.put(`${ROOT}/f/a.json`, "{");
  const { process, store } = client(world);
  const warnings = [];
  store.warn = ({ code, runId }) => warnings.push([code, runId]);
  expect(process.run(recoverRuns(store)).recovered).toEqual(["b"]);
  expect(warnings.filter(([code]) => code === "NOT_RECOVERED")).toEqual([["NOT_RECOVERED", "a"]]);
});

test("a failing disk fails a recovery", () => {
  const world = worldWith(twoAbandoned);
  world.intercept((call, _, perform) => {
    if (call.name === "rename") throw failure("EIO", call);
    return perform();
  });
  expect(() => once(world, recoverRuns)).toThrow("EIO");
});

test("a read-only store can only say what it would recover", () => {
  const world = worldWith(indexed);
  const { process, store } = client(world, "async", { readOnly: true });
  expect(() => process.run(recoverRuns(store))).toThrow(expect.objectContaining({ code: "READ_ONLY" }));
  owner(world).process.kill();
  expect(process.run(recoverRuns(store, { dryRun: true })).recovered).toEqual(["a"]);
});
