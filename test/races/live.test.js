import fc from "fast-check";
import { test } from "vitest";
import { CLOCK_JUMPS, FAULTS, KILLS, POWER_CUTS, SUSPENSIONS } from "../sim/index.js";
import { cases } from "../support/kit.js";
import { noCheckpointIsLost, recoverersFinaliseOnce } from "./live-stories.js";

test("a run has one owner, loses no checkpoint, never goes back, and is not left running by a crash", () => {
  fc.assert(noCheckpointIsLost({ events: [KILLS, KILLS, FAULTS, FAULTS, CLOCK_JUMPS, SUSPENSIONS] }), cases(60));
});

test('in "power" mode that holds through power cuts too', () => {
  fc.assert(noCheckpointIsLost({ events: [KILLS, FAULTS, POWER_CUTS], durable: true }), cases(50));
});

test("no write of an owner that was displaced on another host is acknowledged", () => {
  const events = [SUSPENSIONS, SUSPENSIONS, KILLS, FAULTS];
  fc.assert(noCheckpointIsLost({ events, kinds: ["other host", "other host", "other host"] }), cases(50));
});

test("racing recoverers finalise a run once", () => {
  fc.assert(recoverersFinaliseOnce({ events: [KILLS, FAULTS] }), cases(40));
});
