import fc from "fast-check";
import { expect, test } from "vitest";
import { takeLock } from "../../src/file/lock/take.ts";
import { simulate } from "../sim/index.js";
import { cases } from "../support/kit.js";
import * as stories from "./lock-stories.js";

test("a lock never has two holders on one machine, whoever steals, dies, fails or is suspended", () => {
  fc.assert(stories.oneHolderOnOneMachine(), cases(400));
});

test("taskflow's processes and ours exclude each other, as holders and as stealers", () => {
  fc.assert(stories.oneHolderWithTaskflow(), cases(150));
});

test("across hosts a lock has two holders only if one of them outslept its lease", () => {
  fc.assert(stories.oneHolderWithinLeases(), cases(200));
});

test("a holder that outslept its lease cannot commit", () => {
  fc.assert(stories.displacedHolderCannotCommit(), cases(200));
});

test("a survivor always gets the lock, whatever kills, faults and power cuts have left", () => {
  fc.assert(stories.survivorGetsTheLock(), cases(150));
});

test("a dead owner and its dead stealers delay nobody", () => {
  fc.assert(stories.deadOwnerDelaysNobody(), cases(100));
});

test("a lock made without a link is given up if the clock was set back while it was empty", () =>
  simulate({ noLinks: true }, (world) => {
    const { LOCK, WAIT } = stories;
    world.disk.folder("/data");
    const at = (wanted) => (call) => call.name === wanted && (call.args[0].path ?? call.args[0]) === LOCK;
    const maker = world.spawn().start(takeLock(LOCK, { ...WAIT, timeoutMs: 0 }));
    maker.runUntil(at("write"));
    world.wallOffset -= 40_000;
    const stealer = world.spawn().start(takeLock(LOCK, WAIT));
    expect(stealer.runUntil(at("unlink"))).toBe(true);
    maker.finish();
    expect([maker.state, stealer.finish().state]).toEqual(["failed", "done"]);
  }));
