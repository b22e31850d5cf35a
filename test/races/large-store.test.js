// In a small store every listing looks at the folders, which would hide a fault in the journal. Here none does.
import fc from "fast-check";
import { test, vi } from "vitest";
import { CLOCK_JUMPS, FAULTS, KILLS, POWER_CUTS, SUSPENSIONS } from "../sim/index.js";
import { cases } from "../support/kit.js";
import { noCheckpointIsLost } from "./live-stories.js";
import { INDEXING, nothingIsLost } from "./store-stories.js";

vi.mock("../../src/core/limits.ts", async (original) => ({ ...(await original()), SMALL_STORE_RUNS: 3 }));
const large = { large: true, steps: INDEXING };

test("listing agrees with loading after kills and failing calls, during compaction too", () => {
  fc.assert(nothingIsLost({ ...large, events: [KILLS, KILLS, FAULTS] }), cases(90));
});

test("listing agrees with loading after a power cut, in either mode", () => {
  fc.assert(nothingIsLost({ ...large, events: [KILLS, POWER_CUTS] }), cases(25));
  fc.assert(nothingIsLost({ ...large, events: [KILLS, POWER_CUTS, CLOCK_JUMPS], durable: true }), cases(35));
});

test("listing agrees with loading after writers and compactions have outslept their leases", () => {
  fc.assert(nothingIsLost({ ...large, events: [SUSPENSIONS, KILLS], kinds: ["other host", "other host"] }), cases(35));
});

test("listing agrees with loading for a run that is claimed, checkpointed and taken over", () => {
  fc.assert(noCheckpointIsLost({ large: true, events: [KILLS, FAULTS] }), cases(25));
});
