import fc from "fast-check";
import { expect, test } from "vitest";
import { CLOCK_JUMPS, FAULTS, KILLS, POWER_CUTS, SUSPENSIONS, World } from "../sim/index.js";
import { cases } from "../support/kit.js";
import { client, compact } from "./store-kit.js";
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

test("a compaction that outslept its lease says that it lost the lock", () => {
  const world = new World();
  const [slow, quick] = [client(world, "other host"), client(world)];
  const compacting = slow.process.start(compact(slow.store));
  compacting.runUntil(({ name, args }) => name === "rename" && args[1].endsWith("journal.closed"));
  world.monotonic += 31_000;
  quick.process.run(compact(quick.store));
  expect(compacting.finish().error.code).toBe("LOCK_LOST");
});
