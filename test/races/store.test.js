import fc from "fast-check";
import { test } from "vitest";
import { CLOCK_JUMPS, FAULTS, KILLS, POWER_CUTS, SUSPENSIONS } from "../sim/index.js";
import { cases } from "../support/kit.js";
import { INDEXING, nothingIsLost } from "./store-stories.js";

test("no acknowledged save or update is lost to kills, failing calls or a jumping clock", () => {
  fc.assert(nothingIsLost({ events: [KILLS, FAULTS, CLOCK_JUMPS] }), cases(70));
});

test('in "power" mode none is lost to a power cut either', () => {
  fc.assert(nothingIsLost({ events: [KILLS, FAULTS, POWER_CUTS], durable: true }), cases(70));
});

test("nor to a writer on another host that outsleeps its lease", () => {
  fc.assert(nothingIsLost({ events: [SUSPENSIONS, KILLS], kinds: ["other host", "other host"] }), cases(50));
});

test("nor in a store whose size is past the real threshold of a small one", () => {
  fc.assert(nothingIsLost({ events: [KILLS, FAULTS], large: true, steps: INDEXING }), cases(1));
});
