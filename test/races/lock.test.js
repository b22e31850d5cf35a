import fc from "fast-check";
import { test } from "vitest";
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
